//go:build real

package real_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"fitgate/tests/harness"
)

// eachVictim runs a test with each engine as the one to be killed. Both have loaded their model.
func eachVictim(t *testing.T, slots int, test func(t *testing.T, g *harness.Gateway, victim, survivor *engine)) {
	for i, kind := range []string{llamaCpp, ollama} {
		t.Run(kind, func(t *testing.T) {
			engines := []*engine{newLlama(t, "chat", usualContext, slots).start(), startOllama(t, "chat", roomyContext, slots)}
			victim, survivor := engines[i], engines[1-i]
			for _, e := range engines {
				hello.direct(t, e).ok(t)
			}
			test(t, serve(t, victim, survivor), victim, survivor)
		})
	}
}

func awaitInFlight(t *testing.T, g *harness.Gateway, e *engine, n int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(e.kind, " has ", n, " in flight"), func() bool { return g.Status().Backends[e.kind].InFlight >= int64(n) })
}

func TestNoRequestFailsWhenAnEngineIsKilled(t *testing.T) {
	sdks := clients(t)
	eachVictim(t, 1, func(t *testing.T, g *harness.Gateway, victim, survivor *engine) {
		type pair struct{ sdk, backend string }
		var served sync.Map
		var rescued atomic.Int64
		var users sync.WaitGroup
		chatting, stop := context.WithCancel(t.Context())
		defer users.Wait()
		defer stop()
		for _, sdk := range sdks {
			for range 3 {
				users.Go(func() {
					for chatting.Err() == nil {
						got := sdk.do(g, call{Route: chat.name, Prompt: story, Limit: 8})
						if !got.complete() {
							t.Errorf("%s: %+v", sdk.name, got)
							return
						}
						if served.Store(pair{sdk.name, got.Backend}, true); got.Attempts > 1 {
							rescued.Add(1)
						}
					}
				})
			}
		}
		awaitAnswers := func(engines ...*engine) {
			t.Helper()
			served.Clear()
			for _, e := range engines {
				for _, sdk := range sdks {
					harness.Eventually(t, e.kind+" answers "+sdk.name, func() bool {
						_, ok := served.Load(pair{sdk.name, e.kind})
						return ok || t.Failed()
					})
				}
			}
		}

		awaitAnswers(victim, survivor)
		victim.signal(syscall.SIGSTOP) // so that what is seen in flight is still there for the kill
		awaitInFlight(t, g, victim, 3)
		victim.kill()
		g.AwaitServing(victim.kind, false)
		awaitAnswers(survivor)
		victim.start()
		awaitAnswers(victim, survivor)
		stop()
		users.Wait()
		// One of the three may have had its answer on the way.
		if n := rescued.Load(); n < 2 {
			t.Errorf("want the requests in flight to be answered on a later attempt, but %d were", n)
		}
	})
}

// streamAll begins a stream on every route of every SDK, on the profile that tries the victim first.
func streamAll(g *harness.Gateway, sdks []client, limit int64, onFirstText func(), judge func(name string, got result)) (n int, wait func()) {
	var streams sync.WaitGroup
	for _, sdk := range sdks {
		for _, r := range sdk.routes {
			n++
			streams.Go(func() {
				c := call{Route: r.name, Profile: ordered, Prompt: story + " Once upon a", Limit: limit, Stream: true, onText: sync.OnceFunc(onFirstText)}
				judge(sdk.name+", "+r.name, sdk.do(g, c))
			})
		}
	}
	return n, streams.Wait
}

func TestStreamWithNoTokenYetFallsBackUnseen(t *testing.T) {
	sdks := clients(t)
	eachVictim(t, 1, func(t *testing.T, g *harness.Gateway, victim, survivor *engine) {
		victim.signal(syscall.SIGSTOP) // it takes the requests, and can answer none
		n, wait := streamAll(g, sdks, 4, func() {}, func(name string, got result) {
			if !got.complete() || got.Backend != survivor.kind || got.Model != survivor.model || got.Attempts < 2 {
				t.Errorf("%s: want all of it from %s on a later attempt, got %+v", name, survivor.kind, got)
			}
		})
		defer wait()
		defer victim.kill()
		awaitInFlight(t, g, victim, n)
	})
}

func TestStreamCutAfterATokenRaises(t *testing.T) {
	sdks := clients(t)
	eachVictim(t, 7, func(t *testing.T, g *harness.Gateway, victim, _ *engine) {
		// Every stream has a slot, and hundreds of tokens to go when the last one begins.
		var begun atomic.Int64
		n, wait := streamAll(g, sdks, 400, func() { begun.Add(1) }, func(name string, got result) {
			// The gateway's words show that the SDK raised its event, and not a broken connection.
			if got.Text == "" || got.Ended || got.Backend != victim.kind || !strings.Contains(got.Error, "backend "+victim.kind+" broke off") {
				t.Errorf("%s: want some text, then the gateway's error, got %+v", name, got)
			}
		})
		defer wait()
		defer victim.kill()
		harness.Eventually(t, "every stream has text", func() bool { return begun.Load() == int64(n) || t.Failed() })
	})
}
