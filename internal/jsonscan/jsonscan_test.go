package jsonscan

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"
)

func valid(data []byte) bool {
	s := New(data)
	s.Value()
	return s.Finish() == nil
}

func libraryValid(data []byte) bool {
	return jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

var space = rapid.SampledFrom([]string{"", "", "", " ", "\r\n\t"})

func drawValue(t *rapid.T, depth int) string {
	kind := rapid.IntRange(-1, min(3, depth+1)).Draw(t, "kind")
	switch kind {
	case -1:
		numbers := rapid.SampledFrom([]string{"0", "-0.021657845", " 10", "1.5e-07", "0E+1", "3e2"})
		return "[" + strings.Join(rapid.SliceOfN(numbers, 0, 20).Draw(t, "numbers"), ",") + "]"
	case 0:
		return rapid.SampledFrom([]string{"null", "true", "false", "0", "-0.5", "1.0", "9007199254740993", "2E-7"}).Draw(t, "word")
	case 1:
		parts := rapid.SampledFrom([]string{"a", "plain text", `\"`, `\\`, `\n`, `\u00e9`, `\ud800`, "é", "語", "}", " !#[]"})
		return `"` + strings.Join(rapid.SliceOfN(parts, 0, 30).Draw(t, "text"), "") + `"`
	}
	items := make([]string, rapid.IntRange(0, 3).Draw(t, "items"))
	for i := range items {
		items[i] = space.Draw(t, "space") + drawValue(t, depth-1)
		if kind == 3 {
			items[i] = fmt.Sprintf(`"k%d":%s`, i, items[i])
		}
	}
	if kind == 3 {
		return "{" + strings.Join(items, ",") + "}"
	}
	return "[" + strings.Join(items, ",") + "]"
}

func TestAgreesWithFullDecoder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(drawValue(t, 4))
		if !valid(text) {
			t.Fatalf("refused %s", text)
		}
		for at := range text {
			damaged := slices.Clone(text)
			damaged[at] = rapid.SampledFrom([]byte("\x00\x1f\n\"\\{}[],:0-.eu \xff")).Draw(t, "byte")
			for _, data := range [][]byte{damaged, text[:at], slices.Delete(slices.Clone(text), at, at+1)} {
				if got, want := valid(data), libraryValid(data); got != want {
					t.Fatalf("valid(%q) = %v, want %v", data, got, want)
				}
			}
		}
	})
}

func TestEveryByteAtEveryOffsetOfAString(t *testing.T) {
	for c := range 256 {
		for at := 1; at <= 80; at++ {
			data := []byte(`"` + strings.Repeat("n", 80) + `"`)
			data[at] = byte(c)
			if got, want := valid(data), libraryValid(data); got != want {
				t.Fatalf("valid(%q) = %v, want %v", data, got, want)
			}
		}
	}
}

func FuzzAgreesWithFullDecoder(f *testing.F) {
	f.Add([]byte(`{"a":[1.5e3,"x\u00e9\"",{"b":null}],"c":true}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, want := valid(data), libraryValid(data); got != want && len(data) < 2*MaxDepth {
			t.Fatalf("valid(%q) = %v, want %v", data, got, want)
		}
	})
}

func TestEditsKeepEverythingElse(t *testing.T) {
	type member struct{ key, value string }
	key := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
	rapid.Check(t, func(t *rapid.T) {
		var want []member
		var parts []string
		for _, k := range rapid.SliceOfDistinct(key, rapid.ID).Draw(t, "keys") {
			want = append(want, member{k, drawValue(t, 2)})
			gap := space.Draw(t, "space")
			parts = append(parts, gap+`"`+k+`"`+gap+":"+gap+want[len(want)-1].value+gap)
		}
		var doc Document
		if err := doc.Parse([]byte(" {" + strings.Join(parts, ",") + "}\n")); err != nil {
			t.Fatal(err)
		}
		original := len(want)
		for _, k := range rapid.SliceOfN(key, 0, 6).Draw(t, "edits") {
			value := ""
			if rapid.Bool().Draw(t, "delete") {
				doc.Delete(k)
			} else {
				value = drawValue(t, 1)
				doc.Set(k, []byte(value))
			}
			at := slices.IndexFunc(want, func(m member) bool { return m.key == k })
			if at >= 0 && at < original {
				want[at].value = value
				continue
			}
			if at >= 0 {
				want = slices.Delete(want, at, at+1)
			}
			want = append(want, member{k, value})
		}
		want = slices.DeleteFunc(want, func(m member) bool { return m.value == "" })

		edited := bytes.Join(doc.AppendPieces(nil), nil)
		if !libraryValid(edited) {
			t.Fatalf("not JSON: %s", edited)
		}
		if err := doc.Parse(edited); err != nil {
			t.Fatal(err)
		}
		var got []member
		for _, m := range doc.Members {
			got = append(got, member{string(m.Key), string(m.Value)})
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestParseRefuses(t *testing.T) {
	var many []string
	for i := range MaxMembers + 1 {
		many = append(many, fmt.Sprintf(`"k%d":0`, i))
	}
	for text, want := range map[string]string{
		`[]`:                                "does not start with '{'",
		`{"a":1,"\u0061":2}`:                `"a" is repeated`,
		`{"a":"b`:                           "ends after 7 bytes",
		`{"a":1,}`:                          "a quoted key at byte 7",
		`{} {}`:                             "the end of the text at byte 3",
		`{"a":` + strings.Repeat("[", 2000): "more than 256 levels",
		"{" + strings.Join(many, ",") + "}": "more than 256 top-level keys",
	} {
		var doc Document
		if err := doc.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		open, close string
		next        func() string
	}{
		"prose":  {`"`, `"`, func() string { return strings.Repeat("word ", random.IntN(40)) + `\n` }},
		"quoted": {`"`, `"`, func() string { return `\"` + strings.Repeat("k", random.IntN(12)) + `\":` }},
		"vector": {`[`, `0]`, func() string { return fmt.Sprint(float32(random.NormFloat64()/32), ",") }},
	} {
		data := []byte(c.open)
		for len(data) < 256<<10 {
			data = append(data, c.next()...)
		}
		data = append(data, c.close...)
		for scanner, check := range map[string]func([]byte) bool{"jsonscan": valid, "jsontext": libraryValid} {
			b.Run(name+"/"+scanner, func(b *testing.B) {
				b.SetBytes(int64(len(data)))
				for b.Loop() {
					check(data)
				}
			})
		}
	}
}
