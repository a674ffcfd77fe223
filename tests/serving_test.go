package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"fitgate/internal/engine"
	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

func TestEveryRouteWholeAndStreamedWithAndWithoutV1(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone)
	for path, streamEnd := range map[string]string{
		"/chat/completions": "data: [DONE]", "/completions": "data: [DONE]", "/responses": "event: response.completed",
		"/messages": "event: message_stop", "/embeddings": "", "/rerank": "",
	} {
		for _, prefix := range []string{"", "/v1"} {
			reply := r.Post(prefix+path, whole, "X-Request-Id: my-id")
			r.wantFrom(reply, "a", 1)
			wantContains(t, reply.Body+reply.Header.Get("X-Request-Id"), `"model":"big"`, "my-id")
			if got := lastTurn(t, r.a).HTTP.URL.Path; got != "/v1"+path {
				t.Errorf("%s went to %s", prefix+path, got)
			}
			if streamEnd != "" {
				reply = r.Post(prefix+path, streamed)
				wantContains(t, reply.Body, `"model":"big"`, `" simulated"`, streamEnd)
				wantLacks(t, reply.Body, `"choices":[]`) // the usage that the gateway asked for is its own business
			}
		}
	}
	r.awaitMetric(`fitgate_tokens_total{backend="a",kind="prompt",profile="p"}`, 20*sim.PromptTokens)
	r.awaitMetric(`fitgate_tokens_total{backend="a",kind="completion",profile="p"}`, 16*60)
	r.awaitMetric(`fitgate_request_duration_seconds_count{backend="a",profile="p"}`, 20)
	r.awaitMetric(`fitgate_time_to_first_token_seconds_count{backend="a",profile="p"}`, 8)
}

func TestModelList(t *testing.T) {
	t.Parallel()
	r := rigOf(t, sim.Options{Context: 4096}, sim.Options{}, alone, "  org/name: {backends: [b]}")
	list, err := r.SDK().Models.List(t.Context())
	if err != nil || len(list.Data) != 2 || list.Data[0].ID != "org/name" || list.Data[1].ID != "p" {
		t.Fatalf("%v, %v", list, err)
	}
	if one, err := r.SDK().Models.Get(t.Context(), "org/name"); err != nil || one.ID != "org/name" {
		t.Errorf("%v, %v", one, err)
	}
	wantContains(t, r.Get("/models/p").Body, `"max_model_len":4096`)
	wantError(t, r.Get("/v1/models/big"), http.StatusNotFound, "no profile is named")
}

func TestNothingElseIsForwarded(t *testing.T) {
	t.Parallel()
	spy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Error("the engine got", r.URL) }))
	defer spy.Close()
	g := harness.Serve(t, "backends: {a: {url: %q, model: m, generic: true}}\nprofiles: {p: {backends: [a]}}", spy.URL)
	for _, path := range []string{
		"/v1/load_lora_adapter", "/invocations", "/sleep", "/slots", "/props", "/api/pull", "/api/chat", "/tokenize",
		"/v1/chat/completions/control", "/v1/chat/completions/../../sleep", "/v1/v1/completions", "/v1/responses/resp_1/cancel",
	} {
		wantError(t, g.Post(path, whole), http.StatusNotFound, "no such route")
	}
	wantError(t, g.Post("/models/load", whole), http.StatusMethodNotAllowed, "GET")
	wantError(t, g.Get(chatPath), http.StatusMethodNotAllowed, "POST")
}

func TestRouteGoesToTheBackendThatServesIt(t *testing.T) {
	t.Parallel()
	r := rigOf(t, sim.Options{Kind: engine.Ollama}, sim.Options{Kind: engine.LlamaCpp}, balanced, "  ollama: {backends: [a]}")
	for range 4 {
		r.wantFrom(r.Post("/v1/rerank", whole), "b", 1)
	}
	wantError(t, r.Post("/v1/rerank", `{"model":"ollama"}`), http.StatusBadRequest, "ollama does not serve /v1/rerank")

	r = newRig(t, balanced)
	r.a.Script(refuse(http.StatusNotImplemented, "This server does not support embeddings. Start it with `--embeddings`"))
	for range 10 {
		if reply := r.Post("/v1/embeddings", whole); reply.Backend() != "b" {
			t.Fatal(reply.Body)
		}
	}
	r.wantCounts(1, 10)
}

func TestFewestInFlightWins(t *testing.T) {
	t.Parallel()
	r := newRig(t, balanced)
	for range 10 {
		r.Post(chatPath, whole)
	}
	r.wantCounts(5, 5)

	r.a.Script(func(turn *sim.Turn) { turn.Say(1); turn.Hang() })
	for r.a.Count() == 5 {
		r.openLines()
	}
	r.awaitMetric(`fitgate_backend_in_flight{backend="b"}`, 0)
	for range 10 {
		r.wantFrom(r.Post(chatPath, whole), "b", 1)
	}
}

