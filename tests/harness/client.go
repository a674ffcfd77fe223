package harness

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"fitgate/gateway/status"
)

// Client sends tests' requests as they are: it asks for no compression and follows no proxy setting.
var Client = &http.Client{Timeout: Patience, Transport: &http.Transport{
	DisableCompression:  true,
	MaxIdleConnsPerHost: 64,
}}

// Reply is an answer that has been read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Backend returns the backend that the gateway names.
func (r Reply) Backend() string { return r.Header.Get("X-Fitgate-Backend") }

// Attempts returns how many attempts the gateway reports.
func (r Reply) Attempts() int {
	n, _ := strconv.Atoi(r.Header.Get("X-Fitgate-Attempts"))
	return n
}

// Open sends a request, with headers written "Name: value", and returns once the answer's headers are in.
func (g *Gateway) Open(ctx context.Context, method, path, body string, headers ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, g.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Set(name, value); name == "Host" {
			req.Host = value
		}
	}
	return Client.Do(req)
}

// Do sends a request and reads the answer. It may be called from any goroutine:
// a failure marks the test and gives status 0.
func (g *Gateway) Do(method, path, body string, headers ...string) Reply {
	g.t.Helper()
	resp, err := g.Open(g.t.Context(), method, path, body, headers...)
	if err != nil {
		g.t.Errorf("%s %s: %v", method, path, err)
		return Reply{}
	}
	defer resp.Body.Close()
	var text bytes.Buffer
	if _, err := io.Copy(&text, resp.Body); err != nil {
		g.t.Errorf("%s %s: %v", method, path, err)
		return Reply{}
	}
	return Reply{resp.StatusCode, resp.Header, text.String()}
}

// Post is Do for a POST.
func (g *Gateway) Post(path, body string, headers ...string) Reply {
	g.t.Helper()
	return g.Do(http.MethodPost, path, body, headers...)
}

// Get is Do for a GET.
func (g *Gateway) Get(path string, headers ...string) Reply {
	g.t.Helper()
	return g.Do(http.MethodGet, path, "", headers...)
}

// Status returns the gateway's report of itself.
func (g *Gateway) Status() (report status.Report) {
	g.t.Helper()
	if err := json.Unmarshal([]byte(g.Get(status.Path, "X-Api-Key: "+g.AdminKey).Body), &report); err != nil {
		g.t.Fatal(err)
	}
	return report
}

// AwaitServing waits until a backend has been surveyed and is, or is not, serving.
func (g *Gateway) AwaitServing(backend string, serving bool) {
	g.t.Helper()
	Eventually(g.t, backend+" has serving="+strconv.FormatBool(serving), func() bool {
		b, known := g.Status().Backends[backend]
		return known && b.Serving == serving && (b.Engine != "" || !serving)
	})
}

// Metrics returns every series' value by its name and labels, as they are printed.
func (g *Gateway) Metrics() map[string]float64 {
	g.t.Helper()
	series := map[string]float64{}
	for line := range strings.Lines(g.Get("/metrics", "X-Api-Key: "+g.AdminKey).Body) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			series[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return series
}
