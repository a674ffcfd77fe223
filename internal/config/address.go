package config

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Address is where an engine listens.
type Address struct {
	TLS bool
	// Host is the Host header: a name or IP, with the port if one was written.
	Host string
	// Prefix is the path in front of /v1, often empty.
	Prefix string
}

// ParseAddress accepts an engine's URL with or without its final /v1.
// Errors never repeat the URL, which may hold a secret.
func ParseAddress(text string) (Address, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		return Address{}, errors.New("not an HTTP address; write it like http://spark-1:8000")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return Address{}, errors.New("an address takes no user, password, query or fragment; put a key in api_key")
	case u.Port() != "" && !validPort(u.Port()):
		return Address{}, errors.New("the port must be at most 65535")
	}
	path := strings.TrimRight(u.EscapedPath(), "/")
	if strings.HasSuffix(path, "/completions") {
		return Address{}, errors.New("this is a route, not the engine's address; cut it off after /v1")
	}
	return Address{TLS: u.Scheme == "https", Host: strings.ToLower(u.Host), Prefix: strings.TrimSuffix(path, "/v1")}, nil
}

func (a Address) String() string {
	if a.TLS {
		return "https://" + a.Host + a.Prefix
	}
	return "http://" + a.Host + a.Prefix
}

// Hostname returns Host without its port or brackets.
func (a Address) Hostname() string { return (&url.URL{Host: a.Host}).Hostname() }

// HostPort returns the address to dial.
func (a Address) HostPort() string {
	port := (&url.URL{Host: a.Host}).Port()
	switch {
	case port != "":
	case a.TLS:
		port = "443"
	default:
		port = "80"
	}
	return net.JoinHostPort(a.Hostname(), port)
}

// Tailscale and other overlay networks use the carrier-grade NAT range.
var sharedRange = netip.MustParsePrefix("100.64.0.0/10")

// IsPublic reports whether traffic to ip may cross the internet.
func IsPublic(ip netip.Addr) bool {
	ip = ip.Unmap()
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !sharedRange.Contains(ip)
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}
