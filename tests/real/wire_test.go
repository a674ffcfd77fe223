//go:build real

package real_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"fitgate/tests/harness"
)

// A route knows the keys under which its API takes a prompt and an output cap.
type route struct{ name, path, prompt, limit string }

var (
	chat        = route{"chat", "/v1/chat/completions", `"messages":[{"role":"user","content":%q}]`, "max_tokens"}
	completions = route{"completions", "/v1/completions", `"prompt":%q`, "max_tokens"}
	responses   = route{"responses", "/v1/responses", `"input":%q`, "max_output_tokens"}
	messages    = route{"messages", "/v1/messages", chat.prompt, "max_tokens"}
	embeddings  = route{"embeddings", "/v1/embeddings", `"input":%q`, ""}
	rerank      = route{name: "rerank", path: "/v1/rerank"}

	generating = []route{chat, completions, responses, messages}
)

// story is a prompt that the model answers at length.
const story = "Tell me a long story about a lighthouse."

// A request is a body's members other than the model, which differs between gateway and engine.
type request struct {
	route
	members string
}

func (r route) with(members string) request { return request{r, members} }

func (r route) ask(prompt string) request { return r.with(fmt.Sprintf(r.prompt, prompt)) }

func (r request) and(members string) request { return r.with(r.members + "," + members) }

// upTo caps the output, and makes it the same each time.
func (r request) upTo(tokens int) request {
	if r.limit == "" {
		return r
	}
	return r.and(fmt.Sprintf(`"temperature":0,%q:%d`, r.limit, tokens))
}

// through sends the request to a gateway's profile.
func (r request) through(t *testing.T, g *harness.Gateway, profile string) answer {
	t.Helper()
	return r.send(t, g.URL, profile)
}

// direct sends the request past the gateway, as a control.
func (r request) direct(t *testing.T, e *engine) answer {
	t.Helper()
	return r.send(t, e.url, e.model)
}

func (r request) send(t *testing.T, url, model string) (a answer) {
	t.Helper()
	resp, err := harness.Client.Post(url+r.path, "application/json", strings.NewReader(fmt.Sprintf(`{"model":%q,%s}`, model, r.members)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	a.Reply = harness.Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "application/json") {
		if err := json.Unmarshal(body, &a.fields, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatalf("%v in %v", err, a)
		}
	}
	return a
}

type answer struct {
	harness.Reply
	fields
}

// fields holds what the tests read from a whole answer on any route.
type fields struct {
	Model   string
	Choices []struct {
		Text    string
		Message struct {
			Content   string
			ToolCalls []struct{ Function block }
		}
	}
	Output, Content []block
	Results         []struct {
		Index          int
		RelevanceScore float64
	}
	Usage struct{ PromptTokens, CompletionTokens, InputTokens, OutputTokens, CacheReadInputTokens int }
	Error struct {
		Message string
		Code    any // a word from the gateway, a number from some engines
	}
}

// A block is text or, if it has a name, a tool call.
type block struct {
	Text, Name string
	Content    []block
}

func (a answer) String() string {
	return fmt.Sprintf("%d from %q after %d attempts: %.700s", a.Status, a.Backend(), a.Attempts(), a.Body)
}

func (a answer) ok(t *testing.T) answer {
	t.Helper()
	if a.Status != http.StatusOK {
		t.Fatal("want 200, got", a)
	}
	return a
}

// said returns the answer's text, and the names of the tools that it calls.
func (a answer) said() (text, tools string) {
	blocks := append(a.Output, a.Content...)
	for _, choice := range a.Choices {
		text += choice.Text + choice.Message.Content
		for _, call := range choice.Message.ToolCalls {
			blocks = append(blocks, call.Function)
		}
	}
	for _, b := range blocks {
		text, tools = text+b.Text, tools+b.Name
		for _, part := range b.Content {
			text += part.Text
		}
	}
	return text, tools
}

func (a answer) promptTokens() int {
	return a.Usage.PromptTokens + a.Usage.InputTokens + a.Usage.CacheReadInputTokens
}

func (a answer) outputTokens() int { return a.Usage.CompletionTokens + a.Usage.OutputTokens }

// count reads one series of a counter that has a profile, a backend and one more label.
func count(g *harness.Gateway, metric, backend, label, value string) int {
	return int(g.Metrics()[fmt.Sprintf("fitgate_%s_total{backend=%q,%s=%q,profile=%q}", metric, backend, label, value, balanced)])
}
