package gateway

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"fitgate/internal/engine"
	"fitgate/internal/jsonscan"
	"fitgate/internal/wire"
)

// A backend is one model at one site, with all that traffic has shown about it.
type backend struct {
	name string
	// model is the name in the config; empty means the site's only model.
	model string
	site  *site
	// discovered is set if only the site's list of models vouches for the backend.
	discovered bool

	breaker breaker
	budget  retryBudget
	latest  atomic.Pointer[view]

	inFlight atomic.Int64
	// unreadPrompts is the size of the requests in flight that have produced nothing yet.
	unreadPrompts atomic.Int64
	lastOutput    moment
	busyUntil     moment
	shapes        [wire.RouteCount][2]shapeRecord
	// checkedContext is the context that Ollama showed right after a request of ours.
	checkedContext atomic.Int64
	// seenContext is the last context that a survey showed, which outlasts an unloading.
	seenContext atomic.Int64
	// logged is the state last written to the log.
	logged atomic.Pointer[string]

	life   context.Context
	retire context.CancelFunc
}

func newBackend(name, model string, site *site, discovered bool) *backend {
	b := &backend{name: name, model: model, site: site, discovered: discovered}
	b.life, b.retire = context.WithCancel(site.life)
	b.breaker.reset()
	return b
}

// A view is a backend as one survey of its site shows it.
type view struct {
	state   *siteState
	kind    engine.Kind
	version string
	model   engine.Model
	// modelJSON is the value of "model" in requests to the engine.
	modelJSON []byte
	// problem says why nothing can be sent; detail adds what only an operator may see.
	problem, detail string
}

// identified is false until it is known which form of a request the engine needs.
func (v *view) identified() bool { return v.state.survey != nil || v.state.mute }

func (b *backend) view() *view {
	state := b.site.state.Load()
	if v := b.latest.Load(); v != nil && v.state == state {
		return v
	}
	v := &view{state: state, kind: engine.Generic, model: engine.Model{ID: b.model}}
	survey := cmp.Or(state.survey, &engine.Survey{Kind: engine.Generic})
	v.kind, v.version = survey.Kind, survey.Version
	found := survey.Find(b.model)
	if found != nil {
		v.model = *found
	}
	if v.model.Context > 0 {
		b.seenContext.Store(int64(v.model.Context))
	}
	switch {
	case state.down != "":
		v.problem, v.detail = state.down, state.detail
	case v.model.Remote || engine.IsCloudName(b.model):
		v.problem = "Ollama would send this model's prompts to its cloud"
	case found != nil || !v.identified():
	case b.model == "":
		v.problem, v.detail = "the config names no model", "set `model`; "+listModels(survey)
	case survey.Listed || b.discovered:
		// llama.cpp and others would ignore the name and let another model answer.
		v.problem, v.detail = "the engine does not have the model", fmt.Sprintf("the config says %q; %s", b.model, listModels(survey))
	}
	v.modelJSON = jsonscan.Quote(v.model.ID)
	b.latest.Store(v)
	return v
}

func listModels(survey *engine.Survey) string {
	const most = 10
	var ids []string
	for _, m := range survey.Models[:min(len(survey.Models), most)] {
		ids = append(ids, m.ID)
	}
	if len(survey.Models) > most {
		ids = append(ids, "…")
	}
	return "the engine lists " + cmp.Or(strings.Join(ids, ", "), "none")
}

func (b *backend) serving() bool { return !b.breaker.open.Load() && b.view().problem == "" }

// reason says why the backend is not serving, or is empty. Only an operator may see it in full.
func (b *backend) reason(full bool) string {
	switch v := b.view(); {
	case v.problem != "" && v.detail != "" && full:
		return v.problem + ": " + v.detail
	case v.problem != "":
		return v.problem
	case !b.breaker.open.Load():
		return ""
	case full:
		return b.breaker.reason()
	}
	return "breaker open"
}

// logChange logs that the backend has begun or ceased to serve, if it has.
func (b *backend) logChange() {
	reason := b.reason(false)
	if reason == "" && !b.view().identified() {
		return
	}
	if last := b.logged.Swap(&reason); last != nil && *last == reason {
		return
	}
	if v := b.view(); reason == "" {
		b.site.gateway.Log.Info("backend serving", "backend", b.name, "engine", v.kind, "model", v.model.ID)
	} else {
		b.site.gateway.Log.Warn("backend not serving", "backend", b.name, "reason", b.reason(true))
	}
}
