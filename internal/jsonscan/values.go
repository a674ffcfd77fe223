package jsonscan

import (
	"bytes"
	"iter"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Text returns what a scanned string value holds, and nil for any other value.
func Text(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	// The only error left is a lone surrogate, which comes back as U+FFFD.
	text, _ := jsontext.AppendUnquote(nil, value)
	return text
}

// Quote returns text as a JSON string.
func Quote(text string) []byte { return AppendQuote(nil, text) }

// AppendQuote appends text as a JSON string, with U+FFFD for invalid UTF-8.
func AppendQuote[T ~[]byte | ~string](dst []byte, text T) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// List returns JSON values as an array.
func List(values ...[]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(values, []byte(",")), []byte("]"))
}

// Count returns a scanned whole number from 0 to 10^15, and 0 for any other value.
func Count(value []byte) int {
	if len(value) > 15 {
		return 0
	}
	n := 0
	for _, c := range value {
		if c-'0' > 9 {
			return 0
		}
		n = n*10 + int(c-'0')
	}
	return n
}

// Empty reports whether a scanned value is absent, null, "", [] or {}.
func Empty(value []byte) bool {
	if len(value) == 0 {
		return true
	}
	switch value[0] {
	case 'n':
		return true
	case '"':
		return len(value) == 2
	case '[', '{':
		return len(bytes.TrimSpace(value[1:])) == 1
	}
	return false
}

// Get returns the value at a path of keys in a valid JSON text, or nil.
func Get(value []byte, path ...string) []byte {
	for _, name := range path {
		if len(value) == 0 {
			return nil
		}
		s := New(value)
		value = nil
		for members := s.Object(); value == nil && members.Next(&s); {
			if string(members.Key) == name {
				value = s.Value()
			}
		}
	}
	return value
}

// Items yields the items of an array in a valid JSON text; any other value has none.
func Items(value []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(value) == 0 {
			return
		}
		s := New(value)
		for items := s.Array(); items.Next(&s); {
			if !yield(s.Value()) {
				return
			}
		}
	}
}
