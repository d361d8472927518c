package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/featurepipe/featurepipe/checkpoint"
)

// Savepoint takes a checkpoint, and exports it while the job goes on.
func (j *Job) Savepoint(ctx context.Context, path string) error {
	var storage *checkpoint.Storage
	var id int64
	var release func()
	err := j.Between(ctx, func(r *Run) (err error) {
		if storage, err = r.exportsTo(ctx, path); err != nil {
			return err
		} else if err := r.Checkpoint(); err != nil {
			return err
		}
		id = r.completed
		release, err = storage.Hold(id)
		return err
	})
	if err != nil {
		return err
	}
	defer release()
	return storage.Export(ctx, id, true, path)
}

// exportsTo returns a reader of the storage that outlasts the attempt.
func (r *Run) exportsTo(ctx context.Context, path string) (*checkpoint.Storage, error) {
	if r.Batch {
		return nil, errInBatch
	}
	storage, err := checkpoint.Open(ctx, r.FS, r.Dir, r.Location)
	if err != nil {
		return nil, err
	}
	return storage, storage.CheckTarget(ctx, path)
}

// errResume ends an attempt that stopped for a savepoint which then failed.
var errResume = errors.New("the savepoint failed, so the job goes on")

// StopWithSavepoint stops the job as a signal would, and exports its last checkpoint.
// If that fails, the job resumes from there.
func (j *Job) StopWithSavepoint(ctx context.Context, path string) error {
	outcome := make(chan error, 1)
	err := j.Between(ctx, func(r *Run) error {
		storage, err := r.exportsTo(ctx, path)
		if err != nil {
			return err
		} else if r.parting != nil {
			return errors.New("the job is already stopping, with a savepoint or to erase")
		}
		r.parting = func(failure error) error {
			if failure != nil {
				outcome <- failure
				return failure
			} else if err := storage.Export(ctx, r.completed, true, path); err != nil {
				err = fmt.Errorf("%w: %w", errResume, err)
				outcome <- err
				return err
			}
			r.Logger.Info("stopped with a savepoint", "savepoint", path)
			outcome <- nil
			return nil
		}
		r.halt()
		return nil
	})
	if err != nil {
		return err
	}
	return <-outcome
}
