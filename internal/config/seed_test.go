package config

import "flag"

// The property tests are the same on every run; -rapid.seed=0 draws new cases.
func init() { _ = flag.Set("rapid.seed", "1") }
