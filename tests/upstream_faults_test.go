package tests

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

// The faults here are failoverbench's scenarios S01 to S16, each with its relatives.

func TestS01RetryAfterIsWaitedOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(func(turn *sim.Turn) {
		if turn.At.Sub(r.a.Turns()[0].At) >= 1800*time.Millisecond {
			turn.Answer()
			return
		}
		turn.Out.Header().Set("Retry-After", "2")
		turn.Refuse(http.StatusTooManyRequests, "slow down")
	})
	r.wantStream("a", 2)
}

func TestLongRetryAfterFallsBackOrIsPassedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback, "  q: {backends: [a]}")
	r.a.Script(func(turn *sim.Turn) {
		turn.Out.Header().Set("Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		turn.Refuse(http.StatusTooManyRequests, "slow down")
	})
	r.wantStream("b", 2)
	reply := r.Post(chatPath, strings.Replace(whole, `"p"`, `"q"`, 1))
	wantError(t, reply, http.StatusTooManyRequests, "slow down")
	if wait, err := time.ParseDuration(reply.Header.Get("Retry-After") + "s"); err != nil || wait < 50*time.Minute {
		t.Errorf("Retry-After is %q", reply.Header.Get("Retry-After"))
	}
}

func TestS02Always429FallsBackAndIsNotAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(refuse(http.StatusTooManyRequests, "slow down"))
	for range 4 {
		r.wantStream("b", 3)
	}
	if !r.Status().Backends["a"].Serving {
		t.Error("a busy backend was taken out")
	}
}

// earlyFaults strike before any output, so that no client need see them.
var earlyFaults = map[string]func(*sim.Turn){
	"S03 500":             refuse(http.StatusInternalServerError, "EngineCore encountered an issue"),
	"S04 503":             refuse(http.StatusServiceUnavailable, "unavailable"),
	"S05 reset":           (*sim.Turn).Reset,
	"closed":              (*sim.Turn).Drop,
	"a proxy's HTML 502":  func(turn *sim.Turn) { turn.Reply(http.StatusBadGateway, "<html>Bad Gateway</html>") },
	"a redirect":          func(turn *sim.Turn) { turn.Reply(http.StatusFound, "") },
	"not HTTP":            func(turn *sim.Turn) { turn.Raw("SSH-2.0-OpenSSH\r\n\r\n") },
	"half of the headers": func(turn *sim.Turn) { turn.Raw("HTTP/1.1 200 OK\r\nContent-Ty") },
	"an empty 200":        func(turn *sim.Turn) { turn.Reply(http.StatusOK, "") },
	"a 200 of HTML":       func(turn *sim.Turn) { turn.Write("<html>It works</html>") },
	"a 200 of {}":         func(turn *sim.Turn) { turn.Reply(http.StatusOK, "{}") },
	"an error under 200":  func(turn *sim.Turn) { turn.Reply(http.StatusOK, sim.ErrorBody(500, "oops")) },
	"half of a body":      func(turn *sim.Turn) { turn.Raw("HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{\"choices\":[") },
	"no finish reason": func(turn *sim.Turn) {
		turn.Reply(http.StatusOK, `{"choices":[{"message":{"content":"cut"},"finish_reason":null}]}`)
	},
	"aborted": func(turn *sim.Turn) {
		turn.Reply(http.StatusOK, `{"choices":[{"message":{"content":"cut"},"finish_reason":"abort"}]}`)
	},
	"a bare [DONE]":      func(turn *sim.Turn) { turn.Event("[DONE]") },
	"row 3: a 5xx event": func(turn *sim.Turn) { turn.Event(sim.ErrorBody(500, "oops")); turn.Done() },
	"row 4: a role, then error": func(turn *sim.Turn) {
		turn.Open()
		turn.Wait(50 * time.Millisecond)
		turn.Event(sim.ErrorBody(500, "oops"))
	},
	"row 4: a role, then closed": func(turn *sim.Turn) { turn.Open(); turn.Wait(50 * time.Millisecond); turn.Drop() },
}

func TestS03S04S05OneRetryComesBeforeTheFallback(t *testing.T) {
	t.Parallel()
	for name, fault := range earlyFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fallback)
			r.a.Script(once(fault))
			r.wantStream("a", 2)

			r = newRig(t, fallback)
			r.a.Script(fault)
			r.wantFrom(r.Post(chatPath, whole), "b", 3)
			r.wantCounts(2, 1)
		})
	}
}

