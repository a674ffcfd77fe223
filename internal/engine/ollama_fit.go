package engine

import (
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// Ollama's /v1 routes cut a long prompt and answer 200, and its token count does
// not show it. Its own routes can be told to refuse instead, so a prompt that
// might not fit is first sent there for one token. The real request then finds
// the prompt in Ollama's cache.

// FitCheck is that first request.
type FitCheck struct {
	Path string
	Body []byte
}

type nativeRequest struct {
	Model    string           `json:"model"`
	Truncate bool             `json:"truncate"`
	Stream   *bool            `json:"stream,omitzero"`
	Options  jsontext.Value   `json:"options,omitzero"`
	Think    jsontext.Value   `json:"think,omitzero"`
	Messages []nativeMessage  `json:"messages,omitzero"`
	Tools    []nativeTool     `json:"tools,omitzero"`
	Prompt   jsontext.Value   `json:"prompt,omitzero"`
	Suffix   jsontext.Value   `json:"suffix,omitzero"`
	Input    []jsontext.Value `json:"input,omitzero"`
}

// specialTokens allows for what a tokenizer puts around a text to embed.
const specialTokens = 8

// SurelyFits reports whether a prompt fits into context tokens even at one token a byte.
func SurelyFits(r *wire.Request, m *Model, context int) bool {
	if r.Route == wire.Embeddings {
		return len(longInputs(r, context)) == 0
	}
	// An image can take many more tokens than it has bytes.
	return promptBytes(r)+max(m.Preamble, builtInPreamble) <= context && !hasImage(r)
}

// LikelyFits is the guess for an Ollama that cannot be asked. Most text has over three bytes a token.
func LikelyFits(r *wire.Request, context int) bool {
	if r.Route == wire.Embeddings {
		return len(longInputs(r, 3*context)) == 0
	}
	return promptBytes(r) <= 3*context
}

// CanCheckFit reports whether an Ollama version is known to honour truncate:false.
func CanCheckFit(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 0 || minor >= 13)
}

func promptBytes(r *wire.Request) (size int) {
	for _, key := range []string{"messages", "prompt", "suffix", "input", "instructions", "system", "tools"} {
		size += len(r.Get(key))
	}
	return size
}

func longInputs(r *wire.Request, room int) (long []jsontext.Value) {
	add := func(input []byte) {
		if len(input)+specialTokens > room && len(jsonscan.Text(input)) > 0 {
			long = append(long, input)
		}
	}
	add(r.Get("input"))
	for input := range jsonscan.Items(r.Get("input")) {
		add(input)
	}
	return long
}

// NewFitCheck builds the check for a prompt that does not surely fit into context tokens.
func NewFitCheck(r *wire.Request, m *Model, context int) (FitCheck, error) {
	native := nativeRequest{Model: m.ID, Stream: new(false), Options: jsontext.Value(`{"num_predict":1}`)}
	path := "/api/chat"
	switch r.Route {
	case wire.Embeddings:
		path, native = "/api/embed", nativeRequest{Model: m.ID, Input: longInputs(r, context)}
	case wire.Completions:
		path, native.Prompt, native.Suffix = "/api/generate", r.Get("prompt"), r.Get("suffix")
	default:
		native.Messages, native.Tools, native.Think = nativeMessages(r), nativeTools(r), nativeThink(r)
	}
	body, err := json.Marshal(native, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))
	return FitCheck{path, body}, err
}

// minRoom is the fewest free tokens with which a prompt counts as fitting. It
// covers small differences between the check's wording and the real request's.
const minRoom = 16

// KeepWithin reads the answer to a FitCheck and reports whether the prompt leaves
// room. It also caps the output at that room, as the other engines do: Ollama
// would go on by dropping the start of the prompt.
func KeepWithin(r *wire.Request, checkAnswer []byte, context int) bool {
	if !r.Route.Generates() {
		return true
	}
	room := context - jsonscan.Count(jsonscan.Get(checkAnswer, "prompt_eval_count"))
	if room < minRoom {
		return false
	}
	if asked := jsonscan.Count(r.Get(r.Route.OutputCap())); asked == 0 || asked > room {
		r.Set(r.Route.OutputCap(), strconv.AppendInt(nil, int64(room), 10))
	}
	return true
}
