package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/schemas"
)

// Entities are erased in one place: a restore applies the tombstones that its state has
// not seen. To erase is to add tombstones, and then to restore.

// erasures is a run's knowledge of them.
type erasures struct {
	tombstones checkpoint.Tombstones
	keys       map[string]schemas.KeyParts // by stage
	sieves     map[string]*checkpoint.Sieve
	// sifted says that the restored state had tombstones to catch up with.
	sifted     bool
	erasedRows int64
}

// Sieve catches the erased keys of a stage.
func (r *Run) Sieve(stage string) *checkpoint.Sieve { return r.sieves[stage] }

// sift replaces the working state in dir, if need be, by a copy without the erased entities.
func (r *Run) sift(dir string) error {
	m := r.Restored
	kept, err := r.storage.Tombstones()
	if err != nil {
		return err
	}
	if r.tombstones = kept.Union(m.Erased).Union(r.Erased); r.savepoint != nil {
		r.tombstones = r.tombstones.Union(r.savepoint.Tombstones)
	}
	// The job may have named a key since. If it has changed one's type, it is about to be refused.
	keys := map[string]schemas.KeyParts{}
	maps.Copy(keys, m.Keys)
	maps.Copy(keys, r.keys)
	r.sieves = map[string]*checkpoint.Sieve{}
	for id, key := range keys {
		r.sieves[id] = r.tombstones.Sieve(key)
		_, existed := m.Notes[progressPrefix+id]
		r.sifted = r.sifted || existed && r.sieves[id] != nil && r.sieves[id].Fingerprint() != m.Erased.Sieve(m.Keys[id]).Fingerprint()
	}
	if m.Erased, m.Keys = r.tombstones, keys; !r.sifted {
		return nil
	}
	old := r.db
	if r.db, err = r.openState(r.workPath("sifted")); err == nil {
		r.erasedRows, err = old.CopyTo(r.ctx, r.db, func(table string) func([]byte) bool { return r.sieves[stageOf(table, keys)].Catches })
	}
	r.storage.Forget()
	return errors.Join(err, old.Close(), r.FS.RemoveAll(dir))
}

// dropNotes keeps what may have erased entities from being saved with the restored state.
func (r *Run) dropNotes(prefixes ...string) {
	maps.DeleteFunc(r.Restored.Notes, func(name string, _ [][]byte) bool {
		return r.sifted && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// An Eraser is a service that keeps copies of state elsewhere.
type Eraser interface {
	// AwaitErasure returns once the copies are without all that the run knows to be erased.
	AwaitErasure(context.Context, *Run) error
}

// errErasing ends an attempt so that the next one applies new tombstones.
var errErasing = errors.New("restarting to erase")

// Erase removes the keys that have one of the values in a column from the running job.
func (j *Job) Erase(ctx context.Context, column string, values []string) (e Erasure, err error) {
	j.erasing.Lock()
	defer j.erasing.Unlock()
	stopped := make(chan error, 1)
	err = j.Between(ctx, func(r *Run) (err error) {
		if r.Batch {
			return errInBatch
		} else if r.parting != nil {
			return errors.New("the job is stopping with a savepoint")
		} else if e, err = bury(r.storage, r.keys, column, values); err != nil {
			return err
		}
		r.parting = func(failure error) error {
			if stopped <- failure; failure != nil {
				return failure
			}
			return errErasing
		}
		r.halt()
		return nil
	})
	if err != nil {
		return e, err
	}
	var next *Run
	if err = <-stopped; err == nil {
		err = j.Between(ctx, func(r *Run) error {
			next, e.Rows = r, r.erasedRows
			return r.Checkpoint()
		})
	}
	if eraser, ok := FindService[Eraser](j); ok && err == nil {
		err = eraser.AwaitErasure(ctx, next)
	}
	if err != nil {
		return e, fmt.Errorf("the erasure is recorded, and the job completes it when it can; erase again to be sure: %w", err)
	}
	next.Logger.Info("erased", "column", column, "keys", len(values), "rows", e.Rows)
	return e, nil
}

// EraseStopped is [Job.Erase] for a data directory, which gets a new checkpoint. Before that
// is saved, amend takes the entities out of the services' notes in [Run.Restored].
// It returns the checkpoint's manifest.
func EraseStopped(ctx context.Context, fs vfs.FS, dir string, memory int64, column string, values []string, amend func(*Run) error) (e Erasure, _ *checkpoint.Manifest, err error) {
	storage, err := checkpoint.Open(ctx, fs, dir, "")
	if err != nil {
		return e, nil, err
	} else if ids, err := storage.IDs(); err != nil || len(ids) == 0 {
		return e, nil, errors.Join(err, fmt.Errorf("found no checkpoint in %s", storage.Location()))
	}
	lock, err := lockDir(fs, dir)
	if err != nil {
		return e, nil, err
	}
	defer lock.Close()
	m, err := storage.Newest()
	if err != nil {
		return e, nil, err
	} else if m == nil || m.Keys == nil {
		return e, nil, errors.New("the newest checkpoint names no keys: run the job once, and erase then")
	} else if e, err = bury(storage, m.Keys, column, values); err != nil {
		return e, nil, err
	}
	r := NewJob(m.Job).newRun(Config{FS: fs, Dir: dir, Memory: memory, Logger: slog.Default()}, false)
	defer context.AfterFunc(ctx, func() { r.cancel(context.Cause(ctx)) })()
	if err := r.close(r.rewrite(amend)); err != nil {
		return e, nil, fmt.Errorf("the erasure is recorded, and the job's next run completes it: %w", err)
	}
	e.Rows = r.erasedRows
	return e, r.Restored, nil
}

// rewrite saves the newest checkpoint again, sifted. To the job's next run it is as the old one was.
func (r *Run) rewrite(amend func(*Run) error) (err error) {
	if err := r.restore(); err != nil {
		return err
	} else if r.damaged != nil {
		return fmt.Errorf("checkpoint %d is damaged", r.damaged[0])
	} else if err := amend(r); err != nil || !r.sifted {
		return err
	}
	m, final, run := r.Restored, !r.Replaying, r.survey.Last
	if r.dropNotes(samplePrefix); final {
		m.Commits = nil
	}
	m.Origins = append(m.Origins, checkpoint.Origin{Identity: m.Identity()}) // for a start from its savepoint
	run.Owner, run.Epoch = rand.Text(), run.Epoch+1                          // On S3, a job on another machine then stops.
	if err := r.renumber(m); err != nil {
		return err
	} else if err := r.db.Cut(r.ctx, r.workPath("restored"), nil); err != nil {
		return err
	} else if err := r.storage.Claim(run); err != nil {
		return err
	} else if err := r.checkUnmoved(); err != nil {
		return err
	}
	// The new id must not seem to cover the dead letters that a crash left.
	if r.letters, err = openDeadLetters(r.FS, r.lettersPath(), r.storage, r.covered); err != nil {
		return err
	} else if _, err := r.storage.Save(m, r.workPath("restored")); err != nil || !final {
		return err
	}
	return r.storage.RecordFinal(m.ID)
}
