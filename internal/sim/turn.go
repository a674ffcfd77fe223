package sim

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// A Turn is one inference request, with the steps from which a script builds its answer.
type Turn struct {
	// Number counts the engine's requests from 1.
	Number  int
	At      time.Time
	HTTP    *http.Request
	Body    []byte
	Request wire.Request
	Out     http.ResponseWriter

	options *Options
	model   string
	said    int
}

// PromptTokens is what every answer's usage reports.
const PromptTokens = 12

var words = strings.Fields("This is a simulated answer from an engine that has no model and always says the same thing.")

// Text returns an answer of so many words.
func Text(length int) string {
	var text strings.Builder
	for i := range length {
		text.WriteString(word(i))
	}
	return text.String()
}

func word(i int) string {
	if i == 0 {
		return words[0]
	}
	return " " + words[i%len(words)]
}

// Answer is a healthy engine's script.
func (t *Turn) Answer() {
	switch {
	case t.options.overflows(t.Body):
		t.Refuse(http.StatusBadRequest, fmt.Sprintf("This model's maximum context length is %d tokens.", t.options.Context))
	case t.Request.Stream:
		t.Open()
		t.Say(t.options.Words)
		t.Finish()
		t.Done()
	case t.Wait(t.options.TokenGap * time.Duration(t.options.Words)):
		t.Reply(http.StatusOK, t.whole())
	}
}

const (
	chatUsage  = `"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`
	namedUsage = `"usage":{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d}`
)

func usage(format string, output int) string {
	return fmt.Sprintf(format, PromptTokens, output, PromptTokens+output)
}

func (t *Turn) head(object string) string {
	return fmt.Sprintf(`{"id":"sim-%016x","object":%q,"created":1767225600,"model":%s`, t.Number, object, jsonscan.Quote(t.model))
}

func (t *Turn) whole() string {
	n := t.options.Words
	switch t.Request.Route {
	case wire.Chat:
		return fmt.Sprintf(`%s,"choices":[{"index":0,"message":{"role":"assistant","content":%q},"logprobs":null,"finish_reason":"stop"}],%s}`,
			t.head("chat.completion"), Text(n), usage(chatUsage, n))
	case wire.Completions:
		return fmt.Sprintf(`%s,"choices":[{"index":0,"text":%q,"finish_reason":"stop"}],%s}`, t.head("text_completion"), Text(n), usage(chatUsage, n))
	case wire.Responses:
		return fmt.Sprintf(`%s,"status":"completed","error":null,"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":%q}]}],%s}`,
			t.head("response"), Text(n), usage(namedUsage, n))
	case wire.Messages:
		return fmt.Sprintf(`%s,"type":"message","role":"assistant","content":[{"type":"text","text":%q}],"stop_reason":"end_turn",%s}`,
			t.head("message"), Text(n), usage(namedUsage, n))
	case wire.Embeddings:
		return fmt.Sprintf(`%s,"data":[{"object":"embedding","index":0,"embedding":[0.25,-0.5,1.0]}],%s}`, t.head("list"), usage(chatUsage, 0))
	}
	return fmt.Sprintf(`%s,"results":[{"index":0,"relevance_score":0.5}],%s}`, t.head("list"), usage(chatUsage, 0))
}

// Reply sends a whole JSON body.
func (t *Turn) Reply(status int, body string) {
	t.Out.Header().Set("Content-Type", "application/json")
	t.Out.Header().Set("Content-Length", fmt.Sprint(len(body)))
	t.Out.WriteHeader(status)
	fmt.Fprint(t.Out, body)
}

// Refuse sends an error in OpenAI's shape.
func (t *Turn) Refuse(status int, message string) { t.Reply(status, ErrorBody(status, message)) }

// ErrorBody is an error as vLLM words it, in a body or in an event.
func ErrorBody(status int, message string) string {
	return fmt.Sprintf(`{"error":{"message":%s,"type":"SimulatedError","param":null,"code":%d}}`, jsonscan.Quote(message), status)
}

// Write sends bytes of a stream, and the headers before the first.
func (t *Turn) Write(text string) {
	t.Out.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(t.Out, text)
	_ = http.NewResponseController(t.Out).Flush() // a script learns of a closed connection from Wait
}

