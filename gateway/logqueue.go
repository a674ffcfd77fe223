package gateway

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// logBatch is how long lines gather before one write takes them all.
	logBatch = 20 * time.Millisecond
	// maxLogBacklog is what may wait for a blocked log before lines are dropped.
	maxLogBacklog = 8 << 20
)

// A logQueue keeps a slow disk or a blocked pipe out of the request path.
type logQueue struct {
	dropped atomic.Int64

	mu      sync.Mutex
	waiting []byte
	wake    chan struct{}
	closing chan struct{}
	closed  chan struct{}
}

func newLogQueue(out io.Writer) *logQueue {
	q := &logQueue{wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	go q.drainTo(out)
	return q
}

// Write takes one whole line.
func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.waiting) > maxLogBacklog:
		q.dropped.Add(1)
		return len(line), nil
	case len(q.waiting) == 0:
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
	q.waiting = append(q.waiting, line...)
	return len(line), nil
}

func (q *logQueue) drainTo(out io.Writer) {
	defer close(q.closed)
	var batch []byte
	for last := false; !last; {
		select {
		case <-q.wake:
			time.Sleep(logBatch)
		case <-q.closing:
			last = true
		}
		q.mu.Lock()
		batch, q.waiting = q.waiting, batch[:0]
		q.mu.Unlock()
		if len(batch) > 0 {
			n, _ := out.Write(batch)
			q.dropped.Add(int64(bytes.Count(batch[n:], []byte("\n"))))
		}
	}
}

// close writes what is left, unless the log is blocked.
func (q *logQueue) close() {
	close(q.closing)
	select {
	case <-q.closed:
	case <-time.After(time.Second):
	}
}
