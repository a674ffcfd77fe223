package harness

import (
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// SDK returns the official client with its own retries off, so that no failure is hidden.
func (g *Gateway) SDK() *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(g.URL+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0), option.WithHTTPClient(Client)))
}