func TestFallbacksAreTriedInOrder(t *testing.T) {
	t.Parallel()
	down, second, third := startEngine(t, sim.Options{}), startEngine(t, sim.Options{}), startEngine(t, sim.Options{})
	down.Stop()
	g := harness.Serve(t, "backends: {a: {url: %q}, z: {url: %q}, b: {url: %q}}\nprofiles: {p: {backends: [a], fallback: [z, b]}}",
		down.URL, second.URL, third.URL)
	for _, want := range []string{"z", "b"} {
		if reply := g.Post(chatPath, whole); reply.Status != http.StatusOK || reply.Backend() != want {
			t.Errorf("%d from %s, want %s", reply.Status, reply.Backend(), want)
		}
		second.Stop()
	}
}

func TestDefaultsFillOnlyWhatTheClientLeftOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone+`, defaults: {temperature: 0.0, max_tokens: 100, stop: END, chat_template_kwargs: {z: "no", a: False}}`)
	const template = `"chat_template_kwargs":{"z":"no","a":false}}`
	for _, c := range []struct{ path, request, want string }{
		{chatPath, `{"model":"p"}`, `{"model":"big","temperature":0.0,"max_tokens":100,"stop":"END",` + template},
		{chatPath, `{"model":"p","temperature":1,"max_completion_tokens":5,"stop":null}`,
			`{"model":"big","temperature":1,"max_completion_tokens":5,"stop":"END",` + template},
		{"/v1/responses", `{"model":"p"}`, `{"model":"big","temperature":0.0,"max_output_tokens":100,` + template},
		{"/v1/messages", `{"model":"p","max_tokens":1}`, `{"model":"big","max_tokens":1,"temperature":0.0,"stop_sequences":["END"],` + template},
		{"/v1/embeddings", `{"model":"p"}`, `{"model":"big"}`},
	} {
		r.Post(c.path, c.request)
		if got := string(lastTurn(t, r.a).Body); got != c.want {
			t.Errorf("%s: the engine got %s, want %s", c.path, got, c.want)
		}
	}
}

func TestEachAttemptGetsItsOwnEnginesForm(t *testing.T) {
	t.Parallel()
	r := rigOf(t, sim.Options{Kind: engine.Ollama}, sim.Options{Kind: engine.LlamaCpp}, fallback)
	r.a.Script(refuse(http.StatusServiceUnavailable, "unavailable"))
	const tools = `"tools":[{"function":{"name":"f"}}],"tool_choice":"none"`
	r.wantFrom(r.Post(chatPath, `{"model":"p","max_completion_tokens":5,`+tools+`,"response_format":{"type":"json_object"}}`), "b", 3)
	for e, want := range map[*sim.Engine]string{
		r.a: `{"model":"sim","response_format":{"type":"json_object"},"max_tokens":5}`,
		r.b: `{"model":"sim","max_completion_tokens":5,` + tools + `,"response_format":{"type":"json_object","schema":{"type":"object"}}}`,
	} {
		if got := string(lastTurn(t, e).Body); got != want {
			t.Errorf("the engine got %s, want %s", got, want)
		}
	}
}

func TestIgnoredToolChoiceIsNeverSilent(t *testing.T) {
	t.Parallel()
	forced := with(whole, `"tools":[{"function":{"name":"f"}}],"tool_choice":"required"`)
	r := rigOf(t, sim.Options{Kind: engine.Ollama}, sim.Options{}, balanced, "  first: {backends: [a], fallback: [b]}", "  only: {backends: [a]}")
	for range 4 {
		r.wantFrom(r.Post(chatPath, forced), "b", 1)
	}
	r.wantFrom(r.Post(chatPath, strings.Replace(forced, `"p"`, `"first"`, 1)), "b", 2)
	reply := r.Post(chatPath, strings.Replace(forced, `"p"`, `"only"`, 1))
	r.wantFrom(reply, "a", 1)
	if reply.Header.Get("X-Fitgate-Schema") != "invalid" || reply.Header.Get("X-Fitgate-Unenforced") != "tool_choice" || !strings.Contains(reply.Body, fullText) {
		t.Errorf("%v %s", reply.Header, reply.Body)
	}
}

