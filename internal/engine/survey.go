// Package engine holds what differs between vLLM, llama.cpp and Ollama: how
// each is recognised, which form of a request it honours, and what its errors mean.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/wire"
)

// Kind is an engine's family.
type Kind string

// The kinds. Generic is any other server that speaks OpenAI's API.
const (
	VLLM     Kind = "vllm"
	LlamaCpp Kind = "llama.cpp"
	Ollama   Kind = "ollama"
	Generic  Kind = "generic"
	// Gateway is fitgate itself, which discovery must not offer as a backend.
	Gateway Kind = "fitgate"
)

// Serves reports whether the engine can have the route at all.
func (k Kind) Serves(route wire.Route) bool { return k != Ollama || route != wire.Rerank }

// Survey is what an address says about itself.
type Survey struct {
	Kind    Kind
	Version string
	// Loading is set while llama.cpp reads its model and can serve nothing.
	Loading bool
	// Listed reports whether the server gave a list of models, even an empty one.
	Listed bool
	// RequestID is the X-Request-Id of a Gateway's answer, by which one can recognise itself.
	RequestID string
	Models    []Model
}

// Model is one model of a Survey.
type Model struct {
	ID      string
	Aliases []string
	// Context is the room for one request, in tokens; 0 is unknown.
	Context int
	// Dimensions is the length of llama.cpp's embeddings; 0 is unknown.
	Dimensions int
	// Unloaded is set when the next request must wait for the model to load.
	Unloaded bool
	// Remote is set when Ollama would send the prompt to another machine.
	Remote bool

	// The rest is known only for Ollama.
	Digest       string
	MaxContext   int
	Capabilities []string
	// Preamble is the size in bytes of what the model adds to every prompt.
	Preamble int
}

// Lacks reports whether the model is known not to have one of Ollama's capabilities.
func (m *Model) Lacks(capability string) bool {
	return len(m.Capabilities) > 0 && !slices.Contains(m.Capabilities, capability)
}

// Find returns the model that a config's name means, or nil. An empty name means the only model.
func (s *Survey) Find(name string) *Model {
	if name == "" {
		if len(s.Models) == 1 {
			return &s.Models[0]
		}
		return nil
	}
	at := slices.IndexFunc(s.Models, func(m Model) bool { return m.ID == name || slices.Contains(m.Aliases, name) })
	if at < 0 {
		at = slices.IndexFunc(s.Models, func(m Model) bool { return s.Kind.plainName(m.ID) == s.Kind.plainName(name) })
	}
	if at < 0 {
		return nil
	}
	return &s.Models[at]
}

// plainName drops what people leave out when they name a model.
func (k Kind) plainName(name string) string {
	name = strings.ToLower(name)
	switch {
	case k == Ollama:
		return strings.TrimSuffix(name, ":latest")
	case k == LlamaCpp && strings.HasSuffix(name, ".gguf"):
		return strings.TrimSuffix(path.Base(name), ".gguf")
	}
	return name
}

// Ways in which a server that is up can fail to say what it is.
var (
	ErrUnavailable = errors.New("the server is unavailable")
	ErrNoAnswer    = errors.New("the server failed to describe itself")
)

// Surveyor asks one address what it is. None of its requests loads a model,
// wakes a sleeping server or waits on the inference loop.
type Surveyor struct {
	Client *http.Client
	// BaseURL has no /v1.
	BaseURL string
	APIKey  string
}

type modelList struct {
	Data []struct {
		ID          string   `json:"id"`
		Aliases     []string `json:"aliases"`
		OwnedBy     string   `json:"owned_by"`
		MaxModelLen int      `json:"max_model_len"`
		Meta        struct {
			Context    int `json:"n_ctx"`
			Dimensions int `json:"n_embd"`
		} `json:"meta"`
		Status jsontext.Value `json:"status"`
	} `json:"data"`
}

