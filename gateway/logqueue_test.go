package gateway

import (
	"bytes"
	"io"
	"testing"
)

func TestBlockedLogDropsLinesAndBlocksNoOne(t *testing.T) {
	unread, pipe := io.Pipe()
	defer unread.Close()
	q := newLogQueue(pipe)
	line := append(bytes.Repeat([]byte("x"), 1023), '\n')
	for range 3 * maxLogBacklog / len(line) {
		_, _ = q.Write(line)
	}
	q.close()
	if q.dropped.Load() == 0 {
		t.Error("nothing was dropped")
	}
}
