package engine

import (
	"net/http"
	"strings"

	"fitgate/internal/wire"
)

// Fault is what an engine's error really means, whatever its status says.
type Fault uint8

// The faults.
const (
	// Crashed is the engine's own failure, or one that nothing explains.
	Crashed Fault = iota
	// Unavailable comes from an engine that is starting, or a proxy in front of a dead one.
	Unavailable
	// Busy is a full queue: the engine is alive.
	Busy
	// ClientMistake would be refused by any backend.
	ClientMistake
	// Overflow is a prompt that is longer than the model has room for.
	Overflow
	// Unsupported is a feature that this model or server lacks and another may have.
	Unsupported
	// NoRoute is a route that this server lacks.
	NoRoute
	// NoModel is a model that this server does not have.
	NoModel
	// KeyRefused is a refusal of the gateway's own credentials.
	KeyRefused
)

// signatures are tried in order on the lower-cased type, code and message.
var signatures = []struct {
	fault   Fault
	phrases []string
}{
	{ClientMistake, []string{"content_policy", "content_filter", "failed to load image"}},
	// These come early because the cause that follows them can read like anything below.
	{Crashed, []string{
		"enginecore encountered an issue", "compute error", "out of memory", "requires more system memory",
		"runner has unexpectedly stopped", "runner process has terminated", "failed to load",
	}},
	// A full shared KV pool is no one request's doing.
	{Busy, []string{"context size has been exceeded", "server busy", "no slot available", "overloaded_error"}},
	{Overflow, []string{
		"context_length_exceeded", "exceed_context_size_error", "maximum context length", "maximum model length",
		"max_model_len", "exceeds the available context size", "longer than the model's context length",
		"exceeds the context length", "longer than the context length", "exceeds the context window",
		"larger than the max context size",
	}},
	{NoRoute, []string{
		"does not support embeddings", "does not support reranking", "does not support chat", "does not support generate",
		"does not support completion", "does not logits computation",
	}},
	// One model's template or one server's flags.
	{Unsupported, []string{
		"does not support", "input is not supported", "is not a multimodal model", "--enable-auto-tool-choice",
		"--tool-call-parser", "requires --jinja", "jinja exception", "roles must alternate", "is too large to process",
	}},
	// llama.cpp and Ollama answer these with 500.
	{ClientMistake, []string{
		"json.exception", "parse error at line", "failed to parse messages", "failed to parse tools",
		"failed to parse tool call arguments", "' is required", `"prompt" must`, `"prompt" elements must`,
		"invalid json schema", "invalid format:", "failed to parse grammar", "vector::_m_default_append",
	}},
}

// Diagnose reads an error. The phrase that it recognised, if any, is safe to
// log: the engine's own message may quote the prompt.
func Diagnose(status int, e wire.EngineError) (fault Fault, phrase string) {
	text := strings.ToLower(e.Label + " " + e.Message)
	if status == http.StatusUnauthorized || status == http.StatusProxyAuthRequired {
		return KeyRefused, ""
	}
	refused := status >= 400 && status < 500
	if status == http.StatusNotFound && strings.Contains(text, "model") && !strings.Contains(text, "response") {
		return NoModel, ""
	}
	if status == http.StatusTooManyRequests {
		return Busy, ""
	}
	for _, signature := range signatures {
		// A refusal may quote the prompt, and no prompt may make a backend look broken.
		if refused && (signature.fault == Crashed || signature.fault == Busy) {
			continue
		}
		for _, phrase := range signature.phrases {
			if strings.Contains(text, phrase) {
				return signature.fault, phrase
			}
		}
	}
	switch status {
	case http.StatusForbidden:
		return KeyRefused, ""
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return NoRoute, ""
	case http.StatusRequestEntityTooLarge:
		return Unsupported, ""
	case http.StatusRequestTimeout, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return Unavailable, ""
	}
	if refused {
		return ClientMistake, ""
	}
	return Crashed, ""
}

// StatusOf gives an error that arrived under a 200 the status that it stands for.
func StatusOf(e wire.EngineError) int {
	switch label := strings.ToLower(e.Label); {
	case e.Status != 0:
		return e.Status
	case strings.Contains(label, "invalid_request"), strings.Contains(label, "badrequest"):
		return http.StatusBadRequest
	case strings.Contains(label, "rate_limit"):
		return http.StatusTooManyRequests
	}
	return http.StatusInternalServerError
}
