package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"runtime/debug"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/valyala/fasthttp"

	"fitgate/gateway/status"
	"fitgate/internal/config"
	"fitgate/internal/wire"
)

func (g *Gateway) handle(ctx *fasthttp.RequestCtx) {
	defer g.survivePanic(ctx)
	path := bytes.TrimSuffix(ctx.Path(), []byte("/"))
	switch string(path) {
	case "/readyz":
		if g.draining.Load() {
			g.newCall(ctx).refuse(ctx, shutdown, errShutdown.Error())
			return
		}
		fallthrough
	case "/healthz":
		ctx.SetBodyString("ok\n")
		return
	}

	c := g.newCall(ctx)
	if bytes.HasPrefix(path, []byte("/v1/")) {
		path = path[len("/v1"):]
	}
	c.request.Route, c.routed = wire.RouteFor(path)
	if c.snapshot.allowOrigin(ctx) && ctx.IsOptions() {
		answerPreflight(ctx)
		c.release()
		return
	}
	if why, message := c.admit(&ctx.Request.Header); why != pending {
		c.refuse(ctx, why, message)
		return
	}
	if c.routed {
		c.serveRoute(ctx)
	} else {
		c.servePage(ctx, path)
	}
}

// serveRoute handles the requests that go to an engine.
func (c *call) serveRoute(ctx *fasthttp.RequestCtx) {
	if !ctx.IsPost() {
		c.refuseMethod(ctx, fasthttp.MethodPost)
		return
	}
	if c.gateway.draining.Load() {
		c.refuse(ctx, shutdown, errShutdown.Error())
		return
	}
	if encoding := ctx.Request.Header.ContentEncoding(); len(encoding) > 0 && !bytes.EqualFold(encoding, []byte("identity")) {
		c.refuseWith(ctx, fasthttp.StatusUnsupportedMediaType, "the body must not be compressed")
		return
	}
	if err := c.request.Parse(c.request.Route, ctx.PostBody()); err != nil {
		c.refuse(ctx, clientError, err.Error())
		return
	}
	if c.findProfile(ctx, c.request.Model) {
		c.forward(ctx)
	}
}

// findProfile sets c.profile, or refuses the call.
func (c *call) findProfile(ctx *fasthttp.RequestCtx, name []byte) bool {
	switch c.profile = c.snapshot.profile(name); {
	case c.profile == nil:
		c.refuse(ctx, unknownModel, fmt.Sprintf("no profile is named %.200q; GET /v1/models lists them", name))
	case !c.key.mayUse(c.profile.name):
		c.refuse(ctx, forbidden, fmt.Sprintf("this key may not use %q; GET /v1/models lists what it may", name))
	default:
		return true
	}
	return false
}

// servePage handles the requests that the gateway answers itself.
func (c *call) servePage(ctx *fasthttp.RequestCtx, path []byte) {
	model, oneModel := bytes.CutPrefix(path, []byte("/models/"))
	forAdmins := string(path) == "/metrics" || string(path) == status.Path
	switch {
	case !forAdmins && !oneModel && string(path) != "/models":
		c.refuse(ctx, unknownRoute, "no such route; there are /v1/chat/completions, /v1/completions, /v1/responses, "+
			"/v1/messages, /v1/embeddings, /v1/rerank and /v1/models")
		return
	case !ctx.IsGet() && !ctx.IsHead():
		c.refuseMethod(ctx, fasthttp.MethodGet)
		return
	case forAdmins && !c.key.admin:
		c.refuse(ctx, forbidden, "this needs a key with `admin: true`")
		return
	case oneModel:
		if !c.findProfile(ctx, model) {
			return
		}
		sendJSON(ctx, c.describe(c.profile))
	case string(path) == "/models":
		sendJSON(ctx, c.listModels())
	case string(path) == status.Path:
		sendJSON(ctx, c.gateway.report(c.snapshot))
	default:
		c.gateway.metrics.handler(ctx)
	}
	c.label(ctx, config.NoBackend, 0)
	c.release()
}

func sendJSON(ctx *fasthttp.RequestCtx, value any) {
	ctx.SetContentType("application/json")
	_ = json.MarshalWrite(ctx, value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)) // plain structs, into memory
}

func (c *call) refuseMethod(ctx *fasthttp.RequestCtx, allowed string) {
	ctx.Response.Header.Set("Allow", allowed)
	c.refuseWith(ctx, fasthttp.StatusMethodNotAllowed, "this route takes "+allowed)
}

func (c *call) refuseWith(ctx *fasthttp.RequestCtx, code int, message string) {
	c.result = result{outcome: clientError, status: code, message: message}
	c.reply(ctx)
}

// strangersBody is the most that is read from a client who has not been admitted.
const strangersBody = 64 << 10

// limitBody runs between a request's headers and its body.
func (g *Gateway) limitBody(header *fasthttp.RequestHeader) fasthttp.RequestConfig {
	const chunked = -1
	s := g.current.Load()
	limits := fasthttp.RequestConfig{MaxRequestBodySize: int(s.config.Limits.MaxBody), ReadTimeout: s.config.Limits.BodyTimeout}
	if size := header.ContentLength(); size > strangersBody || size == chunked {
		if _, why, _ := s.admit(header); why != pending {
			limits.MaxRequestBodySize = min(strangersBody, limits.MaxRequestBodySize)
		}
	}
	return limits
}

// handleUnreadable answers a request that fasthttp could not read. Its errors
// quote the request, credentials included, so none is passed on.
func (g *Gateway) handleUnreadable(ctx *fasthttp.RequestCtx, err error) {
	c := g.newCall(ctx)
	c.conn.linger.Store(true)
	c.snapshot.allowOrigin(ctx)
	limits := c.snapshot.config.Limits
	var network net.Error
	var tooManyHeaders *fasthttp.ErrSmallBuffer
	switch {
	case errors.Is(err, fasthttp.ErrBodyTooLarge):
		message := fmt.Sprintf("the body is larger than %s (limits.max_body)", humanize.IBytes(uint64(limits.MaxBody)))
		if ctx.Request.Header.ContentLength() <= 0 { // chunked, and fasthttp has dropped the headers
			message += ", or than 64 KiB and not admitted"
		} else if why, refusal := c.admit(&ctx.Request.Header); why != pending {
			c.refuse(ctx, why, refusal)
			return
		}
		c.refuseWith(ctx, fasthttp.StatusRequestEntityTooLarge, message)
	case errors.As(err, &tooManyHeaders):
		c.refuseWith(ctx, fasthttp.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the headers are larger than %d KiB", maxHeaders>>10))
	case errors.As(err, &network) && network.Timeout():
		c.conn.linger.Store(false)
		c.refuseWith(ctx, fasthttp.StatusRequestTimeout,
			fmt.Sprintf("the request came too slowly: %s is allowed for headers and %s for the body", limits.HeaderTimeout, limits.BodyTimeout))
	default:
		c.refuse(ctx, clientError, "the request is not valid HTTP/1.1")
	}
}

// survivePanic keeps one request's bug from ending every other request.
func (g *Gateway) survivePanic(ctx *fasthttp.RequestCtx) {
	if problem := recover(); problem != nil {
		g.Log.Error("panic", "error", fmt.Sprint(problem), "stack", string(debug.Stack()))
		ctx.Response.Reset()
		ctx.SetConnectionClose()
		g.newCall(ctx).refuse(ctx, internalError, "the gateway failed; its log has the details")
	}
}
