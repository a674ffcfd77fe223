package jsonscan

import "bytes"

// A machine checks text that changes kind every few bytes, such as a prompt full
// of escapes or a vector of numbers, where branches would be mispredicted all
// the time. For each byte it packs every state's successor into one word, so a
// step is one load and one shift. It only ever skips what is valid: ends and
// errors are left to the Scanner.
type machine [256]uint64

// A state is the offset of its successor's bits.
type state uint64

const (
	stateBits = 6
	stateMask = 1<<stateBits - 1
	stride    = 16

	// stuck is where every step that was not listed leads, and it leads to itself.
	stuck state = 0
	start state = stateBits
)

func (m *machine) on(chars string, to state, from ...state) {
	for _, c := range []byte(chars) {
		for _, f := range from {
			m[c] |= uint64(to) << f
		}
	}
}

// run returns how many strides of text it got through, in bytes, and the last
// stride's end at which it was back in the start state.
func (m *machine) run(text []byte) (valid, atStart int) {
	for s := uint64(start); valid+stride <= len(text); {
		b := (*[stride]byte)(text[valid:])
		s = m[b[3]] >> (m[b[2]] >> (m[b[1]] >> (m[b[0]] >> (s & stateMask) & stateMask) & stateMask) & stateMask)
		s = m[b[7]] >> (m[b[6]] >> (m[b[5]] >> (m[b[4]] >> (s & stateMask) & stateMask) & stateMask) & stateMask)
		s = m[b[11]] >> (m[b[10]] >> (m[b[9]] >> (m[b[8]] >> (s & stateMask) & stateMask) & stateMask) & stateMask)
		s = m[b[15]] >> (m[b[14]] >> (m[b[13]] >> (m[b[12]] >> (s & stateMask) & stateMask) & stateMask) & stateMask)
		if state(s&stateMask) == stuck {
			break
		}
		if valid += stride; state(s&stateMask) == start {
			atStart = valid
		}
	}
	return valid, atStart
}

const (
	digits       = "0123456789"
	hexDigits    = digits + "abcdefABCDEF"
	shortEscapes = `"\/bfnrt`
)

var insideString = func() (m machine) {
	const escape, hex1, hex2, hex3, hex4 = 2 * start, 3 * start, 4 * start, 5 * start, 6 * start
	for c := ' '; c <= 0xFF; c++ {
		if c != '"' && c != '\\' {
			m.on(string([]byte{byte(c)}), start, start)
		}
	}
	m.on(`\`, escape, start)
	m.on(shortEscapes, start, escape)
	m.on("u", hex1, escape)
	m.on(hexDigits, hex2, hex1)
	m.on(hexDigits, hex3, hex2)
	m.on(hexDigits, hex4, hex3)
	m.on(hexDigits, start, hex4)
	return m
}()

var numberList = func() (m machine) {
	const minus, zero, whole, point, fraction, e, sign, exponent = 2 * start, 3 * start, 4 * start, 5 * start, 6 * start, 7 * start, 8 * start, 9 * start
	m.on(" ", start, start)
	m.on("-", minus, start)
	m.on("0", zero, start, minus)
	m.on(digits[1:], whole, start, minus)
	m.on(digits, whole, whole)
	m.on(".", point, zero, whole)
	m.on(digits, fraction, point, fraction)
	m.on("eE", e, zero, whole, fraction)
	m.on("+-", sign, e)
	m.on(digits, exponent, e, sign, exponent)
	m.on(",", start, zero, whole, fraction, exponent)
	return m
}()

// skipNumbers passes over the numbers that follow in an array, up to an item that is left to be read.
func (s *Scanner) skipNumbers() {
	valid, _ := numberList.run(s.data[s.pos:])
	s.pos += bytes.LastIndexByte(s.data[s.pos:s.pos+valid], ',') + 1
}
