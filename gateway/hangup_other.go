//go:build !linux

package gateway

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// A hangupWatcher peeks at each client's connection in turn. That is enough for a laptop.
type hangupWatcher struct{}

func newHangupWatcher() (*hangupWatcher, error) { return &hangupWatcher{}, nil }

func (*hangupWatcher) watch(conn *net.TCPConn, hangUp func()) (unwatch func(), err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	peek := func(fd uintptr) {
		n, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		if n <= 0 && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			hangUp()
			cancel()
		}
	}
	go func() {
		for sleep(ctx, 50*time.Millisecond) && raw.Control(peek) == nil {
		}
	}()
	return cancel, nil
}

func (*hangupWatcher) close() {}
