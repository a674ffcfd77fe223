package wire

import (
	"bytes"

	"fitgate/internal/jsonscan"
)

// Part says what an event, or a whole answer, turned out to be.
type Part uint8

// The parts.
const (
	// Filler opens or closes something and proves no progress.
	Filler Part = iota
	// Output holds something generated, or a reason for finishing.
	Output
	// UsageOnly is the chunk that stream_options.include_usage asks for.
	UsageOnly
	// End is the route's last event, or a complete whole answer.
	End
	// Failure is an error object.
	Failure
	// Aborted is an answer that the engine gave up on.
	Aborted
	// Unfinished claims to be the end, but no reason for finishing came.
	Unfinished
	// Broken is not valid JSON of the route's shape.
	Broken
)

// Usage counts an answer's tokens.
type Usage struct{ Prompt, Completion int }

// maxChoices bounds the memory that an answer's indexes can claim.
const maxChoices = 1 << 16

// Answer follows one answer, whole or streamed, to learn whether it is complete.
type Answer struct {
	Usage Usage
	// Model is the name in the last text read, and lasts as long as that text.
	Model []byte
	// ToolCall reports whether a chat answer, or any whole one, called a tool.
	ToolCall bool
	// Capped reports whether the answer says that it stopped at its length limit.
	Capped bool

	route    Route
	expected int // choices
	choices  []choiceState
	open     int
	finished int
	sequence int // the next sequence_number of a responses stream
}

type choiceState uint8

const (
	unseen choiceState = iota
	open
	finished
)

// Reset prepares for the answer to r.
func (a *Answer) Reset(r *Request) {
	*a = Answer{route: r.Route, expected: r.Choices(), choices: a.choices[:0]}
}

// Finished reports whether every choice that was asked for has its reason for
// finishing, so that only usage and the closing event can follow.
func (a *Answer) Finished() bool { return a.open == 0 && a.finished >= a.expected }

// Event reads the next event of a stream.
func (a *Answer) Event(e Event) Part {
	if string(e.Name) == "error" {
		return Failure
	}
	if string(e.Data) == "[DONE]" {
		return a.end()
	}
	f := a.read(e.Data)
	if len(f.kind) == 0 {
		f.kind = e.Name
	}
	switch {
	case f.verdict != Filler:
		return f.verdict
	case string(f.kind) == "error", string(f.kind) == "response.failed":
		return Failure
	case string(f.kind) == "response.completed", string(f.kind) == "response.incomplete":
		a.advance(0, true)
		return End
	case string(f.kind) == "message_stop":
		return a.end()
	case f.output:
		return Output
	case f.usage && f.choices == 0 && (a.route == Chat || a.route == Completions):
		return UsageOnly
	}
	return Filler
}

// Whole reads an answer that was not streamed. It returns End or a fault.
func (a *Answer) Whole(body []byte) Part {
	if a.route == Rerank && bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		// llama.cpp answers Text Embeddings Inference's form of the request with a bare list.
		s := jsonscan.New(body)
		if s.Value(); s.Finish() == nil {
			return End
		}
	}
	switch f := a.read(body); {
	case f.verdict != Filler:
		return f.verdict
	case !f.payload:
		return Broken
	case f.underway:
		return Unfinished
	case a.route.Generates() && a.route != Responses:
		return a.end()
	}
	return End
}

// end judges the engine's claim that the answer is over. Fewer choices than
// were asked for is the engine's way of ignoring "n", not a cut.
func (a *Answer) end() Part {
	if a.open > 0 || a.finished == 0 {
		return Unfinished
	}
	return End
}

// findings are what one JSON text held.
type findings struct {
	verdict  Part // Failure, Aborted, Broken, or Filler for none
	kind     []byte
	choices  int
	output   bool
	usage    bool
	underway bool // a response that says it is not done
	payload  bool // the member that a whole answer cannot lack
}

func (a *Answer) read(text []byte) (f findings) {
	a.Model = nil
	s := jsonscan.New(text)
	isObject := s.Peek() == '{'
	a.readObject(&s, &f, true)
	if s.Finish() != nil || !isObject {
		f.verdict = Broken
	}
	return f
}

