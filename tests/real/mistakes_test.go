//go:build real

package real_test

import (
	"net/http"
	"testing"
)

// A 500 would be retried by the SDKs, and would let one client open the breaker.
func TestClientMistakesAreNotTheBackends(t *testing.T) {
	type mistakes map[string]request
	schema := func(schema string) request {
		return hello.and(`"response_format":{"type":"json_schema","json_schema":{"name":"x","schema":` + schema + `}}`)
	}
	tests := []struct {
		engine   *engine
		valid    request
		mistakes mistakes
	}{
		{startLlama(t, "chat"), hello, mistakes{
			"no role":             chat.with(`"messages":[{"content":"Hi"}]`),
			"a number for a role": chat.with(`"messages":[{"role":1,"content":"Hi"}]`),
			"an empty tool":       hello.and(`"tools":[{"type":"function"}]`),
			"a nameless tool":     responses.ask("Hi").and(`"tools":[{"type":"function"}]`),
			"no messages":         messages.with(`"max_tokens":2`),
			"an image":            chat.with(`"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]}]`),
			"broken arguments": chat.with(`"messages":[{"role":"user","content":"Hi"},
				{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{x"}}]},
				{"role":"tool","tool_call_id":"a","content":"y"}]`).and(chat.tools("f")),
		}},
		{startLlama(t, "embed"), embeddings.ask("Hi"), mistakes{
			"no input":       embeddings.with(`"input":[]`),
			"a number":       embeddings.with(`"input":1`),
			"too much input": embeddings.ask(words(2 * usualContext)),
			"chat":           hello,
		}},
		{startLlama(t, "rerank"), rerank.with(`"query":"a","documents":["b"]`), mistakes{
			"a negative top_n": rerank.with(`"query":"a","documents":["b"],"top_n":-1`),
			"a long document":  rerank.with(`"query":"a","documents":["` + words(2*usualContext) + `"]`),
		}},
		{startOllama(t, "chat", ollamaContext, 1), hello, mistakes{
			"an unknown type":       schema(`{"type":"nope"}`),
			"a dangling reference":  schema(`{"$ref":"#/nope"}`),
			"a string for a schema": schema(`"x"`),
		}},
	}
	for _, test := range tests {
		e := test.engine
		for name, r := range test.mistakes {
			t.Run(e.kind+" "+e.model+" "+name, func(t *testing.T) {
				if a := r.direct(t, e); a.Status != http.StatusInternalServerError {
					t.Error("control: want the engine's 500, got", a)
				}
				g := serve(t, e)
				for range 10 { // more than opens a breaker
					if a := r.through(t, g, balanced); a.Status != http.StatusBadRequest || a.Attempts() > 1 || a.Error.Message == "" {
						t.Fatal("want 400 with a message and no retry, got", a)
					}
				}
				if b := g.Status().Backends[e.kind]; !b.Serving || b.Breaker != "closed" {
					t.Errorf("the backend was blamed: %+v", b)
				}
				test.valid.through(t, g, balanced).ok(t)
			})
		}
	}
}
