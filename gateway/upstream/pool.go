// Package upstream sends a request to one engine address over a pooled
// connection that can be closed at any moment, which is what frees a GPU.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"

	"fitgate/internal/config"
)

const (
	// vLLM and llama.cpp close a connection that has been idle for 5 s.
	maxIdle = 3 * time.Second
	// Long enough for two lost SYNs, as a burst on llama.cpp's short backlog causes.
	dialTimeout = 5 * time.Second
)

// DialError means that no connection was made, so nothing was sent.
type DialError struct{ Err error }

func (e *DialError) Error() string { return e.Err.Error() }
func (e *DialError) Unwrap() error { return e.Err }

// ErrPublicAddress stops a host name from quietly taking prompts to the internet.
var ErrPublicAddress = errors.New("the name resolves to a public address; if the machine is your own, add `external: false`")

// Pool holds the connections to one address.
type Pool struct {
	address config.Address
	dialer  net.Dialer
	tls     *tls.Config
	headers string // those that every request has
	conns   fasthttp.HostClient
}

// Options are a Pool's credentials and trust.
type Options struct {
	APIKey config.Secret
	// RootCAs is nil for the system's roots.
	RootCAs     *x509.CertPool
	AllowPublic bool
}

// NewPool connects to nothing until it is used.
func NewPool(address config.Address, options Options) *Pool {
	p := &Pool{address: address}
	p.headers = " HTTP/1.1\r\nHost: " + address.Host + "\r\nContent-Type: application/json\r\nAccept-Encoding: identity\r\n"
	if options.APIKey != "" {
		p.headers += "Authorization: Bearer " + string(options.APIKey) + "\r\n"
	}
	if !options.AllowPublic {
		p.dialer.Control = refusePublic
	}
	if address.TLS {
		p.tls = &tls.Config{ServerName: address.Hostname(), RootCAs: options.RootCAs, MinVersion: tls.VersionTLS12}
	}
	p.conns = fasthttp.HostClient{
		Addr:                address.HostPort(),
		MaxConns:            math.MaxInt32,
		ConnPoolStrategy:    fasthttp.LIFO,
		MaxIdleConnDuration: maxIdle,
		Dial: func(string) (net.Conn, error) {
			raw, err := p.dial(context.Background(), "", "")
			if err != nil {
				return nil, err
			}
			return newConn(raw), nil
		},
	}
	return p
}

func refusePublic(_, address string, _ syscall.RawConn) error {
	if to, err := netip.ParseAddrPort(address); err == nil && config.IsPublic(to.Addr()) {
		return ErrPublicAddress
	}
	return nil
}

// dial has the signature that net/http wants, but only ever reaches the pool's address.
func (p *Pool) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := p.dialer.DialContext(ctx, "tcp", p.address.HostPort())
	if err != nil {
		return nil, &DialError{err}
	}
	if p.tls == nil {
		return raw, nil
	}
	secure := tls.Client(raw, p.tls)
	if err := secure.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, &DialError{err}
	}
	return secure, nil
}

// Client returns an ordinary client for the pool's address, for requests off
// the hot path. It keeps no connection, since each ties up a llama.cpp thread.
func (p *Pool) Client() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{DialContext: p.dial, DialTLSContext: p.dial, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// CloseIdle closes the connections that no request is using.
func (p *Pool) CloseIdle() { p.conns.CloseIdleConnections() }

func (p *Pool) acquire() (c *conn, reused bool, err error) {
	slot, err := p.conns.AcquireConn(0, false)
	if err != nil {
		return nil, false, err
	}
	c = slot.Conn().(*conn)
	if reused = c.release != nil; !reused {
		c.release = func() { p.conns.ReleaseConn(slot) }
		c.discard = func() { p.conns.CloseConn(slot) }
	}
	return c, reused, nil
}
