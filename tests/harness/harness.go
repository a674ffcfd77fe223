// Package harness builds the fitgate binary and runs it for tests, as a user would.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is there to end a test that would hang, not to measure speed.
const Patience = 90 * time.Second

var binary string

// Root returns the checkout's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Main builds fitgate, with the race detector if the tests have it, and runs the tests.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "fitgate-test")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "fitgate")
	args := []string{"build", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	build := exec.Command("go", append(args, "./cmd/fitgate")...)
	build.Dir, build.Stderr = Root(), os.Stderr
	if err := build.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "cannot build fitgate:", err)
		return 1
	}
	return m.Run()
}

// Binary returns the built program's path.
func Binary() string {
	touchSources()
	return binary
}

// touchSources shows the sources to go test's cache, which cannot see what `go build` read.
var touchSources = sync.OnceFunc(func() {
	for _, dir := range []string{"cmd", "gateway", "internal"} {
		_ = filepath.WalkDir(filepath.Join(Root(), dir), func(string, fs.DirEntry, error) error { return nil })
	}
})

// Run runs fitgate to its end, with extra NAME=value variables.
func Run(t testing.TB, env []string, args ...string) (stdout, stderr string, exit int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var out, log bytes.Buffer
	cmd := exec.CommandContext(ctx, Binary(), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), &out, &log
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

// Gateway is a running `fitgate serve`.
type Gateway struct {
	URL string
	// Config is the path of its config file, if it has one.
	Config string
	// AdminKey is sent by Status and Metrics.
	AdminKey string

	t       testing.TB
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// WriteFile writes a file in a fresh folder and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Serve starts a gateway on a free port. The config is formatted with args.
func Serve(t testing.TB, config string, args ...any) *Gateway {
	t.Helper()
	path := WriteFile(t, "fitgate.yaml", fmt.Sprintf(config, args...))
	g := Start(t, "--config", path)
	g.Config = path
	return g
}

var listening = regexp.MustCompile(`"msg":"listening","url":"([^"]+)"`)

// Start runs `fitgate serve` with flags, on a free port, until the test ends.
func Start(t testing.TB, flags ...string) *Gateway {
	t.Helper()
	g := &Gateway{t: t, logFile: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(g.logFile)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	g.cmd = exec.Command(Binary(), append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	g.cmd.Stderr = log
	if err := g.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = g.cmd.Wait() // Wait reports the status
		close(g.exited)
	}()
	t.Cleanup(func() {
		_ = g.cmd.Process.Kill() // it may have ended already
		<-g.exited
		log := g.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, `"msg":"panic"`) || strings.Contains(log, "\ngoroutine ") {
			t.Error("the gateway raced or panicked")
		}
		if t.Failed() {
			t.Logf("the gateway's log:\n%s", log[max(len(log)-6000, 0):])
		}
	})
	Eventually(t, "the gateway listens", func() bool {
		select {
		case <-g.exited:
			t.Fatal("the gateway did not start")
		default:
		}
		return listening.MatchString(g.Log())
	})
	g.URL = listening.FindStringSubmatch(g.Log())[1]
	return g
}

// Log returns what the gateway has written so far.
func (g *Gateway) Log() string {
	log, _ := os.ReadFile(g.logFile) // Start made it
	return string(log)
}

// AwaitLog waits until the log holds text.
func (g *Gateway) AwaitLog(text string) {
	g.t.Helper()
	Eventually(g.t, "the log has "+text, func() bool { return strings.Contains(g.Log(), text) })
}

// Signal sends the gateway a signal.
func (g *Gateway) Signal(signal syscall.Signal) {
	g.t.Helper()
	if err := g.cmd.Process.Signal(signal); err != nil {
		g.t.Fatal(err)
	}
}

// Wait returns the gateway's exit status.
func (g *Gateway) Wait() int {
	g.t.Helper()
	select {
	case <-g.exited:
	case <-time.After(Patience):
		g.t.Fatal("the gateway did not exit")
	}
	return g.cmd.ProcessState.ExitCode()
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}
