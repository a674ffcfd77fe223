package gateway

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"fitgate/internal/config"
	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

const (
	firstCanaryAfter = 2 * time.Second
	// canaryEvery leaves a canary 2 s in which to make a recovery within 10 s.
	canaryEvery = 8 * time.Second
	// canaryPatience lets one canary at a time wait for a model to load.
	canaryPatience = 10 * time.Minute
)

// A canaryShape is a kind of request that the backend is known to be sent.
type canaryShape struct {
	route  wire.Route
	stream bool
}

// canariesFor returns the shapes by which to judge a backend after a failure:
// that of the failed request and, where the server may simply choke on a route
// that it lacks, one that it should have.
func (b *backend) canariesFor(failed canaryShape, how outcome) []canaryShape {
	own, proven := wire.Route(b.provenRoute.Load()-1), b.provenRoute.Load() > 0
	if !proven {
		own = failed.route
		if b.view().kind == engine.Generic {
			own = wire.Chat
		}
	}
	if own == failed.route || how == unreachable || (how == unavailable && !proven) {
		return []canaryShape{failed}
	}
	return []canaryShape{failed, {route: own}}
}

var canaryBodies = [wire.RouteCount]string{
	wire.Chat:        `"messages":[{"role":"user","content":"Hi"}],"max_tokens":1`,
	wire.Completions: `"prompt":"Hi","max_tokens":1`,
	wire.Responses:   `"input":"Hi","max_output_tokens":16`, // the API's minimum
	wire.Messages:    `"messages":[{"role":"user","content":"Hi"}],"max_tokens":1`,
	wire.Embeddings:  `"input":"Hi"`,
	wire.Rerank:      `"query":"Hi","documents":["Hi"]`,
}

func (s canaryShape) body() []byte {
	stream := ""
	if s.stream {
		stream = `,"stream":true`
	}
	return fmt.Appendf(nil, `{"model":"canary",%s%s}`, canaryBodies[s.route], stream)
}

// sendCanaries runs until the tripped counter has been replaced. Canaries
// overlap, so that one held by a hung engine does not hide its return.
func (b *backend) sendCanaries(tripped *counter, shapes []canaryShape) {
	ctx, cancel := context.WithCancel(b.life)
	defer cancel()
	var patientOneOut atomic.Bool
	due := time.Now()
	if b.breaker.open.Load() {
		due = due.Add(firstCanaryAfter)
	}
	for b.breaker.counter.Load() == tripped {
		switch now := time.Now(); {
		case b.view().problem != "":
			due = now // the survey will tell when there is something to ask
		case !now.Before(due):
			due = now.Add(canaryEvery)
			go func() {
				patience := canaryEvery
				if patientOneOut.CompareAndSwap(false, true) {
					patience = canaryPatience
					defer patientOneOut.Store(false)
				}
				b.judge(ctx, tripped, shapes, patience)
			}()
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
}

// judge closes the breaker if a canary is answered, and otherwise opens it.
func (b *backend) judge(ctx context.Context, tripped *counter, shapes []canaryShape, patience time.Duration) {
	b.breaker.canaries.Add(1)
	defer b.breaker.canaries.Add(-1)
	r := b.sendCanary(ctx, shapes[0], patience)
	switch r.outcome {
	case clientError, contextLength, unsupported, busy, slow:
		// An engine that finds fault with the request, or is busy with others, is alive.
		b.proveAlive(ticket{counter: tripped})
	}
	if outcomes[r.outcome].breaker != failure {
		return
	}
	for _, shape := range shapes[1:] {
		b.sendCanary(ctx, shape, patience)
	}
	b.convict(tripped, &r)
}

// sendCanary closes the breaker, as any request would, if it is answered.
func (b *backend) sendCanary(ctx context.Context, shape canaryShape, patience time.Duration) result {
	var request wire.Request
	if err := request.Parse(shape.route, shape.body()); err != nil {
		panic(err) // the bodies are constants
	}
	a := attempt{ctx: ctx, request: &request, canary: true}
	a.timeouts = config.Timeouts{FirstToken: patience, Stall: patience, Total: patience}
	if a.run(b); a.result.outcome == pending {
		a.relay(io.Discard)
	}
	return a.result
}
