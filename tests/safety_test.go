package tests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"fitgate/internal/sim"
	"fitgate/tests/harness"
)

const twoKeys = "keys: {ops: {secret: " + adminKey + ", admin: true}, app: {secret: app-secret, profiles: [p]}}"

func TestKeysLimitProfilesAndPages(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone, "  q: {backends: [b]}", twoKeys)
	const app = "Authorization: bearer app-secret"
	for _, path := range []string{"/v1/models", "/metrics", "/fitgate/status", "/nothing"} {
		wantError(t, r.Get(path), http.StatusUnauthorized, "a key is needed")
	}
	wantError(t, r.Post(chatPath, whole, "Authorization: Bearer app-secre"), http.StatusUnauthorized, "not valid")
	wantError(t, r.Post(chatPath, withImage(5<<20)), http.StatusUnauthorized, "a key is needed")
	wantError(t, r.Post(chatPath, `{"model":"q"}`, app), http.StatusForbidden, "may not use")
	wantError(t, r.Get("/v1/models/q", app), http.StatusForbidden, "may not use")
	wantError(t, r.Get("/metrics", app), http.StatusForbidden, "admin")
	wantError(t, r.Get("/fitgate/status", app), http.StatusForbidden, "admin")
	r.wantCounts(0, 0)

	r.wantFrom(r.Post(chatPath, withImage(5<<20), app, "Host: gateway.example.com"), "a", 1)
	r.wantFrom(r.Post("/v1/messages", whole, "X-Api-Key: app-secret"), "a", 1)
	wantLacks(t, r.Get("/v1/models", app).Body, `"q"`)
	wantContains(t, r.Get("/healthz").Body+r.Get("/readyz").Body, "ok\nok\n")
	r.AwaitLog(`"key":"app"`)
}

func TestWithoutKeysOtherPagesAndReboundNamesAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone, "allowed_hosts: [Gateway.Example.com]")
	for _, headers := range [][]string{
		{"Origin: https://page.example"},
		{"Origin: null"},
		{"Origin: http://127.0.0.1:1"},
		{"Host: rebound.example:4000", "Origin: http://rebound.example:4000"},
		{"Host: localhost.rebound.example"},
		{"Host: 127.0.0.1.rebound.example."},
	} {
		wantError(t, r.Post(chatPath, whole, append(headers, "Content-Type: text/plain")...), http.StatusForbidden, "with no keys")
		wantError(t, r.Get("/fitgate/status", headers...), http.StatusForbidden, "with no keys")
	}
	r.wantCounts(0, 0)
	for _, header := range []string{"Origin: " + r.URL, "Host: LOCALHOST:4000", "Host: [::1]:4000", "Host: host.docker.internal", "Host: gateway.example.com"} {
		r.wantFrom(r.Post(chatPath, whole, header), "a", 1)
	}
}

func TestOpenAddressNeedsKeysOrAnOptOut(t *testing.T) {
	t.Parallel()
	file := harness.WriteFile(t, "f.yaml", "backends: {a: {url: 'http://127.0.0.1:1'}}\nprofiles: {p: {backends: [a]}}")
	_, log, exit := harness.Run(t, nil, "serve", "--config", file, "--listen", "0.0.0.0:0")
	if wantContains(t, log, "there are no keys", "--allow-unauthenticated"); exit != 2 {
		t.Errorf("exit status %d", exit)
	}
	if _, log, exit = harness.Run(t, nil, "check", "--config", file, "--listen", "0.0.0.0:0", "--allow-unauthenticated"); exit != 0 {
		t.Error(log)
	}
}

