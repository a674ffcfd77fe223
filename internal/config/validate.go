package config

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// validate checks what no single value shows, and loads the files named.
func (l *loader) validate() {
	if len(l.Discover) == 0 {
		if len(l.Backends) == 0 {
			l.report("backends", `at least one is needed, such as big: {url: "http://spark-1:8000", model: NAME}`)
		}
		if len(l.Profiles) == 0 {
			l.report("profiles", "at least one is needed, such as chat: {backends: [big]}")
		}
	}
	for name := range l.Backends {
		l.validateBackend(name)
	}
	for name, profile := range l.Profiles {
		l.validateProfile(name, profile)
	}
	l.validateKeys()
	l.validateExposure()
	l.loadCertificate()
}

func (l *loader) validateBackend(name string) {
	b, key := l.Backends[name], "backends."+name
	l.validateName(key, name)
	if name == NoBackend {
		l.report(key, "headers and metrics use this name for no backend; choose another")
	}
	if b.URL.Host == "" {
		l.report(key+".url", "missing; add the engine's address, such as http://spark-1:8000")
	}
	if b.Generic && b.Model == "" {
		l.report(key+".model", "missing; a generic backend is not asked for its models, so name one")
	}
	if strings.ContainsFunc(string(b.APIKey), unicode.IsControl) {
		l.report(key+".api_key", "holds a line break or another control character; remove it")
	}
	if ip, err := netip.ParseAddr(b.URL.Hostname()); err == nil && IsPublic(ip) && b.External == nil {
		l.report(key+".url", "this is a public address; if the machine is your own, add `external: false`")
	}
	if b.External != nil && *b.External {
		l.report(key+".external", "this version of fitgate cannot redact what leaves your network, so it sends nothing to an external backend; remove the backend")
	}
	if b.CAFile == "" {
		return
	}
	if !b.URL.TLS {
		l.report(key+".ca_file", "has no effect on plain HTTP; change url to https://")
	}
	pem := l.readNamed(key+".ca_file", b.CAFile)
	b.RootCAs, b.CADigest = x509.NewCertPool(), sha256.Sum256(pem)
	if !b.RootCAs.AppendCertsFromPEM(pem) {
		l.report(key+".ca_file", "holds no PEM certificate; give the CA's certificate, not its key")
	}
	l.Backends[name] = b
}

func (l *loader) validateProfile(name string, p Profile) {
	key := "profiles." + name
	l.validateName(key, name)
	if len(p.Backends) == 0 {
		l.report(key+".backends", "missing; list at least one backend")
	}
	for i, backend := range p.Backends {
		if _, known := l.Backends[backend]; !known {
			l.report(itemKey(key+".backends", i), "no backend is named %q; %s", backend, suggest(backend, names(l.Backends)))
		} else if slices.Index(p.Backends, backend) < i {
			l.report(itemKey(key+".backends", i), "%q is listed twice; remove one", backend)
		}
	}
	for i, fallback := range p.Fallback {
		_, isBackend := l.Backends[fallback]
		if _, isProfile := l.Profiles[fallback]; !isBackend && !isProfile {
			l.report(itemKey(key+".fallback", i), "no backend or profile is named %q; %s",
				fallback, suggest(fallback, append(names(l.Backends), names(l.Profiles)...)))
		}
	}
}

func (l *loader) validateKeys() {
	if _, written := l.lines["keys"]; written && len(l.Keys) == 0 {
		l.report("keys", "empty, which would let everyone in; add a key, or remove the section")
	}
	owners := map[Secret]string{}
	for _, name := range names(l.Keys) {
		k, key := l.Keys[name], "keys."+name
		switch owner, taken := owners[k.Secret]; {
		case k.Secret == "":
			l.report(key+".secret", "missing or empty; `openssl rand -hex 24` makes a good one")
		case strings.ContainsFunc(string(k.Secret), unicode.IsControl):
			l.report(key+".secret", "holds a line break or another control character; remove it")
		case taken:
			l.report(key+".secret", "the same as that of key %q; give each key its own", owner)
		}
		owners[k.Secret] = name
		if _, written := l.lines[key+".profiles"]; written && k.Profiles == nil {
			l.report(key+".profiles", "has no value; write [] for no profile, or remove the line for all")
		}
		for i, profile := range k.Profiles {
			if _, known := l.Profiles[profile]; !known && len(l.Discover) == 0 {
				l.report(itemKey(key+".profiles", i), "no profile is named %q; %s", profile, suggest(profile, names(l.Profiles)))
			}
		}
	}
}

// validateExposure checks who can reach the gateway.
func (l *loader) validateExposure() {
	switch host, port, err := net.SplitHostPort(l.Listen); {
	case err != nil || !validPort(port):
		l.report("listen", "expected host:port, such as 127.0.0.1:4000")
	case !isLoopback(host) && len(l.Keys) == 0 && !l.AllowUnauthenticated:
		l.report("listen", "%s is open to other machines and there are no keys; add keys, or opt out with `allow_unauthenticated: true` (--allow-unauthenticated)", l.Listen)
	}
	for i, origin := range l.CORS.Origins {
		u, err := url.Parse(origin)
		switch {
		case origin == "*" && len(l.Keys) == 0:
			l.report(itemKey("cors.origins", i), "with no keys, * lets any web page use your models; name the origins, or add keys")
		case origin != "*" && (err != nil || u.Scheme == "" || u.Host == "" || strings.Trim(u.Path, "/") != ""):
			l.report(itemKey("cors.origins", i), "expected an origin with no path, such as https://chat.example.com")
		}
		l.CORS.Origins[i] = strings.ToLower(strings.TrimRight(origin, "/"))
	}
	for i, host := range l.AllowedHosts {
		if host == "" || strings.ContainsAny(host, "/:*") {
			l.report(itemKey("allowed_hosts", i), "expected a bare host name, such as gateway.example.com")
		}
		l.AllowedHosts[i] = strings.ToLower(strings.TrimSuffix(host, "."))
	}
}

func (l *loader) loadCertificate() {
	if _, written := l.lines["tls"]; !written {
		return
	}
	if l.TLS.CertFile == "" || l.TLS.KeyFile == "" {
		l.report("tls", "needs both cert_file and key_file")
		return
	}
	certPEM, keyPEM := l.readNamed("tls.cert_file", l.TLS.CertFile), l.readNamed("tls.key_file", l.TLS.KeyFile)
	if certPEM == nil || keyPEM == nil {
		return
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		l.report("tls", "cert_file and key_file must be a matching PEM pair (%v)", err)
	}
	l.TLS.Certificate = &pair
}

// readNamed reads a file whose path is relative to the config's folder.
func (l *loader) readNamed(key, path string) []byte {
	if strings.Contains(path, "-----BEGIN") {
		l.report(key, "expected the path of a file, not its content")
		return nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(l.dir, path)
	}
	content, err := l.Files.read(path)
	if err != nil {
		l.report(key, "%v; a relative path starts at the config's folder", err)
	}
	return content
}

func (l *loader) validateName(key, name string) {
	if name == "" || strings.ContainsFunc(name, unicode.IsControl) {
		l.report(key, "a name cannot be empty or hold control characters")
	}
}

func names[V any](named map[string]V) []string { return slices.Sorted(maps.Keys(named)) }
