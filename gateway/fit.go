package gateway

import (
	"cmp"
	"fmt"

	"fitgate/internal/engine"
)

const (
	// leastUsualContext is the smallest context that any Ollama gives a model unless told to.
	leastUsualContext = 2048
	// assumedContext is Ollama's default on a small GPU, for when nothing better is known.
	assumedContext = 4096
)

// checkFit makes sure that Ollama will not cut the prompt. The result is pending if it will not.
func (a *attempt) checkFit() result {
	b, model := a.backend, &a.view.model
	// A loaded model may have the larger context that another client asked for,
	// and lose it on our request. Only one seen after a request of ours is trusted.
	context := model.Context
	trusted := context > 0 && int64(context) == b.checkedContext.Load()
	if !trusted {
		context = min(context, leastUsualContext)
	}
	if a.canary || engine.SurelyFits(a.request, model, context) {
		return result{}
	}

	check, err := engine.NewFitCheck(a.request, model, context)
	if err != nil {
		return result{outcome: clientError, message: "the prompt cannot be measured: " + err.Error()}
	}
	r := a.send(check.Path, [][]byte{check.Body})
	if r.outcome == pending {
		r = a.readBody()
	}
	a.exchange.Close()
	switch r.outcome {
	case pending, contextLength:
	case clientError, unsupported, backendAuth:
		// A proxy may hide Ollama's own routes. Any other cause, the real request will meet too.
	default:
		return r
	}
	if !trusted {
		b.site.refresh(a.ctx)
		if context = b.view().model.Context; r.outcome == pending || r.outcome == contextLength {
			b.checkedContext.Store(int64(context))
		}
	}

	switch {
	case r.outcome == contextLength:
	case r.outcome != pending || !engine.CanCheckFit(a.view.version):
		context = cmp.Or(context, int(b.seenContext.Load()), min(assumedContext, cmp.Or(model.MaxContext, assumedContext)))
		if engine.LikelyFits(a.request, context) {
			return result{}
		}
	case context == 0, engine.SurelyFits(a.request, model, context), engine.KeepWithin(a.request, a.out, context):
		return result{}
	}
	return tooLong(context)
}

// tooLong uses the words by which clients recognise an overflow.
func tooLong(context int) result {
	limit := "too small"
	if context > 0 {
		limit = fmt.Sprintf("%d tokens", context)
	}
	return result{outcome: contextLength, message: "This model's maximum context length is " + limit +
		", and Ollama would have cut the prompt to fit. Shorten it, or raise OLLAMA_CONTEXT_LENGTH."}
}
