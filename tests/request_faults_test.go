package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

func TestRows16To18And22BodyArrivesAsWritten(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone, "keys: {k: {secret: "+adminKey+", admin: true, profiles: [p]}}")
	for path, request := range map[string]string{
		chatPath: `{ "response_format": {"type":"json_schema","json_schema":{"name":"n","schema":{"properties":{"z":{"const":1.0},"a":{"const":9007199254740993}}}}},
			"model" : "p", "tools":[{"type":"function","function":{"name":"bare"}},{"type":"novel"}], "unknown":"\u00e9<é>", "messages":[]}`,
		"/v1/embeddings": `{"input":"x","model" : "p"}`,
	} {
		r.wantFrom(r.Post(path, request, "Authorization: Bearer "+adminKey), "a", 1)
		if got, want := string(lastTurn(t, r.a).Body), strings.Replace(request, `"p"`, `"big"`, 1); got != want {
			t.Errorf("the engine got %s, want %s", got, want)
		}
	}
	const vectors = `{"object":"list","data":[{"embedding":"AACAPwAAAEA=","index":0}],"model":"big"}`
	r.a.Script(func(turn *sim.Turn) { turn.Reply(http.StatusOK, vectors) })
	if got := r.Post("/embeddings", `{"model":"p","input":"x","encoding_format":"base64"}`, "X-Api-Key: "+adminKey).Body; got != vectors {
		t.Errorf("got %s", got)
	}
}

func withImage(size int) string {
	return `{"model":"p","messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,` +
		strings.Repeat("A", size) + `"}}]}]}`
}

func TestRow19BodySize(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	for _, size := range []int{3 << 20, 40 << 20} {
		r.wantFrom(r.Post(chatPath, withImage(size)), "a", 1)
		if got := len(lastTurn(t, r.a).Body); got != len(withImage(size))+len("big")-len("p") {
			t.Errorf("the engine got %d bytes", got)
		}
	}

	// Like Python's clients, this one reads nothing until it has sent everything.
	r = newRig(t, alone, "limits: {max_body: 1MiB}")
	body := withImage(20 << 20)
	for _, framed := range []string{
		fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body),
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body),
	} {
		wantError(t, sendRaw(t, r.Gateway, "POST "+chatPath+" HTTP/1.1\r\nHost: localhost\r\n"+framed), http.StatusRequestEntityTooLarge, "limits.max_body")
	}
	r.wantCounts(0, 0)
}

func TestRow20BadBodiesGet400(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	for body, want := range map[string]string{
		``:                            "does not start with",
		`[]`:                          "does not start with",
		"\xff":                        "UTF-8",
		with(whole, "\"x\":\"\xff\""): "UTF-8",
		whole[:30]:                    "ends after 30 bytes",
		whole + "x":                   "the end of the text",
		with(whole, "\"x\":\"a\nb\""): "control character",
		with(whole, `"x":`+strings.Repeat("[", 2000)+strings.Repeat("]", 2000)): "more than 256 levels",
		with(whole, `"model":"other"`):                                          "repeated",
		with(whole, `"mod\u0065l":"other"`):                                     "repeated",
		with(whole, `"Model":"other"`):                                          "must be spelled",
		with(whole, `"ſtream":true`):                                            "must be spelled",
		with(whole, `"stream":"yes"`):                                           "true or false",
		`{"messages":[]}`:                                                       "must be a string",
		`{"model":7}`:                                                           "must be a string",
	} {
		wantError(t, r.Post(chatPath, body), http.StatusBadRequest, want)
	}
	wantError(t, r.Post(chatPath, whole, "Content-Encoding: gzip"), http.StatusUnsupportedMediaType, "compressed")
	r.wantCounts(0, 0)
	r.wantFrom(r.Post(chatPath, "\uFEFF"+whole+"\r\n"), "a", 1)
}

