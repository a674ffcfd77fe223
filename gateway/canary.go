package gateway

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"fitgate/internal/config"
	"fitgate/internal/wire"
)

const (
	firstCanaryAfter = 2 * time.Second
	// canaryEvery leaves a canary 2 s in which to make a recovery within 10 s.
	canaryEvery = 8 * time.Second
	// canaryPatience lets one canary at a time wait for a model to load.
	canaryPatience = 10 * time.Minute
)

// canaryShape is the kind of request that failed, which the model is known to be asked.
type canaryShape struct {
	route  wire.Route
	stream bool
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
func (b *backend) sendCanaries(tripped *counter, like canaryShape) {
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
				b.sendCanary(ctx, like, patience)
			}()
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (b *backend) sendCanary(ctx context.Context, like canaryShape, patience time.Duration) {
	b.breaker.canaries.Add(1)
	defer b.breaker.canaries.Add(-1)
	var request wire.Request
	if err := request.Parse(like.route, like.body()); err != nil {
		panic(err) // the bodies are constants
	}
	a := attempt{ctx: ctx, request: &request, canary: true}
	a.timeouts = config.Timeouts{FirstToken: patience, Stall: patience, Total: patience}
	if a.run(b); a.result.outcome == pending {
		a.relay(io.Discard)
	}
	// An engine that finds fault with the request, or is busy with others, is alive.
	switch a.result.outcome {
	case clientError, contextLength, unsupported, busy, slow:
		b.proveAlive(a.ticket)
	}
}
