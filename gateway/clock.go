package gateway

import (
	"cmp"
	"fmt"
	"time"

	"fitgate/internal/engine"
)

const (
	defaultFirstToken = 120 * time.Second
	defaultStall      = 30 * time.Second
	defaultTotal      = 60 * time.Minute

	// prefillRate is the slowest reading of prompts that the defaults allow for, in
	// bytes a second: about 500 tokens, a third of what two DGX Sparks manage.
	prefillRate = 2000
	// quietWork is added to the defaults where an engine works without a word: it
	// loads a model, or gathers a whole tool call before it sends any of it.
	quietWork = 5 * time.Minute
	// recentOutput is how long tokens for one request show that a backend is alive for all.
	recentOutput = 10 * time.Second
)

// clock holds an attempt's deadlines.
type clock struct {
	began time.Time
	// heard is when output last reached the client; zero before the first.
	heard                    time.Time
	firstToken, stall, total time.Duration
	// reprieve lengthens the current stall, once, by the prompts that the backend is reading.
	reprieve time.Duration
	// closeBy is set once only an answer's last bytes are awaited.
	closeBy time.Time
}

func prefillTime(bytes int64) time.Duration {
	return time.Duration(bytes) * (time.Second / prefillRate)
}

// startClock sets the limits, given the size of the prompts that the backend has yet to read.
func (a *attempt) startClock(unread int64) {
	wait, gap := prefillTime(unread), time.Duration(0)
	if a.view.model.Unloaded {
		wait += quietWork
	}
	if a.request.Stream && a.request.HasTools() {
		if gap = quietWork; a.view.kind == engine.Ollama {
			wait += quietWork
		}
	}
	a.clock = clock{
		began:      time.Now(),
		firstToken: cmp.Or(a.timeouts.FirstToken, defaultFirstToken+wait),
		stall:      cmp.Or(a.timeouts.Stall, defaultStall+gap),
		total:      cmp.Or(a.timeouts.Total, defaultTotal+wait),
	}
}

// deadline returns the nearest limit: its setting, when it began to run, and its length.
func (a *attempt) deadline() (setting string, from time.Time, limit time.Duration) {
	setting, from, limit = "first_token", a.began, a.firstToken
	if !a.heard.IsZero() {
		setting, from, limit = "stall", a.heard, a.stall+a.reprieve
	}
	if !a.request.Stream || a.began.Add(a.total).Before(from.Add(limit)) {
		return "total", a.began, a.total
	}
	return setting, from, limit
}

// NextCheck makes an attempt an upstream.Waiter.
func (a *attempt) NextCheck() (time.Time, bool) {
	now := time.Now()
	if !a.closeBy.IsZero() {
		return a.closeBy, now.Before(a.closeBy)
	}
	setting, from, limit := a.deadline()
	if setting == "stall" && a.timeouts.Stall == 0 && a.reprieve == 0 && now.Sub(from) >= limit {
		a.reprieve = prefillTime(a.backend.unreadPrompts.Load())
		_, from, limit = a.deadline()
	}
	at := from.Add(limit)
	if !now.Before(at) {
		return at, false
	}
	if a.reprieve > 0 && now.Add(a.stall).Before(at) {
		at = now.Add(a.stall) // output ends the reprieve, and the next stall is the usual length
	}
	if a.client != nil && a.ping > 0 {
		if due := a.pingIfQuiet(now); due.Before(at) {
			at = due
		}
	}
	return at, true
}

// finishWithin replaces the limits with a short wait for the last bytes.
func (a *attempt) finishWithin(wait time.Duration) {
	a.closeBy = time.Now().Add(wait)
	a.exchange.Recheck()
}

// expired names the outcome of a timeout. A backend that gave anyone tokens
// in the last part of the wait is busy, not dead.
func (a *attempt) expired() result {
	setting, _, limit := a.deadline()
	r := result{outcome: timedOut, detail: fmt.Sprintf("timeouts.%s, %s", setting, limit.Round(time.Millisecond))}
	if a.backend.lastOutput.after(time.Now().Add(-min(limit/2, recentOutput))) {
		r.outcome = slow
	}
	r.message = fmt.Sprintf("backend %s %s (%s)", a.backend.name, outcomes[r.outcome].message, r.detail)
	return r
}