// Survey asks afresh. The last survey, which may be nil, saves asking again
// for what cannot have changed.
func (s Surveyor) Survey(ctx context.Context, last *Survey) (*Survey, error) {
	if last == nil {
		last = &Survey{}
	}
	if last.Kind == Ollama {
		if survey, err := s.surveyOllama(ctx, last); survey != nil || err != nil {
			return survey, err
		}
	}
	var list modelList
	reply, err := s.ask(ctx, "/v1/models", nil, &list)
	if err != nil {
		return nil, err
	}
	survey := &Survey{Kind: Generic}
	switch server := Kind(reply.header.Get("Server")); server {
	case LlamaCpp:
		survey.Kind = server
	case Gateway:
		survey.Kind, survey.RequestID = server, reply.header.Get("X-Request-Id")
	}
	if reply.status == http.StatusServiceUnavailable && bytes.Contains(reply.body, []byte("Loading model")) {
		return &Survey{Kind: LlamaCpp, Loading: true}, nil
	}
	if err := reply.failure(); err != nil {
		return nil, err
	}
	for _, m := range list.Data {
		if m.ID == "" {
			continue
		}
		survey.Kind = cmp.Or(owners[m.OwnedBy], survey.Kind)
		survey.Listed = true
		survey.Models = append(survey.Models, Model{
			ID: m.ID, Aliases: m.Aliases, Context: cmp.Or(m.MaxModelLen, m.Meta.Context), Dimensions: m.Meta.Dimensions,
			Unloaded: bytes.Contains(m.Status, []byte(`"unloaded"`)) || bytes.Contains(m.Status, []byte(`"loading"`)) ||
				bytes.Contains(m.Status, []byte(`"sleeping"`)),
		})
	}
	switch {
	case survey.Kind == LlamaCpp:
		s.addLlamaProps(ctx, survey)
	case survey.Kind == VLLM:
		survey.Version, _ = s.version(ctx, "/version")
	case survey.Kind == Generic && last.Kind != Ollama:
		if ollama, err := s.surveyOllama(ctx, last); ollama != nil || (err != nil && survey.Listed && looksLikeOllama(survey)) {
			return ollama, err
		}
	}
	return survey, nil
}

var owners = map[string]Kind{"vllm": VLLM, "llamacpp": LlamaCpp}

// addLlamaProps adds the build, and the context where the list did not give it.
func (s Surveyor) addLlamaProps(ctx context.Context, survey *Survey) {
	for i := range survey.Models {
		m := &survey.Models[i]
		if m.Unloaded { // asking a router about it would load it
			continue
		}
		var props struct {
			Build    string `json:"build_info"`
			Settings struct {
				Context int `json:"n_ctx"`
			} `json:"default_generation_settings"`
		}
		// These are extras: without them the list still stands.
		_, _ = s.ask(ctx, "/props?autoload=false&model="+url.QueryEscape(m.ID), nil, &props)
		survey.Version, m.Context = cmp.Or(props.Build, survey.Version), cmp.Or(m.Context, props.Settings.Context)
	}
}

func (s Surveyor) version(ctx context.Context, path string) (string, error) {
	var answer struct {
		Version string `json:"version"`
	}
	reply, err := s.ask(ctx, path, nil, &answer)
	return answer.Version, cmp.Or(err, reply.failure())
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// failure tells a server in trouble from one that merely lacks the route.
func (r reply) failure() error {
	switch {
	case r.status == http.StatusTooManyRequests || r.status > http.StatusNotImplemented:
		return ErrUnavailable
	case r.status == http.StatusInternalServerError:
		return ErrNoAnswer
	}
	return nil
}

const maxSurveyBody = 16 << 20

// ask sends a GET, or a POST if there is a body. Whatever of a 200 answer fits
// out is decoded into it: an unknown server may answer anything.
func (s Surveyor) ask(ctx context.Context, path string, body []byte, out any) (reply, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, s.BaseURL+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if s.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+s.APIKey)
	}
	resp, err := s.Client.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	r := reply{status: resp.StatusCode, header: resp.Header}
	if r.body, err = io.ReadAll(io.LimitReader(resp.Body, maxSurveyBody)); err != nil {
		return reply{}, err
	}
	if r.status == http.StatusOK {
		_ = json.Unmarshal(r.body, out, jsontext.AllowInvalidUTF8(true))
	}
	return r, nil
}
