//go:build real

package real_test

import (
	"fmt"
	"strings"
	"testing"

	"fitgate/tests/harness"
)

func TestSDKsGenerate(t *testing.T) {
	sdks := clients(t)
	eachEngine(t, func(t *testing.T, e *engine, g *harness.Gateway) {
		for _, sdk := range sdks {
			for _, r := range sdk.routes {
				for _, stream := range []bool{false, true} {
					got := sdk.do(g, call{Route: r.name, Prompt: "The capital of France is", Limit: 10, Stream: stream})
					if !got.complete() || !strings.Contains(got.Text, "Paris") || got.Model != e.model || got.Backend != e.kind || got.Attempts != 1 {
						t.Errorf("%s, %s, stream=%t: want Paris from %s at once, got %+v", sdk.name, r.name, stream, e.model, got)
					}
				}
			}
			if list := sdk.do(g, call{Route: "models"}); list.Text != "balanced ordered " {
				t.Errorf("%s: want the profiles, got %+v", sdk.name, list)
			}
		}
	})
}

func TestSDKsEmbed(t *testing.T) {
	sdks := clients(t)
	for _, e := range []*engine{startLlama(t, "embed"), startOllama(t, "embed", ollamaContext, 1)} {
		g := serve(t, e)
		for _, sdk := range sdks {
			got := sdk.do(g, call{Route: embeddings.name, Inputs: []string{"A cat sleeps.", "Interest rates rose.", "The kitten is napping."}})
			if got.Model != e.model || len(got.Vectors) != 3 || len(got.Vectors[0]) != 384 {
				t.Fatalf("%s, %s: want 3 vectors of 384 from %s, got %+v", e.kind, sdk.name, e.model, got)
			}
			if far, near := dot(got.Vectors[0], got.Vectors[1]), dot(got.Vectors[0], got.Vectors[2]); near < far+0.3 {
				t.Errorf("%s, %s: the cat scores %.2f with the kitten and %.2f with the rates", e.kind, sdk.name, near, far)
			}
		}
	}
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func TestRerankGoesToTheEngineThatServesIt(t *testing.T) {
	g := serve(t, startOllama(t, "embed", ollamaContext, 1), startLlama(t, "rerank"))
	r := rerank.with(`"query":"capital of France","documents":["Cats purr.","Paris is the capital of France.","Rates rose."]`)
	for _, profile := range []string{balanced, balanced, balanced, balanced, ordered} {
		a := r.through(t, g, profile).ok(t)
		if a.Backend() != llamaCpp || a.Attempts() != 1 || a.Model != "rerank" || len(a.Results) != 3 || a.Results[0].Index != 1 {
			t.Errorf("%s: want llama.cpp to rank Paris first, at once, got %v", profile, a)
		}
	}
}

func TestStreamsAreCountedUnasked(t *testing.T) {
	eachEngine(t, func(t *testing.T, e *engine, g *harness.Gateway) {
		counted := func() string {
			return fmt.Sprint(count(g, "tokens", e.kind, "kind", "prompt"), count(g, "tokens", e.kind, "kind", "completion"))
		}
		var prompt, output int
		for i, route := range generating {
			r := route.ask(story + " Once upon a").upTo(4)
			control := r.direct(t, e).ok(t)
			prompt, output = prompt+control.promptTokens(), output+control.outputTokens()
			stream := r.and(`"stream":true`).through(t, g, balanced).ok(t)
			if (route == chat || route == completions) && strings.Contains(stream.Body, `"choices":[]`) {
				t.Errorf("%s: a usage chunk that was not asked for:\n%s", route.name, stream.Body)
			}
			harness.Eventually(t, "the stream is accounted for", func() bool { return strings.Count(g.Log(), `"msg":"request"`) > i })
			if got, want := counted(), fmt.Sprint(prompt, output); got != want {
				t.Fatalf("after %s: want %s prompt and output tokens, got %s:\n%s", route.name, want, got, stream.Body)
			}
		}
		asked := hello.and(`"stream":true,"stream_options":{"include_usage":true}`).through(t, g, balanced).ok(t)
		if !strings.Contains(asked.Body, `"choices":[]`) {
			t.Errorf("no usage chunk for a client that asked:\n%s", asked.Body)
		}
	})
}
