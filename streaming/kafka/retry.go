package kafka

import (
	"context"
	"time"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = 2 * time.Second
	// patience is how long Open and Commit wait for the cluster to settle.
	patience = 15 * time.Second
	// deliveryPatience is how long a sink waits, where giving up restarts the job.
	deliveryPatience = 2 * time.Minute
)

// A backoff waits longer each time.
type backoff struct{ delay time.Duration }

func (b *backoff) wait(ctx context.Context) error {
	b.delay = min(max(2*b.delay, minBackoff), maxBackoff)
	select {
	case <-time.After(b.delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// retry repeats try until it works, fails for good, or has used up its patience.
func retry(ctx context.Context, patience time.Duration, final func(error) bool, try func() error) error {
	var pause backoff
	for deadline := time.Now().Add(patience); ; {
		err := try()
		if err == nil || final(err) || time.Now().After(deadline) {
			return err
		}
		if err := pause.wait(ctx); err != nil {
			return err
		}
	}
}
