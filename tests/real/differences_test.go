//go:build real

package real_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"fitgate/tests/harness"
)

// tools offers functions that take a city, in the route's own form.
func (r route) tools(names ...string) string {
	format := map[route]string{
		chat:      `{"type":"function","function":{"name":%q,"parameters":%s}}`,
		responses: `{"type":"function","name":%q,"parameters":%s}`,
		messages:  `{"name":%q,"input_schema":%s}`,
	}[r]
	var list []string
	for _, name := range names {
		list = append(list, fmt.Sprintf(format, name, `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`))
	}
	return `"tools":[` + strings.Join(list, ",") + "]"
}

// Each request is honoured through the gateway. Sent straight to an engine that
// ignores it, it is not: if that changes, the gateway can stop rewriting it.
func TestRequestsAreHonoured(t *testing.T) {
	const schema = `"name":"verdict","schema":{"type":"object","properties":{"ok":{"type":"boolean"}},"required":["ok"]}`
	capped := func(a answer) bool { return a.outputTokens() == 2 }
	// The cap may cut the JSON short, so its start is what shows the constraint.
	begins := func(prefix string) func(answer) bool {
		return func(a answer) bool {
			text, _ := a.said()
			return strings.HasPrefix(strings.Join(strings.Fields(text), ""), prefix)
		}
	}
	calls := func(tool string) func(answer) bool {
		return func(a answer) bool { _, called := a.said(); return called == tool }
	}
	// The stop keeps a control short.
	limited := func(r route) request {
		return r.ask("Once upon a").and(`"temperature":0,"stop":["."],"max_completion_tokens":2`)
	}
	greet := func(r route) request { return r.ask("Hello").upTo(10) }
	weather := func(r route, choice string, tools ...string) request {
		return r.ask("What is the weather in Paris?").upTo(40).and(r.tools(tools...)).and(`"tool_choice":` + choice)
	}
	both := []string{llamaCpp, ollama}
	tests := []struct {
		name      string
		request   request
		honoured  func(answer) bool
		ignoredBy []string
		// only is set where the others cannot honour it, or the test's vLLM has no tool parser.
		only []string
	}{
		{"max_completion_tokens", limited(chat), capped, []string{ollama}, nil},
		{"max_completion_tokens", limited(completions), capped, []string{ollama, vLLM}, nil},
		{"json_object", greet(chat).and(`"response_format":{"type":"json_object"}`), begins("{"), []string{llamaCpp}, nil},
		{"json_object", greet(responses).and(`"text":{"format":{"type":"json_object"}}`), begins("{"), both, nil},
		{"json_schema", greet(chat).and(`"response_format":{"type":"json_schema","json_schema":{` + schema + `}}`), begins(`{"ok":`), nil, nil},
		{"json_schema", greet(responses).and(`"text":{"format":{"type":"json_schema",` + schema + `}}`), begins(`{"ok":`), []string{llamaCpp}, nil},
		{"json_schema", greet(completions).and(`"response_format":{"type":"json_schema","json_schema":{` + schema + `}}`), begins(`{"ok":`), []string{llamaCpp}, []string{llamaCpp, vLLM}},
		{"tool auto", weather(chat, `"auto"`, "get_weather"), calls("get_weather"), nil, both},
		{"tool none", weather(chat, `"none"`, "get_weather"), calls(""), []string{ollama}, both},
		{"tool none", weather(responses, `"none"`, "get_weather"), calls(""), []string{ollama}, both},
		{"tool none", weather(messages, `{"type":"none"}`, "get_weather"), calls(""), both, both},
		{"tool named", weather(chat, `{"type":"function","function":{"name":"get_time"}}`, "get_weather", "get_time"), calls("get_time"), both, []string{llamaCpp}},
		{"tool named", weather(responses, `{"type":"function","name":"get_time"}`, "get_weather", "get_time"), calls("get_time"), both, []string{llamaCpp}},
		{"tool named", weather(messages, `{"type":"tool","name":"get_time"}`, "get_weather", "get_time"), calls("get_time"), both, []string{llamaCpp}},
	}
	eachEngine(t, func(t *testing.T, e *engine, g *harness.Gateway) {
		for _, test := range tests {
			if test.only != nil && !slices.Contains(test.only, e.kind) {
				continue
			}
			t.Run(test.request.name+" "+test.name, func(t *testing.T) {
				if a := test.request.through(t, g, balanced).ok(t); !test.honoured(a) {
					t.Error("not honoured:", a)
				}
				if slices.Contains(test.ignoredBy, e.kind) {
					if a := test.request.direct(t, e).ok(t); test.honoured(a) {
						t.Error("control: the engine honours it unaided:", a)
					}
				}
			})
		}
	})
}

func TestSchemaThatOllamaWouldIgnoreGoesElsewhere(t *testing.T) {
	e := startOllama(t, "chat", ollamaContext, 1)
	r := completions.ask("Hello").upTo(4).and(`"response_format":{"type":"json_object"}`)
	if text, _ := r.direct(t, e).ok(t).said(); strings.Contains(text, "{") {
		t.Error("control: Ollama honours it unaided:", text)
	}
	if a := r.through(t, serve(t, e), balanced); a.Status != http.StatusBadRequest || !strings.Contains(a.Error.Message, "response_format") {
		t.Error("want a 400 that names response_format, got", a)
	}
	a := r.through(t, serve(t, e, startLlama(t, "chat")), ordered).ok(t)
	if text, _ := a.said(); a.Backend() != llamaCpp || !strings.Contains(text, "{") {
		t.Error("want JSON from the fallback, got", a)
	}
}

// The API lets a past answer go without "type", and llama.cpp alone refuses that.
func TestResponsesTakesAPlainHistory(t *testing.T) {
	eachEngine(t, func(t *testing.T, _ *engine, g *harness.Gateway) {
		responses.with(`"input":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"},{"role":"user","content":"Go on"}]`).
			upTo(2).through(t, g, balanced).ok(t)
	})
}
