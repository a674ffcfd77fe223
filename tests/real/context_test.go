//go:build real

package real_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"fitgate/tests/harness"
)

// words returns a text of n tokens, each of 14 bytes.
func words(n int) string { return strings.Repeat(" international", n) }

// tooLongForOllama is a number of tokens that the other engines have room for.
const tooLongForOllama = ollamaContext + 20

// conversations returns prompts of at least so many tokens: as one message, and
// as many, of which Ollama would drop the oldest.
func conversations(tokens int) map[string]request {
	prompts := map[string]request{}
	const tokensPerTurn = 50
	turn := fmt.Sprintf(`{"role":"user","content":%q},{"type":"message","role":"assistant","content":"Yes"},`, words(tokensPerTurn-11))
	history := "[" + strings.Repeat(turn, tokens/tokensPerTurn) + `{"role":"user","content":"Go on"}]`
	for r, key := range map[route]string{chat: "messages", responses: "input", messages: "messages"} {
		prompts[r.name+" of many messages"] = r.with(fmt.Sprintf("%q:%s", key, history)).upTo(2)
	}
	for _, r := range generating {
		prompts[r.name] = r.ask(words(tokens)).upTo(2)
	}
	return prompts
}

func wantOverflow(t *testing.T, name string, a answer) {
	t.Helper()
	if a.Status != http.StatusBadRequest || a.Error.Code != "context_length_exceeded" {
		t.Errorf("%s: want 400 context_length_exceeded, got %v", name, a)
	}
}

func TestOverlongPromptIsRefused(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *engine, g *harness.Gateway) {
		for name, r := range conversations(e.context + 50) {
			for _, stream := range []string{`"stream":false`, `"stream":true`} {
				// An engine's own refusal is passed on in its own words.
				switch a := r.and(stream).through(t, g, balanced); {
				case e.kind == ollama:
					wantOverflow(t, name+", "+stream, a)
				case a.Status != http.StatusBadRequest || !strings.Contains(a.Error.Message, fmt.Sprint(e.context)):
					t.Errorf("%s, %s: want a 400 that gives the limit, got %v", name, stream, a)
				}
			}
		}
		if got, want := count(g, "attempts", e.kind, "outcome", "context_length_exceeded"), 2*len(conversations(0)); got != want {
			t.Errorf("want %d overflows counted, got %d", want, got)
		}
		hello.through(t, g, balanced).ok(t)
	})
}

func TestOverlongPromptGoesToAFallbackWithRoom(t *testing.T) {
	for model, prompts := range map[string]map[string]request{
		"chat": conversations(tooLongForOllama),
		"embed": {
			"one input":      embeddings.ask(words(tooLongForOllama)),
			"the last input": embeddings.with(fmt.Sprintf(`"input":["Hi",%q]`, words(tooLongForOllama))),
		},
	} {
		t.Run(model, func(t *testing.T) {
			small := startOllama(t, model, ollamaContext, 1)
			alone, withFallback := serve(t, small), serve(t, small, startLlama(t, model))
			for name, r := range prompts {
				wantOverflow(t, name, r.through(t, alone, ordered))
				a := r.through(t, withFallback, ordered).ok(t)
				if a.Backend() != llamaCpp || a.promptTokens() <= ollamaContext {
					t.Errorf("%s: want llama.cpp to read all of it, got %d tokens in %v", name, a.promptTokens(), a)
				}
				if control := r.direct(t, small).ok(t); control.promptTokens() >= a.promptTokens()-10 {
					t.Errorf("%s: control: want Ollama to cut %d tokens short, got %d", name, a.promptTokens(), control.promptTokens())
				}
			}
		})
	}
}

