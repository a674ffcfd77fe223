package gateway

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

const (
	// maxAttempts is a request's budget of attempts that put an engine to work. It
	// bounds what a request that crashes engines can do. Each fallback still gets its one.
	maxAttempts = 6
	// maxRetryAfter is the longest Retry-After that a request waits out.
	maxRetryAfter = 5 * time.Second
	retryBackoff  = 100 * time.Millisecond
)

// findAnswer makes attempts until one has answered or begun a stream, or none
// is left to make. It leaves what the client should be told in c.result.
func (c *call) findAnswer() {
	tiers := c.profile.tiers
	for i, t := range tiers {
		if c.key.mayUse(t.owner) && c.tryTier(i, maxAttempts-(len(tiers)-1-i)) {
			return
		}
	}
	c.tryThoseOut()
}

// tryTier tries the tier's replicas, then one of them a second time, while the
// request has made fewer than limit attempts. It reports whether that settled it.
func (c *call) tryTier(index, limit int) bool {
	var again *backend
	var wait time.Duration
	before := c.reached
	for c.reached == before || c.reached < limit {
		b := c.pick(c.profile.tiers[index])
		if b == nil {
			break
		}
		// Going from one busy replica to the next is load that they could do without.
		if c.reached > before && b.busyUntil.after(time.Now()) && !b.budget.spend() {
			break
		}
		if c.try(b, index) {
			return true
		}
		if r := &c.attempt.result; outcomes[r.outcome].next == retry && r.retryAfter <= maxRetryAfter &&
			(again == nil || r.retryAfter < wait || !again.serving()) {
			again, wait = b, r.retryAfter
		}
	}
	if again == nil || c.reached >= limit || !again.serving() || !again.budget.spend() {
		return false
	}
	// A wait that the client cuts short makes the attempt end at once, unsent.
	if sleep(c.attempt.ctx, wait+retryBackoff/2+rand.N(retryBackoff)) && !again.serving() {
		return false
	}
	return c.try(again, index)
}

// pick returns the tier's untried backend with the fewest requests in flight, or nil.
func (c *call) pick(t *tier) (best *backend) {
	first, bestLoad := 0, int64(math.MaxInt64)
	if len(t.backends) > 1 {
		first = int(t.turn.Add(1) % uint32(len(t.backends)))
	}
	for i := range t.backends {
		b := t.backends[(first+i)%len(t.backends)]
		if !b.serving() || !c.mayTry(b) || b.record(shapeOf(&c.request)).avoidUntil.after(c.started) {
			continue
		}
		if len(t.backends) == 1 {
			return b
		}
		if load := b.inFlight.Load() + c.handicap(b)<<32; load < bestLoad {
			best, bestLoad = b, load
		}
	}
	return best
}

// handicap ranks a backend behind its replicas, whatever their load.
func (c *call) handicap(b *backend) int64 {
	switch v := b.view(); {
	case v.state.frozen, c.request.Route == wire.Embeddings && v.model.Lacks("embedding"):
		return 2
	case b.busyUntil.after(c.started), c.forcesTool && v.kind == engine.Ollama:
		return 1
	}
	return 0
}

// mayTry rules out a backend that was tried, or that has no more room than one that had too little.
func (c *call) mayTry(b *backend) bool {
	if slices.Contains(c.tried, b) {
		return false
	}
	for _, full := range c.tooSmall {
		switch v := b.view(); {
		case v.model.Context > 0 && full.Context > 0:
			if v.model.Context <= full.Context {
				return false
			}
		case v.model.ID == full.ID && v.kind != engine.Ollama: // Ollama is asked first, not sent it blind
			return false
		}
	}
	return true
}

// tryThoseOut is the last resort: a backend that is out may be back, and now and
// then a request is let through to find out.
func (c *call) tryThoseOut() {
	const mostReasons = 8
	var reasons []string
	firstOut, surveyed := 0, false
	for i, t := range c.profile.tiers {
		for _, b := range t.backends {
			if !c.key.mayUse(t.owner) || !c.mayTry(b) {
				continue
			}
			// One that could never serve the request is tried too, at no cost, to say so.
			if !b.view().kind.Serves(c.request.Route) {
				c.try(b, i)
			} else if c.reached < maxAttempts && c.trial(b, i, &surveyed) {
				return
			}
			if reason := b.reason(false); reason != "" && c.mayTry(b) && len(reasons) < mostReasons {
				if reasons = append(reasons, b.name+": "+reason); len(reasons) == 1 {
					firstOut = i
				}
			}
		}
	}
	if len(reasons) > 0 || c.result.outcome == pending {
		message := fmt.Sprintf("no backend of profile %q is serving (%s)", c.profile.name, strings.Join(reasons, "; "))
		c.keep(result{outcome: noBackend, message: message}, firstOut)
	}
}

// trial tries a backend that is out, if it is this request's turn to. A request
// waits for one survey at most.
func (c *call) trial(b *backend, tier int, surveyed *bool) (settled bool) {
	if b.serving() { // it has just come back, or was passed over
		return !b.busyUntil.after(time.Now()) && c.try(b, tier)
	}
	needsSurvey := b.view().problem != ""
	if (needsSurvey && *surveyed) || !b.breaker.claimTrial() {
		return false
	}
	defer b.breaker.trialRunning.Store(false)
	if needsSurvey {
		*surveyed = true
		b.site.refresh(c.attempt.ctx)
	}
	return b.view().problem == "" && c.try(b, tier)
}

// try makes one attempt, and reports whether it settled the request.
func (c *call) try(b *backend, tier int) (settled bool) {
	if !slices.Contains(c.tried, b) {
		c.tried = append(c.tried, b)
		b.budget.earn()
	}
	a := &c.attempt
	a.run(b)
	if a.made {
		c.attempts++
		if o := a.result.outcome; o != unreachable && o != unsupported && o != contextLength {
			c.reached++
		}
	}
	if a.result.outcome == contextLength {
		c.tooSmall = append(c.tooSmall, &b.view().model)
	}
	if a.result.outcome != pending {
		c.noteAttempt()
	}
	switch settled = outcomes[a.result.outcome].next == stop; {
	case !settled:
		c.keep(a.result, tier)
	case a.result.outcome != clientError || c.result.outcome != toolIgnored: // a request that got an answer was not faulty
		c.result = a.result
	}
	return settled
}

// keep holds on to the failure that best explains the request's: an answer of
// any sort; else that of the earliest tier that could have served it; and
// within a tier, what may pass before what will not.
func (c *call) keep(r result, tier int) {
	rank := -4 * tier
	switch r.outcome {
	case toolIgnored:
		rank += math.MaxInt32 / 2
	case unsupported:
		rank -= math.MaxInt32 / 2
	case contextLength:
	case noBackend:
		rank++
	default:
		rank += 2
	}
	if c.result.outcome == pending || rank > c.resultRank {
		c.result, c.resultRank = r, rank
	}
}
