package tests

import (
	"net/http"
	"path/filepath"
	"testing"

	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

func wantRun(t *testing.T, env, args []string, wantExit int, wantOut, wantLog string) {
	t.Helper()
	out, log, exit := harness.Run(t, env, args...)
	if exit != wantExit {
		t.Errorf("%v: exit status %d, want %d\n%s", args, exit, wantExit, log)
	}
	wantContains(t, out, wantOut)
	wantContains(t, log, wantLog)
}

func TestCheck(t *testing.T) {
	t.Parallel()
	file := harness.WriteFile(t, "f.yaml", "backends:\n  a:\n    url: ${ENGINE_URL}\nprofiles:\n  p: {backends: [a]}\n")
	wantRun(t, []string{"ENGINE_URL=http://spark-1:8000"}, []string{"check", "--config", file}, 0, "ok: backends 1, profiles 1", "")
	wantRun(t, nil, []string{"check", "--config", file}, 1, "", file+":3: backends.a.url: the variable ENGINE_URL is not set; export it")
	wantRun(t, nil, []string{"serve", "--config", file}, 2, "", "ENGINE_URL is not set")
	wantRun(t, nil, []string{"check", "--config", file + ".missing"}, 2, "", "no such file")
	wantRun(t, nil, []string{"check"}, 2, "", "config")
}

func TestExampleConfigsPassCheck(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob(filepath.Join(harness.Root(), "configs", "*.yaml"))
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		wantRun(t, []string{"VLLM_KEY=a", "SOC_KEY=b", "OPS_KEY=c"}, []string{"check", "--config", file}, 0, "ok", "")
	}
}

func TestStatusCommand(t *testing.T) {
	t.Parallel()
	r := rigOf(t, sim.Options{Context: 4096}, sim.Options{}, alone, twoKeys)
	status, key := []string{"status", "--url", r.URL}, []string{"FITGATE_KEY=" + adminKey}
	wantRun(t, nil, status, 2, "", "FITGATE_KEY")
	wantRun(t, key, status, 0, "a        serving  vllm 0.24.0-simulated  sim    4096", "")
	wantRun(t, nil, append(status, "--config", r.Config, "--format", "json"), 0, `"serving": true`, "")
	wantRun(t, nil, []string{"status", "--url", r.a.URL}, 2, "", "not as a fitgate gateway")

	r.a.Stop()
	wantError(t, r.Post(chatPath, whole, "X-Api-Key: "+adminKey), http.StatusServiceUnavailable, "reach")
	r.AwaitServing("a", false)
	wantRun(t, key, status, 1, "a        OUT", `no backend is serving ["p"]`)
	wantRun(t, nil, []string{"status", "--url", r.a.URL}, 2, "", "no gateway answers")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	out, log, exit := harness.Run(t, nil, "demo", "--once", "--listen", "127.0.0.1:0")
	if exit != 0 {
		t.Error(log)
	}
	wantContains(t, out, "SIMULATED", "from simulated-a", "from simulated-b, on attempt 2", "18 requests, 0 failed")
}
