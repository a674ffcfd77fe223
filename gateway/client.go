package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	// clientStall is how long a client may take nothing before it counts as gone.
	clientStall = 2 * time.Minute
	// A refused upload is read and dropped for up to lingerLimit, or until it pauses for lingerPause.
	lingerLimit = 30 * time.Second
	lingerPause = time.Second
)

// clientListener gives each connection a context that ends when the client
// hangs up. fasthttp would notice only at its next write, minutes into a prefill.
type clientListener struct {
	net.Listener
	life    context.Context
	hangups *hangupWatcher
}

func newClientListener(life context.Context, ln net.Listener) (*clientListener, error) {
	hangups, err := newHangupWatcher()
	return &clientListener{ln, life, hangups}, err
}

func (l *clientListener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		}
		if err != nil { // out of descriptors, say, which fasthttp would take for the end
			time.Sleep(50 * time.Millisecond)
			continue
		}
		c := &clientConn{Conn: raw, remote: raw.RemoteAddr().String()}
		c.life, c.hangUp = context.WithCancel(l.life)
		if c.unwatch, err = l.hangups.watch(raw.(*net.TCPConn), c.hangUp); err == nil {
			return c, nil
		}
		c.hangUp()
		raw.Close()
	}
}

type clientConn struct {
	net.Conn
	remote  string
	life    context.Context
	hangUp  context.CancelFunc
	unwatch func()
	// linger is set when the client may still be sending a request that was refused.
	linger     atomic.Bool
	writeArmed time.Time
}

func clientConnOf(ctx *fasthttp.RequestCtx) *clientConn {
	conn := ctx.Conn()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*clientConn)
}

// Write gives up on a client that has stopped reading, which would otherwise hold an engine's slot for ever.
func (c *clientConn) Write(p []byte) (sent int, err error) {
	const piece = 1 << 20
	for sent < len(p) && err == nil {
		if time.Since(c.writeArmed) > clientStall/8 { // not every time: a token cannot afford it
			c.writeArmed = time.Now()
			_ = c.SetWriteDeadline(c.writeArmed.Add(clientStall))
		}
		var n int
		n, err = c.Conn.Write(p[sent:min(sent+piece, len(p))])
		sent += n
	}
	if err != nil {
		c.hangUp()
	}
	return sent, err
}

// Close lets a refused upload run out first. Closing on unread data resets the
// connection, and the client would never see why it was refused.
func (c *clientConn) Close() error {
	if c.linger.Swap(false) {
		_ = c.Conn.(*net.TCPConn).CloseWrite()
		discard := make([]byte, 32<<10)
		var err error
		for until := time.Now().Add(lingerLimit); err == nil && time.Now().Before(until); {
			_ = c.SetReadDeadline(time.Now().Add(lingerPause))
			_, err = c.Read(discard)
		}
	}
	c.unwatch()
	c.hangUp()
	return c.Conn.Close()
}
