package gateway

import (
	"testing"
	"time"

	"fitgate/internal/config"
	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// The default limits are minutes long, so their arithmetic is checked here and not by waiting.

func startedAttempt(t *testing.T, body string, v view, timeouts config.Timeouts, unread int64) *attempt {
	t.Helper()
	a := &attempt{request: new(wire.Request), timeouts: timeouts}
	if err := a.request.Parse(wire.Chat, []byte(body)); err != nil {
		t.Fatal(err)
	}
	a.backend, a.view = new(backend), &v
	a.startClock(a.backend.unreadPrompts.Add(unread))
	return a
}

const plainStream = `{"model":"m","stream":true}`

func TestDefaultLimitsGrowAndSetOnesDoNot(t *testing.T) {
	const millionTokens = 4_000_000
	const withTools = `{"model":"m","stream":true,"tools":[{}]}`
	set := config.Timeouts{FirstToken: time.Second, Stall: 2 * time.Second, Total: 3 * time.Second}
	for _, c := range []struct {
		name string
		a    *attempt
		want [3]time.Duration
	}{
		{"idle", startedAttempt(t, plainStream, view{}, config.Timeouts{}, 0), [3]time.Duration{120, 30, 3600}},
		{"long prompts", startedAttempt(t, plainStream, view{}, config.Timeouts{}, millionTokens), [3]time.Duration{2120, 30, 5600}},
		{"unloaded", startedAttempt(t, plainStream, view{model: engine.Model{Unloaded: true}}, config.Timeouts{}, 0), [3]time.Duration{420, 30, 3900}},
		{"tools on Ollama", startedAttempt(t, withTools, view{kind: engine.Ollama}, config.Timeouts{}, 0), [3]time.Duration{420, 330, 3900}},
		{"set", startedAttempt(t, withTools, view{kind: engine.Ollama}, set, millionTokens), [3]time.Duration{1, 2, 3}},
	} {
		if got := [3]time.Duration{c.a.firstToken / time.Second, c.a.stall / time.Second, c.a.total / time.Second}; got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestStallWaitsOnceForAnotherRequestsPrefill(t *testing.T) {
	for _, c := range []struct {
		unread int64
		silent time.Duration
		waits  bool
	}{{0, time.Minute, false}, {1_000_000, time.Minute, true}, {1_000_000, 10 * time.Minute, false}} {
		a := startedAttempt(t, plainStream, view{}, config.Timeouts{}, 0)
		a.heard = time.Now().Add(-c.silent)
		a.backend.unreadPrompts.Store(c.unread)
		if _, waits := a.NextCheck(); waits != c.waits {
			t.Errorf("%+v: waits is %v", c, waits)
		}
	}
}