// readObject serves every route, since no key means two things across them.
// It also reads the "response" and "message" that named events wrap.
func (a *Answer) readObject(s *jsonscan.Scanner, f *findings, top bool) {
	for m := s.Object(); m.Next(s); {
		switch string(m.Key) {
		case "choices":
			for items := s.Array(); items.Next(s); f.choices++ {
				a.readChoice(s, f)
			}
			f.payload = f.choices > 0
		case "model":
			a.Model = jsonscan.Text(s.Value())
		case "usage", "timings":
			f.usage = a.readUsage(s) || f.usage
		case "error":
			if !jsonscan.Empty(s.Value()) {
				f.verdict = Failure
			}
		case "object":
			if string(s.Value()) == `"error"` { // older vLLM, SGLang
				f.verdict = Failure
			}
		case "type":
			if top {
				f.kind = jsonscan.Text(s.Value())
			}
		case "response", "message", "delta":
			if s.Peek() == '"' {
				f.output = f.output || (string(m.Key) == "delta" && !jsonscan.Empty(s.Value()))
			} else if top {
				a.readObject(s, f, false)
			}
		case "text", "thinking", "partial_json": // of a messages delta
			f.output = f.output || (a.route == Messages && !jsonscan.Empty(s.Value()))
		case "status":
			status := string(s.Value())
			f.underway = status == `"in_progress"` || status == `"queued"`
			if (status == `"failed"` || status == `"cancelled"`) && f.verdict == Filler {
				f.verdict = Aborted
			}
		case "stop_reason":
			if a.route == Messages {
				a.readFinish(0, s.Value(), f)
			}
		case "sequence_number":
			a.sequence = jsonscan.Count(s.Value()) + 1
		case "output", "content":
			f.payload = f.payload || a.route == Responses || a.route == Messages
			for items := s.Array(); items.Next(s); {
				kind := jsonscan.Get(s.Value(), "type")
				a.ToolCall = a.ToolCall || string(kind) == `"tool_use"` || bytes.HasSuffix(kind, []byte(`_call"`))
			}
		case "data", "results":
			f.payload = !a.route.Generates() && s.Peek() == '['
		}
	}
}

func (a *Answer) readChoice(s *jsonscan.Scanner, f *findings) {
	index := f.choices
	var reason []byte
	output := false
	for m := s.Object(); m.Next(s); {
		switch string(m.Key) {
		case "index":
			index = jsonscan.Count(s.Value())
		case "finish_reason":
			reason = s.Value()
		case "text":
			output = !jsonscan.Empty(s.Value())
		case "delta", "message":
			for field := s.Object(); field.Next(s); {
				if string(field.Key) != "role" && !jsonscan.Empty(s.Value()) {
					output = true
					a.ToolCall = a.ToolCall || string(field.Key) == "tool_calls"
				}
			}
		}
	}
	if index >= maxChoices {
		f.verdict = Broken
		return
	}
	a.advance(index, false)
	a.readFinish(index, reason, f)
	f.output = f.output || output
}

func (a *Answer) readFinish(index int, reason []byte, f *findings) {
	switch {
	case jsonscan.Empty(reason):
	case string(reason) == `"abort"` || string(reason) == `"error"`:
		if f.verdict == Filler {
			f.verdict = Aborted
		}
	default:
		a.advance(index, true)
		a.Capped = a.Capped || string(reason) == `"length"` || string(reason) == `"max_tokens"`
		f.output = true
	}
}

func (a *Answer) advance(index int, finish bool) {
	for len(a.choices) <= index {
		a.choices = append(a.choices, unseen)
	}
	state := &a.choices[index]
	if *state == unseen {
		*state = open
		a.open++
	}
	if finish && *state == open {
		*state = finished
		a.open--
		a.finished++
	}
}

// readUsage takes the counts of any route's "usage" or of llama.cpp's
// "timings". A stream may repeat them as they grow.
func (a *Answer) readUsage(s *jsonscan.Scanner) (present bool) {
	prompt := 0
	for m := s.Object(); m.Next(s); present = true {
		switch string(m.Key) {
		case "prompt_tokens", "input_tokens", "cache_read_input_tokens", "prompt_n", "cache_n":
			prompt += jsonscan.Count(s.Value())
		case "completion_tokens", "output_tokens", "predicted_n":
			a.Usage.Completion = max(a.Usage.Completion, jsonscan.Count(s.Value()))
		}
	}
	a.Usage.Prompt = max(a.Usage.Prompt, prompt)
	return present
}

// AppendEnd appends the event that closes a finished stream whose engine left it out.
func (a *Answer) AppendEnd(dst []byte) []byte {
	if a.route == Messages {
		return Event{Name: []byte("message_stop"), Data: []byte(`{"type":"message_stop"}`)}.Append(dst)
	}
	return Event{Data: []byte("[DONE]")}.Append(dst)
}
