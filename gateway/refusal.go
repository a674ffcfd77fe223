package gateway

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"fitgate/internal/engine"
	"fitgate/internal/wire"
)

const (
	maxErrorBody = 1 << 20
	// errorBodyWait is how long an error's body may lag behind its status.
	errorBodyWait = 2 * time.Second
	// minSecret spares placeholder keys such as "none" from being blanked out of messages.
	minSecret = 6
)

// readRefusal reads an answer whose status is not 200.
func (a *attempt) readRefusal(status int) result {
	if status < http.StatusBadRequest {
		return result{outcome: malformed, detail: fmt.Sprintf("HTTP %d; if that is a redirect, put its target in url", status)}
	}
	a.finishWithin(errorBodyWait)
	// The status stands even if the body is cut or endless.
	a.out, _ = a.exchange.ReadAll(a.out[:0], maxErrorBody)
	a.closeBy = time.Time{}
	r := a.diagnose(status, a.out)
	r.retryAfter = parseRetryAfter(string(a.exchange.Header.Peek("Retry-After")))
	return r
}

// faulty names the outcome of an event or a whole answer that came under a 200 and is no success.
func (a *attempt) faulty(part wire.Part, text []byte) result {
	switch part {
	case wire.Failure:
		return a.diagnose(0, text)
	case wire.Aborted:
		return result{outcome: cut, detail: "the engine aborted the request"}
	case wire.Unfinished:
		return result{outcome: cut, detail: "no finish reason"}
	}
	return result{outcome: malformed, detail: "not valid JSON of the route's shape"}
}

// diagnose reads an engine's error. Status 0 means that it came under a 200.
func (a *attempt) diagnose(status int, body []byte) result {
	if secret := a.backend.site.apiKey; len(secret) >= minSecret {
		body = bytes.ReplaceAll(body, []byte(secret), []byte(secret.String()))
	}
	said := wire.ReadEngineError(body)
	if status == 0 {
		status = engine.StatusOf(said)
	}
	fault, phrase := engine.Diagnose(status, said)
	r := result{outcome: outcomeOfFault[fault], detail: "HTTP " + strconv.Itoa(status), lacksRoute: fault == engine.NoRoute}
	if phrase != "" {
		r.detail += ": " + phrase
	}
	switch fault {
	case engine.KeyRefused, engine.NoModel:
		return r // the gateway's trouble, and not for the client to read
	case engine.NoRoute:
		r.message = fmt.Sprintf("backend %s does not serve %s: %s", a.backend.name, a.request.Route.Path(), said.Message)
		return r
	}
	r.message = said.Message
	// A client's mistake that the engine called its own gets the table's status,
	// or the SDKs would retry it.
	if status < http.StatusInternalServerError || outcomes[r.outcome].status >= http.StatusInternalServerError {
		if r.status = status; said.Standard {
			r.body = bytes.Clone(body)
		}
	}
	return r
}

func parseRetryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 86400) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
