package tests

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

// The "rows" here and in request_faults_test.go are bugs that other gateways have shipped.

func TestRows1And2ClientThatLeavesClosesTheUpstream(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		request, profile string
		words            int
	}{
		"mid-stream":             {streamed, fallback, 5},
		"before the first token": {streamed, fallback, 0},
		"while being pinged":     {streamed, fallback + ", ping: 10ms", 0},
		"during a whole answer":  {whole, fallback, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.profile+", timeouts: {first_token: 1h, stall: 1h}")
			const clients = 5 // more than would open a breaker
			silent, closed := make(chan bool), make(chan bool)
			r.a.Script(func(turn *sim.Turn) {
				if c.words > 0 {
					turn.Say(c.words)
				}
				turn.Wait(50 * time.Millisecond)
				silent <- true
				turn.Hang()
				closed <- true
			})
			for range clients {
				ctx, leave := context.WithCancel(t.Context())
				go func() {
					if resp, err := r.Open(ctx, http.MethodPost, chatPath, c.request); err == nil {
						_, _ = io.Copy(io.Discard, resp.Body)
						resp.Body.Close()
					}
				}()
				await(t, "the engine has the request", silent)
				leave()
				await(t, "the upstream connection is closed", closed)
			}
			r.awaitMetric(`fitgate_requests_total{backend="a",outcome="client_gone",profile="p"}`, clients)
			r.wantCounts(clients, 0)
			if a := r.Status().Backends["a"]; !a.Serving || a.InFlight != 0 {
				t.Errorf("%+v", a)
			}
		})
	}
}

func TestRows3And8ClientErrorOnAStreamIsAnHTTPError(t *testing.T) {
	t.Parallel()
	body := sim.ErrorBody(400, "temperature must be non-negative "+strings.Repeat("and so on ", 2000))
	r := newRig(t, fallback)
	for _, script := range []func(*sim.Turn){
		func(turn *sim.Turn) { turn.Event(body); turn.Done() },
		func(turn *sim.Turn) { turn.Open(); turn.Event(body) },
		func(turn *sim.Turn) { turn.Reply(http.StatusBadRequest, body) },
	} {
		r.a.Script(script)
		wantError(t, r.Post(chatPath, streamed), http.StatusBadRequest, body)
	}
	r.wantCounts(3, 0)
}

func TestRow4NamedOpeningEventsAreHeldBack(t *testing.T) {
	t.Parallel()
	for path, failure := range map[string]string{
		"/v1/responses": `{"type":"response.failed","response":{"status":"failed","error":{"code":"server_error","message":"oops"}}}`,
		"/v1/messages":  `{"type":"error","error":{"type":"api_error","message":"oops"}}`,
	} {
		r := newRig(t, fallback)
		r.a.Script(func(turn *sim.Turn) {
			turn.Open()
			turn.Event(`{"type":"response.output_text.delta","delta":""}`)
			turn.Event(`{"type":"content_block_delta","delta":{"type":"text_delta","text":""}}`)
			turn.Wait(50 * time.Millisecond)
			turn.Event(failure)
		})
		reply := r.Post(path, streamed)
		r.wantFrom(reply, "b", 3)
		wantLacks(t, reply.Body, `"big"`, "oops")
	}
}

// rawStream is a healthy stream as one text.
func rawStream(turn *sim.Turn) string {
	var text strings.Builder
	for _, word := range strings.SplitAfter(fullText, " ") {
		fmt.Fprintf(&text, "data: %s\n\n", turn.Chunk(fmt.Sprintf(`{"content":%q}`, word), "null"))
	}
	return text.String() + "data: " + turn.Chunk(`{}`, `"stop"`) + "\n\n" +
		`data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":60}}` + "\n\ndata: [DONE]\n\n"
}