func TestS04WithoutAFallbackGivesTheOriginalError(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.a.Script(refuse(http.StatusServiceUnavailable, "the original words"))
	reply := r.Post(chatPath, streamed)
	wantError(t, reply, http.StatusServiceUnavailable, sim.ErrorBody(503, "the original words"))
	if reply.Header.Get("Retry-After") != "1" {
		t.Errorf("Retry-After is %q", reply.Header.Get("Retry-After"))
	}
	r.wantCounts(2, 0)
}

func TestIdleReplicaComesBeforeARetry(t *testing.T) {
	t.Parallel()
	r := newRig(t, balanced)
	r.a.Script(refuse(http.StatusInternalServerError, "oops"))
	for r.a.Count() == 0 {
		if h := r.stream(); h.err != nil || h.Backend() != "b" {
			t.Fatalf("got %v from %s", h.err, h.Backend())
		}
	}
	if r.a.Count() != 1 {
		t.Errorf("the failing replica was tried %d times", r.a.Count())
	}
}

func TestS06S07SilenceTimesOutOnceThenFallsBack(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*sim.Turn){
		"S06 no headers": (*sim.Turn).Hang,
		"S07 no token":   func(turn *sim.Turn) { turn.Open(); turn.Hang() },
		"only pings and empty deltas": func(turn *sim.Turn) {
			for turn.Wait(50 * time.Millisecond) {
				turn.Write(": keep-alive\n\n")
				turn.Event(turn.Chunk(`{"content":"","tool_calls":[]}`, "null"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fallback+", timeouts: {first_token: 2s, total: 3s}")
			r.a.Script(fault)
			r.wantStream("b", 2)
			r.wantFrom(r.Post(chatPath, whole), "b", 2)
			r.wantCounts(2, 2)
		})
	}
}

func TestTimeoutNamesItsSetting(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone+", timeouts: {first_token: 200ms, total: 300ms}")
	r.a.Script((*sim.Turn).Hang)
	wantError(t, r.Post(chatPath, streamed), http.StatusGatewayTimeout, "timeouts.first_token, 200ms")
	wantError(t, r.Post(chatPath, whole), http.StatusGatewayTimeout, "timeouts.total, 300ms")
}

// lateFaults strike once the client has text.
var lateFaults = map[string]func(*sim.Turn){
	"S08 dropped": (*sim.Turn).Drop,
	"reset":       (*sim.Turn).Reset,
	"S09 silent":  (*sim.Turn).Hang,
	"S10 invalid JSON": func(turn *sim.Turn) {
		turn.Write("data: {\"choices\":[{\"del\n\n")
		turn.Say(20)
		turn.Finish()
		turn.Done()
	},
	"not an event":      func(turn *sim.Turn) { turn.Write("lost text\n\n"); turn.Say(20); turn.Finish(); turn.Done() },
	"half an event":     func(turn *sim.Turn) { turn.Write(`data: {"choices":[{"delta":{"content":"x`) },
	"a clean end":       func(*sim.Turn) {},
	"[DONE] too soon":   func(turn *sim.Turn) { turn.Event("[DONE]") },
	"an error event":    func(turn *sim.Turn) { turn.Event(sim.ErrorBody(500, "oops")); turn.Event("[DONE]") },
	"finished by abort": func(turn *sim.Turn) { turn.Event(turn.Chunk(`{}`, `"abort"`)); turn.Event("[DONE]") },
	"row 6: endless":    func(turn *sim.Turn) { turn.Write("data: " + strings.Repeat("x", 17<<20)); turn.Hang() },
}

// readAfterFault reads a stream whose engine misbehaves once the first text has arrived.
func (r *rig) readAfterFault(path, request string, fault func(*sim.Turn)) string {
	r.t.Helper()
	arrived := make(chan struct{})
	r.a.Script(func(turn *sim.Turn) {
		turn.Open()
		turn.Say(40)
		<-arrived
		fault(turn)
	})
	resp, err := r.Open(r.t.Context(), http.MethodPost, path, request)
	close(arrived)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(text)
}

