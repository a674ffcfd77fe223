package gateway

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A hangupWatcher learns from the kernel when clients close their connections.
// It is an epoll set that asks for nothing else, so requests cost it nothing.
type hangupWatcher struct {
	epoll *os.File
	fd    int

	mu      sync.Mutex
	lastID  int32
	watched map[int32]func()
}

func newHangupWatcher() (*hangupWatcher, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	// A non-blocking descriptor is waited on by Go's poller, not by a thread of its own.
	err = unix.SetNonblock(fd, true)
	w := &hangupWatcher{epoll: os.NewFile(uintptr(fd), "hangups"), fd: fd, watched: map[int32]func(){}}
	raw, rawErr := w.epoll.SyscallConn()
	if err = errors.Join(err, rawErr); err != nil {
		w.close()
		return nil, err
	}
	go func() { _ = raw.Read(w.dispatch) }() // until close
	return w, nil
}

func (w *hangupWatcher) dispatch(fd uintptr) (done bool) {
	var events [128]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(fd), events[:], 0)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return false
		}
		w.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			if hangUp := w.watched[event.Fd]; hangUp != nil {
				hangUp()
			}
		}
		w.mu.Unlock()
	}
}

// watch calls hangUp when the peer closes conn. Connections go by an id, since
// a descriptor may be another's by the time its event is read.
func (w *hangupWatcher) watch(conn *net.TCPConn, hangUp func()) (unwatch func(), err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastID++
	id := w.lastID
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.EpollCtl(w.fd, unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLONESHOT, Fd: id})
	})
	if err = errors.Join(err, controlErr); err != nil {
		return nil, err
	}
	w.watched[id] = hangUp
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watched, id)
	}, nil
}

func (w *hangupWatcher) close() { w.epoll.Close() }
