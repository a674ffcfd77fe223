package engine

import (
	"errors"
	"fmt"
	"slices"

	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// Adaptation is what Adapt did that bears on the answer.
type Adaptation struct {
	// AddedUsage means that the stream ends with a usage chunk which the client did not ask for.
	AddedUsage bool
	// MayIgnoreToolChoice means that a forced tool call has to be looked for in the answer.
	MayIgnoreToolChoice bool
}

var anyObject = []byte(`{"type":"object"}`)

// Adapt edits a request into the form that the engine honours. Where the engine
// would answer as if part of it had not been asked, the error says which part.
func (k Kind) Adapt(r *wire.Request, m *Model) (done Adaptation, err error) {
	if !k.Serves(r.Route) {
		return done, fmt.Errorf("%s does not serve %s", k, r.Route.Path())
	}
	if k == Generic || k == Gateway {
		return done, nil
	}
	if k == Ollama || r.Route != wire.Chat {
		adaptOutputCap(r)
	}
	// llama.cpp counts tokens unasked, in "timings".
	if k != LlamaCpp && r.Stream && (r.Route == wire.Chat || r.Route == wire.Completions) && r.Get("stream_options") == nil {
		r.Set("stream_options", []byte(`{"include_usage":true}`))
		done.AddedUsage = true
	}
	if k == VLLM {
		return done, nil
	}
	if done.MayIgnoreToolChoice, err = k.adaptToolChoice(r); err != nil {
		return done, err
	}
	if k == LlamaCpp {
		adaptLlamaFormat(r)
		adaptLlamaHistory(r)
	} else {
		adaptOllamaFormat(r)
	}
	return done, k.ignored(r, m)
}

// adaptOutputCap moves max_completion_tokens to the route's own key.
func adaptOutputCap(r *wire.Request) {
	limit := r.Get("max_completion_tokens")
	if limit == nil || !r.Route.Generates() {
		return
	}
	r.Delete("max_completion_tokens")
	r.Set(r.Route.OutputCap(), limit)
}

// adaptToolChoice narrows the tools offered, since neither llama.cpp nor Ollama
// understands a choice by name. It reports whether a call is forced.
func (k Kind) adaptToolChoice(r *wire.Request) (forced bool, err error) {
	choice := r.ToolChoice()
	if choice.Forbidden && (k == Ollama || r.Route == wire.Messages) {
		r.Delete("tools")
		r.Delete("tool_choice")
	}
	if choice.Forbidden || choice.Only == nil {
		return choice.Forced, nil
	}
	only := map[string]bool{}
	for _, name := range choice.Only {
		only[name] = true
	}
	var kept [][]byte
	for tool := range jsonscan.Items(r.Get("tools")) {
		if only[wire.ToolName(tool)] {
			kept = append(kept, tool)
		}
	}
	if len(kept) == 0 {
		return false, fmt.Errorf("tool_choice names %.100q, which is not among the tools", choice.Only[0])
	}
	r.Set("tools", jsonscan.List(kept...))
	switch {
	case r.Route == wire.Messages: // a name there already means "any"
	case choice.Forced:
		r.Set("tool_choice", []byte(`"required"`))
	default:
		r.Set("tool_choice", []byte(`"auto"`))
	}
	return choice.Forced, nil
}

// askedSchema returns the JSON Schema that a response format asks for, or nil
// for free text. loose is set for json_object, which names no schema.
func askedSchema(format []byte) (schema []byte, loose bool) {
	kind := string(jsonscan.Get(format, "type"))
	if kind != `"json_object"` && kind != `"json_schema"` {
		return nil, false
	}
	for _, schema := range [][]byte{jsonscan.Get(format, "json_schema", "schema"), jsonscan.Get(format, "schema")} {
		if !jsonscan.Empty(schema) {
			return schema, false
		}
	}
	return anyObject, true
}

// adaptLlamaFormat puts the schema where each of llama.cpp's routes looks for it.
func adaptLlamaFormat(r *wire.Request) {
	format := r.Get("response_format")
	if r.Route == wire.Responses {
		format = jsonscan.Get(r.Get("text"), "format")
	}
	schema, loose := askedSchema(format)
	switch {
	case schema == nil || r.Get("json_schema") != nil || r.Get("grammar") != nil:
	case r.Route == wire.Completions:
		r.Set("json_schema", schema)
	case r.Route == wire.Responses || (r.Route == wire.Chat && (loose || misplaced(format))):
		r.Set("response_format", fmt.Appendf(nil, `{"type":"json_object","schema":%s}`, schema))
	}
}

// adaptLlamaHistory adds the "type" that llama.cpp demands of an assistant's item, and the API leaves optional.
func adaptLlamaHistory(r *wire.Request) {
	if r.Route != wire.Responses {
		return
	}
	items, changed := slices.Collect(jsonscan.Items(r.Get("input"))), false
	for i, item := range items {
		if text(item, "role") == "assistant" && jsonscan.Get(item, "type") == nil {
			items[i], changed = append([]byte(`{"type":"message",`), item[1:]...), true
		}
	}
	if changed {
		r.Set("input", jsonscan.List(items...))
	}
}

// misplaced spots a chat format with its schema beside "type", where only
// llama.cpp's json_object looks.
func misplaced(format []byte) bool {
	return string(jsonscan.Get(format, "type")) == `"json_schema"` && jsonscan.Get(format, "json_schema", "schema") == nil
}

// adaptOllamaFormat spells out a schema wherever Ollama would find none.
func adaptOllamaFormat(r *wire.Request) {
	if r.Route == wire.Responses {
		if schema, loose := askedSchema(jsonscan.Get(r.Get("text"), "format")); loose {
			r.Set("text", fmt.Appendf(nil, `{"format":{"type":"json_schema","name":"object","schema":%s}}`, schema))
		}
	} else if format := r.Get("response_format"); r.Route == wire.Chat && misplaced(format) {
		schema, _ := askedSchema(format)
		r.Set("response_format", fmt.Appendf(nil, `{"type":"json_schema","json_schema":{"name":"answer","schema":%s}}`, schema))
	}
}

// ignored names what llama.cpp or Ollama would drop without a word.
func (k Kind) ignored(r *wire.Request, m *Model) error {
	switch {
	case r.Route == wire.Messages && !jsonscan.Empty(jsonscan.Get(r.Get("output_config"), "format")):
		return fmt.Errorf("%s ignores output_config.format; use response_format on /v1/chat/completions", k)
	case k == LlamaCpp:
		if asked := jsonscan.Count(r.Get("dimensions")); r.Route == wire.Embeddings && asked > 0 && m.Dimensions > 0 && asked != m.Dimensions {
			return fmt.Errorf("llama.cpp ignores dimensions, and this model gives %d", m.Dimensions)
		}
	case jsonscan.Count(r.Get("n")) > 1:
		return errors.New("ollama ignores n and gives one choice; send the request n times")
	case !jsonscan.Empty(r.Get("previous_response_id")):
		return errors.New("ollama ignores previous_response_id; send the whole conversation as input")
	case r.Route == wire.Completions:
		if schema, _ := askedSchema(r.Get("response_format")); schema != nil {
			return errors.New("ollama ignores response_format on /v1/completions; use /v1/chat/completions")
		}
	case m.Lacks("vision") && m.Lacks("audio") && hasImage(r):
		return errors.New("this model takes no images or audio, and Ollama would answer without them")
	}
	return nil
}