func TestS08S09S10CutStreamEndsInOneErrorEvent(t *testing.T) {
	t.Parallel()
	for name, fault := range lateFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fallback+", timeouts: {stall: 2s}")
			events := strings.Split(strings.TrimSpace(r.readAfterFault(chatPath, streamed, fault)), "\n\n")
			if last := events[len(events)-1]; !strings.HasPrefix(last, `data: {"error":{"message":`) || len(events) > 42 {
				t.Errorf("%d events, the last of them %.300s", len(events), last)
			}
			wantLacks(t, strings.Join(events, ""), "[DONE]", `"finish_reason":"`)

			r.a.Script((*sim.Turn).Answer)
			r.wantStream("a", 1)
		})
	}
}

// Row 13 and S14: no other backend is asked to go on from text that it did not write.
func TestS14Row13CutStreamIsRaisedByTheSDKAndNotContinued(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.b.Script(refuse(http.StatusBadRequest, "invalid_prefill"))
	r.a.Script(func(turn *sim.Turn) {
		turn.Open()
		turn.Say(40)
		turn.Event(turn.Chunk(`{"tool_calls":[{"index":0,"function":{"name":"f","arguments":"{\"a\":"}}]}`, "null"))
		turn.Drop()
	})
	h := r.stream()
	if h.err == nil || !strings.Contains(h.err.Error(), "broke off") || h.text != sim.Text(40) || h.finish != "" {
		t.Errorf("got %q, finish %q, error %v", h.text, h.finish, h.err)
	}
	r.wantCounts(1, 0)
}

func TestCutStreamEndsInAnErrorOnEveryRoute(t *testing.T) {
	t.Parallel()
	for path, ending := range map[string]string{
		"/v1/completions": `data: {"error":{"message":`,
		"/v1/responses":   "event: error\n" + `data: {"type":"error","code":"cut","message":"backend a broke off before its answer was complete","sequence_number":41,"error":{`,
		"/v1/messages":    "event: error\n" + `data: {"type":"error","error":{"message":`,
	} {
		r := newRig(t, alone)
		text := r.readAfterFault(path, streamed, func(*sim.Turn) {})
		wantContains(t, text, ending)
		wantLacks(t, text, "[DONE]", "response.completed", "message_stop")
	}
}

func TestS11Row9FinishedStreamIsClosedForTheEngine(t *testing.T) {
	t.Parallel()
	for name, ending := range map[string]func(*sim.Turn){
		"S11 no [DONE]": func(*sim.Turn) {},
		"dropped":       (*sim.Turn).Drop,
		"row 9 comments for ever": func(turn *sim.Turn) {
			for turn.Wait(20 * time.Millisecond) {
				turn.Write(":\n\n")
			}
		},
		"open after [DONE]": func(turn *sim.Turn) { turn.Done(); turn.Hang() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fallback+", timeouts: {stall: 1h}")
			r.a.Script(func(turn *sim.Turn) { turn.Open(); turn.Say(60); turn.Finish(); ending(turn) })
			if h := r.wantStream("a", 1); h.completionTokens != 60 {
				t.Errorf("usage has %d tokens", h.completionTokens)
			}
			if body := r.Post(chatPath, streamed).Body; !strings.HasSuffix(body, "data: [DONE]\n\n") || strings.Count(body, "[DONE]") != 1 {
				t.Errorf("the stream ends %q", body[max(len(body)-200, 0):])
			}
		})
	}
}

func TestS12Row41OverflowGoesOnlyWhereThereIsMoreRoom(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		`{"error":{"message":"too long","code":"context_length_exceeded"}}`,
		sim.ErrorBody(400, "This model's maximum context length is 100 tokens."),
		sim.ErrorBody(400, "request (931 tokens) exceeds the available context size (100 tokens), try increasing it"),
		`{"object":"error","message":"The input (931 tokens) is longer than the model's context length (100 tokens).","code":400}`,
	} {
		overflow := func(turn *sim.Turn) { turn.Reply(http.StatusBadRequest, body) }
		r := rigOf(t, sim.Options{Context: 100}, sim.Options{Context: 200}, fallback)
		r.a.Script(overflow)
		r.wantStream("b", 2)

		r = rigOf(t, sim.Options{Context: 100}, sim.Options{Context: 100}, fallback)
		r.a.Script(overflow)
		wantError(t, r.Post(chatPath, streamed), http.StatusBadRequest, "")
		r.wantCounts(1, 0)
	}
}