func TestRows21And27UpstreamHeadersAreTheGatewaysOwn(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.wantFrom(sendRaw(t, r.Gateway, fmt.Sprintf("POST /chat/completions?x=1 HTTP/1.1\r\nHost: gateway\r\nTransfer-Encoding: chunked\r\n"+
		"Authorization: Bearer mine\r\nX-Api-Key: mine\r\nCookie: mine\r\nX-Conversation-Id: mine\r\nConnection: X-Hop\r\nX-Hop: mine\r\n"+
		"anthropic-version: 2023-06-01\r\n\r\n5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n", whole[:5], len(whole)-5, whole[5:])), "a", 1)
	turn := lastTurn(t, r.a)
	got := turn.HTTP
	if got.ContentLength != int64(len(whole)+2) || got.TransferEncoding != nil || "http://"+got.Host != r.a.URL || got.RequestURI != chatPath {
		t.Errorf("length %d, encoding %v, host %s, path %s", got.ContentLength, got.TransferEncoding, got.Host, got.RequestURI)
	}
	wantLacks(t, fmt.Sprint(got.Header), "mine")
	wantContains(t, fmt.Sprint(got.Header), "Anthropic-Version:[2023-06-01]", "Content-Type:[application/json]")
}

// burst sends n requests that the engine holds until all have arrived.
func (r *rig) burst(n int, request string) {
	r.t.Helper()
	var arrived, all sync.WaitGroup
	arrived.Add(n)
	r.a.Script(func(turn *sim.Turn) { arrived.Done(); arrived.Wait(); turn.Answer() })
	for range n {
		all.Go(func() {
			if reply := r.Post(chatPath, request); reply.Status != http.StatusOK || reply.Attempts() != 1 {
				r.t.Errorf("got %d after %d attempts", reply.Status, reply.Attempts())
			}
		})
	}
	all.Wait()
}

func TestRow23ClosedIdleConnectionsCostNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	for _, request := range []string{whole, streamed, withImage(1 << 20)} {
		r.burst(8, whole)
		r.a.CloseIdle()
		r.burst(3, request)
	}
	time.Sleep(6 * time.Second) // the engine's own limit is 5 s
	r.burst(8, whole)
	wantLacks(t, r.Log(), "failures")
}

func TestConnectionsAreReused(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.a.Script(func(turn *sim.Turn) {
		if turn.Request.Stream {
			turn.Out.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(turn.Out, rawStream(turn))
		} else {
			turn.Answer()
		}
	})
	for range 10 {
		r.Post(chatPath, whole)
		r.Post(chatPath, streamed)
	}
	peers := map[string]bool{}
	for _, turn := range r.a.Turns() {
		peers[turn.HTTP.RemoteAddr] = true
	}
	if len(peers) > 5 {
		t.Errorf("20 requests in a row took %d connections", len(peers))
	}
}

func TestRow25LargeHeaders(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	r.a.Script(func(turn *sim.Turn) { turn.Out.Header().Set("X-Large", strings.Repeat("x", 9000)); turn.Answer() })
	r.wantFrom(r.Post(chatPath, whole, "X-Large: "+strings.Repeat("x", 9000)), "a", 1)
	wantError(t, r.Post(chatPath, whole, "X-Large: "+strings.Repeat("x", 20000)), http.StatusRequestHeaderFieldsTooLarge, "16 KiB")
}

func TestRow26NoHiddenCapAndAHungEngineHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone, "  hung: {backends: [b]}")
	r.b.Script((*sim.Turn).Hang)
	for range 50 {
		go func() {
			if resp, err := r.Open(t.Context(), http.MethodPost, chatPath, `{"model":"hung"}`); err == nil {
				resp.Body.Close()
			}
		}()
	}
	harness.Eventually(t, "the hung engine has its requests", func() bool { return r.b.Count() == 50 })
	r.burst(600, streamed)
}

