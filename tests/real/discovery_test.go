//go:build real

package real_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"fitgate/tests/harness"
)

var hello = chat.ask("Hello").upTo(2)

func TestStatusDescribesTheEngine(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *engine, g *harness.Gateway) {
		hello.through(t, g, balanced).ok(t) // Ollama tells a model's context only once it is loaded
		harness.Eventually(t, "the context is known", func() bool { return g.Status().Backends[e.kind].ContextLength > 0 })
		if b := g.Status().Backends[e.kind]; b.Engine != e.kind || b.Model != e.model || b.ContextLength != e.context || b.Version == "" {
			t.Errorf("want %s with a version, %s and %d tokens, got %+v", e.kind, e.model, e.context, b)
		}
	})
}

func TestDiscoverOffersEachModel(t *testing.T) {
	g := harness.Start(t, "--discover", startLlama(t, "chat").url+","+startOllama(t, "chat", ollamaContext, 1).url)
	offered := map[string]request{"chat": hello, "chat:latest": hello, "embed:latest": embeddings.ask("Hello")}
	harness.Eventually(t, "every model is offered", func() bool { return len(g.Status().Profiles) >= len(offered) })
	for model, r := range offered {
		if a := r.through(t, g, model).ok(t); a.Model != model {
			t.Errorf("want an answer by %s, got %v", model, a)
		}
	}
	for _, sdk := range clients(t) {
		if list := sdk.do(g, call{Route: "models"}); !slices.Equal(strings.Fields(list.Text), slices.Sorted(maps.Keys(offered))) {
			t.Errorf("%s lists %+v", sdk.name, list)
		}
	}
}

func TestEngineThatStartsLateServes(t *testing.T) {
	e := newLlama(t, "chat", usualContext, 1)
	g := serve(t, e)
	if a := hello.through(t, g, balanced); a.Status != http.StatusServiceUnavailable || a.Header.Get("Retry-After") == "" {
		t.Error("want 503 with Retry-After, got", a)
	}
	e.start()
	g.AwaitServing(llamaCpp, true)
	hello.through(t, g, balanced).ok(t)
}

func TestAnotherModelNeverAnswers(t *testing.T) {
	e := startLlama(t, "chat")
	knewTheOld := serve(t, e)
	hello.through(t, knewTheOld, balanced).ok(t)
	e.kill()
	e.args[slices.Index(e.args, "--alias")+1] = "another"
	if a := hello.direct(t, e.start()).ok(t); a.Model != "another" {
		t.Fatal("control: want llama.cpp to ignore the name, got", a)
	}
	metTheNew := harness.Serve(t, "backends: {llama.cpp: {url: %q, model: chat}}\nprofiles: {balanced: {backends: [llama.cpp]}}", e.url)
	for _, g := range []*harness.Gateway{knewTheOld, metTheNew} {
		for _, r := range []request{hello, hello.and(`"stream":true`)} {
			if a := r.through(t, g, balanced); a.Status != http.StatusServiceUnavailable {
				t.Error("want 503, got", a)
			}
		}
		harness.Eventually(t, "the status names the model found", func() bool {
			return strings.Contains(g.Status().Backends[llamaCpp].Reason, "another")
		})
	}
}
