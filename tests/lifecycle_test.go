package tests

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

func (r *rig) reconfigure(profile string, more ...string) {
	r.t.Helper()
	// Written beside it and moved, since a signal reloads at once.
	rewrite(r.t, r.Config+".new", fmt.Sprintf(rigConfig, r.a.URL, r.a.Model(), r.b.URL, profile, strings.Join(more, "\n")))
	if err := os.Rename(r.Config+".new", r.Config); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) awaitBackend(want string) {
	r.t.Helper()
	harness.Eventually(r.t, want+" answers", func() bool { return r.Post(chatPath, whole).Backend() == want })
}

// holdStream opens a stream on a, which goes on to its end when release is called.
func (r *rig) holdStream() (rest func(until string), release func()) {
	r.t.Helper()
	released := make(chan struct{})
	r.a.Script(once(func(turn *sim.Turn) {
		turn.Say(1)
		select {
		case <-released:
			turn.Finish()
			turn.Done()
		case <-turn.HTTP.Context().Done():
		}
	}))
	lines := r.openLines()
	return func(until string) { readUntil(r.t, lines, until) }, func() { close(released) }
}

func TestReloadDropsNoRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	rest, release := r.holdStream()
	var stop atomic.Bool
	var load sync.WaitGroup
	for range 3 {
		load.Go(func() {
			for !stop.Load() {
				if reply := r.Post(chatPath, whole); reply.Status != http.StatusOK {
					t.Errorf("got %d %s", reply.Status, reply.Body)
				}
			}
		})
	}
	for i := range 10 {
		next := []string{"b", "a"}[i%2]
		r.reconfigure("backends: [" + next + "]")
		r.Signal(syscall.SIGHUP)
		r.awaitBackend(next)
	}
	// With no signal, and without the backend that the held stream is on.
	rewrite(t, r.Config, fmt.Sprintf("backends: {c: {url: %q}}\nprofiles: {p: {backends: [c]}}", r.b.URL+"/v1"))
	r.awaitBackend("c")
	stop.Store(true)
	load.Wait()
	release()
	rest("[DONE]")
}

func TestSIGHUPReloadsAnUnchangedFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.Signal(syscall.SIGHUP)
	r.AwaitLog("config reloaded")
}

func TestBadConfigLeavesTheOldOneRunning(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	for _, c := range []struct {
		spoil func()
		why   string
	}{
		{func() { r.reconfigure("backends: [b], falback: [a]") }, `fitgate.yaml:6: profiles.p.falback: unknown key; did you mean "fallback"?`},
		{func() { r.reconfigure("backends: [b]", "limits: {header_timeout: 1m}") }, "needs a restart"},
		{func() { rewrite(t, r.Config, "") }, "the file is empty"},
	} {
		c.spoil()
		harness.Eventually(t, "status says "+c.why, func() bool { return strings.Contains(r.Status().ReloadError, c.why) })
		r.wantStream("a", 1)
	}
	r.AwaitLog("profiles.p.falback")
	r.awaitMetric("fitgate_config_current", 0)
	r.reconfigure("backends: [b]")
	r.awaitBackend("b")
	r.awaitMetric("fitgate_config_current", 1)
}

func TestReloadKeepsABreakerAndRevokesAKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback, twoKeys)
	r.a.Script(refuse(http.StatusServiceUnavailable, "unavailable"))
	for range 2 {
		r.Post(chatPath, whole, "X-Api-Key: app-secret")
	}
	r.reconfigure(fallback, "keys: {ops: {secret: "+adminKey+", admin: true}}")
	r.AwaitLog("config reloaded")
	wantError(t, r.Post(chatPath, whole, "X-Api-Key: app-secret"), http.StatusUnauthorized, "not valid")
	r.wantFrom(r.Post(chatPath, whole, "X-Api-Key: "+adminKey), "b", 1)
}

func TestBackendAtTheGatewaysOwnAddressMakesNoLoop(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	rewrite(t, r.Config, fmt.Sprintf("backends: {self: {url: %q, model: p}}\nprofiles: {p: {backends: [self]}}", r.URL))
	r.AwaitLog("config reloaded")
	wantError(t, r.Post(chatPath, whole), http.StatusServiceUnavailable, "this gateway's own")
}

func TestRow40SIGTERMDrains(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	rest, release := r.holdStream()
	r.Signal(syscall.SIGTERM)
	harness.Eventually(t, "readiness fails", func() bool { return r.Get("/readyz").Status == http.StatusServiceUnavailable })
	wantError(t, r.Post(chatPath, whole), http.StatusServiceUnavailable, "shutting down")
	wantContains(t, r.Get("/healthz").Body, "ok")
	release()
	rest("[DONE]")
	if exit := r.Wait(); exit != 0 {
		t.Errorf("exit status %d", exit)
	}
	wantContains(t, r.Log(), `"outcome":"ok"`, `"msg":"stopped"`)
}

func TestDrainWaitsForAWholeAnswerToBeRead(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	answer := `{"data":[{"embedding":"` + strings.Repeat("A", 40<<20) + `"}]}`
	r.a.Script(func(turn *sim.Turn) { turn.Reply(http.StatusOK, answer) })
	resp, err := r.Open(t.Context(), http.MethodPost, "/v1/embeddings", whole)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	r.Signal(syscall.SIGTERM)
	time.Sleep(3 * time.Second) // longer than an aborted request is given
	if n, err := io.Copy(io.Discard, resp.Body); err != nil || int(n) != len(answer) || r.Wait() != 0 {
		t.Errorf("got %d of %d bytes, %v", n, len(answer), err)
	}
}

func TestDrainLimitOrASecondSignalEndsStreamsWithAnError(t *testing.T) {
	t.Parallel()
	for limit, secondSignal := range map[string]bool{"200ms": false, "1h": true} {
		r := newRig(t, alone+", timeouts: {stall: 1h}", "drain_timeout: "+limit)
		rest, _ := r.holdStream()
		r.Signal(syscall.SIGTERM)
		if r.AwaitLog("draining"); secondSignal {
			r.Signal(syscall.SIGTERM)
		}
		rest(`"code":"shutdown"`)
		if exit := r.Wait(); exit != 0 {
			t.Errorf("exit status %d", exit)
		}
	}
}
