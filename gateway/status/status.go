// Package status is the report that a running gateway gives of itself, and the client that reads it.
package status

// Path is where the gateway serves its Report.
const Path = "/fitgate/status"

// Report is the state of a running gateway.
type Report struct {
	Backends map[string]Backend `json:"backends"`
	Profiles map[string]Profile `json:"profiles"`
	// Nodes is empty: the gateway has no GPU readings.
	Nodes    struct{} `json:"nodes"`
	Draining bool     `json:"draining"`
	// ReloadError says why the config on disk is not the one in use.
	ReloadError string `json:"reload_error,omitzero"`
}

// Backend says whether a backend gets traffic, and if not, why.
type Backend struct {
	Serving bool   `json:"serving"`
	Reason  string `json:"reason"`
	URL     string `json:"url"`
	Engine  string `json:"engine,omitzero"`
	Version string `json:"version,omitzero"`
	Model   string `json:"model,omitzero"`
	// ContextLength is known for an Ollama model only while it is loaded.
	ContextLength int `json:"context_length,omitzero"`
	// MaxContextLength is the most that an Ollama model could be given.
	MaxContextLength int    `json:"max_context_length,omitzero"`
	Breaker          string `json:"breaker"`
	InFlight         int64  `json:"in_flight"`
}

// Profile says whether a profile has any backend that is serving.
type Profile struct {
	Serving  bool     `json:"serving"`
	Backends []string `json:"backends"`
	Fallback []string `json:"fallback"`
}
