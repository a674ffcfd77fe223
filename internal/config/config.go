// Package config reads and checks fitgate's YAML file.
package config

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"time"
)

// Config is a checked configuration. Nothing changes it after Load.
type Config struct {
	Listen string `yaml:"listen"`
	// StateDir is where stored data belongs. The gateway stores nothing.
	StateDir             string             `yaml:"state_dir"`
	Backends             map[string]Backend `yaml:"backends"`
	Profiles             map[string]Profile `yaml:"profiles"`
	Keys                 map[string]Key     `yaml:"keys"`
	AllowUnauthenticated bool               `yaml:"allow_unauthenticated"`
	AllowedHosts         []string           `yaml:"allowed_hosts"`
	CORS                 CORS               `yaml:"cors"`
	TLS                  ServerTLS          `yaml:"tls"`
	Limits               Limits             `yaml:"limits"`
	DrainTimeout         time.Duration      `yaml:"drain_timeout"`
	AccessLog            bool               `yaml:"access_log"`

	// Discover lists addresses whose models are each offered as a profile.
	Discover []Address
	Files    Files
}

// Backend is one engine address serving one model.
type Backend struct {
	URL Address `yaml:"url"`
	// Model may be empty where the engine serves only one.
	Model  string `yaml:"model"`
	APIKey Secret `yaml:"api_key"`
	// Generic skips discovery: the server is taken to be a plain OpenAI-compatible one that has Model.
	Generic  bool   `yaml:"generic"`
	External *bool  `yaml:"external"`
	CAFile   string `yaml:"ca_file"`

	// RootCAs is CAFile's content; nil means the system's roots.
	RootCAs *x509.CertPool
	// CADigest tells one RootCAs from another.
	CADigest [sha256.Size]byte
}

// Profile is the name that a client puts in "model".
type Profile struct {
	Backends []string `yaml:"backends"`
	// Fallback names backends or other profiles. A backend wins a shared name.
	Fallback []string `yaml:"fallback"`
	Defaults Params   `yaml:"defaults"`
	Timeouts Timeouts `yaml:"timeouts"`
	// Ping is how often a silent stream gets a comment line; 0 is never.
	Ping time.Duration `yaml:"ping"`
}

// Timeouts bound one attempt. A set value is exact; zero means the gateway's
// default, which grows with the work in flight.
type Timeouts struct {
	FirstToken time.Duration `yaml:"first_token"`
	Stall      time.Duration `yaml:"stall"`
	Total      time.Duration `yaml:"total"`
}

// Key is a client's credential.
type Key struct {
	Secret Secret `yaml:"secret"`
	// Profiles limits the key; nil allows all.
	Profiles []string `yaml:"profiles"`
	Admin    bool     `yaml:"admin"`
}

// CORS names the web pages that may call the gateway.
type CORS struct {
	Origins []string `yaml:"origins"`
}

// ServerTLS is the gateway's own certificate.
type ServerTLS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`

	// Certificate is the loaded pair; nil means plain HTTP.
	Certificate *tls.Certificate
}

// Limits bound what a client may send.
type Limits struct {
	MaxBody       Size          `yaml:"max_body"`
	HeaderTimeout time.Duration `yaml:"header_timeout"`
	BodyTimeout   time.Duration `yaml:"body_timeout"`
}

// Size is a number of bytes.
type Size int

// Param is one request parameter with its value as JSON.
type Param struct {
	Name string
	JSON []byte
}

// Params keeps parameters in the order written.
type Params []Param

// Secret is a string that hides itself when printed or logged.
type Secret string

func (Secret) String() string { return "[secret]" }

// MarshalText keeps the value out of JSON and structured logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Names that metrics and headers use where there is no real profile or backend.
const (
	OtherProfile = "other"
	NoBackend    = "none"
)

// DefaultListen is on loopback: nothing else can reach a gateway that was not told otherwise.
const DefaultListen = "127.0.0.1:4000"

func defaults() *Config {
	return &Config{
		Listen:       DefaultListen,
		Limits:       Limits{MaxBody: 64 << 20, HeaderTimeout: 10 * time.Second, BodyTimeout: 2 * time.Minute},
		DrainTimeout: 5 * time.Minute,
		AccessLog:    true,
		Files:        Files{},
	}
}
