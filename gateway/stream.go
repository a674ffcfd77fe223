package gateway

import (
	"errors"
	"io"
	"time"

	"fitgate/internal/wire"
)

const (
	// usageWait is how long usage and the closing event may lag behind the finish reason.
	usageWait = 2 * time.Second
	// reuseWait is how long the end of the HTTP body may lag behind the closing event.
	reuseWait = 20 * time.Millisecond
)

var pingComment = []byte(": ping\n\n")

type streamState struct {
	// client is nil until the stream is being relayed.
	client     io.Writer
	lastSent   time.Time
	readErr    error
	outputs    int
	closed     bool   // by the engine, with the route's last event
	conclusion result // pending until the stream has ended
}

func (s *streamState) failed() bool {
	return s.conclusion.outcome != pending && s.conclusion.outcome != answered
}

// openStream reads up to the first real output and holds all of it back, so
// that until then any failure can fall back unseen.
func (a *attempt) openStream() result {
	a.out = a.out[:0]
	a.events.Reset()
	for a.outputs == 0 && a.conclusion.outcome == pending {
		a.readEvents()
		if len(a.out) > wire.MaxEvent {
			return result{outcome: malformed, detail: "events without end, and no output"}
		}
	}
	if a.failed() {
		return a.conclusion
	}
	a.promptWasRead()
	if !a.canary && a.backend.breaker.open.Load() { // a trial: others need not wait for the end of its answer
		a.backend.proveAlive(a.ticket)
	}
	return result{}
}

// relay sends the stream to its end, and ends the attempt. It reads only after
// a write has gone through, so a slow client slows the engine and piles up nothing.
func (a *attempt) relay(client io.Writer) {
	a.client = client
	for heard := 0; ; a.readEvents() {
		if a.failed() {
			a.conclusion.backend = a.backend
			a.out = a.answer.AppendError(a.out, a.request.Route, a.conclusion.forClient())
		}
		sent := a.flush()
		if !sent && a.conclusion.outcome == pending {
			a.conclusion = result{outcome: clientGone}
		}
		if a.conclusion.outcome != pending {
			break
		}
		if a.outputs > heard {
			a.noteOutput(heard == 0)
			heard = a.outputs
		}
	}
	if a.closed {
		a.finishWithin(reuseWait)
		for range 4 { // a few reads find the end of the body, unless the engine talks on
			if a.readErr == nil {
				a.readErr = a.events.Fill(&a.exchange)
			}
		}
	}
	a.end(a.conclusion)
}

func (a *attempt) flush() (ok bool) {
	if len(a.out) == 0 {
		return true
	}
	_, err := a.client.Write(a.out)
	a.out, a.lastSent = a.out[:0], time.Now()
	return err == nil
}

// noteOutput slides the deadline. The time spent writing to the client is not the engine's silence.
func (a *attempt) noteOutput(first bool) {
	a.heard, a.reprieve = a.lastSent, 0
	a.backend.lastOutput.set(a.heard)
	if a.answer.Finished() {
		a.finishWithin(usageWait)
	} else if first {
		a.exchange.Recheck()
	}
}

// pingIfQuiet keeps proxies from closing a silent stream. It returns when the next ping is due.
func (a *attempt) pingIfQuiet(now time.Time) time.Time {
	if now.Sub(a.lastSent) >= a.ping {
		a.out = append(a.out, pingComment...)
		a.flush() // a client that has gone is noticed through the context
	}
	return a.lastSent.Add(a.ping)
}

// readEvents waits for the engine once, and takes in every event that has arrived.
func (a *attempt) readEvents() {
	a.readErr = a.events.Fill(&a.exchange)
	for a.conclusion.outcome == pending {
		event, ok, err := a.events.Next()
		switch {
		case ok:
			a.takeEvent(event)
		case err != nil:
			a.breakOff(a.interrupted(err))
		case errors.Is(a.readErr, io.EOF):
			a.breakOff(a.faulty(wire.Unfinished, nil))
		case a.readErr != nil:
			a.breakOff(a.interrupted(a.readErr))
		default:
			return
		}
	}
}

func (a *attempt) takeEvent(event wire.Event) {
	part := a.answer.Event(event)
	if a.outputs == 0 && a.modelWasSwapped() {
		a.conclusion = result{outcome: modelMissing}
		return
	}
	switch part {
	case wire.Output:
		a.outputs++
	case wire.Filler:
	case wire.UsageOnly:
		if a.adaptation.AddedUsage {
			return
		}
	case wire.End:
		a.closed, a.conclusion = true, result{outcome: answered}
	case wire.Broken:
		a.breakOff(a.faulty(part, nil))
		return
	default:
		a.conclusion = a.faulty(part, event.Data)
		return
	}
	a.out = event.Append(a.out)
}

// breakOff ends a stream that stopped short of its last event. If the answer
// had finished, nothing of it is lost, and the gateway sends that event itself.
func (a *attempt) breakOff(cause result) {
	if a.conclusion = cause; a.answer.Finished() {
		a.out, a.conclusion = a.answer.AppendEnd(a.out), result{outcome: answered}
	}
}
