// Package sim is a simulated engine for fault tests, the benchmark and the
// demo. It speaks like vLLM, llama.cpp or Ollama, and has no model.
package sim

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// Options describe an Engine. The zero value is a vLLM with one model on a free loopback port.
type Options struct {
	Kind engine.Kind
	// Models defaults to one, named "sim". A Generic engine lists none, and serves only chat.
	Models []string
	// Context is in tokens, which here are words.
	Context int
	// Words is the length of every answer.
	Words    int
	TokenGap time.Duration
	Address  string
	TLS      *tls.Config
	// Record keeps every request, for Turns.
	Record bool
}

// An Engine is a running simulation.
type Engine struct {
	URL string

	options atomic.Pointer[Options]
	script  atomic.Pointer[func(*Turn)]
	count   atomic.Int64

	mu     sync.Mutex
	server *http.Server
	port   syscall.RawConn
	turns  []*Turn
}

// Start listens and serves until Stop.
func Start(o Options) (*Engine, error) {
	o.Kind, o.Context, o.Words = cmp.Or(o.Kind, engine.VLLM), cmp.Or(o.Context, 1<<20), cmp.Or(o.Words, 60)
	o.Address = cmp.Or(o.Address, "127.0.0.1:0")
	if o.Models == nil {
		o.Models = []string{"sim"}
	}
	e := &Engine{}
	e.options.Store(&o)
	e.Script((*Turn).Answer)
	if err := e.Restart(); err != nil {
		return nil, err
	}
	e.URL = "http://" + e.options.Load().Address
	if o.TLS != nil {
		e.URL = "https://" + e.options.Load().Address
	}
	return e, nil
}

// Restart serves again, at the same address, after Stop.
func (e *Engine) Restart() error {
	o := *e.options.Load()
	ln, err := net.Listen("tcp", o.Address)
	if err != nil {
		return err
	}
	o.Address = ln.Addr().String()
	e.options.Store(&o)
	port, err := ln.(*net.TCPListener).SyscallConn()
	if err != nil {
		return err
	}
	if o.TLS != nil {
		ln = tls.NewListener(ln, o.TLS)
	}
	server := &http.Server{Handler: e, ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Second, ErrorLog: log.New(io.Discard, "", 0)}
	e.mu.Lock()
	e.server, e.port = server, port
	e.mu.Unlock()
	go func() { _ = server.Serve(ln) }() // until Stop
	return nil
}

// Stop drops every connection and refuses new ones, as a killed process does.
func (e *Engine) Stop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Closing is not enough while a child that a test is starting holds a copy of the socket.
	_ = e.port.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	e.server.Close()
}

// CloseIdle closes the idle connections without telling anyone.
func (e *Engine) CloseIdle() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.server.SetKeepAlivesEnabled(false)
	e.server.SetKeepAlivesEnabled(true)
}

// Model returns the first of the engine's models.
func (e *Engine) Model() string { return e.options.Load().Models[0] }

// SetModels swaps what the engine serves.
func (e *Engine) SetModels(models ...string) {
	o := *e.options.Load()
	o.Models = models
	e.options.Store(&o)
}

// Script decides how each inference request from now on is answered.
func (e *Engine) Script(script func(*Turn)) { e.script.Store(&script) }

// Count returns how many inference requests have come.
func (e *Engine) Count() int { return int(e.count.Load()) }

// Turns returns the recorded inference requests.
func (e *Engine) Turns() []*Turn {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.turns)
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (e *Engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o := e.options.Load()
	if o.Kind == engine.LlamaCpp {
		w.Header().Set("Server", string(o.Kind))
	}
	body := bodies.Get().(*bytes.Buffer)
	if body.Reset(); !o.Record {
		defer bodies.Put(body)
	}
	if _, err := body.ReadFrom(r.Body); err != nil {
		return
	}
	route, routed := wire.RouteFor([]byte(strings.TrimPrefix(r.URL.Path, "/v1")))
	if !routed || !o.Kind.Serves(route) || (o.Kind == engine.Generic && route != wire.Chat) {
		o.describe(w, r.URL.Path, body.Bytes())
		return
	}
	t := &Turn{Number: int(e.count.Add(1)), At: time.Now(), HTTP: r, Body: body.Bytes(), Out: w, options: o}
	if err := t.Request.Parse(route, t.Body); err != nil {
		t.Refuse(http.StatusBadRequest, err.Error())
		return
	}
	if t.model = string(t.Request.Model); o.Kind == engine.LlamaCpp {
		t.model = o.Models[0] // it ignores the name
	}
	if o.Record {
		e.mu.Lock()
		e.turns = append(e.turns, t)
		e.mu.Unlock()
	}
	if o.Kind != engine.Generic && !slices.Contains(o.Models, t.model) {
		t.Refuse(http.StatusNotFound, fmt.Sprintf("The model `%s` does not exist.", t.model))
		return
	}
	(*e.script.Load())(t)
}
