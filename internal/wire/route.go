// Package wire knows the OpenAI and Anthropic formats: the routes, what a
// request asks for, and whether an answer is whole.
package wire

// Route is one of the requests that an engine may be sent.
type Route uint8

// The routes. Engines have others, which manage the engine and are never forwarded.
const (
	Chat Route = iota
	Completions
	Responses
	Messages
	Embeddings
	Rerank
	RouteCount
)

var routes = [RouteCount]struct{ name, path, outputCap string }{
	Chat:        {"chat", "/v1/chat/completions", "max_tokens"},
	Completions: {"completions", "/v1/completions", "max_tokens"},
	Responses:   {"responses", "/v1/responses", "max_output_tokens"},
	Messages:    {"messages", "/v1/messages", "max_tokens"},
	Embeddings:  {"embeddings", "/v1/embeddings", ""},
	Rerank:      {"rerank", "/v1/rerank", ""},
}

// RouteFor finds the route at a path that has had its /v1 removed.
func RouteFor(path []byte) (Route, bool) {
	for r := range RouteCount {
		if string(path) == routes[r].path[len("/v1"):] {
			return r, true
		}
	}
	return 0, false
}

func (r Route) String() string { return routes[r].name }

// Path is where an engine serves the route.
func (r Route) Path() string { return routes[r].path }

// Generates reports whether the route produces text, and so can stream.
func (r Route) Generates() bool { return r.OutputCap() != "" }

// OutputCap is the key that limits an answer's length on every engine.
func (r Route) OutputCap() string { return routes[r].outputCap }
