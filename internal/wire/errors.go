package wire

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/jsonscan"
)

// Error is a failure as a client is told it.
type Error struct {
	Status  int
	Code    string
	Message string
}

type errorObject struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

// errorEnvelope satisfies both SDK families: OpenAI's look for "error", and
// Anthropic's for "type". The other members are those of a responses event.
type errorEnvelope struct {
	Type     string      `json:"type,omitempty"`
	Code     string      `json:"code,omitempty"`
	Message  string      `json:"message,omitempty"`
	Sequence *int        `json:"sequence_number,omitempty"`
	Error    errorObject `json:"error"`
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:    "authentication_error",
	http.StatusForbidden:       "permission_error",
	http.StatusNotFound:        "not_found_error",
	http.StatusTooManyRequests: "rate_limit_error",
}

func (e Error) envelope(route Route) errorEnvelope {
	kind := "invalid_request_error"
	if e.Status >= http.StatusInternalServerError {
		kind = "api_error"
	}
	envelope := errorEnvelope{Error: errorObject{Message: e.Message, Type: cmp.Or(errorTypes[e.Status], kind), Code: e.Code}}
	if route == Messages {
		envelope.Type = "error"
	}
	return envelope
}

func (e errorEnvelope) encode() []byte {
	text, _ := json.Marshal(e, jsontext.AllowInvalidUTF8(true)) // strings and numbers cannot fail
	return text
}

// Body returns the error as the body of an HTTP answer.
func (e Error) Body(route Route) []byte { return e.envelope(route).encode() }

// AppendError appends the event that ends a failed stream. The official SDKs raise it.
func (a *Answer) AppendError(dst []byte, route Route, e Error) []byte {
	envelope := e.envelope(route)
	if route == Responses {
		envelope.Type, envelope.Code, envelope.Message, envelope.Sequence = "error", e.Code, e.Message, &a.sequence
	}
	return Event{Name: []byte(envelope.Type), Data: envelope.encode()}.Append(dst)
}

// EngineError is what could be read from an engine's error body or event.
type EngineError struct {
	// Status is the HTTP status that the body itself gives, or 0.
	Status int
	// Label is the body's type and code, where they are words.
	Label   string
	Message string
	// Standard reports whether the body has OpenAI's shape.
	Standard bool
}

// maxPlainError cuts the message made from a body that is not JSON, such as a proxy's HTML page.
const maxPlainError = 500

// ReadEngineError reads any of the shapes in which servers report an error.
func ReadEngineError(body []byte) (e EngineError) {
	object := bytes.TrimSpace(body)
	if !jsontext.Value(object).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return EngineError{Message: string(object[:min(len(object), maxPlainError)])}
	}
	if inner := jsonscan.Get(object, "error"); !jsonscan.Empty(inner) {
		object = inner
		e.Standard = jsonscan.Text(jsonscan.Get(inner, "message")) != nil
	} else if inner = jsonscan.Get(object, "response", "error"); !jsonscan.Empty(inner) {
		object = inner
	}
	code := jsonscan.Get(object, "code")
	if status := max(jsonscan.Count(code), jsonscan.Count(jsonscan.Text(code))); status >= 400 && status < 600 {
		e.Status = status
	}
	e.Label = strings.TrimSpace(string(jsonscan.Text(jsonscan.Get(object, "type"))) + " " + string(jsonscan.Text(code)))
	e.Message = cmp.Or(
		string(jsonscan.Text(object)),
		string(jsonscan.Text(jsonscan.Get(object, "message"))),
		string(jsonscan.Text(jsonscan.Get(object, "detail"))),
		string(object[:min(len(object), maxPlainError)]),
	)
	return e
}