func TestPromptThatIsLongOnlyInBytesIsServed(t *testing.T) {
	long := words(100) // no guess from its size would let it in
	const result = `"Sunny, 21 degrees"`
	prompts := []request{
		chat.ask(long), // first, while the model is not loaded and its context is unknown
		completions.ask(long), responses.ask(long), messages.ask(long),
		chat.with(`"messages":[{"role":"user","content":"` + long + `"},
			{"role":"assistant","tool_calls":[{"id":"c1","type":"function","function":{"name":"get_weather","arguments":"{\"city\":\"Paris\"}"}}]},
			{"role":"tool","tool_call_id":"c1","content":` + result + `}]`).and(chat.tools("get_weather")),
		responses.with(`"input":[{"role":"user","content":"` + long + `"},
			{"type":"function_call","call_id":"c1","name":"get_weather","arguments":"{\"city\":\"Paris\"}"},
			{"type":"function_call_output","call_id":"c1","output":` + result + `}]`).and(responses.tools("get_weather")),
		messages.with(`"messages":[{"role":"user","content":"` + long + `"},
			{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"get_weather","input":{"city":"Paris"}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":` + result + `}]}]`).and(messages.tools("get_weather")),
	}
	e := startOllama(t, "chat", ollamaContext, 1)
	g := serve(t, e)
	if b := g.Status().Backends[ollama]; b.ContextLength != 0 {
		t.Fatalf("the model is loaded already: %+v", b)
	}
	for _, r := range prompts {
		if a := r.upTo(2).through(t, g, balanced).ok(t); a.promptTokens() < 100 || a.outputTokens() == 0 {
			t.Errorf("%s: want an answer to all of it, got %v", r.name, a)
		}
	}
	e.model = "embed:latest"
	if a := embeddings.ask(long).through(t, serve(t, e), balanced).ok(t); a.promptTokens() < 100 {
		t.Errorf("embeddings: want all of it read, got %d tokens", a.promptTokens())
	}
}

// Ollama would make room for more output by dropping the start of the prompt.
func TestOutputStaysWithinOllamasContext(t *testing.T) {
	e := startOllama(t, "chat", ollamaContext, 1)
	g := serve(t, e)
	for _, route := range generating {
		r := route.ask(strings.Repeat("The sea was calm that night. ", 47) + story).upTo(50)
		if a := r.through(t, g, balanced).ok(t); a.promptTokens()+a.outputTokens() != ollamaContext {
			t.Errorf("%s: want it to end as the context fills, got %v", r.name, a)
		}
		if route == chat {
			if a := r.direct(t, e).ok(t); a.promptTokens()+a.outputTokens() <= ollamaContext {
				t.Error("control: want Ollama to run over, got", a)
			}
		}
	}
}

// Each of these is too long only if the gateway words it exactly as Ollama does.
func TestOllamaCutsNoHistoryUnnoticed(t *testing.T) {
	const question = `{"role":"user","content":"Weather?"}`
	long := words(ollamaContext)
	e := startOllama(t, "chat", ollamaContext, 1)
	g := serve(t, e)
	for name, r := range map[string]request{
		"a tool result": chat.with(`"messages":[` + question + `,{"role":"tool","tool_call_id":"c1","content":"` + long + `"},` + question + `]`),
		"empty answers": chat.with(`"messages":[` + strings.Repeat(question+`,{"role":"assistant","content":""},`, 40) + question + `]`),
		"a call after text": responses.with(`"input":[` + question + `,{"role":"assistant","content":"Let me look."},
			{"type":"function_call","call_id":"c1","name":"get_weather","arguments":"{\"city\":\"` + long + `\"}"},
			{"type":"function_call_output","call_id":"c1","output":"Sunny"}]`),
		"parallel calls": responses.with(`"input":[` + question + `,
			{"type":"function_call","call_id":"c1","name":"get_weather","arguments":"{}"},
			{"type":"function_call","call_id":"c2","name":"get_weather","arguments":"{\"city\":\"` + long + `\"}"},
			{"type":"function_call_output","call_id":"c1","output":"Sunny"},{"type":"function_call_output","call_id":"c2","output":"Rain"}]`),
		"search results": messages.with(`"messages":[` + question + `,{"role":"assistant","content":[
			{"type":"server_tool_use","id":"s1","name":"web_search","input":{"query":"weather"}},
			{"type":"web_search_tool_result","tool_use_id":"s1","content":[{"type":"web_search_result","url":"u","title":"` + long + `"}]}]},` + question + `]`),
	} {
		t.Run(name, func(t *testing.T) { wantOverflow(t, r.name, r.upTo(1).through(t, g, balanced)) })
	}
}
