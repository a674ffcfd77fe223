//go:build real

package real_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	responsesapi "github.com/openai/openai-go/v3/responses"

	"fitgate/tests/harness"
)

// A call is one use of an SDK, in either language.
type call struct {
	URL     string   `json:"url"`
	Route   string   `json:"route"`
	Profile string   `json:"profile"`
	Prompt  string   `json:"prompt"`
	Limit   int64    `json:"limit"`
	Stream  bool     `json:"stream"`
	Inputs  []string `json:"inputs"`
	// onText is told of each piece of text as it arrives.
	onText func()
}

// A result is what an SDK gave its caller, or one piece of that.
type result struct {
	Backend  string      `json:"backend"`
	Attempts int         `json:"attempts"`
	Model    string      `json:"model"`
	Text     string      `json:"text"`
	Ended    bool        `json:"ended"`
	Vectors  [][]float64 `json:"vectors"`
	Error    string      `json:"error"`
}

func (r result) complete() bool { return r.Error == "" && r.Ended && r.Text != "" }

// A client is the official SDKs of one language.
type client struct {
	name   string
	routes []route
	run    func(g *harness.Gateway, c call, yield func(result)) error
}

func (sdk client) do(g *harness.Gateway, c call) (all result) {
	c.URL, c.Profile = g.URL, cmp.Or(c.Profile, balanced)
	err := sdk.run(g, c, func(r result) {
		all = result{
			cmp.Or(r.Backend, all.Backend), max(r.Attempts, all.Attempts), cmp.Or(r.Model, all.Model),
			all.Text + r.Text, all.Ended || r.Ended, append(all.Vectors, r.Vectors...), r.Error,
		}
		if r.Text != "" && c.onText != nil {
			c.onText()
		}
	})
	if err != nil {
		all.Error = err.Error()
	}
	return all
}

// clients returns the Go SDK, which has no messages API, and the Python ones.
func clients(t *testing.T) []client {
	t.Helper()
	return []client{{"go", []route{chat, completions, responses}, runGo}, {"python", generating, startPython(t)}}
}

func startPython(t *testing.T) func(*harness.Gateway, call, func(result)) error {
	t.Helper()
	cmd := exec.Command(installed(t, "python/bin/python"), "-I", "clients.py")
	cmd.Env, cmd.Stderr = []string{}, os.Stderr // none of the user's keys or proxies
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(stdin.Close(), cmd.Wait()); err != nil {
			t.Error("clients.py:", err)
		}
	})
	var port int
	if _, err := fmt.Fscanln(stdout, &port); err != nil {
		t.Fatal("clients.py did not start:", err)
	}
	return func(_ *harness.Gateway, c call, yield func(result)) error {
		body, _ := json.Marshal(c) // strings and numbers cannot fail
		resp, err := harness.Client.Post(fmt.Sprint("http://127.0.0.1:", port), "application/json", bytes.NewReader(body))
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		for lines := jsontext.NewDecoder(resp.Body); ; {
			var piece result
			if err := json.UnmarshalDecode(lines, &piece); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			yield(piece)
		}
	}
}

func runGo(g *harness.Gateway, c call, yield func(result)) error {
	sdk, ctx, limit, greedy := g.SDK(), context.Background(), openai.Int(c.Limit), openai.Float(0)
	noteHeaders := option.WithMiddleware(func(req *http.Request, next option.MiddlewareNext) (*http.Response, error) {
		resp, err := next(req)
		if err == nil {
			reply := harness.Reply{Header: resp.Header}
			yield(result{Backend: reply.Backend(), Attempts: reply.Attempts()})
		}
		return resp, err
	})
	switch c.Route {
	case chat.name:
		params := openai.ChatCompletionNewParams{
			Model: c.Profile, MaxCompletionTokens: limit, Temperature: greedy,
			Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(c.Prompt)},
		}
		if c.Stream {
			return drain(sdk.Chat.Completions.NewStreaming(ctx, params, noteHeaders), func(chunk openai.ChatCompletionChunk) {
				for _, choice := range chunk.Choices {
					yield(result{Model: chunk.Model, Text: choice.Delta.Content, Ended: choice.FinishReason != ""})
				}
			})
		}
		whole, err := sdk.Chat.Completions.New(ctx, params, noteHeaders)
		if err == nil {
			yield(result{Model: whole.Model, Text: whole.Choices[0].Message.Content, Ended: whole.Choices[0].FinishReason != ""})
		}
		return err
	case completions.name:
		params := openai.CompletionNewParams{
			Model: openai.CompletionNewParamsModel(c.Profile), MaxTokens: limit, Temperature: greedy,
			Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(c.Prompt)},
		}
		take := func(part openai.Completion) {
			for _, choice := range part.Choices {
				yield(result{Model: part.Model, Text: choice.Text, Ended: choice.FinishReason != ""})
			}
		}
		if c.Stream {
			return drain(sdk.Completions.NewStreaming(ctx, params, noteHeaders), take)
		}
		whole, err := sdk.Completions.New(ctx, params, noteHeaders)
		if err == nil {
			take(*whole)
		}
		return err
	case responses.name:
		params := responsesapi.ResponseNewParams{
			Model: c.Profile, MaxOutputTokens: limit, Temperature: greedy,
			Input: responsesapi.ResponseNewParamsInputUnion{OfString: openai.String(c.Prompt)},
		}
		if c.Stream {
			return drain(sdk.Responses.NewStreaming(ctx, params, noteHeaders), func(event responsesapi.ResponseStreamEventUnion) {
				yield(result{Model: event.Response.Model, Text: event.Delta, Ended: event.Type == "response.completed" || event.Type == "response.incomplete"})
			})
		}
		whole, err := sdk.Responses.New(ctx, params, noteHeaders)
		if err == nil {
			yield(result{Model: whole.Model, Text: whole.OutputText(), Ended: whole.Status == "completed" || whole.Status == "incomplete"})
		}
		return err
	case embeddings.name:
		whole, err := sdk.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: c.Profile, Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: c.Inputs}})
		if err == nil {
			for _, item := range whole.Data {
				yield(result{Model: whole.Model, Vectors: [][]float64{item.Embedding}})
			}
		}
		return err
	default:
		list, err := sdk.Models.List(ctx)
		if err == nil {
			for _, model := range list.Data {
				yield(result{Text: model.ID + " "})
			}
		}
		return err
	}
}

func drain[T any](stream *ssestream.Stream[T], take func(T)) error {
	for stream.Next() {
		take(stream.Current())
	}
	return errors.Join(stream.Err(), stream.Close())
}