func TestOllamaIsNeverSentAPromptThatItWouldCut(t *testing.T) {
	t.Parallel()
	prompt := func(model string, words int) string {
		text := `"` + strings.Repeat("wordwordword ", words) + `"`
		return fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":%s}],"prompt":%[2]s,"input":%[2]s}`, model, text)
	}
	r := rigOf(t, sim.Options{Kind: engine.Ollama, Context: 1000}, sim.Options{}, fallback, "  only: {backends: [a]}")
	for _, path := range []string{chatPath, "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"} {
		reply := r.Post(path, prompt("only", 1100))
		wantError(t, reply, http.StatusBadRequest, "maximum context length is 1000 tokens")
		wantContains(t, reply.Body, `"code":"context_length_exceeded"`)
		r.wantFrom(r.Post(path, prompt("p", 1100)), "b", 2)
	}
	r.wantCounts(0, 5)

	r.wantFrom(r.Post(chatPath, prompt("p", 899)), "a", 1) // many bytes, few enough tokens
	if got := string(lastTurn(t, r.a).Request.Get("max_tokens")); got != "100" {
		t.Errorf("the output is capped at %q, and there is room for 100", got)
	}
}

func TestOllamaThatCannotBeAskedGetsAnEstimate(t *testing.T) {
	t.Parallel()
	ollama := startEngine(t, sim.Options{Kind: engine.Ollama})
	proxy := http.NewServeMux()
	proxy.Handle("/", ollama)
	for _, hidden := range []string{"/api/chat", "/api/ps"} {
		proxy.HandleFunc(hidden, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	}
	front := httptest.NewServer(proxy)
	t.Cleanup(front.Close)
	r := rig{t: t, Gateway: harness.Serve(t, "backends: {a: {url: %q}}\nprofiles: {p: {backends: [a]}}", front.URL)}
	r.wantFrom(r.Post(chatPath, strings.Replace(whole, "Hi", strings.Repeat("word ", 1000), 1)), "a", 1)
	wantError(t, r.Post(chatPath, strings.Replace(whole, "Hi", strings.Repeat("word ", 5000), 1)), http.StatusBadRequest, "4096 tokens")
}

func TestEnginesAreRecognised(t *testing.T) {
	t.Parallel()
	for _, kind := range []engine.Kind{engine.VLLM, engine.LlamaCpp, engine.Ollama} {
		e := startEngine(t, sim.Options{Kind: kind, Models: []string{"m:latest"}, Context: 4096})
		g := harness.Serve(t, "backends: {a: {url: %q}}\nprofiles: {p: {backends: [a]}}", e.URL+"/v1/")
		g.AwaitServing("a", true)
		if a := g.Status().Backends["a"]; a.Engine != string(kind) || a.Model != "m:latest" || a.ContextLength != 4096 || a.Version == "" {
			t.Errorf("%s: %+v", kind, a)
		}
	}
}

func TestServerThatAnswersOnlyChat(t *testing.T) {
	t.Parallel()
	for name, otherwise := range map[string]http.HandlerFunc{
		"404":     http.NotFound,
		"500":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"a page":  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html></html>") },
		"closes":  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silence": func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body); <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chat := startEngine(t, sim.Options{Kind: engine.Generic})
			mux := http.NewServeMux()
			mux.Handle("/", otherwise)
			mux.Handle("POST /llm"+chatPath, http.StripPrefix("/llm", chat))
			server := httptest.NewServer(mux)
			t.Cleanup(server.Close)
			r := rig{t: t, Gateway: harness.Serve(t, "backends: {a: {url: %q, model: m}}\nprofiles: {p: {backends: [a], timeouts: {total: 2s}}}", server.URL+"/llm/v1")}
			r.AwaitServing("a", true)
			r.wantFrom(r.Post(chatPath, whole), "a", 1)
			r.wantStream("a", 1)

			// However it chokes on another route, that does not take it from those who chat.
			for range 3 {
				if reply := r.Post("/v1/embeddings", whole); reply.Status < http.StatusBadRequest {
					t.Errorf("got %d %s", reply.Status, reply.Body)
				}
				if a := r.Status().Backends["a"]; !a.Serving {
					t.Fatal(a.Reason)
				}
			}
		})
	}
}

func TestBackendThatIsDownAtStart(t *testing.T) {
	t.Parallel()
	e := startEngine(t, sim.Options{Kind: engine.Ollama})
	e.Stop()
	g := harness.Serve(t, "backends: {a: {url: %q, model: sim}}\nprofiles: {p: {backends: [a]}}", e.URL)
	reply := g.Post(chatPath, whole)
	wantError(t, reply, http.StatusServiceUnavailable, "unreachable")
	wantLacks(t, reply.Body, "127.0.0.1")
	wantContains(t, g.Status().Backends["a"].Reason, "connection refused")
	if ready := g.Get("/readyz"); ready.Status != http.StatusOK {
		t.Errorf("/readyz gives %d", ready.Status)
	}

	if err := e.Restart(); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "it serves", func() bool { return g.Post(chatPath, with(whole, `"max_completion_tokens":5`)).Status == http.StatusOK })
	wantContains(t, string(e.Turns()[0].Body), `"max_tokens":5`) // recognised before its first request
}