func TestRows5And7EventsSurviveAnyFraming(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]func(*sim.Turn){
		"all in one read": func(turn *sim.Turn) { turn.Write(rawStream(turn)) },
		"usage split": func(turn *sim.Turn) {
			text := rawStream(turn)
			turn.Write(text[:len(text)-40])
			turn.Wait(50 * time.Millisecond)
			turn.Write(text[len(text)-40:])
		},
		"CRLF, and no space": func(turn *sim.Turn) {
			turn.Write(strings.NewReplacer("\n", "\r\n", "data: ", "data:").Replace(rawStream(turn)))
		},
		"HTTP/1.0": func(turn *sim.Turn) { turn.Raw("HTTP/1.0 200 OK\r\n\r\n" + rawStream(turn)) },
		"gzip": func(turn *sim.Turn) {
			turn.Out.Header().Set("Content-Encoding", "gzip")
			turn.Write("")
			packer := gzip.NewWriter(turn.Out)
			defer packer.Close()
			for line := range strings.Lines(rawStream(turn)) {
				fmt.Fprint(packer, line)
				packer.Flush()
				turn.Write("")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, alone)
			r.a.Script(script)
			if h := r.wantStream("a", 1); h.completionTokens != 60 || h.Header.Get("Content-Encoding") != "" {
				t.Errorf("%d tokens, headers %v", h.completionTokens, h.Header)
			}
			r.awaitMetric(`fitgate_tokens_total{backend="a",kind="prompt",profile="p"}`, 7)
			if got := lastTurn(t, r.a).HTTP.Header.Get("Accept-Encoding"); got != "identity" {
				t.Errorf("the engine was asked for %q", got)
			}
		})
	}
}

func TestRows6And11EventsAreRelayedAsTheyAre(t *testing.T) {
	t.Parallel()
	events := []string{
		`{"choices":[{"index":0,"delta":{"tool_calls":[{"function":{"arguments":"` + strings.Repeat("x", 3<<20) + `"}}]}}]}`,
		`{"choices":[{"index":0,"delta":{},"logprobs":{"content":[{"token":"a","logprob":-0.10}]},"finish_reason":"tool_calls"}]}`,
		"[DONE]",
	}
	r := newRig(t, alone)
	r.a.Script(func(turn *sim.Turn) {
		for _, event := range events {
			turn.Event(event)
		}
	})
	if got := r.Post(chatPath, with(streamed, `"logprobs":true`)).Body; got != "data: "+strings.Join(events, "\n\ndata: ")+"\n\n" {
		t.Errorf("got %d bytes that end %q", len(got), got[max(len(got)-300, 0):])
	}
}

func TestRow10ReasoningIsProgress(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback+", timeouts: {first_token: 2s, stall: 2s}")
	r.a.Script(func(turn *sim.Turn) {
		for _, field := range []string{"reasoning", "reasoning_content"} {
			for range 30 {
				turn.Event(turn.Chunk(fmt.Sprintf(`{%q:"hm"}`, field), "null"))
				turn.Wait(100 * time.Millisecond)
			}
		}
		turn.Finish()
	})
	reply := r.Post(chatPath, streamed)
	r.wantFrom(reply, "a", 1)
	if strings.Count(reply.Body, `:"hm"`) != 60 || !strings.HasSuffix(reply.Body, "[DONE]\n\n") {
		t.Error(reply.Body)
	}
}

func TestNoTokenWaitsForTheNext(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	seen := make(chan bool)
	r.a.Script(func(turn *sim.Turn) {
		for range 5 {
			turn.Say(1)
			<-seen
		}
	})
	lines := r.openLines()
	for range 5 {
		readUntil(t, lines, "data: ")
		seen <- true
	}
}

func (r *rig) openLines() *bufio.Scanner {
	r.t.Helper()
	resp, err := r.Open(r.t.Context(), http.MethodPost, chatPath, streamed)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { resp.Body.Close() })
	if resp.Header.Get("X-Accel-Buffering") != "no" || resp.Header.Get("Content-Type") != "text/event-stream" {
		r.t.Fatalf("not a stream: %d %v", resp.StatusCode, resp.Header)
	}
	return bufio.NewScanner(resp.Body)
}

func readUntil(t *testing.T, lines *bufio.Scanner, text string) {
	t.Helper()
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return
		}
	}
	t.Fatalf("the stream ended without %q: %v", text, lines.Err())
}

func TestRow12PingsKeepASilentStreamOpen(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback+", ping: 50ms")
	step := make(chan bool)
	r.a.Script(once(func(turn *sim.Turn) { <-step; turn.Drop() }))
	lines := r.openLines()
	readUntil(t, lines, ": ping")
	readUntil(t, lines, ": ping")
	r.a.Script(func(turn *sim.Turn) { turn.Say(1); <-step; turn.Finish(); turn.Done() })
	step <- true // a failure after a ping still falls back unseen
	readUntil(t, lines, `"content":"This"`)
	readUntil(t, lines, ": ping")
	step <- true
	readUntil(t, lines, "[DONE]")

	r.a.Script(func(turn *sim.Turn) { <-step; turn.Refuse(http.StatusBadRequest, "too late for a status") })
	lines = r.openLines()
	step <- true
	readUntil(t, lines, `data: {"error":{"message":"too late for a status"`)
}

