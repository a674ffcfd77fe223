package gateway

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	// tripAfter failures in a row accuse a backend.
	tripAfter = 3
	// trialGap spaces the requests that a backend which is out gets when no other is left.
	trialGap = 500 * time.Millisecond
)

type counter = gobreaker.TwoStepCircuitBreaker[struct{}]

// A breaker takes a failing backend out. It comes back through a canary. A
// client's request, which a hung engine would hold for minutes, is risked only when
// no other backend is left; so gobreaker never half-opens here, and is replaced on recovery.
type breaker struct {
	counter atomic.Pointer[counter]
	open    atomic.Bool
	// canaries is how many are in flight.
	canaries atomic.Int32

	trialRunning atomic.Bool
	lastTrial    moment

	mu       sync.Mutex
	watching *counter // the tripped counter for which canaries are being sent
	cause    result
}

var (
	errFailure = errors.New("failure")
	errNeutral = errors.New("neutral")
	marks      = [...]error{neutral: errNeutral, success: nil, failure: errFailure}
)

func (k *breaker) reset() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.counter.Store(gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     math.MaxInt64 / 2,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= tripAfter },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNeutral) },
	}))
	k.open.Store(false)
}

// A ticket ties an attempt to the breaker as it stood when the attempt began.
type ticket struct {
	counter *counter
	// done is nil if the breaker had tripped, which makes the attempt a test of recovery.
	done func(error)
}

func (k *breaker) begin() (t ticket) {
	t.counter = k.counter.Load()
	t.done, _ = t.counter.Allow()
	return t
}

// report counts an attempt's end.
func (b *backend) report(a *attempt) {
	t, mark := a.ticket, outcomes[a.result.outcome].breaker
	if t.done != nil {
		t.done(marks[mark])
	}
	switch {
	case mark == success:
		if record := b.record(shapeOf(a.request)); !record.proven.Load() || record.avoidUntil.after(a.began) {
			record.proven.Store(true)
			record.avoidUntil.set(epoch)
		}
		b.proveAlive(t)
	case mark == failure && !a.canary && t.counter.State() == gobreaker.StateOpen:
		b.accuse(accusation{t.counter, shapeOf(a.request), result{outcome: a.result.outcome, detail: a.result.detail}})
	}
}

// proveAlive ends an outage, if the attempt began during it.
func (b *backend) proveAlive(t ticket) {
	if t.done == nil && b.breaker.counter.Load() == t.counter {
		b.breaker.reset()
		b.logChange()
	}
}

// accuse starts the canaries. Failures that a request or its route can cause
// leave the verdict to them, so that one client cannot take a model from everyone.
func (b *backend) accuse(charge accusation) {
	how := charge.cause.outcome
	if _, routeMayBeToBlame := b.secondOpinion(charge.failed, how); how == unreachable || (how == unavailable && !routeMayBeToBlame) {
		b.convict(charge.tripped, &charge.cause)
	}
	k := &b.breaker
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.counter.Load() == charge.tripped && k.watching != charge.tripped {
		k.watching = charge.tripped
		go b.sendCanaries(charge)
	}
}

// convict opens the breaker, unless the backend has recovered since the counter tripped.
func (b *backend) convict(tripped *counter, r *result) {
	k := &b.breaker
	k.mu.Lock()
	if k.counter.Load() == tripped {
		k.cause = result{outcome: r.outcome, detail: r.detail}
		k.open.Store(true)
	}
	k.mu.Unlock()
	b.logChange()
}

// claimTrial lets one request at a time through to a backend that is out.
func (k *breaker) claimTrial() bool {
	return !k.trialRunning.Load() && k.lastTrial.claim(time.Now(), trialGap) && k.trialRunning.CompareAndSwap(false, true)
}

func (k *breaker) state() gobreaker.State {
	switch {
	case !k.open.Load():
		return gobreaker.StateClosed
	case k.canaries.Load() > 0 || k.trialRunning.Load():
		return gobreaker.StateHalfOpen
	}
	return gobreaker.StateOpen
}

func (k *breaker) reason() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	reason := "breaker open: it " + outcomes[k.cause.outcome].message
	if k.cause.detail != "" {
		reason += fmt.Sprintf(" (%s)", k.cause.detail)
	}
	return reason
}
