package gateway

import "fitgate/gateway/status"

func (g *Gateway) report(s *snapshot) status.Report {
	report := status.Report{Backends: map[string]status.Backend{}, Profiles: map[string]status.Profile{}, Draining: g.draining.Load()}
	if problem := g.reloadError.Load(); problem != nil {
		report.ReloadError = *problem
	}
	for name, b := range s.backends {
		v, reason := b.view(), b.reason(true)
		entry := status.Backend{
			Serving: reason == "", Reason: reason, URL: b.site.address.String(), Version: v.version, Model: v.model.ID,
			ContextLength: v.model.Context, MaxContextLength: v.model.MaxContext,
			Breaker: b.breaker.state().String(), InFlight: b.inFlight.Load(),
		}
		if v.identified() {
			entry.Engine = string(v.kind)
		}
		report.Backends[name] = entry
	}
	for name, p := range s.profiles {
		entry := status.Profile{Backends: p.Backends, Fallback: p.Fallback}
		for _, t := range p.tiers {
			for _, b := range t.backends {
				entry.Serving = entry.Serving || report.Backends[b.name].Serving
			}
		}
		report.Profiles[name] = entry
	}
	return report
}