func TestS13PolicyRefusalIsFinal(t *testing.T) {
	t.Parallel()
	const body = `{"error":{"message":"no","type":"invalid_request_error","code":"content_policy_violation"}}`
	r := newRig(t, fallback)
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden} {
		r.a.Script(func(turn *sim.Turn) { turn.Reply(status, body) })
		wantError(t, r.Post(chatPath, streamed), status, body)
	}
	r.wantCounts(2, 0)
}

func TestS15OutageIsRiddenOutAndTrafficReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(refuse(http.StatusServiceUnavailable, "unavailable"))
	for range 20 {
		if h := r.stream(); h.err != nil || h.Backend() != "b" {
			t.Fatalf("got %v from %s", h.err, h.Backend())
		}
	}
	tries := 0
	for _, turn := range r.a.Turns() {
		if turn.Request.Get("max_tokens") == nil { // a canary has a cap
			tries++
		}
	}
	if tries != 3 {
		t.Errorf("%d of the clients' requests reached the dead backend, want 3", tries)
	}
	wantContains(t, r.Status().Backends["a"].Reason, "breaker open", "HTTP 503")
	r.awaitMetric(`fitgate_breaker_state{backend="a"}`, 2)

	r.a.Script((*sim.Turn).Answer)
	r.AwaitServing("a", true) // with no traffic to find it out
	r.wantStream("a", 1)
	r.awaitMetric(`fitgate_breaker_state{backend="a"}`, 0)
}

func TestS16FallbackIsNamedAndOnlyItsTokensCount(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(func(turn *sim.Turn) {
		turn.Open()
		turn.Event(turn.UsageChunk())
		turn.Event(sim.ErrorBody(503, "unavailable"))
	})
	if h := r.wantStream("b", 3); h.model != "small" || h.completionTokens != 60 {
		t.Errorf("model %q, %d tokens", h.model, h.completionTokens)
	}
	r.awaitMetric(`fitgate_tokens_total{backend="b",kind="prompt",profile="p"}`, sim.PromptTokens)
	r.awaitMetric(`fitgate_attempts_total{backend="a",outcome="unavailable",profile="p"}`, 2)
	wantLacks(t, r.Get("/metrics").Body, `fitgate_tokens_total{backend="a"`, `fitgate_requests_total{backend="a"`)
}

func TestRetryBudgetKeepsAnOutageFromBeingAmplified(t *testing.T) {
	t.Parallel()
	const clients, each = 20, 25
	r := newRig(t, alone)
	r.a.Script(refuse(http.StatusTooManyRequests, "slow down")) // which no breaker stops
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for range each {
				wantError(t, r.Post(chatPath, whole), http.StatusTooManyRequests, "slow down")
			}
		})
	}
	all.Wait()
	if got := r.a.Count(); got <= clients*each || got > clients*each*3/2 {
		t.Errorf("%d requests became %d", clients*each, got)
	}
}

func TestEveryBreakerOpenStillLetsATrialThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t, balanced)
	for _, e := range []*sim.Engine{r.a, r.b} {
		e.Script(refuse(http.StatusServiceUnavailable, "unavailable"))
	}
	var reply harness.Reply
	harness.Eventually(t, "a request is refused untried", func() bool {
		reply = r.Post(chatPath, whole)
		return reply.Attempts() == 0
	})
	wantError(t, reply, http.StatusServiceUnavailable, "a: breaker open; b: breaker open")
	if reply.Header.Get("Retry-After") != "1" {
		t.Errorf("Retry-After is %q", reply.Header.Get("Retry-After"))
	}

	// Canaries go on failing, so only a client's request can show that b is back.
	r.b.Script(func(turn *sim.Turn) {
		if turn.Request.Get("max_tokens") != nil {
			turn.Refuse(http.StatusServiceUnavailable, "unavailable")
		} else {
			turn.Answer()
		}
	})
	harness.Eventually(t, "a trial gets through", func() bool { return r.Post(chatPath, whole).Status == http.StatusOK })
	r.wantStream("b", 1)
}

func TestHungCanaryDoesNotHideARecovery(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback+", timeouts: {first_token: 1s}")
	r.a.Script((*sim.Turn).Hang)
	for range 3 {
		r.wantStream("b", 2)
	}
	r.AwaitServing("a", false)
	r.wantStream("b", 1)
	harness.Eventually(t, "a canary is stuck", func() bool { return r.a.Count() > 3 })
	r.a.Script((*sim.Turn).Answer)
	r.AwaitServing("a", true)
}

