// Package jsonscan reads chosen members of a JSON text in one validating pass,
// without copying, and splices new values into the original bytes.
//
// It exists because the gateway reads a few keys of bodies that are nearly all
// prompt, and a general decoder spends more on that prompt than the whole relay
// does. It checks the grammar only: UTF-8 is the caller's concern.
package jsonscan

import "fmt"

// MaxDepth is the deepest nesting of arrays and objects that is accepted.
const MaxDepth = 256

// A Scanner is a cursor over one JSON text. After an error every read comes
// back empty, so callers check once, with Finish.
type Scanner struct {
	data  []byte
	pos   int
	depth int
	err   error
}

// New returns a Scanner at the start of data.
func New(data []byte) Scanner { return Scanner{data: data} }

// Finish reports the first error met, or anything left after the value.
func (s *Scanner) Finish() error {
	if s.Peek(); s.pos < len(s.data) {
		s.fail("the end of the text")
	}
	return s.err
}

// Peek returns the first byte of the next value, or 0 at the end.
func (s *Scanner) Peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || (c != ' ' && c != '\n' && c != '\t' && c != '\r') {
			return c
		}
	}
	return 0
}

// Value consumes the next value and returns its bytes.
func (s *Scanner) Value() []byte {
	first := s.Peek()
	start := s.pos
	switch first {
	case '"':
		s.skipString()
	case '{':
		for members := s.Object(); members.Next(s); {
			s.Value()
		}
	case '[':
		for items := s.Array(); items.Next(s); {
			if c := s.Peek(); c == '-' || c-'0' <= 9 {
				s.skipNumbers()
			}
			s.Value()
		}
	case 't':
		s.skipWord("true")
	case 'f':
		s.skipWord("false")
	case 'n':
		s.skipWord("null")
	default:
		s.skipNumber()
	}
	if s.err != nil {
		return nil
	}
	return s.data[start:s.pos]
}

// A Loop walks the members of an object or the items of an array.
type Loop struct {
	// Key is the current member's name, with its escapes decoded.
	Key []byte

	closer   byte // 0 once the loop is over
	keyStart int
	value    int // where the current value starts; 0 before the first
}

// Object starts a loop over the next value's members. Any other kind of value
// is consumed and has none.
func (s *Scanner) Object() Loop { return s.enter('{', '}') }

// Array is Object's twin for the items of an array.
func (s *Scanner) Array() Loop { return s.enter('[', ']') }

func (s *Scanner) enter(opener, closer byte) Loop {
	if s.Peek() != opener {
		s.Value()
		return Loop{}
	}
	if s.depth++; s.depth > MaxDepth {
		s.stop(fmt.Errorf("nested more than %d levels deep at byte %d", MaxDepth, s.pos))
		return Loop{}
	}
	s.pos++
	return Loop{closer: closer}
}

// Next moves s to the next value, skipping the last one if it was not read.
func (l *Loop) Next(s *Scanner) bool {
	if l.closer == 0 {
		return false
	}
	if s.pos == l.value {
		s.Value()
	}
	switch c := s.Peek(); {
	case c == l.closer:
		s.pos++
		s.depth--
		l.closer = 0
		return false
	case l.value == 0:
	case c == ',':
		s.pos++
	default:
		s.fail("',' or '" + string(l.closer) + "'")
	}
	if l.closer == '}' {
		l.readKey(s)
	}
	s.Peek()
	l.value = s.pos
	return s.err == nil
}

func (l *Loop) readKey(s *Scanner) {
	if s.Peek() != '"' {
		s.fail("a quoted key")
		return
	}
	l.keyStart = s.pos
	escaped := s.skipString()
	end := s.pos
	if s.Peek() != ':' {
		s.fail("':'")
		return
	}
	s.pos++
	if l.Key = s.data[l.keyStart+1 : end-1]; escaped {
		l.Key = Text(s.data[l.keyStart:end])
	}
}

func (s *Scanner) skipWord(word string) {
	if rest := s.data[s.pos:]; len(rest) < len(word) || string(rest[:len(word)]) != word {
		s.fail(word)
		return
	}
	s.pos += len(word)
}

func (s *Scanner) skipNumber() {
	s.accept('-')
	if !s.accept('0') {
		s.skipDigits("a value")
	}
	if s.accept('.') {
		s.skipDigits("a digit")
	}
	if s.accept('e') || s.accept('E') {
		_ = s.accept('+') || s.accept('-')
		s.skipDigits("a digit")
	}
}

func (s *Scanner) skipDigits(expected string) {
	data, i := s.data, s.pos
	for i < len(data) && data[i]-'0' <= 9 {
		i++
	}
	if i == s.pos {
		s.fail(expected)
		return
	}
	s.pos = i
}

func (s *Scanner) accept(c byte) bool {
	if s.pos < len(s.data) && s.data[s.pos] == c {
		s.pos++
		return true
	}
	return false
}

func (s *Scanner) fail(expected string) {
	switch {
	case s.err != nil:
	case s.pos >= len(s.data):
		s.stop(fmt.Errorf("it ends after %d bytes, where %s should follow", len(s.data), expected))
	default:
		s.stop(fmt.Errorf("expected %s at byte %d", expected, s.pos))
	}
}

func (s *Scanner) stop(err error) {
	s.err = err
	s.pos = len(s.data)
}
