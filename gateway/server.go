package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"fitgate/internal/config"
	"fitgate/internal/engine"
)

const (
	// maxHeaders is the most that a request's line and headers may take.
	maxHeaders = 16 << 10
	// clientIdle outlasts the idle limits of the usual SDKs and load balancers, so that they close first.
	clientIdle = 11 * time.Minute
	// lastWords is how long error events get to reach clients once the drain limit has passed.
	lastWords = 2 * time.Second
)

func init() {
	// An idle connection would otherwise keep the buffer of the largest body it ever carried.
	fasthttp.SetBodySizePoolLimit(maxKeptBuffer, maxKeptBuffer)
}

// Listen opens cfg's port.
func Listen(cfg *config.Config) (net.Listener, error) {
	ln, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return ln, nil
}

// Serve answers on ln until ctx ends. It then drains: readiness fails, new work
// is refused, and requests in flight get until the drain limit, or Abort, to finish.
func (g *Gateway) Serve(ctx context.Context, ln net.Listener) error {
	defer g.logs.close()
	defer g.background.Wait()
	defer g.Abort()

	cfg := g.current.Load().config
	clients, err := newClientListener(g.life, ln)
	if err != nil {
		return err
	}
	defer clients.hangups.close()
	var listener net.Listener = clients
	scheme := "http"
	if cfg.TLS.Certificate != nil {
		scheme, listener = "https", tls.NewListener(clients, &tls.Config{
			MinVersion: tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return g.current.Load().config.TLS.Certificate, nil
			},
		})
	}
	server := &fasthttp.Server{
		Name:                         string(engine.Gateway),
		Handler:                      g.handle,
		HeaderReceived:               g.limitBody,
		ErrorHandler:                 g.handleUnreadable,
		Concurrency:                  math.MaxInt32,
		ReadBufferSize:               maxHeaders,
		ReadTimeout:                  cfg.Limits.HeaderTimeout,
		IdleTimeout:                  clientIdle,
		DisablePreParseMultipartForm: true,
		LazyRequestTime:              true,
		SecureErrorLogMessage:        true,
		CloseOnShutdown:              true,
		Logger:                       silence{},
	}
	g.awaitDiscovery()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	g.Log.Info("listening", "url", scheme+"://"+ln.Addr().String())

	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	g.drain(server)
	ln.Close()
	g.Log.Info("stopped")
	return nil
}

// drain keeps the port open, so that a load balancer reads "not ready" and a client gets a 503 that it can retry.
func (g *Gateway) drain(server *fasthttp.Server) {
	g.draining.Store(true)
	limit := g.current.Load().config.DrainTimeout
	g.Log.Info("draining", "in_flight", g.inFlight.Load(), "limit", limit.String())
	defer time.AfterFunc(limit, g.Abort).Stop()
	for g.inFlight.Load() > 0 && sleep(g.life, 20*time.Millisecond) {
	}
	// Whole answers may still be on their way to slow clients, and have the rest of the limit.
	closing, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	defer context.AfterFunc(g.life, func() { time.AfterFunc(lastWords, giveUp) })()
	_ = server.ShutdownWithContext(closing) // a client that will not read its last bytes is left behind
}

// Abort ends every request in flight with an error.
func (g *Gateway) Abort() {
	g.rebuilding.Lock() // so that no reload starts a site after this
	defer g.rebuilding.Unlock()
	g.end(errShutdown)
}

// awaitDiscovery waits, briefly, for a first look at the addresses to discover,
// so that a client's first request finds the models that are there.
func (g *Gateway) awaitDiscovery() {
	s := g.current.Load()
	var looks sync.WaitGroup
	var addresses []string
	for _, address := range s.config.Discover {
		addresses = append(addresses, address.String())
		site := s.sites[siteKey{address: address}]
		looks.Go(func() { site.await(g.life, site.firstDone, surveyWait) })
	}
	looks.Wait()
	if len(g.current.Load().profiles) == 0 {
		g.Log.Warn("no model found yet; start an engine, or try `fitgate demo`", "looking_at", addresses)
	}
}

// silence drops fasthttp's messages: they are about single connections, and may quote a request.
type silence struct{}

func (silence) Printf(string, ...any) {}
