package jsonscan

import (
	"errors"
	"fmt"
	"slices"
)

// MaxMembers is the most top-level keys that a Document may have. It keeps the
// search for repeated keys cheap.
const MaxMembers = 256

// A Member is one top-level key of a Document.
type Member struct {
	Key, Value []byte
	start, end int // from the key's opening quote to the value's end
}

type edit struct {
	key   string
	value []byte // nil deletes
}

// A Document is a JSON object's own bytes and the edits to make to them.
// Whatever is not edited keeps its order and spelling.
type Document struct {
	Members []Member

	data  []byte
	inner int // just past the opening brace
	edits []edit
}

// Parse points d at data, which must be one object with no repeated top-level
// key. It reuses d's memory.
func (d *Document) Parse(data []byte) error {
	d.Reset()
	s := New(data)
	if s.Peek() != '{' {
		return errors.New("it does not start with '{'")
	}
	members := s.Object()
	d.data, d.inner = data, s.pos
	for members.Next(&s) {
		if len(d.Members) == MaxMembers {
			return fmt.Errorf("it has more than %d top-level keys", MaxMembers)
		}
		for i := range d.Members {
			if string(d.Members[i].Key) == string(members.Key) {
				return fmt.Errorf("the key %.64q is repeated", members.Key)
			}
		}
		value := s.Value()
		d.Members = append(d.Members, Member{members.Key, value, members.keyStart, s.pos})
	}
	return s.Finish()
}

// Reset lets go of the parsed bytes.
func (d *Document) Reset() {
	clear(d.Members)
	d.Undo(0)
	d.data, d.Members = nil, d.Members[:0]
}

// Bytes returns the text as it was parsed, without edits.
func (d *Document) Bytes() []byte { return d.data }

// Get returns a key's value after edits; nil if it is absent or null.
func (d *Document) Get(key string) []byte {
	var value []byte
	if i := d.lastEdit(key); i >= 0 {
		value = d.edits[i].value
	} else if i := d.member(key); i >= 0 {
		value = d.Members[i].Value
	}
	if string(value) == "null" {
		return nil
	}
	return value
}

// Set replaces a key's value, or adds the key at the end.
func (d *Document) Set(key string, value []byte) { d.edits = append(d.edits, edit{key, value}) }

// Delete removes a key.
func (d *Document) Delete(key string) { d.Set(key, nil) }

// Edits returns a mark for Undo.
func (d *Document) Edits() int { return len(d.edits) }

// Undo drops the edits made since the mark.
func (d *Document) Undo(mark int) { d.edits = slices.Delete(d.edits, mark, len(d.edits)) }

// AppendPieces appends slices that, joined, are the edited text. The unedited
// parts are not copied.
func (d *Document) AppendPieces(pieces [][]byte) [][]byte {
	from, end, kept := 0, d.inner, 0 // data[from:] is still to be emitted; end is the last member's
	for i := range d.Members {
		m := &d.Members[i]
		e := d.lastEdit(string(m.Key))
		switch {
		case e < 0:
			kept++
		case d.edits[e].value != nil:
			pieces = append(pieces, d.data[from:m.end-len(m.Value)], d.edits[e].value)
			from = m.end
			kept++
		case kept > 0: // the comma before it goes too
			pieces = append(pieces, d.data[from:end])
			from = m.end
		default: // the comma after it, if any, goes too
			pieces = append(pieces, d.data[from:m.start])
			if from = m.end; i+1 < len(d.Members) {
				from = d.Members[i+1].start
			}
		}
		end = m.end
	}
	for i, e := range d.edits {
		if e.value == nil || d.lastEdit(e.key) != i || d.member(e.key) >= 0 {
			continue
		}
		name := make([]byte, 0, len(e.key)+len(`,"":`))
		if kept++; kept > 1 {
			name = append(name, ',')
		}
		pieces = append(pieces, d.data[from:end], append(AppendQuote(name, e.key), ':'), e.value)
		from = end
	}
	return append(pieces, d.data[from:])
}

func (d *Document) member(key string) int {
	for i := range d.Members {
		if string(d.Members[i].Key) == key {
			return i
		}
	}
	return -1
}

func (d *Document) lastEdit(key string) int {
	for i := len(d.edits) - 1; i >= 0; i-- {
		if d.edits[i].key == key {
			return i
		}
	}
	return -1
}
