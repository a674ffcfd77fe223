package gateway

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"fitgate/internal/config"
)

// latencyBuckets run from an embedding's milliseconds to a long prefill's half hour.
var latencyBuckets = []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1800}

// metrics takes its labels from the config alone, so that no client can add series.
type metrics struct {
	handler                    fasthttp.RequestHandler
	requests, attempts, tokens *prometheus.CounterVec
	duration, firstToken       *prometheus.HistogramVec
}

func newMetrics(g *Gateway) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), stateCollector{g})
	counter := func(name, help, label string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"profile", "backend", label})
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets}
		return promauto.With(registry).NewHistogramVec(opts, []string{"profile", "backend"})
	}
	return &metrics{
		handler:    fasthttpadaptor.NewFastHTTPHandler(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})),
		requests:   counter("fitgate_requests_total", "Requests, by the backend and outcome that the client saw.", "outcome"),
		attempts:   counter("fitgate_attempts_total", "Attempts on backends, those that were retried or fell back included.", "outcome"),
		tokens:     counter("fitgate_tokens_total", "Prompt and completion tokens of the answers that clients got.", "kind"),
		duration:   histogram("fitgate_request_duration_seconds", "From a request's arrival to the end of its answer, for those that succeeded."),
		firstToken: histogram("fitgate_time_to_first_token_seconds", "From a streamed request's arrival to its first output."),
	}
}

func (m *metrics) countAttempt(profile, backend string, o outcome) {
	m.attempts.WithLabelValues(profile, backend, o.String()).Inc()
}

func (m *metrics) countRequest(c *call, elapsed time.Duration) {
	profile, backend := c.labels()
	m.requests.WithLabelValues(profile, backend, c.result.outcome.String()).Inc()
	if c.result.outcome == answered {
		m.duration.WithLabelValues(profile, backend).Observe(elapsed.Seconds())
	}
	if c.firstToken > 0 {
		m.firstToken.WithLabelValues(profile, backend).Observe(c.firstToken.Seconds())
	}
	if usage := c.usage(); usage.Prompt+usage.Completion > 0 {
		m.tokens.WithLabelValues(profile, backend, "prompt").Add(float64(usage.Prompt))
		m.tokens.WithLabelValues(profile, backend, "completion").Add(float64(usage.Completion))
	}
}

func (c *call) labels() (profile, backend string) {
	profile, backend = config.OtherProfile, config.NoBackend
	if c.profile != nil {
		profile = c.profile.name
	}
	if c.result.backend != nil {
		backend = c.result.backend.name
	}
	return profile, backend
}

// forget drops the series of a profile or backend that no longer exists.
func (m *metrics) forget(label, name string) {
	for _, vec := range []*prometheus.MetricVec{
		m.requests.MetricVec, m.attempts.MetricVec, m.tokens.MetricVec, m.duration.MetricVec, m.firstToken.MetricVec,
	} {
		vec.DeletePartialMatch(prometheus.Labels{label: name})
	}
}

// stateCollector reads the gauges when they are scraped.
type stateCollector struct{ gateway *Gateway }

var (
	perBackend   = []string{"backend"}
	servingDesc  = prometheus.NewDesc("fitgate_backend_serving", "1 if the backend gets traffic.", perBackend, nil)
	breakerDesc  = prometheus.NewDesc("fitgate_breaker_state", "0 closed, 1 half-open (a check is in flight), 2 open.", perBackend, nil)
	inFlightDesc = prometheus.NewDesc("fitgate_backend_in_flight", "Attempts in flight.", perBackend, nil)
	configDesc   = prometheus.NewDesc("fitgate_config_current", "0 if the last reload failed and an older config is in use.", nil, nil)
	droppedDesc  = prometheus.NewDesc("fitgate_log_lines_dropped_total", "Log lines lost because the log could not take them.", nil, nil)
)

func (s stateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{servingDesc, breakerDesc, inFlightDesc, configDesc, droppedDesc} {
		out <- desc
	}
}

func (s stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	oneIf := map[bool]float64{true: 1}
	for name, b := range s.gateway.current.Load().backends {
		gauge(servingDesc, oneIf[b.serving()], name)
		gauge(breakerDesc, float64(b.breaker.state()), name)
		gauge(inFlightDesc, float64(b.inFlight.Load()), name)
	}
	gauge(configDesc, oneIf[s.gateway.reloadError.Load() == nil])
	out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(s.gateway.logs.dropped.Load()))
}