func TestRequestWaitsToLearnWhatTheEngineIs(t *testing.T) {
	t.Parallel()
	ollama := startEngine(t, sim.Options{Kind: engine.Ollama})
	var up atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/slow"):
			if r.URL.Path == "/slow/v1/models" {
				time.Sleep(3 * time.Second)
			}
			http.StripPrefix("/slow", ollama).ServeHTTP(w, r)
		case up.Load():
			ollama.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(front.Close)
	g := harness.Serve(t, `
backends: {proxied: {url: %q, model: sim}, slow: {url: %[2]q, model: sim}, wrong: {url: %[2]q, model: other}}
profiles: {proxied: {backends: [proxied]}, slow: {backends: [wrong], fallback: [slow]}}`, front.URL, front.URL+"/slow")
	for _, profile := range []string{"slow", "proxied"} {
		up.Store(profile == "proxied")
		reply := g.Post(chatPath, `{"model":"`+profile+`","max_completion_tokens":5}`)
		if got := string(lastTurn(t, ollama).Body); reply.Backend() != profile || got != `{"model":"sim","max_tokens":5}` {
			t.Errorf("%s: %d from %s, which got %s", profile, reply.Status, reply.Backend(), got)
		}
	}
}

func TestDiscoveryOffersEachLocalModelAndKeepsLooking(t *testing.T) {
	t.Parallel()
	ollama := startEngine(t, sim.Options{Kind: engine.Ollama, Models: []string{"qwen:latest", "gpt:120b-cloud", "glm:cloud", "remote:latest", "shared"}})
	late := startEngine(t, sim.Options{Models: []string{"org/big", "shared"}})
	late.Stop()
	g := harness.Start(t, "--discover", ollama.URL+","+late.URL)
	offered := func() (names string) {
		list, err := g.SDK().Models.List(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, model := range list.Data {
			names += model.ID + " "
		}
		return names
	}
	harness.Eventually(t, "the local models are offered", func() bool { return offered() == "qwen:latest shared " })
	wantContains(t, g.Post(chatPath, `{"model":"qwen"}`).Body, `"model":"qwen:latest"`)
	wantError(t, g.Post(chatPath, `{"model":"glm:cloud"}`), http.StatusNotFound, "no profile")

	ollama.SetModels("shared")
	if err := late.Restart(); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the changes are seen", func() bool { return offered() == "org/big shared " })
	if got := g.Status().Profiles["shared"].Backends; len(got) != 2 {
		t.Errorf("shared has the backends %v", got)
	}
	late.Stop()
	wantError(t, g.Post(chatPath, `{"model":"org/big"}`), http.StatusServiceUnavailable, "reach")

	// Another server, which lists nothing and would answer under any name, takes the port.
	address := strings.TrimPrefix(late.URL, "http://")
	startEngine(t, sim.Options{Kind: engine.Generic, Address: address})
	harness.Eventually(t, "it is seen", func() bool { return strings.Contains(g.Status().Backends[address+"/org/big"].Reason, "does not have") })
	wantError(t, g.Post(chatPath, `{"model":"org/big"}`), http.StatusServiceUnavailable, "does not have")
}

func TestConfiguredCloudModelIsNotServed(t *testing.T) {
	t.Parallel()
	ollama := startEngine(t, sim.Options{Kind: engine.Ollama, Models: []string{"remote:latest"}})
	g := harness.Serve(t, "backends: {a: {url: %q, model: remote}}\nprofiles: {p: {backends: [a]}}", ollama.URL)
	wantError(t, g.Post(chatPath, whole), http.StatusServiceUnavailable, "cloud")
	if ollama.Count() != 0 {
		t.Error("the prompt was sent")
	}
}

func TestAccessLogHasOneJSONLineAndNoPrompt(t *testing.T) {
	t.Parallel()
	r := newRig(t, fallback)
	r.a.Script(refuse(http.StatusInternalServerError, "Compute error near 'a private prompt'"))
	r.Post(chatPath, `{"model":"p","messages":[{"content":"a private prompt"}],"stream":true}`, `X-Request-Id: with"quote`)
	r.AwaitLog(`"msg":"request"`)
	wantLacks(t, r.Log(), "private prompt", "simulated answer")

	type failure struct{ Backend, Outcome, Detail string }
	var entry struct {
		ID, Route, Profile, Backend, Outcome string
		Status, Attempts, CompletionTokens   int
		Failures                             []failure
	}
	for line := range strings.Lines(r.Log()) {
		if strings.Contains(line, `"msg":"request"`) {
			if err := json.Unmarshal([]byte(line), &entry, json.MatchCaseInsensitiveNames(true)); err != nil {
				t.Fatal(err)
			}
		}
	}
	const failed = "{a engine_error HTTP 500: compute error}"
	if got, want := fmt.Sprint(entry), `{with"quote chat p b ok 200 3 60 [`+failed+" "+failed+"]}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
