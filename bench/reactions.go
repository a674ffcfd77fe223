//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"fitgate/gateway/status"
	"fitgate/internal/config"
	"fitgate/internal/sim"
)

// A reaction is how soon fitgate responds to something, measured on the wall clock.
type reaction struct {
	name    string
	limit   time.Duration
	samples int
	sample  func(engine *sim.Engine, url string, i int) (time.Duration, error)
}

var reactions = []reaction{
	{"upstream closed after a client leaves", 100 * time.Millisecond, 200, timeLeaving},
	{"serving again after a killed engine returns", 10 * time.Second, 5, timeRestart},
	{"serving again after 503s end, with no traffic", 10 * time.Second, 3, timeRecovery},
}

func (r reaction) time(dir string) (times []time.Duration, err error) {
	engine, err := sim.Start(sim.Options{})
	if err != nil {
		return nil, err
	}
	defer engine.Stop()
	p, err := startFitgate(dir, engine.URL)
	if err != nil {
		return nil, err
	}
	defer p.stop()
	times = make([]time.Duration, r.samples)
	for i := 0; i < len(times) && err == nil; i++ {
		times[i], err = r.sample(engine, "http://"+p.address, i)
	}
	return times, err
}

func ask(ctx context.Context, url string, stream bool) {
	body := map[bool]string{false: `{"model":"bench"}`, true: `{"model":"bench","stream":true}`}[stream]
	if resp, err := post(ctx, url+"/v1/chat/completions", []byte(body)); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

var errNoReaction = errors.New("nothing happened for a minute")

// timeLeaving takes turns at a whole answer, a stream before its first token, and one under way.
func timeLeaving(engine *sim.Engine, url string, i int) (time.Duration, error) {
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	took := make(chan time.Duration, 1)
	engine.Script(func(turn *sim.Turn) {
		turn.Say(i % 3 / 2)
		turn.Wait(5 * time.Millisecond)
		left := time.Now()
		leave()
		turn.Hang()
		took <- time.Since(left)
	})
	go ask(ctx, url, i%3 > 0)
	select {
	case d := <-took:
		return d, nil
	case <-time.After(time.Minute):
		return 0, errNoReaction
	}
}

func timeRestart(engine *sim.Engine, url string, i int) (time.Duration, error) {
	engine.Stop()
	if err := awaitServing(url, false); err != nil {
		return 0, err
	}
	time.Sleep(time.Duration(i) * 200 * time.Millisecond)
	back := time.Now()
	err := errors.Join(engine.Restart(), awaitServing(url, true))
	return time.Since(back), err
}

// timeRecovery ends the outage just after a canary has failed, which is the worst moment.
func timeRecovery(engine *sim.Engine, url string, _ int) (time.Duration, error) {
	engine.Script(func(turn *sim.Turn) { turn.Refuse(http.StatusServiceUnavailable, "unavailable") })
	if err := awaitServing(url, false); err != nil {
		return 0, err
	}
	before := engine.Count()
	if err := await(func() bool { return engine.Count() > before }); err != nil {
		return 0, err
	}
	engine.Script((*sim.Turn).Answer)
	back := time.Now()
	err := awaitServing(url, true)
	return time.Since(back), err
}

// awaitServing sends requests only while it waits for the backend to go out.
func awaitServing(url string, want bool) error {
	address, err := config.ParseAddress(url)
	if err != nil {
		return err
	}
	return await(func() bool {
		if !want {
			ask(context.Background(), url, false)
		}
		report, err := status.Client{Address: address}.Fetch(context.Background())
		return err == nil && report.Backends["engine"].Serving == want
	})
}

func await(holds func() bool) error {
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			return errNoReaction
		}
	}
	return nil
}
