package upstream

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
)

// ErrGarbled means that the engine answered, but not in HTTP that can be read.
var ErrGarbled = errors.New("unreadable HTTP")

// ErrTooLarge is ReadAll's refusal of a body over its limit.
var ErrTooLarge = errors.New("the answer is too large")

// Request is a POST of JSON.
type Request struct {
	Path string
	// Headers are extra lines, each ending in CRLF.
	Headers []byte
	// Body is sent as its pieces joined.
	Body   [][]byte
	Waiter Waiter
}

// An Exchange is one request and its answer. It can be used again after Close.
type Exchange struct {
	Header fasthttp.ResponseHeader

	conn    *conn
	unwatch func() bool
	head    []byte
	vector  net.Buffers
	framed  frame
	body    io.Reader
}

// staleWindow is how soon a pooled connection that was already closed shows it.
// A later failure means that the engine had the request.
const staleWindow = 2 * time.Second

// Send returns once the answer's headers are in. From then until Close, the
// end of ctx closes the connection.
func (x *Exchange) Send(ctx context.Context, p *Pool, req Request) error {
	for mayRedial := true; ; mayRedial = false {
		c, reused, err := p.acquire()
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			c.release()
			return ctx.Err()
		}
		c.waiter, c.received, c.err = req.Waiter, false, nil
		x.conn, x.unwatch, x.framed, x.body = c, context.AfterFunc(ctx, c.abort), frame{}, nil

		start := time.Now()
		err = x.roundTrip(p, req)
		closedWhileIdle := (err != nil && !c.received && !errors.Is(err, ErrTimeout)) ||
			(err == nil && x.Header.StatusCode() == http.StatusRequestTimeout)
		if !closedWhileIdle || !reused || !mayRedial || ctx.Err() != nil || time.Since(start) > staleWindow {
			return err
		}
		x.Close()
		p.CloseIdle() // the others have been idle for longer still
	}
}

func (x *Exchange) roundTrip(p *Pool, req Request) error {
	c := x.conn
	if err := c.arm(c.SetDeadline); err != nil {
		return err
	}
	// A server may answer and close before it has read the body, so a failed
	// write is still followed by a read.
	writeErr := x.write(p, req)
	if errors.Is(writeErr, ErrTimeout) {
		return writeErr
	}
	for {
		if err := x.Header.Read(c.reader); err != nil {
			if c.err != nil {
				return c.err
			}
			return fmt.Errorf("%w: bad headers, or more than %d KiB of them", ErrGarbled, MaxHeaders>>10)
		}
		if x.Header.StatusCode() >= http.StatusOK {
			break
		}
	}
	x.framed.open(c, &x.Header, writeErr == nil)
	return nil
}

// smallBody is the size up to which one copy is cheaper than a vectored write.
const smallBody = 8 << 10

func (x *Exchange) write(p *Pool, req Request) error {
	size := 0
	for _, piece := range req.Body {
		size += len(piece)
	}
	head := append(append(append(x.head[:0], "POST "...), p.address.Prefix...), req.Path...)
	head = append(append(append(head, p.headers...), req.Headers...), "Content-Length: "...)
	head = append(strconv.AppendInt(head, int64(size), 10), "\r\n\r\n"...)
	rest := req.Body
	if size <= smallBody {
		for _, piece := range rest {
			head = append(head, piece...)
		}
		rest = nil
	}
	x.head = head
	pieces := append(append(x.vector[:0], head), rest...)
	defer func() { clear(pieces); x.vector = pieces }()
	for x.vector = pieces; ; {
		_, err := x.vector.WriteTo(x.conn.Conn)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if p.tls != nil { // TLS cannot go on after a write has timed out
			return ErrTimeout
		}
		if err := x.conn.arm(x.conn.SetDeadline); err != nil {
			return err
		}
	}
}

// Read reads the answer's body, decoded. A body that is cut short never ends in io.EOF.
func (x *Exchange) Read(p []byte) (n int, err error) {
	if x.body == nil {
		// The request asked for no compression, but a proxy may add it anyway.
		switch encoding := strings.ToLower(string(x.Header.ContentEncoding())); encoding {
		case "", "identity":
			x.body = &x.framed
		case "gzip", "x-gzip":
			x.body, err = gzip.NewReader(&x.framed)
		case "deflate":
			x.body, err = zlib.NewReader(&x.framed)
		default:
			err = fmt.Errorf("%w: the encoding %.20q", ErrGarbled, encoding)
		}
		if err != nil {
			x.body = nil
			return 0, err
		}
	}
	return x.body.Read(p)
}

// ReadAll appends the rest of the body to dst, up to limit bytes.
func (x *Exchange) ReadAll(dst []byte, limit int) ([]byte, error) {
	size := x.Header.ContentLength()
	if size > limit {
		return dst, ErrTooLarge
	}
	dst = slices.Grow(dst, max(size+1, 512))
	for {
		n, err := x.Read(dst[len(dst):cap(dst)])
		switch dst = dst[:len(dst)+n]; {
		case len(dst) > limit:
			return dst, ErrTooLarge
		case errors.Is(err, io.EOF):
			return dst, nil
		case err != nil:
			return dst, err
		case len(dst) == cap(dst):
			dst = slices.Grow(dst, min(len(dst), limit-len(dst)+1))
		}
	}
}

// Recheck asks the Waiter again, for when its limit has come closer.
func (x *Exchange) Recheck() {
	if x.conn.arm(x.conn.SetReadDeadline) != nil {
		_ = x.conn.SetReadDeadline(time.Now()) // the next Read asks once more, and fails
	}
}

// Close pools the connection if the answer was read to its end, and otherwise
// closes it, so that the engine stops and no later request reads leftovers.
func (x *Exchange) Close() {
	c := x.conn
	if c == nil {
		return
	}
	x.conn, x.body, c.waiter = nil, nil, nil
	if x.unwatch() && x.framed.reusable && x.framed.ended && c.reader.Buffered() == 0 {
		c.release()
	} else {
		c.discard()
	}
	x.framed = frame{}
}

// frame reads one body off a connection and notes whether it reached the end.
type frame struct {
	conn     *conn
	chunks   io.Reader // nil unless chunked
	left     int       // negative where only the end of the connection or of the chunks says
	reusable bool
	ended    bool
}

func (f *frame) open(c *conn, header *fasthttp.ResponseHeader, reusable bool) {
	const chunked, untilClosed = -1, -2
	*f = frame{conn: c, left: header.ContentLength()}
	if status := header.StatusCode(); status == http.StatusNoContent || status == http.StatusNotModified {
		f.left = 0
	}
	if f.left == chunked {
		f.chunks = httputil.NewChunkedReader(c.reader)
	}
	f.reusable = reusable && f.left != untilClosed && !header.ConnectionClose()
}

func (f *frame) Read(p []byte) (n int, err error) {
	switch {
	case f.ended:
		return 0, io.EOF
	case f.chunks != nil:
		if n, err = f.chunks.Read(p); errors.Is(err, io.EOF) {
			// Waiting for a late or longer trailer is not worth one connection.
			rest, _ := f.conn.reader.Peek(f.conn.reader.Buffered())
			f.reusable = f.reusable && string(rest) == "\r\n"
			_, _ = f.conn.reader.Discard(len(rest))
		}
	case f.left < 0:
		n, err = f.conn.reader.Read(p)
	default:
		if f.left > 0 {
			n, err = f.conn.reader.Read(p[:min(len(p), f.left)])
		}
		if f.left -= n; f.left == 0 {
			err = io.EOF
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	f.ended = errors.Is(err, io.EOF)
	return n, err
}