func TestRow38SecretsAppearNowhere(t *testing.T) {
	t.Parallel()
	const upstreamKey = "upstream-secret"
	e := startEngine(t, sim.Options{})
	g := harness.Serve(t, "backends: {a: {url: %q, api_key: %s}}\nprofiles: {p: {backends: [a]}}\n%s", e.URL, upstreamKey, twoKeys)
	g.AdminKey = adminKey
	seen := g.Post(chatPath, whole, "Authorization: Bearer wrong-secret").Body
	seen += sendRaw(t, g, "POST / HTTP/1.1\r\nAuthorization: Bearer app-secret\r\nContent-Length: x\r\n\r\n").Body
	for status, want := range map[int]int{401: 502, 400: 400, 429: 429, 200: 400} {
		e.Script(func(turn *sim.Turn) {
			turn.Reply(status, sim.ErrorBody(400, "you sent "+turn.HTTP.Header.Get("Authorization")))
		})
		reply := g.Post(chatPath, whole, "Authorization: Bearer app-secret")
		wantError(t, reply, want, "")
		seen += fmt.Sprint(reply)
	}
	if got := lastTurn(t, e).HTTP.Header.Get("Authorization"); got != "Bearer "+upstreamKey {
		t.Errorf("the engine got %q", got)
	}
	rewrite(t, g.Config, "keys: {ops: {secret:leaked-secret}, b: {secret: [listed-secret]}}\nbackends: {a: {url: 'http://u:url-secret@h'}}")
	g.AwaitLog("config not reloaded")
	wantLacks(t, seen+g.Log()+fmt.Sprint(g.Status(), g.Metrics()), "-secret")
}

func TestSlowHeadersAndBodiesAreCutOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, alone, "limits: {header_timeout: 1s, body_timeout: 1s}")
	const start = "POST " + chatPath + " HTTP/1.1\r\nHost: localhost\r\n"
	wantError(t, sendRaw(t, r.Gateway, start), http.StatusRequestTimeout, "too slowly")
	wantError(t, sendRaw(t, r.Gateway, start+"Content-Length: 100\r\n\r\n{"), http.StatusRequestTimeout, "too slowly")

	r.a.Script(func(turn *sim.Turn) { turn.Wait(1500 * time.Millisecond); turn.Answer() })
	r.wantStream("a", 1) // neither limit applies to the answer
}

// issue makes a certificate for loopback, signed by a CA or, given none, fit to be one.
func issue(t *testing.T, ca *tls.Certificate) (pair tls.Certificate, certPEM, keyPEM string) {
	t.Helper()
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: ca == nil, BasicConstraintsValid: true,
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, _ := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	keyDER, _ := x509.MarshalPKCS8PrivateKey(key)
	certPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	pair, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		t.Fatal(err)
	}
	return pair, certPEM, keyPEM
}

func TestTLSInAndOutWithAPrivateCA(t *testing.T) {
	t.Parallel()
	ca, caPEM, _ := issue(t, nil)
	pair, certPEM, keyPEM := issue(t, &ca)
	caFile, certFile := harness.WriteFile(t, "ca.pem", caPEM), harness.WriteFile(t, "both.pem", certPEM+keyPEM)
	e := startEngine(t, sim.Options{TLS: &tls.Config{Certificates: []tls.Certificate{pair}}})
	g := harness.Serve(t, `
tls: {cert_file: %[1]q, key_file: %[1]q}
backends: {a: {url: %[2]q, ca_file: %[3]q}, untrusted: {url: %[2]q}}
profiles: {p: {backends: [untrusted, a]}}`, certFile, e.URL, caFile)

	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	post := func(request string) *http.Response {
		resp, err := client.Post(g.URL+chatPath, "application/json", strings.NewReader(request))
		if err != nil {
			t.Fatal(err)
		}
		return resp
	}
	for request, want := range map[string]string{whole: fullText, streamed: "[DONE]", withImage(2 << 20): fullText} {
		resp := post(request)
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		wantContains(t, string(body)+resp.Header.Get("X-Fitgate-Backend")+".", want, "a.")
	}
	for _, trust := range [][]string{{"--ca-file", caFile}, {"--config", g.Config}} {
		out, log, _ := harness.Run(t, nil, append([]string{"status", "--url", g.URL}, trust...)...)
		wantContains(t, out+log, "unknown authority", "untrusted  OUT")
	}

	closed := make(chan bool)
	e.Script(func(turn *sim.Turn) { turn.Say(1); turn.Hang(); close(closed) })
	post(streamed).Body.Close()
	await(t, "leaving over TLS closes the upstream", closed)

	e.Script((*sim.Turn).Answer)
	renewed, certPEM, keyPEM := issue(t, &ca)
	rewrite(t, certFile, certPEM+keyPEM)
	harness.Eventually(t, "the renewed certificate is in use", func() bool {
		resp := post(whole)
		defer resp.Body.Close()
		return resp.TLS.PeerCertificates[0].Equal(renewed.Leaf)
	})
}

func rewrite(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}
