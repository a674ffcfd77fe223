package status

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"fitgate/internal/config"
	"fitgate/internal/wire"
)

// Client reads a gateway's Report.
type Client struct {
	Address config.Address
	Key     config.Secret
	// TLS is nil for the system's roots.
	TLS *tls.Config
}

// ClientFor reaches the gateway that cfg describes, from the same machine.
func ClientFor(cfg *config.Config) Client {
	host, port, _ := net.SplitHostPort(cfg.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	c := Client{Address: config.Address{Host: net.JoinHostPort(host, port)}}
	if pair := cfg.TLS.Certificate; pair != nil {
		// The config's own certificate is trusted, under the name that it was made for.
		c.Address.TLS, c.TLS = true, &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		c.TLS.RootCAs.AddCert(pair.Leaf)
		if len(pair.Leaf.DNSNames) > 0 {
			c.TLS.ServerName = pair.Leaf.DNSNames[0]
		} else if len(pair.Leaf.IPAddresses) > 0 {
			c.TLS.ServerName = pair.Leaf.IPAddresses[0].String()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Keys)) {
		if cfg.Keys[name].Admin {
			c.Key = cfg.Keys[name].Secret
			break
		}
	}
	return c
}

// Trust makes the client accept only certificates from the CA in a PEM file.
func (c *Client) Trust(caFile string) error {
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	c.TLS = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !c.TLS.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return nil
}

// Fetch asks the gateway for its Report.
func (c Client) Fetch(ctx context.Context) (report Report, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Address.String()+Path, nil)
	if err != nil {
		return report, err
	}
	if c.Key != "" {
		req.Header.Set("Authorization", "Bearer "+string(c.Key))
	}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return report, fmt.Errorf("no gateway answers at %s: %w", c.Address, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<20))
	switch {
	case err != nil:
		return report, err
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden:
		return report, fmt.Errorf("%s: %s (give an admin key in FITGATE_KEY, or pass --config)", c.Address, wire.ReadEngineError(body).Message)
	case resp.StatusCode != http.StatusOK || json.Unmarshal(body, &report) != nil || report.Backends == nil:
		return report, fmt.Errorf("%s answered HTTP %d, but not as a fitgate gateway", c.Address, resp.StatusCode)
	}
	return report, nil
}
