// Package tests drives the built binary against simulated engines.
package tests

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"fitgate/internal/jsonscan"
	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(harness.Main(m))
}

const (
	chatPath = "/v1/chat/completions"
	whole    = `{"model":"p","messages":[{"role":"user","content":"Hi"}]}`
	streamed = `{"model":"p","messages":[{"role":"user","content":"Hi"}],"stream":true}`
)

// fullText is every healthy answer.
var fullText = sim.Text(60)

// with adds members to a request.
func with(request, members string) string { return request[:len(request)-1] + "," + members + "}" }

func startEngine(t *testing.T, options sim.Options) *sim.Engine {
	t.Helper()
	options.Record = true
	e, err := sim.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Stop)
	return e
}

// A rig is a gateway whose profile "p" is made of the backends "a" and "b".
type rig struct {
	*harness.Gateway
	t    *testing.T
	a, b *sim.Engine
}

const (
	alone    = "backends: [a]"
	fallback = "backends: [a], fallback: [b]"
	balanced = "backends: [a, b]"
)

const rigConfig = `
backends:
  a: {url: %q, model: %q}
  b: {url: %q}
profiles:
  p: {%s}
%s`

// newRig serves a profile from two vLLMs, with the models "big" and "small".
func newRig(t *testing.T, profile string, more ...string) *rig {
	t.Helper()
	return rigOf(t, sim.Options{Models: []string{"big"}}, sim.Options{Models: []string{"small"}}, profile, more...)
}

func rigOf(t *testing.T, a, b sim.Options, profile string, more ...string) *rig {
	t.Helper()
	r := &rig{t: t, a: startEngine(t, a), b: startEngine(t, b)}
	r.Gateway = harness.Serve(t, rigConfig, r.a.URL, r.a.Model(), r.b.URL, profile, strings.Join(more, "\n"))
	r.AdminKey = adminKey
	r.AwaitServing("a", true)
	r.AwaitServing("b", true)
	return r
}

const adminKey = "admin-secret"

// heard is a streamed chat as the official SDK saw it.
type heard struct {
	harness.Reply
	text, model, finish string
	completionTokens    int64
	err                 error
}

func (r *rig) stream() (h heard) {
	var resp *http.Response
	events := r.SDK().Chat.Completions.NewStreaming(r.t.Context(), openai.ChatCompletionNewParams{
		Model:         "p",
		Messages:      []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")},
		StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}, option.WithResponseInto(&resp))
	defer events.Close()
	for events.Next() {
		chunk := events.Current()
		h.model, h.completionTokens = chunk.Model, h.completionTokens+chunk.Usage.CompletionTokens
		for _, choice := range chunk.Choices {
			h.text, h.finish = h.text+choice.Delta.Content, h.finish+choice.FinishReason
		}
	}
	if h.err = events.Err(); resp != nil {
		h.Status, h.Header = resp.StatusCode, resp.Header
	}
	return h
}

// wantStream expects the whole text, from a backend, after so many attempts.
func (r *rig) wantStream(backend string, attempts int) heard {
	r.t.Helper()
	h := r.stream()
	if h.err != nil || h.text != fullText || h.finish != "stop" {
		r.t.Fatalf("got %q, finish %q, error %v; want the whole text", h.text, h.finish, h.err)
	}
	r.wantFrom(h.Reply, backend, attempts)
	return h
}

func (r *rig) wantFrom(reply harness.Reply, backend string, attempts int) {
	r.t.Helper()
	if reply.Status != http.StatusOK || reply.Backend() != backend || reply.Attempts() != attempts {
		r.t.Fatalf("got %d from %q after %d attempts; want 200 from %q after %d\n%.500s",
			reply.Status, reply.Backend(), reply.Attempts(), backend, attempts, reply.Body)
	}
}

func (r *rig) wantCounts(a, b int) {
	r.t.Helper()
	if r.a.Count() != a || r.b.Count() != b {
		r.t.Errorf("the engines got %d and %d requests, want %d and %d", r.a.Count(), r.b.Count(), a, b)
	}
}

// awaitMetric waits, since a request is accounted for after its last byte.
func (r *rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	harness.Eventually(r.t, fmt.Sprint(series, " = ", want), func() bool {
		got, present := r.Metrics()[series]
		return present && got == want
	})
}

// wantError expects an error in OpenAI's shape that holds text.
func wantError(t *testing.T, reply harness.Reply, status int, text string) {
	t.Helper()
	message := jsonscan.Text(jsonscan.Get([]byte(reply.Body), "error", "message"))
	if reply.Status != status || len(message) == 0 || !strings.Contains(reply.Body, text) || reply.Header.Get("Content-Type") != "application/json" {
		t.Errorf("got %d %.500s; want a %d error with %q", reply.Status, reply.Body, status, text)
	}
	if reply.Header.Get("X-Request-Id") == "" || reply.Backend() == "" || reply.Header.Get("X-Fitgate-Attempts") == "" {
		t.Errorf("a header is missing: %v", reply.Header)
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.2000s", part, text)
		}
	}
}

func wantLacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q in:\n%.2000s", part, text)
		}
	}
}

func lastTurn(t *testing.T, e *sim.Engine) *sim.Turn {
	t.Helper()
	turns := e.Turns()
	if len(turns) == 0 {
		t.Fatal("the engine got no request")
	}
	return turns[len(turns)-1]
}

func refuse(status int, message string) func(*sim.Turn) {
	return func(turn *sim.Turn) { turn.Refuse(status, message) }
}

// once misbehaves for an engine's first request only.
func once(fault func(*sim.Turn)) func(*sim.Turn) {
	return func(turn *sim.Turn) {
		if turn.Number == 1 {
			fault(turn)
		} else {
			turn.Answer()
		}
	}
}

// await waits for a channel to be closed or to deliver.
func await[T any](t *testing.T, what string, signal <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-signal:
	case <-time.After(harness.Patience):
		t.Fatal("gave up waiting until", what)
	}
	return value
}
