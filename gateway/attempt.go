package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"fitgate/gateway/upstream"
	"fitgate/internal/config"
	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// maxAnswer bounds a whole answer. A large batch of embeddings is the biggest there is.
const maxAnswer = 512 << 20

// An attempt is one try of a request on one backend. A request's attempts take
// turns in one of these, so that its buffers are reused.
type attempt struct {
	ctx      context.Context
	request  *wire.Request
	headers  []byte
	timeouts config.Timeouts
	ping     time.Duration
	canary   bool

	attemptState
	exchange upstream.Exchange
	answer   wire.Answer
	events   wire.Events
	pieces   [][]byte
	// out is a whole answer, or the events that have not yet been sent on.
	out []byte
}

// attemptState is the part of an attempt that starts afresh each time.
type attemptState struct {
	backend    *backend
	view       *view
	adaptation engine.Adaptation
	ticket     ticket
	// made is false if the request was ruled out before any contact with the engine.
	made   bool
	result result
	// unread is this attempt's share of the backend's unreadPrompts.
	unread int64
	clock
	streamState
}

// run returns with the attempt ended, or pending: its stream has real output, and relay must follow.
func (a *attempt) run(b *backend) {
	a.attemptState, a.out = attemptState{backend: b, view: b.view()}, a.out[:0]
	if !a.view.identified() || a.view.state.unsure {
		limit := a.timeouts.Total
		if a.request.Stream {
			limit = cmp.Or(a.timeouts.FirstToken, limit)
		}
		b.site.identify(a.ctx, limit)
		a.view = b.view()
	}
	defer a.request.Undo(a.request.Edits())
	if a.result = a.prepare(); a.result.outcome != pending {
		return
	}

	a.made, a.ticket = true, b.breaker.begin()
	b.inFlight.Add(1)
	a.unread = int64(len(a.request.Bytes()))
	a.startClock(b.unreadPrompts.Add(a.unread))
	if r := a.ask(); r.outcome != pending {
		a.end(r)
	}
}

// prepare puts the request in the backend's form, or says why it is not worth sending.
func (a *attempt) prepare() result {
	if a.ctx.Err() != nil {
		return a.interrupted(a.ctx.Err())
	}
	if !a.view.identified() && a.view.problem == "" {
		return result{outcome: timedOut, message: "backend " + a.backend.name + " has not said in time which engine it is"}
	}
	var err error
	if a.adaptation, err = a.view.kind.Adapt(a.request, &a.view.model); err != nil {
		return result{outcome: unsupported, message: err.Error()}
	}
	if a.view.problem != "" {
		return result{outcome: noBackend, message: "backend " + a.backend.name + " is not serving: " + a.view.problem}
	}
	a.request.Set("model", a.view.modelJSON)
	return result{}
}

func (a *attempt) ask() result {
	if a.view.kind == engine.Ollama {
		if r := a.checkFit(); r.outcome != pending {
			return r
		}
	}
	a.answer.Reset(a.request)
	a.pieces = a.request.AppendPieces(a.pieces[:0])
	r := a.send(a.request.Route.Path(), a.pieces)
	clear(a.pieces)
	if r.outcome != pending {
		return r
	}
	if a.request.Stream && !a.answersInJSON() {
		return a.openStream()
	}
	if r := a.readBody(); r.outcome != pending {
		return r
	}
	switch part := a.answer.Whole(a.out); {
	case part != wire.End:
		return a.faulty(part, a.out)
	case a.request.Stream:
		return result{outcome: malformed, detail: "a whole answer where a stream was asked for"}
	case a.modelWasSwapped():
		return result{outcome: modelMissing}
	case a.adaptation.MayIgnoreToolChoice && !a.answer.ToolCall && !a.answer.Capped:
		return result{outcome: toolIgnored, body: bytes.Clone(a.out), usage: a.answer.Usage}
	}
	return result{outcome: answered}
}

// send returns a pending result if the engine has answered 200.
func (a *attempt) send(path string, body [][]byte) result {
	err := a.exchange.Send(a.ctx, a.backend.site.pool, upstream.Request{Path: path, Headers: a.headers, Body: body, Waiter: a})
	if err != nil {
		return a.interrupted(err)
	}
	if status := a.exchange.Header.StatusCode(); status != http.StatusOK {
		return a.readRefusal(status)
	}
	return result{}
}

func (a *attempt) readBody() result {
	var err error
	if a.out, err = a.exchange.ReadAll(a.out[:0], maxAnswer); err != nil {
		return a.interrupted(err)
	}
	return result{}
}

func (a *attempt) answersInJSON() bool {
	return bytes.HasPrefix(a.exchange.Header.ContentType(), []byte("application/json"))
}

// modelWasSwapped catches a llama.cpp that was restarted with another model since
// the last survey: it ignores the name that it is sent, and answers with its own.
func (a *attempt) modelWasSwapped() bool {
	if a.view.kind != engine.LlamaCpp || len(a.answer.Model) == 0 || string(a.answer.Model) == a.view.model.ID {
		return false
	}
	a.backend.site.refresh(a.ctx)
	v := a.backend.view()
	return v.problem != "" && v.state.down == ""
}

// interrupted names the outcome of an exchange that failed beneath HTTP.
func (a *attempt) interrupted(err error) result {
	var dial *upstream.DialError
	var network net.Error
	switch {
	case errors.Is(context.Cause(a.ctx), errShutdown):
		return result{outcome: shutdown}
	case a.ctx.Err() != nil:
		return result{outcome: clientGone}
	case errors.Is(err, upstream.ErrTimeout):
		return a.expired()
	case errors.As(err, &dial) && errors.As(err, &network) && network.Timeout():
		return result{outcome: timedOut, detail: err.Error()}
	case dial != nil:
		return result{outcome: unreachable, detail: err.Error()}
	case errors.Is(err, upstream.ErrGarbled), errors.Is(err, upstream.ErrTooLarge),
		errors.Is(err, wire.ErrEventTooLarge), errors.Is(err, wire.ErrNotEvents):
		return result{outcome: malformed, detail: err.Error()}
	}
	return result{outcome: cut, detail: err.Error()}
}

// end settles the attempt's accounts with its backend. It runs once for each attempt made.
func (a *attempt) end(r result) {
	b := a.backend
	r.backend = b
	a.result = r
	a.exchange.Close()
	a.promptWasRead()
	b.inFlight.Add(-1)
	b.report(a)
	switch r.outcome {
	case answered, toolIgnored:
		b.lastOutput.set(time.Now())
	case unsupported:
		if r.lacksRoute {
			b.record(shapeOf(a.request)).avoidUntil.set(time.Now().Add(avoidFor))
		}
	case busy:
		b.busyUntil.set(time.Now().Add(min(cmp.Or(r.retryAfter, time.Second), time.Minute)))
	case unreachable, modelMissing, cut:
		b.site.resurvey()
	}
}

func (a *attempt) promptWasRead() {
	if a.unread > 0 {
		a.backend.unreadPrompts.Add(-a.unread)
		a.unread = 0
	}
}
