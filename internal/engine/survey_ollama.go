package engine

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fitgate/internal/jsonscan"
)

type ollamaList struct {
	Models []struct {
		Name       string `json:"name"`
		Digest     string `json:"digest"`
		RemoteHost string `json:"remote_host"`
		Context    int    `json:"context_length"`
	} `json:"models"`
}

// surveyOllama returns nil and no error for a server that is not Ollama.
func (s Surveyor) surveyOllama(ctx context.Context, last *Survey) (*Survey, error) {
	version, err := s.version(ctx, "/api/version")
	if version == "" {
		return nil, err
	}
	var installed, loaded ollamaList
	reply, err := s.ask(ctx, "/api/tags", nil, &installed)
	if err != nil || reply.status != http.StatusOK {
		return nil, cmp.Or(err, reply.failure())
	}
	// Without this list every model counts as unloaded, which is the careful guess.
	_, _ = s.ask(ctx, "/api/ps", nil, &loaded)

	// Requests wait for a first survey, so a long list of models is described over several.
	detailsUntil := time.Now().Add(time.Second)
	survey := &Survey{Kind: Ollama, Version: version, Listed: true}
	for _, entry := range installed.Models {
		m := Model{ID: entry.Name, Digest: entry.Digest, Unloaded: true, Remote: entry.RemoteHost != "" || IsCloudName(entry.Name)}
		for _, running := range loaded.Models {
			if running.Name == m.ID || (running.Digest == m.Digest && m.Digest != "") {
				m.Unloaded, m.Context = false, running.Context
			}
		}
		if known := last.Find(m.ID); known != nil && known.Digest == m.Digest && known.Preamble > 0 {
			m.MaxContext, m.Capabilities, m.Preamble = known.MaxContext, known.Capabilities, known.Preamble
		} else if !m.Remote && time.Now().Before(detailsUntil) {
			s.addOllamaDetails(ctx, &m)
		}
		survey.Models = append(survey.Models, m)
	}
	return survey, nil
}

// addOllamaDetails leaves Preamble at 0 if it fails, so the next survey tries again.
func (s Surveyor) addOllamaDetails(ctx context.Context, m *Model) {
	var show struct {
		Capabilities []string       `json:"capabilities"`
		Info         jsontext.Value `json:"model_info"`
		Template     string         `json:"template"`
		System       string         `json:"system"`
		Messages     jsontext.Value `json:"messages"`
	}
	reply, err := s.ask(ctx, "/api/show", fmt.Appendf(nil, `{"model":%s}`, jsonscan.Quote(m.ID)), &show)
	if err != nil || reply.status != http.StatusOK {
		return
	}
	architecture := string(jsonscan.Text(jsonscan.Get(show.Info, "general.architecture")))
	m.MaxContext = jsonscan.Count(jsonscan.Get(show.Info, architecture+".context_length"))
	m.Capabilities = show.Capabilities
	m.Preamble = builtInPreamble + len(show.Template) + len(show.System) + len(show.Messages)
}

// builtInPreamble allows for the instructions of templates that are compiled
// into Ollama and so cannot be measured.
const builtInPreamble = 512

// IsCloudName reports whether Ollama takes the name for a model in its cloud.
func IsCloudName(name string) bool {
	_, tag, _ := strings.Cut(strings.ToLower(name), ":")
	return tag == "cloud" || strings.HasSuffix(tag, "-cloud") || strings.HasSuffix(tag, ":cloud")
}

// looksLikeOllama reports whether every model has a tag, as Ollama's do. Such a
// server is not taken for a generic one just because it was slow to answer.
func looksLikeOllama(survey *Survey) bool {
	return !slices.ContainsFunc(survey.Models, func(m Model) bool { return !strings.Contains(m.ID, ":") })
}