func TestOneClientsRequestsTakeNoBackendOut(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*sim.Turn){
		"a 500": refuse(http.StatusInternalServerError, "vector::_M_range_check while loading model.png"),
		"a 404": refuse(http.StatusNotFound, "cannot fetch model.png"),
		"an error after output": func(turn *sim.Turn) {
			turn.Say(1)
			turn.Wait(20 * time.Millisecond)
			turn.Event(sim.ErrorBody(500, "oops"))
		},
		"broken JSON": func(turn *sim.Turn) { turn.Event(`{"logprob":-Infinity}`) },
		"a timeout":   (*sim.Turn).Hang,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, alone+", timeouts: {first_token: 1s}")
			r.a.Script(func(turn *sim.Turn) {
				if turn.Request.Get("poison") != nil {
					fault(turn)
				} else {
					turn.Answer()
				}
			})
			for range 4 {
				wantContains(t, r.Post(chatPath, with(streamed, `"poison":true`)).Body, `"error"`)
			}
			r.wantStream("a", 1)
			wantLacks(t, r.Log(), "not serving")
		})
	}
}

func TestFaultsThatCanariesShareTakeABackendOut(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*sim.Turn){
		"a crash that reads like a refusal": refuse(http.StatusInternalServerError, "llama runner process has terminated: it does not support this"),
		"every stream cut":                  func(turn *sim.Turn) { turn.Say(1); turn.Wait(20 * time.Millisecond); turn.Drop() },
	} {
		r := newRig(t, fallback)
		r.a.Script(fault)
		harness.Eventually(t, name+" takes it out", func() bool { return r.Post(chatPath, streamed).Attempts() == 1 && !r.Status().Backends["a"].Serving })
	}
}

func TestBackendBrokenForOneShapeKeepsTheOthers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind          engine.Kind
		path, request string
	}{
		"a server that cannot stream": {engine.Generic, chatPath, streamed},
		"a broken route":              {engine.VLLM, "/v1/messages", whole},
	} {
		r := rigOf(t, sim.Options{Kind: c.kind}, sim.Options{}, fallback)
		r.a.Script(func(turn *sim.Turn) {
			if turn.Request.Stream || turn.HTTP.URL.Path != chatPath {
				turn.Reply(http.StatusOK, "{}")
			} else {
				turn.Answer()
			}
		})
		harness.Eventually(t, name+" is passed over", func() bool { return r.Post(c.path, c.request).Attempts() == 1 })
		r.wantFrom(r.Post(c.path, c.request), "b", 1)
		r.wantFrom(r.Post(chatPath, whole), "a", 1)
	}
}

func TestOneModelsLimitIsNotTheClientsMistake(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	for _, message := range []string{"Jinja Exception: System role not supported", "input (902 tokens) is too large to process"} {
		r.a.Script(refuse(http.StatusInternalServerError, message))
		r.wantFrom(r.Post(chatPath, whole), "b", 2)
	}
}

func TestKilledEngineFailsNoRequestInFlight(t *testing.T) {
	t.Parallel()
	const requests = 200
	r := newRig(t, balanced)
	release := make(chan struct{})
	r.a.Script((*sim.Turn).Hang)
	r.b.Script(func(turn *sim.Turn) { <-release; turn.Answer() })
	var all sync.WaitGroup
	for i := range requests {
		all.Go(func() {
			if reply := r.Post(chatPath, []string{whole, streamed}[i%2]); reply.Status != http.StatusOK || strings.Contains(reply.Body, `"error"`) {
				t.Errorf("got %d %.200s", reply.Status, reply.Body)
			}
		})
	}
	harness.Eventually(t, "all are in flight", func() bool { return r.a.Count()+r.b.Count() == requests })
	caught := r.a.Count()
	r.a.Stop()
	close(release)
	all.Wait()
	if caught < requests/4 {
		t.Errorf("only %d requests were on the killed engine", caught)
	}
	r.awaitMetric(`fitgate_requests_total{backend="b",outcome="ok",profile="p"}`, requests)
	for _, name := range []string{"a", "b"} {
		r.awaitMetric(fmt.Sprintf(`fitgate_backend_in_flight{backend=%q}`, name), 0)
	}
}
