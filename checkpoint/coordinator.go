package checkpoint

import (
	"fmt"
	"time"
)

// A Policy says how often to checkpoint, and how much failure to bear.
type Policy struct {
	// Interval runs from one start to the next, and MinPause from an end to a start.
	Interval, MinPause time.Duration
	// Each Timeout that passes without the checkpoint counts as a failure.
	Timeout time.Duration
	// Tolerated is how many checkpoints in a row may fail.
	Tolerated int
	Retained  int
}

// A Coordinator applies a [Policy]. It has no clock and does no I/O: its caller
// reports what happened, and when.
type Coordinator struct {
	policy   Policy
	last     int64
	due      time.Time
	failures int
}

// NewCoordinator continues after the checkpoint with the given id.
func NewCoordinator(policy Policy, last int64, now time.Time) *Coordinator {
	return &Coordinator{policy: policy, last: last, due: now.Add(policy.Interval)}
}

// Due returns when the next checkpoint should begin.
func (c *Coordinator) Due() time.Time { return c.due }

// Begin returns the id of a checkpoint that starts now.
func (c *Coordinator) Begin(now time.Time) int64 {
	c.due = now.Add(c.policy.Interval)
	c.last++
	return c.last
}

// End takes the checkpoint's outcome, and returns an error if the job must fail.
func (c *Coordinator) End(now time.Time, failure error) error {
	if rested := now.Add(c.policy.MinPause); rested.After(c.due) {
		c.due = rested
	}
	if failure == nil {
		c.failures = 0
		return nil
	}
	if c.failures++; c.failures > c.policy.Tolerated {
		return fmt.Errorf("checkpoint %d failed (%d in a row): %w", c.last, c.failures, failure)
	}
	return nil
}
