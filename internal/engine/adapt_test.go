package engine

import (
	"bytes"
	"strings"
	"testing"

	"fitgate/internal/wire"
)

func parse(t *testing.T, route wire.Route, members string) *wire.Request {
	t.Helper()
	var r wire.Request
	if err := r.Parse(route, []byte(`{"model":"m",`+members+`}`)); err != nil {
		t.Fatal(err)
	}
	return &r
}

func TestAdapt(t *testing.T) {
	const (
		f, g      = `{"type":"function","function":{"name":"f"}}`, `{"type":"function","function":{"name":"g"}}`
		tools     = `"tools":[` + f + `,` + g + `]`
		flatTools = `"tools":[{"name":"f"},{"name":"g"}]`
		object    = `"response_format":{"type":"json_object"}`
		enforced  = `"response_format":{"type":"json_object","schema":{"type":"object"}}`
		schema    = `{"properties":{"z":{},"a":{}}}`
		textual   = `"text":{"format":{"type":"json_schema","name":"n","schema":` + schema + `}}`
		same      = ""
	)
	check := func(kind Kind, route wire.Route, members, want string) {
		t.Helper()
		r := parse(t, route, members)
		_, err := kind.Adapt(r, &Model{Capabilities: []string{"completion"}, Dimensions: 384})
		got := strings.TrimSuffix(strings.TrimPrefix(string(bytes.Join(r.AppendPieces(nil), nil)), `{"model":"m",`), "}")
		if err != nil {
			got = "refused: " + err.Error()
		}
		if want == same {
			want = members
		}
		if got != want && (err == nil || !strings.HasPrefix(got, want)) {
			t.Errorf("%s, %s:\n got %s\nwant %s", kind, route, got, want)
		}
	}
	for _, kind := range []Kind{VLLM, Generic} {
		check(kind, wire.Chat, `"max_completion_tokens":5,"n":2,`+object+`,`+tools+`,"tool_choice":`+g, same)
	}
	check(Generic, wire.Chat, `"stream":true`, same)
	check(VLLM, wire.Chat, `"stream":true`, `"stream":true,"stream_options":{"include_usage":true}`)
	check(VLLM, wire.Chat, `"stream":true,"stream_options":{"include_usage":false}`, same)

	check(Ollama, wire.Chat, `"max_tokens":9,"max_completion_tokens":5`, `"max_tokens":5`)
	check(Ollama, wire.Chat, `"max_tokens":9,"max_completion_tokens":null`, same)
	check(Ollama, wire.Responses, `"max_completion_tokens":5`, `"max_output_tokens":5`)
	check(VLLM, wire.Completions, `"max_completion_tokens":5`, `"max_tokens":5`)

	check(LlamaCpp, wire.Chat, object, enforced)
	check(LlamaCpp, wire.Chat, `"response_format":{"type":"json_schema","json_schema":{"schema":`+schema+`}}`, same)
	check(LlamaCpp, wire.Chat, `"response_format":{"type":"json_schema","schema":`+schema+`}`, `"response_format":{"type":"json_object","schema":`+schema+`}`)
	check(LlamaCpp, wire.Completions, object, object+`,"json_schema":{"type":"object"}`)
	check(LlamaCpp, wire.Responses, textual, textual+`,"response_format":{"type":"json_object","schema":`+schema+`}`)
	check(Ollama, wire.Chat, object, same)
	check(Ollama, wire.Responses, textual, same)
	check(Ollama, wire.Responses, `"text":{"format":{"type":"json_object"}}`, `"text":{"format":{"type":"json_schema","name":"object","schema":{"type":"object"}}}`)

	for _, kind := range []Kind{LlamaCpp, Ollama} {
		check(kind, wire.Chat, tools+`,"tool_choice":`+g, `"tools":[`+g+`],"tool_choice":"required"`)
		check(kind, wire.Chat, tools+`,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[`+f+`]}}`, `"tools":[`+f+`],"tool_choice":"auto"`)
		check(kind, wire.Chat, tools+`,"tool_choice":{"type":"function","function":{"name":"h"}}`, `refused: tool_choice names "h"`)
		check(kind, wire.Responses, flatTools+`,"tool_choice":{"type":"function","name":"f"}`, `"tools":[{"name":"f"}],"tool_choice":"required"`)
		check(kind, wire.Messages, flatTools+`,"tool_choice":{"type":"tool","name":"f"}`, `"tools":[{"name":"f"}],"tool_choice":{"type":"tool","name":"f"}`)
		check(kind, wire.Messages, `"n":1,`+flatTools+`,"tool_choice":{"type":"none"}`, `"n":1`)
		check(kind, wire.Messages, `"output_config":{"format":{"type":"json_schema"}}`, "refused: "+string(kind)+" ignores output_config.format")
	}
	check(LlamaCpp, wire.Chat, tools+`,"tool_choice":"none"`, same)
	check(Ollama, wire.Chat, tools+`,"tool_choice":"none","n":1`, `"n":1`)

	check(LlamaCpp, wire.Responses, `"input":[{"role":"user"},{"role":"assistant"}]`, `"input":[{"role":"user"},{"type":"message","role":"assistant"}]`)
	check(LlamaCpp, wire.Embeddings, `"dimensions":384`, same)
	check(LlamaCpp, wire.Embeddings, `"dimensions":64`, "refused: llama.cpp ignores dimensions")
	check(Ollama, wire.Chat, `"n":2`, "refused: ollama ignores n")
	check(Ollama, wire.Completions, object, "refused: ollama ignores response_format")
	check(Ollama, wire.Responses, `"previous_response_id":"r"`, "refused: ollama ignores previous_response_id")
	check(Ollama, wire.Chat, `"messages":[{"role":"user","content":"image"}]`, same)
	check(Ollama, wire.Chat, `"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,AA"}}]}]`, "refused: this model takes no images")
}

