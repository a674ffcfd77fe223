//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"fitgate/internal/jsonscan"
	"fitgate/internal/sim"
)

// A workload is a closed loop: each connection sends its next request when the last is answered.
type workload struct {
	name        string
	connections int
	// line is called until there is a prompt of promptSize bytes.
	line       func(*rand.Rand) string
	promptSize int
	// stream makes the unit of cost a token, not a request.
	stream bool
	// vectors makes the request one for so many embeddings.
	vectors         int
	limit, limitMiB float64
}

var words = strings.Fields("the engine answered late, so a “triage” request went to node two instead and no one noticed it")

// Lines vary, so that a branch predictor cannot learn the prompt.
func prose(random *rand.Rand) (line string) {
	for range 3 + random.IntN(30) {
		line += words[random.IntN(len(words))] + " "
	}
	return line + "\n"
}

// Alerts pasted into a prompt put an escaped quote in every few bytes.
func alerts(random *rand.Rand) string {
	return fmt.Sprintf(`{"event_type":"alert","src_ip":"192.0.2.%d","dest_port":%d,"alert":{"signature":%q,"severity":2}}`+"\n",
		random.IntN(256), random.IntN(2000), words[random.IntN(len(words))])
}

var workloads = []workload{
	{name: "1 KB requests, 32 connections", connections: 32, line: prose, promptSize: 1 << 10, limit: 2},
	{name: "256 KB requests, 8 connections", connections: 8, line: prose, promptSize: 256 << 10, limit: 2.5},
	{name: "400 streams at 50 tokens/s", connections: 400, line: prose, promptSize: 1 << 10, stream: true, limit: 2.5, limitMiB: 64},
	{name: "256 KB of quoted JSON, 8 connections", connections: 8, line: alerts, promptSize: 256 << 10},
	{name: "16 MB requests, 2 connections", connections: 2, line: prose, promptSize: 16 << 20},
	{name: "400 KB of embeddings, 8 connections", connections: 8, line: prose, promptSize: 1 << 10, vectors: 32},
}

type cost struct{ microseconds, perSecond, peakMiB float64 }

const warmUp = time.Second

func (w workload) measure(dir string, start starter) (c cost, err error) {
	engine, err := w.startEngine()
	if err != nil {
		return c, err
	}
	defer engine.Stop()
	p, err := start(dir, engine.URL)
	if err != nil {
		return c, err
	}
	defer p.stop()

	ctx, stop := context.WithCancelCause(context.Background())
	var units atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop(nil)
	send := w.client(p)
	for i := range w.connections {
		clients.Go(func() {
			time.Sleep(warmUp / 2 * time.Duration(i) / time.Duration(w.connections)) // so that streams do not tick together
			for ctx.Err() == nil {
				if err := send(ctx, &units); err != nil {
					stop(err)
				}
			}
		})
	}
	time.Sleep(warmUp)
	cpuBefore, _, errBefore := p.usage()
	unitsBefore := units.Load()
	time.Sleep(*duration)
	cpu, peak, err := p.usage()
	done := float64(units.Load() - unitsBefore)
	return cost{(cpu - cpuBefore) / done * 1e6, done / duration.Seconds(), peak}, errors.Join(context.Cause(ctx), errBefore, err)
}

func (w workload) startEngine() (*sim.Engine, error) {
	options := sim.Options{Context: 1 << 30}
	if w.stream {
		options.Words, options.TokenGap = 200, time.Second/50
	}
	engine, err := sim.Start(options)
	if err != nil || w.vectors == 0 {
		return engine, err
	}
	random, vectors := rand.New(rand.NewPCG(1, 2)), make([]string, w.vectors)
	for i := range vectors {
		numbers := make([]string, 1024)
		for j := range numbers {
			numbers[j] = fmt.Sprint(float32(random.NormFloat64() / 32))
		}
		vectors[i] = fmt.Sprintf(`{"object":"embedding","index":%d,"embedding":[%s]}`, i, strings.Join(numbers, ","))
	}
	answer := `{"object":"list","data":[` + strings.Join(vectors, ",") + `],"model":"sim","usage":{"prompt_tokens":256}}`
	engine.Script(func(turn *sim.Turn) { turn.Reply(http.StatusOK, answer) })
	return engine, nil
}

// client returns a function that makes one request, checks its answer and counts its units.
func (w workload) client(p *proxy) func(context.Context, *atomic.Int64) error {
	var text []byte
	for random := rand.New(rand.NewPCG(3, 4)); len(text) < w.promptSize; {
		text = append(text, w.line(random)...)
	}
	prompt := jsonscan.AppendQuote(nil, text)
	url := "http://" + p.address + "/v1/chat/completions"
	body := fmt.Appendf(nil, `{"messages":[{"role":"user","content":%s}],"model":%q,"max_tokens":256,"stream":%t}`, prompt, p.model, w.stream)
	if w.vectors > 0 {
		url, body = "http://"+p.address+"/v1/embeddings", fmt.Appendf(nil, `{"input":%s,"model":%q}`, prompt, p.model)
	}
	if w.stream {
		return func(ctx context.Context, tokens *atomic.Int64) error { return stream(ctx, url, body, tokens) }
	}
	client := &fasthttp.HostClient{Addr: p.address, MaxIdemponentCallAttempts: 1}
	return func(_ context.Context, requests *atomic.Int64) error {
		req, resp := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(req)
		defer fasthttp.ReleaseResponse(resp)
		req.SetRequestURI(url)
		req.Header.SetMethod(http.MethodPost)
		req.Header.SetContentType("application/json")
		req.SetBodyRaw(body)
		if err := client.Do(req, resp); err != nil {
			return err
		}
		if answer := resp.Body(); resp.StatusCode() != http.StatusOK || !bytes.Contains(answer[max(len(answer)-100, 0):], []byte(`"usage"`)) {
			return fmt.Errorf("got %d %.200s", resp.StatusCode(), answer)
		}
		requests.Add(1)
		return nil
	}
}

var streamClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000, DisableCompression: true}}

func post(ctx context.Context, url string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return streamClient.Do(req)
}

func stream(ctx context.Context, url string, body []byte, tokens *atomic.Int64) error {
	resp, err := post(ctx, url, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines, finished := bufio.NewScanner(resp.Body), false
	for lines.Scan() {
		if bytes.Contains(lines.Bytes(), []byte(`"delta":{"content"`)) {
			tokens.Add(1)
		}
		finished = finished || string(lines.Bytes()) == "data: [DONE]"
	}
	if !finished {
		return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
	}
	return nil
}
