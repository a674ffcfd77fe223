package gateway

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"fitgate/internal/config"
	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// refuse ends a call that the gateway itself turns away.
func (c *call) refuse(ctx *fasthttp.RequestCtx, why outcome, message string) {
	c.result = result{outcome: why, message: message}
	c.reply(ctx)
}

// reply ends a call with a whole answer or an error.
func (c *call) reply(ctx *fasthttp.RequestCtx) {
	r, header := &c.result, &ctx.Response.Header
	c.status = r.httpStatus()
	ctx.SetStatusCode(c.status)
	ctx.SetContentType("application/json")
	c.labelAnswer(ctx, r.backend)
	switch {
	case r.outcome == answered:
		c.attempt.out = ctx.Response.SwapBody(c.attempt.out)
	case r.body != nil:
		ctx.SetBody(r.body)
	case c.routed:
		ctx.SetBody(r.forClient().Body(c.request.Route))
	default:
		ctx.SetBody(r.forClient().Body(wire.Chat))
	}
	switch {
	case r.outcome == toolIgnored:
		header.Set("X-Fitgate-Schema", "invalid")
	case r.outcome == unauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case c.status == fasthttp.StatusServiceUnavailable || c.status == fasthttp.StatusTooManyRequests:
		header.Set("Retry-After", strconv.Itoa(max(int(math.Ceil(r.retryAfter.Seconds())), 1)))
	}
	c.finish()
}

// labelAnswer names the backend that the answer or error came from, if any.
func (c *call) labelAnswer(ctx *fasthttp.RequestCtx, from *backend) {
	if from == nil {
		c.label(ctx, config.NoBackend, c.attempts)
		return
	}
	c.label(ctx, from.name, c.attempts)
	if c.forcesTool && from.view().kind == engine.Ollama {
		ctx.Response.Header.Set("X-Fitgate-Unenforced", "tool_choice")
	}
}

func (c *call) label(ctx *fasthttp.RequestCtx, backend string, attempts int) {
	header := &ctx.Response.Header
	header.SetBytesV("X-Request-Id", c.id)
	header.Set("X-Fitgate-Backend", backend)
	header.Set("X-Fitgate-Attempts", strconv.Itoa(attempts))
	if c.gateway.draining.Load() {
		header.SetConnectionClose()
	}
}

func (r *result) httpStatus() int { return cmp.Or(r.status, outcomes[r.outcome].status) }

// forClient words a failure. It gives away no address and no credential.
func (r *result) forClient() wire.Error {
	rule := &outcomes[r.outcome]
	e := wire.Error{Status: r.httpStatus(), Code: rule.name, Message: r.message}
	switch {
	case e.Message != "":
	case r.backend != nil:
		e.Message = "backend " + r.backend.name + " " + rule.message
	default:
		e.Message = "the request " + rule.message
	}
	return e
}

// finish accounts for the call, once, and lets go of it.
func (c *call) finish() {
	elapsed := time.Since(c.started)
	c.gateway.metrics.countRequest(c, elapsed)
	if c.snapshot.config.AccessLog {
		c.logAccess(elapsed)
	}
	c.release()
}

// noteAttempt accounts for an attempt that has ended.
func (c *call) noteAttempt() {
	a := &c.attempt
	if !a.made {
		return
	}
	c.gateway.metrics.countAttempt(c.profile.name, a.backend.name, a.result.outcome)
	if a.result.outcome != answered {
		c.failures = appendFailure(c.failures, &a.result)
	}
}

// usage is what the answer that the client got has cost. Failed attempts before it are not counted.
func (c *call) usage() wire.Usage {
	a := &c.attempt
	if c.result.outcome == toolIgnored {
		return c.result.usage
	}
	if c.result.outcome != answered && a.client == nil {
		return wire.Usage{}
	}
	// A stream that ends early has no usage; an event is a token on all three engines.
	return wire.Usage{Prompt: a.answer.Usage.Prompt, Completion: cmp.Or(a.answer.Usage.Completion, a.outputs)}
}