func TestFitCheckMeasuresTheSameConversationOnEveryRoute(t *testing.T) {
	const native = `{"model":"m","truncate":false,"stream":false,"options":{"num_predict":1},"messages":[` +
		`{"role":"system","content":"Be brief."},{"role":"user","content":"Weather?"},` +
		`{"role":"assistant","content":"","tool_calls":[{"id":"c","function":{"name":"f","arguments":{"city":"Oslo"}}}]},` +
		`{"role":"tool","content":"Rain","tool_name":"f","tool_call_id":"c"}],` +
		`"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}]}`
	want := func(route wire.Route) string {
		if route == wire.Chat { // the only route on which Ollama looks up a result's tool
			return native
		}
		return strings.Replace(native, `"tool_name":"f",`, "", 1)
	}
	for route, members := range map[wire.Route]string{
		wire.Chat: `"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}],"messages":[
			{"role":"system","content":"Be brief."},{"role":"user","content":[{"type":"text","text":"Weather?"}]},
			{"role":"assistant","content":null,"tool_calls":[{"id":"c","function":{"name":"f","arguments":"{\"city\":\"Oslo\"}"}}]},
			{"role":"tool","tool_call_id":"c","content":"Rain"}]`,
		wire.Responses: `"tools":[{"type":"function","name":"f","parameters":{"type":"object"}}],"instructions":"Be brief.","input":[
			{"role":"user","content":[{"type":"input_text","text":"Weather?"}]},
			{"type":"function_call","call_id":"c","name":"f","arguments":"{\"city\":\"Oslo\"}"},
			{"type":"function_call_output","call_id":"c","output":"Rain"}]`,
		wire.Messages: `"tools":[{"name":"f","input_schema":{"type":"object"}}],"system":[{"type":"text","text":"Be brief."}],"messages":[
			{"role":"user","content":"Weather?"},{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":{"city":"Oslo"}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":[{"type":"text","text":"Rain"}]}]}]`,
	} {
		if check, err := NewFitCheck(parse(t, route, members), &Model{ID: "m"}, 0); err != nil || string(check.Body) != want(route) {
			t.Errorf("%s: got %s, %v", route, check.Body, err)
		}
	}
}
