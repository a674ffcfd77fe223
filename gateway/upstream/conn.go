package upstream

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"time"
)

// MaxHeaders is the most that an engine's response headers may take.
const MaxHeaders = 16 << 10

// ErrTimeout means that the Waiter gave up.
var ErrTimeout = errors.New("timed out")

// A Waiter decides how long an engine may stay silent. It is asked only when
// its last answer has passed, so a sliding limit costs a token no timer work.
type Waiter interface {
	// NextCheck returns when to ask again; ok is false to give up now.
	NextCheck() (at time.Time, ok bool)
}

type conn struct {
	net.Conn
	reader *bufio.Reader
	abort  func()
	// The pool's handle has a type that cannot be named, so closures keep it.
	release, discard func()

	waiter   Waiter
	received bool  // anything, in this exchange
	err      error // the last read's, which fasthttp's header parser hides
}

func newConn(raw net.Conn) *conn {
	c := &conn{Conn: raw}
	c.reader = bufio.NewReaderSize(c, MaxHeaders)
	if secure, ok := raw.(*tls.Conn); ok {
		raw = secure.NetConn() // a TLS goodbye could block on a hung engine
	}
	c.abort = func() { raw.Close() }
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			if err = c.arm(c.SetReadDeadline); err == nil {
				continue
			}
		}
		c.received, c.err = c.received || n > 0, err
		return n, err
	}
}

func (c *conn) arm(setDeadline func(time.Time) error) error {
	at, ok := c.waiter.NextCheck()
	if !ok {
		return ErrTimeout
	}
	return setDeadline(at)
}

func (c *conn) Close() error {
	c.abort()
	return nil
}
