package gateway

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"fitgate/internal/config"
)

// A snapshot is the config with its names resolved. A request reads one from
// start to end; sites and backends that a reload leaves alone carry over.
type snapshot struct {
	config   *config.Config
	sites    map[siteKey]*site
	backends map[string]*backend
	profiles map[string]*profile
	// aliases are further names of profiles, which the model list leaves out.
	aliases map[string]*profile
	keys    map[[sha256.Size]byte]*key
}

type profile struct {
	name string
	config.Profile
	// tiers are the balanced backends, then each fallback in order.
	tiers []*tier
}

// A tier is a set of backends that are as good as one another.
type tier struct {
	backends []*backend
	// owner is the profile that a key must be allowed in order to use the tier.
	owner string
	turn  atomic.Uint32 // breaks ties
}

// siteChanged takes in a survey that differs from the last.
func (g *Gateway) siteChanged(s *site, newModels bool) {
	g.rebuilding.Lock()
	defer g.rebuilding.Unlock()
	current := g.current.Load()
	if newModels && slices.Contains(current.config.Discover, s.address) {
		g.rebuildLocked(current.config)
		return
	}
	for _, b := range current.backends {
		if b.site == s {
			b.logChange()
		}
	}
}

// rebuild publishes a snapshot of cfg.
func (g *Gateway) rebuild(cfg *config.Config) {
	g.rebuilding.Lock()
	defer g.rebuilding.Unlock()
	g.rebuildLocked(cfg)
}

func (g *Gateway) rebuildLocked(cfg *config.Config) {
	if g.life.Err() != nil {
		return
	}
	old := g.current.Load()
	b := builder{gateway: g, old: old, snapshot: &snapshot{
		config: cfg, sites: map[siteKey]*site{}, backends: map[string]*backend{},
		profiles: map[string]*profile{}, aliases: map[string]*profile{}, keys: newKeys(cfg.Keys),
	}}
	for name, settings := range cfg.Backends {
		b.addBackend(name, settings)
	}
	for name, settings := range cfg.Profiles {
		b.profiles[name] = &profile{name: name, Profile: settings}
	}
	b.addDiscovered()
	for _, p := range b.profiles {
		b.addTiers(p, p, map[*profile]bool{}, map[*backend]string{})
	}
	g.current.Store(b.snapshot)
	b.retireOld()
	for _, backend := range b.backends {
		backend.logChange()
	}
}

type builder struct {
	*snapshot
	gateway *Gateway
	old     *snapshot
}

func (b builder) site(settings config.Backend) *site {
	key := siteKey{settings.URL, settings.APIKey, settings.CADigest, settings.External != nil, settings.Generic}
	if b.sites[key] == nil {
		if b.sites[key] = b.old.sites[key]; b.sites[key] == nil {
			b.sites[key] = newSite(b.gateway, key, settings.RootCAs)
		}
	}
	return b.sites[key]
}

func (b builder) addBackend(name string, settings config.Backend) {
	site, kept := b.site(settings), b.old.backends[name]
	if kept == nil || kept.site != site || kept.model != settings.Model {
		_, configured := b.config.Backends[name]
		kept = newBackend(name, settings.Model, site, !configured)
	}
	b.backends[name] = kept
}

// addDiscovered makes a profile of each model found. One model at several
// addresses is balanced over them, and a name in the config wins.
func (b builder) addDiscovered() {
	for _, address := range b.config.Discover {
		for _, model := range b.site(config.Backend{URL: address}).state.Load().offered {
			name := address.Host + address.Prefix + "/" + model
			if _, configured := b.config.Profiles[model]; configured || b.backends[name] != nil {
				continue
			}
			b.addBackend(name, config.Backend{URL: address, Model: model})
			if b.profiles[model] == nil {
				b.profiles[model] = &profile{name: model}
				b.aliases[strings.TrimSuffix(model, ":latest")] = b.profiles[model]
			}
			b.profiles[model].Backends = append(b.profiles[model].Backends, name)
		}
	}
}

// addTiers appends from's backends and fallbacks to p. Each profile is visited
// once, so that fallbacks may form a circle.
func (b builder) addTiers(p, from *profile, visited map[*profile]bool, owners map[*backend]string) {
	visited[from] = true
	add := func(names ...string) {
		t := &tier{owner: from.name}
		for _, name := range names {
			// A backend that came in through another profile comes again, for keys that may not use that one.
			if backend := b.backends[name]; owners[backend] != p.name {
				t.backends, owners[backend] = append(t.backends, backend), from.name
			}
		}
		if len(t.backends) > 0 {
			p.tiers = append(p.tiers, t)
		}
	}
	add(from.Backends...)
	for _, name := range from.Fallback {
		if b.backends[name] != nil {
			add(name)
		} else if next := b.profiles[name]; !visited[next] {
			b.addTiers(p, next, visited, owners)
		}
	}
}

// retireOld stops the watching of what is no longer named. Requests in flight there go on.
func (b builder) retireOld() {
	for key, site := range b.old.sites {
		if b.sites[key] == nil {
			site.retire()
		}
	}
	for name, backend := range b.old.backends {
		if b.backends[name] != backend {
			backend.retire()
		}
		if b.backends[name] == nil {
			b.gateway.metrics.forget("backend", name)
		}
	}
	for name := range b.old.profiles {
		if b.profiles[name] == nil {
			b.gateway.metrics.forget("profile", name)
		}
	}
}

func (s *snapshot) profile(name []byte) *profile {
	if p := s.profiles[string(name)]; p != nil {
		return p
	}
	return s.aliases[string(name)]
}

func (s *snapshot) profileNames() []string { return slices.Sorted(maps.Keys(s.profiles)) }
