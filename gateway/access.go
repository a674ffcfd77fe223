package gateway

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"fitgate/internal/config"
)

type key struct {
	name  string
	admin bool
	// profiles is nil for a key that may use all.
	profiles map[string]bool
}

// anyone stands in for a key where none are configured.
var anyone = &key{admin: true}

// newKeys indexes keys by digest, so that the time a look-up takes says nothing about a secret.
func newKeys(settings map[string]config.Key) map[[sha256.Size]byte]*key {
	keys := map[[sha256.Size]byte]*key{}
	for name, s := range settings {
		k := &key{name: name, admin: s.Admin}
		if s.Profiles != nil {
			k.profiles = map[string]bool{}
		}
		for _, profile := range s.Profiles {
			k.profiles[profile] = true
		}
		keys[sha256.Sum256([]byte(s.Secret))] = k
	}
	return keys
}

func (k *key) mayUse(profile string) bool { return k.profiles == nil || k.profiles[profile] }

func (c *call) admit(header *fasthttp.RequestHeader) (why outcome, message string) {
	c.key, why, message = c.snapshot.admit(header)
	return why, message
}

// admit returns the request's key, or the outcome and message with which to refuse it.
func (s *snapshot) admit(header *fasthttp.RequestHeader) (*key, outcome, string) {
	if len(s.keys) == 0 {
		if message := s.refuseBrowser(header); message != "" {
			return nil, forbidden, message
		}
		return anyone, pending, ""
	}
	scheme, bearer, _ := bytes.Cut(header.Peek("Authorization"), []byte(" "))
	if !bytes.EqualFold(scheme, []byte("Bearer")) {
		bearer = nil
	}
	if k := s.keys[sha256.Sum256(bytes.TrimSpace(bearer))]; k != nil {
		return k, pending, ""
	}
	anthropic := header.Peek("X-Api-Key")
	if k := s.keys[sha256.Sum256(anthropic)]; k != nil {
		return k, pending, ""
	}
	if len(bearer)+len(anthropic) == 0 {
		return nil, unauthorized, "a key is needed: send `Authorization: Bearer KEY` or `x-api-key: KEY`"
	}
	return nil, unauthorized, "the key is not valid"
}

// refuseBrowser guards a gateway without keys against the web pages that its
// user visits. They can reach loopback directly, which shows in Origin, or
// through a name of their own that they point at it, which shows in Host.
func (s *snapshot) refuseBrowser(header *fasthttp.RequestHeader) (message string) {
	host := header.Host()
	if name := hostname(host); !s.allowHost(name) {
		return fmt.Sprintf("with no keys, the host name %.100q is refused; add it to allowed_hosts, or add keys", name)
	}
	origin := header.Peek("Origin")
	if _, authority, _ := bytes.Cut(origin, []byte("://")); len(origin) > 0 && !bytes.EqualFold(authority, host) && !s.listsOrigin(origin) {
		return fmt.Sprintf("with no keys, pages from %.100q are refused; add it to cors.origins", origin)
	}
	return ""
}

func hostname(host []byte) string {
	if port := bytes.LastIndexByte(host, ':'); port > bytes.LastIndexByte(host, ']') {
		host = host[:port]
	}
	return strings.ToLower(string(bytes.Trim(host, "[].")))
}

// allowHost accepts what no stranger can own in public DNS: addresses, names
// without a dot, and the reserved suffixes.
func (s *snapshot) allowHost(name string) bool {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case name, "localhost", "local", "internal":
		return true
	}
	_, err := netip.ParseAddr(name)
	return err == nil || slices.Contains(s.config.AllowedHosts, name)
}

func (s *snapshot) listsOrigin(origin []byte) bool {
	return slices.ContainsFunc(s.config.CORS.Origins, func(listed string) bool { return listed == "*" || listed == string(origin) })
}

// allowOrigin adds the CORS headers if the request comes from a listed page.
func (s *snapshot) allowOrigin(ctx *fasthttp.RequestCtx) bool {
	if len(s.config.CORS.Origins) == 0 {
		return false
	}
	header, origin := &ctx.Response.Header, ctx.Request.Header.Peek("Origin")
	header.Set("Vary", "Origin")
	if len(origin) == 0 || !s.listsOrigin(origin) {
		return false
	}
	header.SetBytesV("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers",
		"X-Request-Id, X-Fitgate-Backend, X-Fitgate-Attempts, X-Fitgate-Schema, X-Fitgate-Unenforced, Retry-After")
	return true
}

// answerPreflight allows whichever headers are asked for: the SDKs keep adding their own.
func answerPreflight(ctx *fasthttp.RequestCtx) {
	header := &ctx.Response.Header
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.SetBytesV("Access-Control-Allow-Headers", ctx.Request.Header.Peek("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	ctx.SetStatusCode(fasthttp.StatusNoContent)
}
