package gateway

import (
	"net/http"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

// An outcome is the one named way in which an attempt or a request ended.
type outcome uint8

const (
	// pending is an attempt whose stream has begun and not yet ended.
	pending outcome = iota
	answered
	clientError
	clientGone
	shutdown
	contextLength
	unsupported
	toolIgnored
	busy
	slow
	timedOut
	unreachable
	unavailable
	engineError
	cut
	malformed
	modelMissing
	backendAuth

	// The gateway's own refusals, for which no attempt is made.
	noBackend
	unauthorized
	forbidden
	unknownModel
	unknownRoute
	internalError
	outcomeCount
)

// step is what a request may do after an attempt that sent the client nothing.
type step uint8

const (
	stop      step = iota
	elsewhere      // try another backend
	retry          // the same, and when none is left, this one once more
)

// mark is what an outcome tells the backend's breaker.
type mark uint8

const (
	neutral mark = iota
	success
	failure
)

// outcomes is the one table of what each outcome leads to. The name is its
// label in metrics and logs. The status and message are what a client is told
// when the engine gave none that can be passed on.
var outcomes = [outcomeCount]struct {
	name    string
	next    step
	breaker mark
	status  int
	message string
}{
	answered:      {"ok", stop, success, http.StatusOK, ""},
	clientError:   {"client_error", stop, neutral, http.StatusBadRequest, "refused the request"},
	clientGone:    {"client_gone", stop, neutral, statusClientGone, "was left by the client"},
	shutdown:      {"shutdown", stop, neutral, http.StatusServiceUnavailable, "had not finished when the gateway shut down"},
	contextLength: {"context_length_exceeded", elsewhere, neutral, http.StatusBadRequest, "has no room for the prompt"},
	unsupported:   {"unsupported", elsewhere, neutral, http.StatusBadRequest, "does not serve this route"},
	toolIgnored:   {"tool_choice_ignored", elsewhere, success, http.StatusOK, ""},
	busy:          {"busy", retry, neutral, http.StatusServiceUnavailable, "is too busy"},
	slow:          {"slow", elsewhere, neutral, http.StatusGatewayTimeout, "is working, but too slowly"},
	timedOut:      {"timeout", elsewhere, failure, http.StatusGatewayTimeout, "timed out"},
	unreachable:   {"unreachable", retry, failure, http.StatusServiceUnavailable, "cannot be reached"},
	unavailable:   {"unavailable", retry, failure, http.StatusServiceUnavailable, "is unavailable"},
	engineError:   {"engine_error", retry, failure, http.StatusBadGateway, "failed"},
	cut:           {"cut", retry, failure, http.StatusBadGateway, "broke off before its answer was complete"},
	malformed:     {"malformed", retry, failure, http.StatusBadGateway, "sent an answer that cannot be read"},
	modelMissing:  {"model_missing", elsewhere, failure, http.StatusServiceUnavailable, "does not have its model"},
	backendAuth:   {"backend_auth", elsewhere, failure, http.StatusBadGateway, "refused the gateway's credentials; check its api_key"},

	noBackend:     {name: "no_backend", next: elsewhere, status: http.StatusServiceUnavailable},
	unauthorized:  {name: "invalid_api_key", status: http.StatusUnauthorized},
	forbidden:     {name: "forbidden", status: http.StatusForbidden},
	unknownModel:  {name: "model_not_found", status: http.StatusNotFound},
	unknownRoute:  {name: "route_not_found", status: http.StatusNotFound},
	internalError: {name: "internal_error", status: http.StatusInternalServerError},
}

// statusClientGone is nginx's convention. It is logged, and no one is left to receive it.
const statusClientGone = 499

func (o outcome) String() string { return outcomes[o].name }

var outcomeOfFault = map[engine.Fault]outcome{
	engine.Crashed:       engineError,
	engine.Unavailable:   unavailable,
	engine.Busy:          busy,
	engine.ClientMistake: clientError,
	engine.Overflow:      contextLength,
	engine.Unsupported:   unsupported,
	engine.NoRoute:       unsupported,
	engine.NoModel:       modelMissing,
	engine.KeyRefused:    backendAuth,
}

// A result is an outcome with what the client and the operator are told of it.
type result struct {
	outcome outcome
	// backend is nil for the gateway's own refusals.
	backend *backend
	// status and message are set where they differ from the table's.
	status  int
	message string
	// body is the engine's own, where it can be passed on as it is.
	body       []byte
	retryAfter time.Duration
	// usage is that of the answer in body.
	usage wire.Usage
	// detail is for the log and status. It never holds text from a prompt or an answer.
	detail string
	// lacksRoute marks an unsupported outcome that any request on the route would meet.
	lacksRoute bool
}