func TestRow28CORS(t *testing.T) {
	t.Parallel()
	const page = "https://chat.example"
	r := newRig(t, alone, "cors: {origins: ["+page+"/]}", "keys: {k: {secret: "+adminKey+", admin: true}}")
	r.a.Script(func(turn *sim.Turn) { turn.Out.Header().Set("Access-Control-Allow-Origin", "*"); turn.Answer() })
	from, key := "Origin: "+page, "X-Api-Key: "+adminKey
	preflight := r.Do(http.MethodOptions, chatPath, "", from, "Access-Control-Request-Headers: authorization,x-stainless-os")
	if preflight.Status != http.StatusNoContent || preflight.Header.Get("Access-Control-Allow-Headers") != "authorization,x-stainless-os" {
		t.Errorf("%d %v", preflight.Status, preflight.Header)
	}
	for _, reply := range []harness.Reply{
		preflight, r.Post(chatPath, whole, from, key), r.Post(chatPath, streamed, from, key), r.Post(chatPath, whole, from), r.Get("/v1/models", from, key),
	} {
		if got := reply.Header.Values("Access-Control-Allow-Origin"); len(got) != 1 || got[0] != page {
			t.Errorf("a %d allows %q", reply.Status, got)
		}
	}
	if got := r.Post(chatPath, whole, "Origin: https://other.example", key).Header.Get("Access-Control-Allow-Origin"); got != "" {
		t.Errorf("another page is allowed: %q", got)
	}
}

func TestRow30ClientsMistakesLeaveTheBreakerClosed(t *testing.T) {
	t.Parallel()
	for message, status := range map[string]int{
		"This model's maximum context length is 100 tokens.":                  400,
		"Invalid value 'out of memory'":                                       422,
		"[json.exception.parse_error.101] parse error at line 1, column 17":   500,
		"Jinja Exception: Conversation roles must alternate user/assistant":   500,
		"image input is not supported - hint: you may need the mmproj":        500,
		"input (902 tokens) is too large to process. increase the batch size": 500,
		"invalid JSON schema in format":                                       500,
	} {
		r := newRig(t, alone)
		r.a.Script(refuse(status, message))
		for range 20 {
			wantError(t, r.Post(chatPath, whole), map[int]int{400: 400, 422: 422, 500: 400}[status], message)
		}
		r.wantCounts(20, 0)
		r.a.Script((*sim.Turn).Answer)
		r.wantStream("a", 1)
	}
}

func TestRows31And32FailingReplicaIsEjected(t *testing.T) {
	t.Parallel()
	for name, breakIt := range map[string]func(*sim.Engine){
		"row 31 quick 503s": func(e *sim.Engine) { e.Script(refuse(http.StatusServiceUnavailable, "unavailable")) },
		"row 32 refusals":   (*sim.Engine).Stop,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, balanced)
			breakIt(r.a)
			attempts := 0
			for range 30 {
				reply := r.Post(chatPath, whole)
				r.wantFrom(reply, "b", min(reply.Attempts(), 2))
				attempts += reply.Attempts()
			}
			if attempts > 33 || r.Status().Backends["a"].Serving {
				t.Errorf("%d attempts, %+v", attempts, r.Status().Backends["a"])
			}
		})
	}
}

const circle = "backends: [a], fallback: [q]"

func TestRow33CircularFallbacksAreVisitedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, circle, "  q: {backends: [b], fallback: [p, a, q]}")
	r.a.Script(refuse(http.StatusServiceUnavailable, "a is down"))
	r.b.Script(refuse(http.StatusServiceUnavailable, "b is down"))
	wantError(t, r.Post(chatPath, whole), http.StatusServiceUnavailable, "a is down")
	r.wantCounts(2, 2)
}

func TestOneRequestHasABudgetOfAttempts(t *testing.T) {
	t.Parallel()
	crashing, spare := startEngine(t, sim.Options{}), startEngine(t, sim.Options{})
	crashing.Script(refuse(http.StatusInternalServerError, "oops"))
	config, names := "backends:\n  spare: {url: "+spare.URL+"}\n", []string{}
	for i := range 12 {
		names = append(names, fmt.Sprint("r", i))
		config += fmt.Sprintf("  r%d: {url: %q}\n", i, crashing.URL)
	}
	g := harness.Serve(t, "%sprofiles: {p: {backends: [%s], fallback: [spare]}}", config, strings.Join(names, ","))
	if reply := g.Post(chatPath, whole); reply.Backend() != "spare" || reply.Attempts() != 6 {
		t.Errorf("%d from %s after %d attempts", reply.Status, reply.Backend(), reply.Attempts())
	}
}

