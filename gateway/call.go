package gateway

import (
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// A call is one client request on its way through the gateway.
type call struct {
	callState
	id      []byte
	request wire.Request
	attempt attempt
	tried   []*backend
	// tooSmall are the models that had no room for the prompt.
	tooSmall []*engine.Model
	// failures is the access log's list of the attempts that failed, as JSON.
	failures []byte
	logLine  []byte
}

// callState is the part of a call that starts afresh each time.
type callState struct {
	gateway  *Gateway
	snapshot *snapshot
	conn     *clientConn
	started  time.Time
	// routed is set once request.Route is known.
	routed     bool
	key        *key
	profile    *profile
	forcesTool bool

	attempts int
	// reached counts the attempts that put an engine to work.
	reached    int
	result     result
	resultRank int
	status     int
	firstToken time.Duration
	// searching is closed when findAnswer returns, if it runs beside the handler.
	searching chan struct{}
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (g *Gateway) newCall(ctx *fasthttp.RequestCtx) *call {
	c := calls.Get().(*call)
	c.callState = callState{gateway: g, snapshot: g.current.Load(), conn: clientConnOf(ctx), started: time.Now()}
	c.id = g.appendRequestID(c.id[:0], ctx.Request.Header.Peek("X-Request-Id"))
	g.inFlight.Add(1)
	return c
}

// maxKeptBuffer is the largest buffer that a pooled call holds on to.
const maxKeptBuffer = 1 << 20

func (c *call) release() {
	g := c.gateway
	c.request.Reset()
	clear(c.tried)
	c.tried, c.tooSmall, c.failures = c.tried[:0], nil, c.failures[:0]
	a := &c.attempt
	if cap(a.out) > maxKeptBuffer {
		a.out = nil
	}
	a.events.Reset()
	c.callState, a.attemptState, a.ctx, a.answer.Model, c.request.Model = callState{}, attemptState{}, nil, nil, nil
	calls.Put(c)
	g.inFlight.Add(-1)
}

// forward finds the request an answer and hands it to fasthttp.
func (c *call) forward(ctx *fasthttp.RequestCtx) {
	for _, p := range c.profile.Defaults {
		c.request.SetDefault(p.Name, p.JSON)
	}
	c.forcesTool = c.request.ToolChoice().Forced
	a := &c.attempt
	a.ctx, a.request, a.timeouts, a.ping = c.conn.life, &c.request, c.profile.Timeouts, c.profile.Ping
	a.headers = appendForwardedHeaders(a.headers[:0], &ctx.Request.Header)

	if !c.request.Stream || a.ping == 0 {
		c.findAnswer()
	} else if !c.findAnswerWithin(a.ping) {
		// The first ping commits the status and headers, before any backend is certain.
		c.label(ctx, "pending", 0)
		c.beginStream(ctx)
		return
	}
	if c.result.outcome == pending {
		c.labelAnswer(ctx, a.backend)
		c.beginStream(ctx)
		return
	}
	c.reply(ctx)
}

func (c *call) findAnswerWithin(wait time.Duration) bool {
	c.searching = make(chan struct{})
	go func() {
		defer close(c.searching)
		c.findAnswer()
	}()
	return c.searchEnded(wait)
}

// searchEnded reports whether findAnswer has returned, waiting so long for it.
func (c *call) searchEnded(wait time.Duration) bool {
	select {
	case <-c.searching:
	case <-time.After(wait):
	}
	select {
	case <-c.searching:
		return true
	default:
		return false
	}
}

func (c *call) beginStream(ctx *fasthttp.RequestCtx) {
	c.status = fasthttp.StatusOK
	ctx.SetContentType("text/event-stream")
	ctx.Response.Header.Set("Cache-Control", "no-cache")
	ctx.Response.Header.Set("X-Accel-Buffering", "no")
	ctx.SetBodyStream(streamBody{c}, -1)
}

// streamBody is a call as fasthttp sees it once the handler has returned. It
// runs on the connection's own goroutine, and each Write is one flushed chunk.
type streamBody struct{ *call }

func (streamBody) SupportsBodyWriteTo() bool { return true }

func (streamBody) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (s streamBody) WriteTo(client io.Writer) (int64, error) {
	a := &s.attempt
	if s.searching != nil {
		for wait := time.Duration(0); !s.searchEnded(wait); wait = s.profile.Ping {
			if _, err := client.Write(pingComment); err != nil {
				return 0, err
			}
		}
	}
	if s.result.outcome != pending {
		_, err := client.Write(new(wire.Answer).AppendError(nil, s.request.Route, s.result.forClient()))
		return 0, err
	}
	s.firstToken = time.Since(s.started)
	a.relay(client)
	s.noteAttempt()
	s.result = a.result
	return 0, nil
}

// Close runs whether or not WriteTo did.
func (s streamBody) Close() error {
	if s.searching != nil && !s.searchEnded(0) {
		s.conn.hangUp()
		<-s.searching
	}
	if s.result.outcome == pending {
		s.attempt.end(result{outcome: clientGone})
		s.noteAttempt()
		s.result = s.attempt.result
	}
	s.finish()
	return nil
}

// appendRequestID keeps a client's own id if it is short and plain, and otherwise makes one.
func (g *Gateway) appendRequestID(dst, given []byte) []byte {
	plain := len(given) > 0 && len(given) <= 128
	for _, c := range given {
		plain = plain && c > ' ' && c <= '~'
	}
	if plain {
		return append(dst, given...)
	}
	return strconv.AppendUint(append(dst, g.idPrefix...), g.idCount.Add(1), 16)
}

// forwardedHeaders is a list of what may pass, because credentials come under
// more names than a list of what may not could hold.
var forwardedHeaders = []string{"User-Agent", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Traceparent", "Tracestate"}

func appendForwardedHeaders(dst []byte, from *fasthttp.RequestHeader) []byte {
	for _, name := range forwardedHeaders {
		if value := from.Peek(name); len(value) > 0 {
			dst = append(append(append(append(dst, name...), ": "...), value...), "\r\n"...)
		}
	}
	return dst
}
