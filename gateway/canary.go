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
	// benefitOfDoubt is how long an accused backend may stay silent before it is taken out.
	benefitOfDoubt   = time.Second
	firstCanaryAfter = 2 * time.Second
	// canaryEvery leaves a canary 2 s in which to make a recovery within 10 s.
	canaryEvery = 8 * time.Second
	// canaryPatience lets one canary at a time wait for a model to load.
	canaryPatience = 10 * time.Minute
	// avoidFor is how long a backend is the last resort for a shape that it cannot serve.
	avoidFor = canaryEvery
)

// A shape is a route, whole or streamed. A server can be broken for one and sound for the rest.
type shape struct {
	route  wire.Route
	stream bool
}

func shapeOf(r *wire.Request) shape { return shape{r.Route, r.Stream} }

// shapeRecord is what traffic has shown of one shape on one backend.
type shapeRecord struct {
	proven     atomic.Bool
	avoidUntil moment
}

func (b *backend) record(s shape) *shapeRecord {
	if s.stream {
		return &b.shapes[s.route][1]
	}
	return &b.shapes[s.route][0]
}

// secondOpinion returns another shape that the backend should serve, if one is known.
func (b *backend) secondOpinion(failed shape, how outcome) (other shape, ok bool) {
	for route := range wire.RouteCount {
		for _, other := range []shape{{route, false}, {route, true}} {
			if other != failed && b.record(other).proven.Load() {
				return other, true
			}
		}
	}
	// Nothing is proven. Whatever generates can chat, and a plain server may do nothing else.
	chokes := b.view().kind == engine.Generic && how != unavailable
	if failed.route == wire.Chat {
		return shape{route: wire.Chat}, failed.stream && chokes && how == malformed
	}
	return shape{route: wire.Chat}, failed.route.Generates() || chokes
}

var canaryBodies = [wire.RouteCount]string{
	wire.Chat:        `"messages":[{"role":"user","content":"Hi"}],"max_tokens":1`,
	wire.Completions: `"prompt":"Hi","max_tokens":1`,
	wire.Responses:   `"input":"Hi","max_output_tokens":16`, // the API's minimum
	wire.Messages:    `"messages":[{"role":"user","content":"Hi"}],"max_tokens":1`,
	wire.Embeddings:  `"input":"Hi"`,
	wire.Rerank:      `"query":"Hi","documents":["Hi"]`,
}

func (s shape) canaryBody() []byte {
	stream := ""
	if s.stream {
		stream = `,"stream":true`
	}
	return fmt.Appendf(nil, `{"model":"canary",%s%s}`, canaryBodies[s.route], stream)
}

// An accusation is the run of failures that tripped a backend's counter.
type accusation struct {
	tripped *counter
	// failed and cause are those of the last failure.
	failed shape
	cause  result
}

// sendCanaries runs until the tripped counter has been replaced. Canaries
// overlap, so that one held by a hung engine does not hide its return.
func (b *backend) sendCanaries(charge accusation) {
	ctx, cancel := context.WithCancel(b.life)
	defer cancel()
	var patientOneOut atomic.Bool
	began := time.Now()
	due := began
	if b.breaker.open.Load() {
		due = due.Add(firstCanaryAfter)
	}
	for b.breaker.counter.Load() == charge.tripped {
		now := time.Now()
		if !b.breaker.open.Load() && now.Sub(began) > benefitOfDoubt && !b.lastOutput.after(now.Add(-benefitOfDoubt)) {
			b.convict(charge.tripped, &charge.cause)
		}
		switch {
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
				b.judge(ctx, charge, patience)
			}()
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
}

// judge closes the breaker if a canary is answered, and otherwise opens it.
func (b *backend) judge(ctx context.Context, charge accusation, patience time.Duration) {
	b.breaker.canaries.Add(1)
	defer b.breaker.canaries.Add(-1)
	own, cancel := context.WithCancel(b.life)
	defer cancel()
	var r result
	done := make(chan result, 1)
	go func() { done <- b.sendCanary(own, charge.failed, patience) }()
	// passes waits so long for the canary. An engine that finds fault with it, or is busy with others, is alive.
	passes := func(ctx context.Context, wait time.Duration) bool {
		if r.outcome == pending {
			select {
			case r = <-done:
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
		return r.outcome != pending && r.outcome != noBackend && outcomes[r.outcome].breaker != failure
	}

	// A server may hang on a route that it lacks, so the second opinion does not wait long for the first.
	if other, ok := b.secondOpinion(charge.failed, charge.cause.outcome); ok && !passes(ctx, benefitOfDoubt/2) &&
		b.sendCanary(ctx, other, patience).outcome == answered {
		if !passes(own, canaryEvery) {
			b.record(charge.failed).avoidUntil.set(time.Now().Add(avoidFor))
		}
	} else if passes(ctx, 2*patience) {
		b.proveAlive(ticket{counter: charge.tripped})
	} else if outcomes[r.outcome].breaker == failure {
		b.convict(charge.tripped, &r)
	}
}

// sendCanary closes the breaker, as any request would, if it is answered.
func (b *backend) sendCanary(ctx context.Context, s shape, patience time.Duration) result {
	var request wire.Request
	if err := request.Parse(s.route, s.canaryBody()); err != nil {
		panic(err) // the bodies are constants
	}
	a := attempt{ctx: ctx, request: &request, canary: true}
	a.timeouts = config.Timeouts{FirstToken: patience, Stall: patience, Total: patience}
	if a.run(b); a.result.outcome == pending {
		a.relay(io.Discard)
	}
	return a.result
}
