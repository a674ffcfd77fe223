package jsonscan

import (
	"encoding/binary"
	"math/bits"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// special sets the top bit of the first byte in word that is a quote, a
// backslash or a control character. Bits above that one mean nothing.
func special(word uint64) uint64 {
	// Flipping bit 1 moves the quote (0x22) to 0x20, next to the control characters.
	quoteOrControl := (word ^ lowBits*0x02) - lowBits*0x21
	backslash := (word ^ lowBits*'\\') - lowBits
	return (quoteOrControl | backslash) &^ word & highBits
}

// Escapes closer than denseEscapes bytes hand the next denseRun bytes to the machine.
const (
	denseEscapes = 24
	denseRun     = 1024
)

// skipString consumes the string at the cursor, eight bytes at a time, and
// reports whether it holds an escape.
func (s *Scanner) skipString() (escaped bool) {
	data, i := s.data, s.pos+1
	for lastEscape := -denseEscapes; ; {
		for ; i < len(data)-8; i += 8 {
			if found := special(binary.LittleEndian.Uint64(data[i : i+8])); found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
		}
		if i >= len(data) {
			s.pos = len(data)
			s.fail(`a closing '"'`)
			return false
		}
		switch c := data[i]; {
		case c == '"':
			s.pos = i + 1
			return lastEscape >= 0
		case c == '\\':
			n := escapeLength(data[i:])
			if n == 0 {
				s.pos = min(i+1, len(data))
				s.fail("a valid escape")
				return false
			}
			// Two in a row are a paragraph's end, and say nothing of what follows.
			if gap := i - lastEscape; 2 < gap && gap < denseEscapes {
				_, checked := insideString.run(data[i:min(i+denseRun, len(data))])
				n = max(n, checked)
			}
			lastEscape = i
			i += n
		case c < ' ':
			s.pos = i
			s.fail("an escape in place of the control character")
			return false
		default:
			i++
		}
	}
}

// escapeLength measures the escape that text starts with; 0 means invalid.
func escapeLength(text []byte) int {
	s := start
	for i, c := range text {
		if s = state(insideString[c] >> s & stateMask); s == start {
			return i + 1
		} else if s == stuck {
			break
		}
	}
	return 0
}