func TestStreamWithOneChoiceUnfinishedIsCut(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	text := r.readAfterFault(chatPath, with(streamed, `"n":2`), func(turn *sim.Turn) {
		turn.Event(`{"choices":[{"index":1,"delta":{"content":"x"},"finish_reason":"stop"}]}`)
		turn.Done()
	})
	wantContains(t, text, `"error"`)
	wantLacks(t, text, "[DONE]")
}

func TestRow24AbandonedAnswerLeavesNothingForTheNext(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.a.Script(once(func(turn *sim.Turn) {
		turn.Event(sim.ErrorBody(400, "refused"))
		turn.Wait(50 * time.Millisecond)
		turn.Write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nleftovers")
		turn.Hang()
	}))
	wantError(t, r.Post(chatPath, streamed), http.StatusBadRequest, "refused")
	r.wantStream("a", 1)
	if turns := r.a.Turns(); turns[0].HTTP.RemoteAddr == turns[1].HTTP.RemoteAddr {
		t.Error("the half-read connection was used again")
	}
}

func TestRow29NoHiddenLimitOnTheWaitForHeaders(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(func(turn *sim.Turn) { turn.Wait(45 * time.Second); turn.Answer() })
	wholeReply := make(chan harness.Reply)
	go func() { wholeReply <- r.Post(chatPath, whole) }()
	r.wantStream("a", 1)
	r.wantFrom(<-wholeReply, "a", 1)
}

func TestSlowReaderHoldsTheEngineBackAndNoOneElse(t *testing.T) {
	t.Parallel()
	const eventSize, events = 32 << 10, 8192 // 256 MiB in all
	r := newRig(t, alone+", timeouts: {stall: 2s}")
	var written atomic.Int64
	r.a.Script(once(func(turn *sim.Turn) {
		for event := turn.Chunk(`{"content":"`+strings.Repeat("x", eventSize)+`"}`, "null"); written.Load() < events; written.Add(1) {
			if turn.Event(event); r.a.Count() > 2 {
				break
			}
		}
		turn.Finish()
		turn.Done()
	}))
	lines := r.openLines()
	for last := int64(-1); last != written.Load(); time.Sleep(2500 * time.Millisecond) { // longer than the stall limit
		last = written.Load()
	}
	if held := written.Load() * eventSize; held > 64<<20 { // the kernel's socket buffers take some
		t.Errorf("the engine could write %d MiB that no one read", held>>20)
	}
	r.wantStream("a", 1)
	r.wantStream("a", 1)
	readUntil(t, lines, "[DONE]")
}

func TestFaultsLeaveNoGoroutineOrSocketBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t, balanced+", ping: 20ms, timeouts: {first_token: 300ms, stall: 300ms, total: 1s}")
	before := r.Metrics()
	faults := slices.Concat(slices.Collect(maps.Values(earlyFaults)), []func(*sim.Turn){
		(*sim.Turn).Answer, (*sim.Turn).Hang, func(turn *sim.Turn) { turn.Say(3); turn.Hang() },
	})
	for _, e := range []*sim.Engine{r.a, r.b} {
		e.Script(func(turn *sim.Turn) {
			if turn.Request.Get("max_tokens") != nil || turn.Number%2 == 0 {
				turn.Answer()
			} else {
				faults[turn.Number/2%len(faults)](turn)
			}
		})
	}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := range 40 {
				ctx, leave := context.WithTimeout(t.Context(), []time.Duration{time.Millisecond, 60 * time.Millisecond, time.Minute}[i%3])
				if resp, err := r.Open(ctx, http.MethodPost, chatPath, []string{whole, streamed}[i%2], "Connection: close"); err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
				leave()
			}
		})
	}
	clients.Wait()
	harness.Eventually(t, "all is as it was", func() bool {
		now := r.Metrics()
		return now["go_goroutines"] <= before["go_goroutines"]+2 && now["process_open_fds"] <= before["process_open_fds"]+2 &&
			now[`fitgate_backend_in_flight{backend="a"}`]+now[`fitgate_backend_in_flight{backend="b"}`] == 0
	})
}
