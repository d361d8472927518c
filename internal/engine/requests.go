package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/featurepipe/featurepipe/checkpoint"
)

// ErrNotRunning is a request to a job outside [Job.Run].
var ErrNotRunning = errors.New("the job is not running")

// A call is what the attempts of one call of [Job.Run] share.
type call struct {
	requests chan func(*Run)
	ended    chan struct{}
	// claim is the record with which the last attempt took the storage over.
	claim checkpoint.Run
}

func (j *Job) newCall() (c *call, end func()) {
	c = &call{requests: make(chan func(*Run)), ended: make(chan struct{}), claim: checkpoint.Run{Owner: rand.Text()}}
	j.call.Store(c)
	return c, func() {
		j.call.CompareAndSwap(c, nil)
		close(c.ended)
	}
}

// Between runs do on the coordinator, while the tasks work and no checkpoint is under way.
// It waits for a job that is starting or restarting; ctx ends only that wait. An error
// of do goes to the caller, and leaves the job running.
func (j *Job) Between(ctx context.Context, do func(*Run) error) error {
	c, outcome := j.call.Load(), make(chan error, 1)
	if c == nil {
		return ErrNotRunning
	}
	select {
	case c.requests <- func(r *Run) { outcome <- do(r) }:
		return <-outcome
	case <-c.ended:
		return ErrNotRunning
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

var errInBatch = errors.New("a batch run has no checkpoint before its end: wait for that")

// Checkpoint takes one now, and commits the output that it covers. It is for use within [Job.Between].
func (r *Run) Checkpoint() error {
	if r.Batch {
		return errInBatch
	}
	before := r.completed
	if err := r.checkpoint(barrier{}); err != nil {
		r.Fail(err)
		return err
	} else if r.completed == before {
		return fmt.Errorf("the checkpoint failed: %w", r.lastFailure)
	}
	return nil
}
