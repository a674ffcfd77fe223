package gateway

import (
	"strconv"
	"time"

	"fitgate/internal/jsonscan"
)

// logAccess writes the call's line. It is put together by hand because log/slog
// would cost as much as the rest of the request. No prompt or answer goes into it.
func (c *call) logAccess(elapsed time.Duration) {
	profile, backend := c.labels()
	line := append(c.logLine[:0], `{"time":"`...)
	line = c.started.UTC().Truncate(time.Millisecond).AppendFormat(line, time.RFC3339Nano)
	line = append(line, `","level":"INFO","msg":"request","id":`...)
	line = jsonscan.AppendQuote(line, c.id)
	line = appendText(line, "client", c.conn.remote)
	if c.key != nil && c.key != anyone {
		line = appendText(line, "key", c.key.name)
	}
	if c.routed {
		line = appendText(line, "route", c.request.Route.String())
	}
	line = appendText(line, "profile", profile)
	line = appendText(line, "backend", backend)
	line = appendText(line, "outcome", c.result.outcome.String())
	line = appendNumber(line, "status", c.status)
	line = appendNumber(line, "attempts", c.attempts)
	line = appendMilliseconds(line, "duration_ms", elapsed)
	if c.firstToken > 0 {
		line = appendMilliseconds(line, "first_token_ms", c.firstToken)
	}
	if usage := c.usage(); usage.Prompt+usage.Completion > 0 {
		line = appendNumber(line, "prompt_tokens", usage.Prompt)
		line = appendNumber(line, "completion_tokens", usage.Completion)
	}
	if len(c.failures) > 0 {
		line = append(append(append(line, `,"failures":[`...), c.failures...), ']')
	}
	c.logLine = append(line, "}\n"...)
	_, _ = c.gateway.logs.Write(c.logLine) // the queue never fails
}

func appendFailure(list []byte, r *result) []byte {
	if len(list) > 0 {
		list = append(list, ',')
	}
	list = jsonscan.AppendQuote(append(list, `{"backend":`...), r.backend.name)
	list = appendText(list, "outcome", r.outcome.String())
	if r.detail != "" {
		list = appendText(list, "detail", r.detail)
	}
	return append(list, '}')
}

func appendName(line []byte, name string) []byte {
	return append(append(append(line, `,"`...), name...), `":`...)
}

func appendText(line []byte, name, text string) []byte {
	return jsonscan.AppendQuote(appendName(line, name), text)
}

func appendNumber(line []byte, name string, n int) []byte {
	return strconv.AppendInt(appendName(line, name), int64(n), 10)
}

func appendMilliseconds(line []byte, name string, d time.Duration) []byte {
	return strconv.AppendFloat(appendName(line, name), float64(d.Microseconds())/1000, 'f', -1, 64)
}
