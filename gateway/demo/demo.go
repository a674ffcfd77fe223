// Package demo shows the gateway at work before simulated engines, one of which fails on cue.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"fitgate/gateway"
	"fitgate/internal/config"
	"fitgate/internal/engine"
	"fitgate/internal/sim"
)

const configText = `
backends:
  simulated-a: {url: %q}
  simulated-b: {url: %q}
  simulated-small: {url: %q}
profiles:
  demo: {backends: [simulated-a, simulated-b], fallback: [simulated-small]}
`

const question = `{"model":"demo","messages":[{"role":"user","content":"Hello"}]}`

// Options set up a demo.
type Options struct {
	Listen string
	// Once ends the demo after one failure and recovery.
	Once bool
	// Cues make the engine fail or return ahead of time.
	Cues <-chan struct{}
	Out  io.Writer
}

// Run serves and narrates until ctx ends.
func Run(ctx context.Context, o Options) error {
	var engines []*sim.Engine
	for _, options := range []sim.Options{
		{Kind: engine.VLLM, Models: []string{"simulated-120b"}},
		{Kind: engine.LlamaCpp, Models: []string{"simulated-120b"}},
		{Kind: engine.Ollama, Models: []string{"simulated:8b"}},
	} {
		options.Context, options.Words, options.TokenGap = 32768, 18, 10*time.Millisecond
		e, err := sim.Start(options)
		if err != nil {
			return err
		}
		defer e.Stop()
		engines = append(engines, e)
	}
	cfg, err := load(fmt.Sprintf(configText, engines[0].URL, engines[1].URL, engines[2].URL), o.Listen)
	if err != nil {
		return err
	}
	ln, err := gateway.Listen(cfg)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- gateway.New(cfg, io.Discard).Serve(ctx, ln) }()

	s := show{Options: o, address: ln.Addr(), victim: engines[0]}
	s.introduce()
	err = s.play(ctx)
	stop()
	fmt.Fprintf(o.Out, "\n%d requests, %d failed. The engines were simulated.\n", s.sent, s.failed)
	return errors.Join(err, <-served)
}

func load(text, listen string) (*config.Config, error) {
	dir, err := os.MkdirTemp("", "fitgate-demo")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "demo.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	return config.Source{File: file, Listen: listen}.Load()
}

type show struct {
	Options
	address      net.Addr
	victim       *sim.Engine
	sent, failed int
}

func (s *show) introduce() {
	fmt.Fprintf(s.Out, `fitgate is serving the profile "demo" from three SIMULATED engines; no model is running.
simulated-a and simulated-b share the load, and simulated-small is their fallback.
simulated-a fails on cue: every few seconds, or when you press Enter. Ctrl-C ends the demo.

Try these in another terminal:
  curl -i http://%[1]s/v1/chat/completions -d '%[2]s'
  fitgate status --url http://%[1]s
`, s.address, question)
}

func (s *show) play(ctx context.Context) error {
	acts := []struct {
		line     string
		cue      func() error
		requests int
	}{
		{"All is well, and the replicas take turns.", func() error { return nil }, 4},
		{"simulated-a will crash in the middle of its next request.", s.crashOnNextRequest, 8},
		{"simulated-a is started again.", s.revive, 6},
	}
	for round := 0; ctx.Err() == nil; round++ {
		for _, act := range acts[min(round, 1):] {
			select {
			case <-ctx.Done():
				return nil
			default:
			}
			fmt.Fprintf(s.Out, "\n%s\n", act.line)
			if err := act.cue(); err != nil {
				return err
			}
			s.sendRequests(ctx, act.requests)
		}
		if s.Once {
			break
		}
	}
	return nil
}

func (s *show) crashOnNextRequest() error {
	s.victim.Script(func(*sim.Turn) { s.victim.Stop() })
	return nil
}

func (s *show) revive() error {
	s.victim.Stop() // a cue can come before the request that would have crashed it
	s.victim.Script((*sim.Turn).Answer)
	return s.victim.Restart()
}

func (s *show) sendRequests(ctx context.Context, n int) {
	for range n {
		s.sendRequest()
		select {
		case <-time.After(300 * time.Millisecond):
		case <-s.Cues:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *show) sendRequest() {
	s.sent++
	resp, err := http.Post("http://"+s.address.String()+"/v1/chat/completions", "application/json", strings.NewReader(question))
	if err != nil {
		s.failed++
		fmt.Fprintf(s.Out, "  request %-3d failed: %v\n", s.sent, err)
		return
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		s.failed++
	}
	note := ""
	if attempts := resp.Header.Get("X-Fitgate-Attempts"); attempts != "1" {
		note = ", on attempt " + attempts
	}
	fmt.Fprintf(s.Out, "  request %-3d %s from %s%s\n", s.sent, resp.Status, resp.Header.Get("X-Fitgate-Backend"), note)
}
