// Package gateway is the request path: it admits a request, picks a backend,
// makes attempts until one answers, relays the answer and accounts for it.
//
// To follow one request, read handler.go, call.go, plan.go, attempt.go and
// stream.go in that order. outcome.go says what each ending leads to.
package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"fitgate/internal/config"
)

// Gateway serves profiles from backends.
type Gateway struct {
	// Log writes JSON lines to the gateway's log without ever blocking.
	Log *slog.Logger

	logs    *logQueue
	metrics *metrics
	current atomic.Pointer[snapshot]
	started time.Time

	idPrefix string
	idCount  atomic.Uint64

	draining atomic.Bool
	inFlight atomic.Int64
	// life ends when the gateway stops, and every client connection's context with it.
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup

	rebuilding  sync.Mutex
	reloadError atomic.Pointer[string]
}

var errShutdown = errors.New("the gateway is shutting down")

// New starts to survey cfg's backends. Serve must follow, and ends it all.
func New(cfg *config.Config, log io.Writer) *Gateway {
	g := &Gateway{logs: newLogQueue(log), started: time.Now(), idPrefix: strings.ToLower(rand.Text()[:12]) + "-"}
	g.Log = slog.New(slog.NewJSONHandler(g.logs, nil))
	g.life, g.end = context.WithCancelCause(context.Background())
	g.metrics = newMetrics(g)
	g.current.Store(&snapshot{})
	g.rebuild(cfg)
	return g
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A moment is a point in time that goroutines share. Its zero value is long ago.
type moment struct{ sinceEpoch atomic.Int64 }

// epoch carries a monotonic reading, so a change of the wall clock moves no moment.
var epoch = time.Now().Add(-24 * time.Hour)

func (m *moment) set(t time.Time) { m.sinceEpoch.Store(int64(t.Sub(epoch))) }

func (m *moment) after(t time.Time) bool { return m.sinceEpoch.Load() > int64(t.Sub(epoch)) }

// claim sets the moment to now if at least gap has passed, for one caller only.
func (m *moment) claim(now time.Time, gap time.Duration) bool {
	last, next := m.sinceEpoch.Load(), int64(now.Sub(epoch))
	return next-last >= int64(gap) && m.sinceEpoch.CompareAndSwap(last, next)
}
