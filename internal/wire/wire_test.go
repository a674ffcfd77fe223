package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// pieces is a reader whose reads fall where a test says.
type pieces struct {
	text  []byte
	sizes []int
	turn  int
}

func (p *pieces) Read(dst []byte) (int, error) {
	if len(p.text) == 0 {
		return 0, io.EOF
	}
	p.turn++
	n := copy(dst[:min(len(dst), p.sizes[p.turn%len(p.sizes)])], p.text)
	p.text = p.text[n:]
	return n, nil
}

func readEvents(text string, sizes []int) (events []string, err error) {
	var e Events
	source := &pieces{text: []byte(text), sizes: sizes}
	for readErr := error(nil); readErr == nil; {
		readErr = e.Fill(source)
		for {
			event, ok, err := e.Next()
			if err != nil {
				return events, err
			}
			if !ok {
				break
			}
			events = append(events, string(event.Append(nil)))
		}
	}
	return events, nil
}

var readSizes = rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 7, 100, 1 << 20}), 1, 5)

func TestEventsAreTheSameHoweverWrittenAndRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		end := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line end")
		colon := rapid.SampledFrom([]string{":", ": "}).Draw(t, "colon")
		text := rapid.SampledFrom([]string{"", "\uFEFF"}).Draw(t, "start")
		var want []string
		for range rapid.IntRange(1, 6).Draw(t, "events") {
			text += rapid.SampledFrom([]string{"", end, ": ping" + end + end, "id: 7" + end}).Draw(t, "noise")
			plain := ""
			if rapid.Bool().Draw(t, "named") {
				text, plain = text+"event"+colon+"name"+end, "event: name\n"
			}
			for _, line := range rapid.SliceOfN(rapid.SampledFrom([]string{"{}", "a: b", strings.Repeat("é", 3000)}), 1, 3).Draw(t, "lines") {
				text, plain = text+"data"+colon+line+end, plain+"data: "+line+"\n"
			}
			text, want = text+end, append(want, plain+"\n")
		}
		if rapid.Bool().Draw(t, "no last blank line") {
			text = strings.TrimSuffix(text, end)
		}
		if got, err := readEvents(text, readSizes.Draw(t, "reads")); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestRubbishReadsTheSameInAnyPieces(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"data:", "event:", "error:", ":", "\n", "\n\n", "\r", " ", "x"})).Draw(t, "text"), "")
		want, wantErr := readEvents(text, []int{1 << 20})
		if got, err := readEvents(text, readSizes.Draw(t, "reads")); !errors.Is(err, wantErr) || !slices.Equal(got, want) {
			t.Fatalf("got %q, %v; want %q, %v", got, err, want, wantErr)
		}
	})
}

func parse(t testing.TB, route Route, members string) *Request {
	t.Helper()
	var r Request
	if err := r.Parse(route, []byte(`{"model":"m",`+members+`}`)); err != nil {
		t.Fatal(err)
	}
	return &r
}

func TestWholeAnswers(t *testing.T) {
	for _, c := range []struct {
		route Route
		body  string
		part  Part
		usage Usage
	}{
		{Chat, `{"choices":[{"finish_reason":"length"}],"timings":{"cache_n":3,"prompt_n":1,"predicted_n":2}}`, End, Usage{4, 2}},
		{Chat, `{"choices":[{"finish_reason":"stop"},{"finish_reason":null}]}`, Unfinished, Usage{}},
		{Chat, `{"choices":[{"index":99999999,"finish_reason":"stop"}]}`, Broken, Usage{}},
		{Chat, `{"choices":[]}`, Broken, Usage{}},
		{Chat, `{"object":"error","message":"no"}`, Failure, Usage{}},
		{Messages, `{"content":null,"stop_reason":"end_turn","usage":{"cache_read_input_tokens":24,"input_tokens":10,"output_tokens":4}}`, End, Usage{34, 4}},
		{Messages, `{"content":[],"stop_reason":null}`, Unfinished, Usage{}},
		{Responses, `{"status":"incomplete","error":null,"output":[]}`, End, Usage{}},
		{Responses, `{"status":"in_progress","output":[]}`, Unfinished, Usage{}},
		{Responses, `{"status":"cancelled","output":[]}`, Aborted, Usage{}},
		{Embeddings, `{"data":[],"usage":{"prompt_tokens":5}}`, End, Usage{5, 0}},
		{Embeddings, `{"data":null}`, Broken, Usage{}},
		{Rerank, `[{"index":0,"score":1}]`, End, Usage{}},
		{Rerank, `[{"index":0,`, Broken, Usage{}},
	} {
		var a Answer
		a.Reset(parse(t, c.route, `"n":1`))
		if part := a.Whole([]byte(c.body)); part != c.part || a.Usage != c.usage {
			t.Errorf("%s: got part %d, %v; want %d, %v", c.body, part, a.Usage, c.part, c.usage)
		}
	}
}

func TestNoCutOfAnAnswerLooksWhole(t *testing.T) {
	body := []byte(`{"choices":[{"finish_reason":"stop","message":{"content":"a \"b\""}}],"usage":{"prompt_tokens":1}}`)
	for length := range len(body) + 1 {
		var a Answer
		a.Reset(parse(t, Chat, `"n":1`))
		if got := a.Whole(body[:length]) == End; got != (length == len(body)) {
			t.Errorf("%s: whole is %v", body[:length], got)
		}
	}
}

func TestChoicesExpected(t *testing.T) {
	for members, want := range map[string]int{`"n":null`: 1, `"n":3,"prompt":["a","b"]`: 6, `"prompt":[1,2,3]`: 1, `"prompt":[[1],[2]]`: 2} {
		if got := parse(t, Completions, members).Choices(); got != want {
			t.Errorf("%s: got %d, want %d", members, got, want)
		}
	}
}

func TestEngineErrorShapes(t *testing.T) {
	for body, want := range map[string]string{
		`{"error":{"message":"m","type":"t","code":400}}`: "{400 t m true}",
		`{"error":"m"}`: "{0  m false}",
		`{"object":"error","message":"m","code":"503"}`: "{503 503 m false}",
		`{"detail":"m"}`: "{0  m false}",
		`{"response":{"error":{"code":"server_error","message":"m"}}}`: "{0 server_error m false}",
		"404 page not found\n": "{0  404 page not found false}",
	} {
		if got := fmt.Sprint(ReadEngineError([]byte(body))); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
	if got := ReadEngineError(bytes.Repeat([]byte("<p>"), 9000)); len(got.Message) != maxPlainError {
		t.Errorf("a page became a message of %d bytes", len(got.Message))
	}
}
