package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// MaxEvent is the largest server-sent event that is relayed.
const MaxEvent = 16 << 20

// Ways in which a stream is not server-sent events.
var (
	ErrEventTooLarge = errors.New("an event is larger than 16 MiB")
	ErrNotEvents     = errors.New("a line is not part of any event")
)

// Event is one server-sent event. Its slices last until the next Fill.
type Event struct {
	Name, Data []byte
}

// Append writes the event in its plainest form.
func (e Event) Append(dst []byte) []byte {
	if len(e.Name) > 0 {
		dst = append(append(append(dst, "event: "...), e.Name...), '\n')
	}
	for line := range bytes.Lines(e.Data) {
		dst = append(append(dst, "data: "...), line...)
	}
	return append(dst, "\n\n"...)
}

// Events splits a stream into events however its reads fall. Taking what has
// arrived (Next) is apart from waiting for more (Fill), so that a relay can
// send everything at hand in one write and never hold a token back.
type Events struct {
	buf      []byte
	start    int // of the event being gathered
	line     int // start of its first unfinished line
	searched int // how far that line is known to have no end
	ended    bool
	begun    bool
}

const eventBuffer = 2 << 10

// Reset prepares for a new stream.
func (e *Events) Reset() {
	if cap(e.buf) > 16*eventBuffer {
		e.buf = nil
	}
	*e = Events{buf: e.buf[:0]}
}

// Fill reads once. After an error, Next still returns the events before it.
func (e *Events) Fill(r io.Reader) error {
	if e.start > 0 {
		e.buf = e.buf[:copy(e.buf, e.buf[e.start:])]
		e.line, e.searched, e.start = e.line-e.start, e.searched-e.start, 0
	}
	if len(e.buf) > MaxEvent {
		return ErrEventTooLarge
	}
	e.buf = slices.Grow(e.buf, max(eventBuffer/2, min(len(e.buf), MaxEvent-len(e.buf))))
	n, err := r.Read(e.buf[len(e.buf):cap(e.buf)])
	e.buf = e.buf[:len(e.buf)+n]
	e.ended = errors.Is(err, io.EOF)
	return err
}

// Next returns the next event that has fully arrived. Comments are dropped.
func (e *Events) Next() (event Event, ok bool, err error) {
	for {
		block := e.nextBlock()
		if block == nil {
			return Event{}, false, nil
		}
		if !e.begun {
			block, e.begun = bytes.TrimPrefix(block, []byte("\uFEFF")), true
		}
		if event, err = parseEvent(block); err != nil || len(event.Data) > 0 {
			return event, err == nil, err
		}
	}
}

// nextBlock returns the lines up to the next blank one. A server that ends
// cleanly may leave out the last blank line.
func (e *Events) nextBlock() []byte {
	for {
		i := bytes.IndexByte(e.buf[e.searched:], '\n')
		if i < 0 {
			e.searched = len(e.buf)
			if !e.ended || e.start == len(e.buf) {
				return nil
			}
			break
		}
		e.searched += i + 1
		length := e.searched - e.line
		if length == 1 || (length == 2 && e.buf[e.line] == '\r') {
			break
		}
		e.line = e.searched
	}
	block := e.buf[e.start:e.searched]
	e.start, e.line = e.searched, e.searched
	return block
}

func parseEvent(block []byte) (event Event, err error) {
	for line := range bytes.Lines(block) {
		line = bytes.TrimRight(line, "\r\n")
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "data":
			if event.Data == nil {
				event.Data = slices.Clip(value) // so that a second line is joined in a copy
			} else {
				event.Data = append(append(event.Data, '\n'), value...)
			}
		case "event":
			event.Name = value
		case "error": // older llama.cpp
			event = Event{Name: field, Data: slices.Clip(value)}
		case "", "id", "retry":
		default:
			// The standard says to ignore it, but it may be the rest of a damaged token.
			return Event{}, ErrNotEvents
		}
	}
	event.Data = bytes.TrimRight(event.Data, "\n ")
	return event, nil
}