func TestRow34FallbackProfileNeedsTheKeysPermission(t *testing.T) {
	t.Parallel()
	r := newRig(t, circle, "  q: {backends: [b]}", "keys: {ops: {secret: "+adminKey+", admin: true}, narrow: {secret: narrow, profiles: [p]}}")
	r.a.Script(refuse(http.StatusTooManyRequests, "a is busy"))
	wantError(t, r.Post(chatPath, whole, "X-Api-Key: narrow"), http.StatusTooManyRequests, "a is busy")
	r.wantCounts(2, 0)
	r.wantFrom(r.Post(chatPath, whole, "X-Api-Key: "+adminKey), "b", 3)
}

func TestRow36NoOtherModelAnswersInAModelsPlace(t *testing.T) {
	t.Parallel()
	llama := startEngine(t, sim.Options{Kind: engine.LlamaCpp, Models: []string{"/models/Qwen3-8B.gguf"}})
	g := harness.Serve(t, "backends: {a: {url: %q, model: qwen3-8b}}\nprofiles: {p: {backends: [a]}}", llama.URL)
	for _, request := range []string{whole, streamed} {
		llama.SetModels("/models/Qwen3-8B.gguf")
		harness.Eventually(t, "the model answers", func() bool { return g.Post(chatPath, request).Status == http.StatusOK })

		llama.SetModels("another.gguf") // between two surveys
		for range 2 {
			wantError(t, g.Post(chatPath, request), http.StatusServiceUnavailable, "does not have")
		}
		wantContains(t, g.Status().Backends["a"].Reason, `the config says "qwen3-8b"; the engine lists another.gguf`)
	}
}

func TestRow37BusyIsNotDead(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback+", timeouts: {first_token: 2s}")
	r.a.Script(func(turn *sim.Turn) {
		for turn.Number == 1 && turn.Wait(20*time.Millisecond) {
			turn.Say(1)
		}
		turn.Hang() // in the queue
	})
	go func(lines interface{ Scan() bool }) {
		for lines.Scan() {
		}
	}(r.openLines())
	for range 4 {
		r.wantStream("b", 2)
	}
	r.awaitMetric(`fitgate_attempts_total{backend="a",outcome="slow",profile="p"}`, 4)
}

func TestRow37CanaryUsesTheModelsOwnRoute(t *testing.T) {
	t.Parallel()
	for path, canary := range map[string]string{
		"/v1/embeddings": `{"model":"big","input":"Hi"}`,
		"/v1/rerank":     `{"model":"big","query":"Hi","documents":["Hi"]}`,
		chatPath:         `{"model":"big","messages":[{"role":"user","content":"Hi"}],"max_tokens":1}`,
	} {
		r := newRig(t, fallback)
		r.a.Script(refuse(http.StatusServiceUnavailable, "unavailable"))
		r.Post(path, whole)
		r.Post(path, whole)
		r.AwaitServing("a", false)
		r.a.Script((*sim.Turn).Answer)
		r.AwaitServing("a", true)
		if turn := lastTurn(t, r.a); turn.HTTP.URL.Path != path || string(turn.Body) != canary {
			t.Errorf("the canary for %s was %s %s", path, turn.HTTP.URL.Path, turn.Body)
		}
	}
}

func TestRow39MadeUpNamesAddNoSeries(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	const names = 5000
	for i := range names {
		r.Post(chatPath, fmt.Sprintf(`{"model":"made-up-%d"}`, i))
		r.Get(fmt.Sprint("/made-up-", i))
	}
	r.awaitMetric(`fitgate_requests_total{backend="none",outcome="model_not_found",profile="other"}`, names)
	r.awaitMetric(`fitgate_requests_total{backend="none",outcome="route_not_found",profile="other"}`, names)
	wantLacks(t, r.Get("/metrics").Body, "made-up")
}

// sendRaw writes a whole request before it reads anything.
func sendRaw(t *testing.T, g *harness.Gateway, request string) harness.Reply {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return harness.Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}
}
