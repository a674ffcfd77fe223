package wire

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/asm/utf8"

	"fitgate/internal/jsonscan"
)

// Request is a client's body, read no further than routing needs.
type Request struct {
	jsonscan.Document
	Route  Route
	Model  []byte
	Stream bool
}

// readKeys are the keys that decide where a request goes or what is added to
// it. Ollama matches keys in any letter case, so "Model" would get past us.
var readKeys = []string{
	"model", "stream", "stream_options", "messages", "prompt", "suffix", "input", "instructions", "system", "n",
	"max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p",
	"tools", "tool_choice", "response_format", "text", "output_config", "previous_response_id", "dimensions",
}

// Parse checks a body and points r at it. Its errors are written for the client.
func (r *Request) Parse(route Route, body []byte) error {
	r.Route, r.Model, r.Stream = route, nil, false
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if !utf8.Valid(body) {
		return errors.New("the body is not valid UTF-8")
	}
	if err := r.Document.Parse(body); err != nil {
		return fmt.Errorf("the body is not a valid JSON object: %w", err)
	}
	for _, m := range r.Members {
		if !slices.ContainsFunc(m.Key, func(c byte) bool { return c >= 0x80 || ('A' <= c && c <= 'Z') }) {
			continue
		}
		for _, key := range readKeys {
			if bytes.EqualFold(m.Key, []byte(key)) {
				return fmt.Errorf("the key %q must be spelled %q", m.Key, key)
			}
		}
	}
	if r.Model = jsonscan.Text(r.Get("model")); len(r.Model) == 0 {
		return errors.New(`"model" must be a string that names a profile; GET /v1/models lists them`)
	}
	switch string(r.Get("stream")) {
	case "true":
		r.Stream = route.Generates()
	case "false", "":
	default:
		return errors.New(`"stream" must be true or false`)
	}
	return nil
}

// Choices returns how many choices a complete answer has.
func (r *Request) Choices() int {
	if r.Route != Chat && r.Route != Completions {
		return 1
	}
	prompts := 0
	if prompt := r.Get("prompt"); r.Route == Completions && len(prompt) > 0 && prompt[0] == '[' {
		s := jsonscan.New(prompt)
		// A list of numbers is one prompt, given as tokens.
		for items := s.Array(); items.Next(&s) && (s.Peek() == '"' || s.Peek() == '['); {
			prompts++
		}
	}
	return min(max(jsonscan.Count(r.Get("n")), 1), maxChoices) * max(prompts, 1)
}

// HasTools reports whether the model is offered any tool.
func (r *Request) HasTools() bool { return !jsonscan.Empty(r.Get("tools")) }

// ToolChoice is what "tool_choice" asks for, whichever route's form it took.
type ToolChoice struct {
	Forbidden, Forced bool
	// Only names the tools that may be called; nil means all.
	Only []string
}

// ToolChoice reads the request's "tool_choice".
func (r *Request) ToolChoice() (choice ToolChoice) {
	value := r.Get("tool_choice")
	if value == nil || !r.HasTools() {
		return choice
	}
	mode := jsonscan.Text(value)
	if mode == nil {
		mode = jsonscan.Text(jsonscan.Get(value, "type"))
	}
	if string(mode) == "allowed_tools" {
		if nested := jsonscan.Get(value, "allowed_tools"); nested != nil {
			value = nested
		}
		mode = jsonscan.Text(jsonscan.Get(value, "mode"))
		for tool := range jsonscan.Items(jsonscan.Get(value, "tools")) {
			choice.Only = append(choice.Only, ToolName(tool))
		}
	} else if name := ToolName(value); name != "" && string(mode) != "auto" && string(mode) != "none" {
		return ToolChoice{Forced: true, Only: []string{name}}
	}
	choice.Forbidden = string(mode) == "none"
	choice.Forced = string(mode) == "required" || string(mode) == "any"
	return choice
}

// ToolName returns the name in a tool definition or a named tool choice.
func ToolName(tool []byte) string {
	if name := jsonscan.Get(tool, "function", "name"); name != nil {
		return string(jsonscan.Text(name))
	}
	return string(jsonscan.Text(jsonscan.Get(tool, "name")))
}

// The spellings of the output cap, in the order in which engines prefer them.
var outputCaps = []string{"max_completion_tokens", "max_output_tokens", "max_tokens"}

// Parameters that mean nothing on a route that does not generate.
var generationOnly = []string{
	"temperature", "top_p", "top_k", "min_p", "seed", "stop", "n", "presence_penalty", "frequency_penalty",
	"repetition_penalty", "repeat_penalty", "logprobs", "top_logprobs", "logit_bias", "chat_template_kwargs",
	"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "stream_options",
}

// Parameters that have another shape, or none, on the responses and messages routes.
var chatShaped = []string{"tools", "tool_choice", "response_format", "reasoning_effort", "stream_options", "n", "logprobs", "stop"}

// SetDefault adds a parameter, written as for chat, unless the client set it
// or it does not fit the route.
func (r *Request) SetDefault(name string, value []byte) {
	switch {
	case slices.Contains(outputCaps, name):
		if !r.Route.Generates() || slices.ContainsFunc(outputCaps, func(key string) bool { return r.Get(key) != nil }) {
			return
		}
		name = r.Route.OutputCap()
	case !r.Route.Generates() && slices.Contains(generationOnly, name):
		return
	case name == "stop" && r.Route == Messages:
		if name = "stop_sequences"; value[0] == '"' {
			value = jsonscan.List(value)
		}
	case (r.Route == Responses || r.Route == Messages) && slices.Contains(chatShaped, name):
		return
	case name == "stream_options" && !r.Stream:
		return
	case (name == "tool_choice" || name == "parallel_tool_calls") && !r.HasTools():
		return
	}
	if r.Get(name) == nil {
		r.Set(name, value)
	}
}
