//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// HAProxy runs as a blind relay, with no log and no checks. It is left to gather
// small writes as it does by default; `option http-no-delay` would make it dearer.
const haproxyConfig = `global
  nbthread 1
  maxconn 2000
defaults
  mode http
  http-reuse always
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen relay
  bind %s
  server engine %s
`

// fitgate runs with its defaults, so with metrics and the access log, and renames the model in every body.
const fitgateConfig = `listen: %s
backends:
  engine: {url: "http://%s"}
profiles:
  bench: {backends: [engine]}
`

// A proxy is HAProxy or fitgate, running on core 0.
type proxy struct {
	address string
	// model is what its clients ask for.
	model string
	cmd   *exec.Cmd
}

type starter func(dir, engineURL string) (*proxy, error)

func startHAProxy(dir, engineURL string) (*proxy, error) {
	return start(dir, engineURL, "sim", haproxyConfig, "haproxy", "-db", "-f")
}

func startFitgate(dir, engineURL string) (*proxy, error) {
	return start(dir, engineURL, "bench", fitgateConfig, *binary, "serve", "--config")
}

func start(dir, engineURL, model, config string, command ...string) (*proxy, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{address: free.Addr().String(), model: model}
	free.Close()
	file := filepath.Join(dir, "config")
	if err := os.WriteFile(file, fmt.Appendf(nil, config, p.address, strings.TrimPrefix(engineURL, "http://")), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd = exec.Command("taskset", append(append([]string{"-c", "0"}, command...), file)...)
	p.cmd.Stderr, p.cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	for range 500 {
		if conn, err := net.Dial("tcp", p.address); err == nil {
			conn.Close()
			return p, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	p.stop()
	said, _ := os.ReadFile(log.Name())
	return nil, fmt.Errorf("%s did not start: %s", command[0], said)
}

func (p *proxy) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// usage returns the user and system time of all the proxy's threads so far, and its peak memory.
func (p *proxy) usage() (cpuSeconds, peakMiB float64, err error) {
	process, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return 0, 0, err
	}
	stat, err := process.Stat()
	if err != nil {
		return 0, 0, err
	}
	status, err := process.NewStatus()
	return stat.CPUTime(), float64(status.VmHWM) / (1 << 20), err
}
