package upstream

import (
	"errors"
	"testing"

	"fitgate/internal/config"
)

func TestPublicAddressIsRefusedBeforeItIsDialled(t *testing.T) {
	check := NewPool(config.Address{Host: "engine"}, Options{}).dialer.Control
	for address, want := range map[string]error{"203.0.113.7:443": ErrPublicAddress, "[2001:db8::1]:80": ErrPublicAddress, "127.0.0.1:80": nil} {
		if got := check("tcp", address, nil); !errors.Is(got, want) {
			t.Errorf("%s: got %v", address, got)
		}
	}
}
