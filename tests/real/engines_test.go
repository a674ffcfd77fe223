//go:build real

// Package real_test puts the built gateway in front of real engines. Start it with ./run.
package real_test

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"fitgate/tests/harness"
)

// The engines, as the gateway's status names them.
const (
	llamaCpp = "llama.cpp"
	ollama   = "ollama"
	vLLM     = "vllm"
)

// Ollama has the least room, so that a prompt can be too long for it alone.
const (
	ollamaContext = 384
	usualContext  = 512
	// roomyContext is large enough that the gateway sends Ollama a short prompt unmeasured.
	roomyContext = 2048
)

var (
	// ollamaHome outlives each Ollama, so that the models are imported once.
	ollamaHome     string
	ollamaImported bool
)

func TestMain(m *testing.M) {
	var err error
	if ollamaHome, err = os.MkdirTemp("", "fitgate-ollama"); err != nil {
		panic(err)
	}
	code := harness.Main(m)
	_ = os.RemoveAll(ollamaHome) // the verdict does not depend on it
	os.Exit(code)
}

// installed returns the path of a file that setup.sh makes.
func installed(t *testing.T, name string) string {
	t.Helper()
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	path := filepath.Join(cmp.Or(os.Getenv("FITGATE_ENGINES"), filepath.Join(cache, "fitgate", "engines")), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; tests/real/setup.sh installs it", err)
	}
	return path
}

// An engine is one model at one address. Its process ends with the test.
type engine struct {
	kind, url string
	// model is the name that the engine itself uses.
	model   string
	context int

	t         *testing.T
	args, env []string
	readyPath string
	pid       int
	exited    chan struct{}
	log       bytes.Buffer
}

func newEngine(t *testing.T, kind, model string, context int) (e *engine, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	_ = listener.Close() // it only found the port
	e = &engine{kind: kind, url: "http://127.0.0.1:" + port, model: model, context: context, t: t}
	t.Cleanup(func() {
		if e.kill(); t.Failed() {
			t.Logf("%s's log:\n%s", kind, e.log.Bytes()[max(e.log.Len()-1500, 0):])
		}
	})
	return e, port
}

// newLlama prepares a llama-server for the chat, embed or rerank model.
func newLlama(t *testing.T, model string, context, slots int) *engine {
	t.Helper()
	e, port := newEngine(t, llamaCpp, model, context)
	e.readyPath = "/health"
	e.args = append([]string{
		installed(t, "llama.cpp/bin/llama-server"), "--model", installed(t, "models/"+model+".gguf"), "--alias", model,
		"--host", "127.0.0.1", "--port", port, "--threads", "1",
		"--ctx-size", strconv.Itoa(context * slots), "--parallel", strconv.Itoa(slots),
	}, map[string][]string{
		"chat":   {"--chat-template-file", "testdata/tools.jinja"},
		"embed":  {"--embeddings"},
		"rerank": {"--reranking"},
	}[model]...)
	return e
}

func startLlama(t *testing.T, model string) *engine {
	t.Helper()
	return newLlama(t, model, usualContext, 1).start()
}

// startOllama starts an Ollama that has the chat and embed models, neither of them loaded.
func startOllama(t *testing.T, model string, context, slots int) *engine {
	t.Helper()
	e, port := newEngine(t, ollama, model+":latest", context)
	e.readyPath, e.args = "/api/version", []string{installed(t, "ollama/bin/ollama"), "serve"}
	e.env = []string{
		"HOME=" + ollamaHome, "OLLAMA_HOST=127.0.0.1:" + port, "OLLAMA_NO_CLOUD=1",
		"OLLAMA_CONTEXT_LENGTH=" + strconv.Itoa(context), "OLLAMA_NUM_PARALLEL=" + strconv.Itoa(slots),
	}
	if e.start(); !ollamaImported {
		template, err := os.ReadFile("testdata/Modelfile.tools")
		if err != nil {
			t.Fatal(err)
		}
		e.importModel("chat", string(template))
		e.importModel("embed", "")
		ollamaImported = true
	}
	return e
}

func (e *engine) importModel(name, settings string) {
	e.t.Helper()
	// Several threads wait on one another for long when the cores are shared.
	file := fmt.Sprintf("FROM %s\nPARAMETER num_thread 1\n%s", installed(e.t, "models/"+name+".gguf"), settings)
	create := exec.Command(e.args[0], "create", name, "--file", harness.WriteFile(e.t, "Modelfile", file))
	create.Env = e.env
	if out, err := create.CombinedOutput(); err != nil {
		e.t.Fatalf("ollama create %s: %v\n%s", name, err, out)
	}
}

// start returns once the engine answers. It gets none of the user's own settings.
func (e *engine) start() *engine {
	e.t.Helper()
	cmd := exec.Command(e.args[0], e.args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append([]string{"PATH=" + os.Getenv("PATH")}, e.env...), &e.log, &e.log
	// A group takes in Ollama's runner, but is out of reach of Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		e.t.Fatal(err)
	}
	e.pid, e.exited = cmd.Process.Pid, make(chan struct{})
	go func() {
		_ = cmd.Wait() // it ends by being killed
		close(e.exited)
	}()
	harness.Eventually(e.t, e.kind+" is ready", func() bool {
		select {
		case <-e.exited:
			e.t.Fatal(e.kind, "did not start")
		default:
		}
		resp, err := harness.Client.Get(e.url + e.readyPath)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	return e
}

func (e *engine) signal(signal syscall.Signal) {
	_ = syscall.Kill(-e.pid, signal) // it may have ended already
}

func (e *engine) kill() {
	if e.pid != 0 {
		e.signal(syscall.SIGKILL)
		<-e.exited
		e.pid = 0
	}
}

// eachEngine runs a test on each engine's chat model, with a gateway in front of it.
func eachEngine(t *testing.T, test func(*testing.T, *engine, *harness.Gateway)) {
	run := func(kind string, start func(*testing.T) *engine) {
		t.Run(kind, func(t *testing.T) {
			e := start(t)
			test(t, e, serve(t, e))
		})
	}
	run(llamaCpp, func(t *testing.T) *engine { return startLlama(t, "chat") })
	run(ollama, func(t *testing.T) *engine { return startOllama(t, "chat", ollamaContext, 1) })
	if url := os.Getenv("FITGATE_VLLM_URL"); url != "" {
		url = strings.TrimSuffix(strings.TrimSuffix(url, "/"), "/v1")
		run(vLLM, func(*testing.T) *engine { return &engine{kind: vLLM, url: url, model: "chat", context: usualContext} })
	}
}

// The profiles of serve. No model has either name, so an answer cannot get its name from the request.
const (
	balanced = "balanced"
	ordered  = "ordered"
)

// serve starts a gateway with a backend for each engine, named for its kind.
// One profile balances them; the other has all but the first as fallbacks.
func serve(t *testing.T, engines ...*engine) *harness.Gateway {
	t.Helper()
	var backends string
	var names []string
	for _, e := range engines {
		backends += fmt.Sprintf("  %s: {url: %q, model: %s}\n", e.kind, e.url, strings.TrimSuffix(e.model, ":latest"))
		names = append(names, e.kind)
	}
	g := harness.Serve(t, "backends:\n%sprofiles:\n  balanced: {backends: [%s]}\n  ordered: {backends: [%s], fallback: [%s]}\n",
		backends, strings.Join(names, ", "), names[0], strings.Join(names[1:], ", "))
	for _, e := range engines {
		g.AwaitServing(e.kind, e.kind == vLLM || e.pid != 0)
	}
	return g
}