// Event sends one event, named after its type on the routes that name them.
func (t *Turn) Event(data string) {
	event := wire.Event{Data: []byte(data)}
	if t.Request.Route == wire.Responses || t.Request.Route == wire.Messages {
		event.Name = jsonscan.Text(jsonscan.Get(event.Data, "type"))
	}
	t.Write(string(event.Append(nil)))
}

// Chunk returns a chat chunk with one choice.
func (t *Turn) Chunk(delta, finishReason string) string {
	return fmt.Sprintf(`%s,"choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s}]}`, t.head("chat.completion.chunk"), delta, finishReason)
}

// UsageChunk returns the chunk that stream_options.include_usage asks for.
func (t *Turn) UsageChunk() string {
	return t.head("chat.completion.chunk") + `,"choices":[],` + usage(chatUsage, t.said) + "}"
}

// Open sends the events that come before any output.
func (t *Turn) Open() {
	switch t.Request.Route {
	case wire.Chat:
		t.Event(t.Chunk(`{"role":"assistant","content":""}`, "null"))
	case wire.Responses:
		t.Event(`{"type":"response.created","sequence_number":0,"response":` + t.head("response") + `,"status":"in_progress","error":null}}`)
	case wire.Messages:
		t.Event(`{"type":"message_start","message":` + t.head("message") + `,"content":[],"stop_reason":null,` + usage(namedUsage, 0) + "}}")
		t.Event(`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`)
	default:
		t.Write("")
	}
}

// Say streams the next n words of the answer.
func (t *Turn) Say(n int) {
	start := time.Now()
	for i := 1; i <= n && t.Wait(time.Until(start.Add(time.Duration(i)*t.options.TokenGap))); i++ {
		switch text := `"` + word(t.said) + `"`; t.Request.Route {
		case wire.Chat:
			t.Event(t.Chunk(`{"content":`+text+`}`, "null"))
		case wire.Responses:
			t.Event(fmt.Sprintf(`{"type":"response.output_text.delta","sequence_number":%d,"delta":%s}`, t.said+1, text))
		case wire.Messages:
			t.Event(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":` + text + `}}`)
		default:
			t.Event(t.head("text_completion") + `,"choices":[{"index":0,"text":` + text + `,"finish_reason":null}]}`)
		}
		t.said++
	}
}

// Finish sends the reason for finishing, and usage if it is due.
func (t *Turn) Finish() {
	switch t.Request.Route {
	case wire.Chat:
		t.Event(t.Chunk(`{}`, `"stop"`))
	case wire.Completions:
		t.Event(t.head("text_completion") + `,"choices":[{"index":0,"text":"","finish_reason":"stop"}]}`)
	case wire.Messages:
		t.Event(`{"type":"content_block_stop","index":0}`)
		t.Event(`{"type":"message_delta","delta":{"stop_reason":"end_turn"},` + usage(namedUsage, t.said) + "}")
	}
	if string(jsonscan.Get(t.Request.Get("stream_options"), "include_usage")) == "true" {
		t.Event(t.UsageChunk())
	}
}

// Done sends the route's last event.
func (t *Turn) Done() {
	switch t.Request.Route {
	case wire.Responses:
		t.Event(`{"type":"response.completed","response":` + t.whole() + "}")
	case wire.Messages:
		t.Event(`{"type":"message_stop"}`)
	default:
		t.Event("[DONE]")
	}
}

// Wait passes the time, and reports false if the gateway has closed the connection.
func (t *Turn) Wait(d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-t.HTTP.Context().Done():
		}
	}
	return t.HTTP.Context().Err() == nil
}

// Hang stays silent until the gateway closes the connection.
func (t *Turn) Hang() { <-t.HTTP.Context().Done() }

// Drop closes the connection where it stands.
func (t *Turn) Drop() { t.takeOver(func(net.Conn) {}) }

// Reset closes the connection with a TCP reset.
func (t *Turn) Reset() {
	t.takeOver(func(conn net.Conn) { _ = conn.(*net.TCPConn).SetLinger(0) })
}

// Raw sends bytes outside HTTP's framing, and closes the connection.
func (t *Turn) Raw(text string) { t.takeOver(func(conn net.Conn) { fmt.Fprint(conn, text) }) }

func (t *Turn) takeOver(last func(net.Conn)) {
	if conn, _, err := http.NewResponseController(t.Out).Hijack(); err == nil {
		last(conn)
		conn.Close()
	}
}
