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

// skipString consumes the string at the cursor, eight bytes at a time, and
// reports whether it holds an escape.
func (s *Scanner) skipString() (escaped bool) {
	data, i := s.data, s.pos+1
	for {
		for i+8 <= len(data) {
			if found := special(binary.LittleEndian.Uint64(data[i:])); found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
			i += 8
		}
		if i >= len(data) {
			s.pos = len(data)
			s.fail(`a closing '"'`)
			return false
		}
		switch c := data[i]; {
		case c == '"':
			s.pos = i + 1
			return escaped
		case c == '\\':
			n := escapeLength(data[i:])
			if n == 0 {
				s.pos = min(i+1, len(data))
				s.fail("a valid escape")
				return false
			}
			i += n
			escaped = true
		case c < ' ':
			s.pos = i
			s.fail("an escape in place of the control character")
			return false
		default:
			i++
		}
	}
}

var shortEscape = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

var hexDigit = func() (table [256]bool) {
	for _, c := range "0123456789abcdefABCDEF" {
		table[c] = true
	}
	return table
}()

// escapeLength measures the escape that text starts with; 0 means invalid.
func escapeLength(text []byte) int {
	if len(text) >= 2 && shortEscape[text[1]] {
		return 2
	}
	if len(text) >= 6 && text[1] == 'u' && hexDigit[text[2]] && hexDigit[text[3]] && hexDigit[text[4]] && hexDigit[text[5]] {
		return 6
	}
	return 0
}
