package gateway

import (
	"sync/atomic"
	"time"
)

const (
	// requestsPerRetry first attempts earn a backend one retry.
	requestsPerRetry = 5
	// retryBurst retries can be saved up.
	retryBurst = 10
)

// A retryBudget bounds the extra load that retries put on a backend in trouble.
// Moving to a backend that is well costs nothing, or the loss of one engine
// would fail the requests that it had in flight.
type retryBudget struct {
	spent    atomic.Int64 // in first attempts; 0 is a full budget
	lastFree moment
}

func (r *retryBudget) earn() {
	if spent := r.spent.Load(); spent > 0 {
		r.spent.CompareAndSwap(spent, spent-1)
	}
}

// spend reports whether a retry may be made. One a second always may, so that
// light traffic is never short of them.
func (r *retryBudget) spend() bool {
	if r.spent.Add(requestsPerRetry) <= retryBurst*requestsPerRetry {
		return true
	}
	r.spent.Add(-requestsPerRetry)
	return r.lastFree.claim(time.Now(), time.Second)
}
