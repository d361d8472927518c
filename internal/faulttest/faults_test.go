package faulttest

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
)

var errCrashed = errors.New("crashed")

// crashAt lets the job make so many changes to the disk and no more, and reports whether it wanted to.
func (w *world) crashAt(step int64) bool {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	var steps atomic.Int64
	err := w.run(ctx, func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsRead || steps.Add(1) <= step {
			return nil
		}
		cancel()
		return errCrashed
	})
	if steps.Load() <= step {
		require.NoError(w.t, err)
	}
	return steps.Load() > step
}

// losePower keeps some percent of what was not synced. It comes between runs, since
// CrashClone can deadlock with a sync.
func (w *world) losePower(kept int) {
	w.t.Logf("the power fails, and %d%% of unsynced writes stay", kept)
	w.disk = w.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: w.r})
}

func (w *world) crash() {
	w.crashAt(w.r.Int64N(pick[int64](w.r, 80, 200, 400)))
	if w.r.IntN(4) > 0 { // Otherwise only the process died.
		w.losePower(pick(w.r, 0, 0, 30, 70))
	}
}

// forAWhile applies a fault to a stretch of the operations that it affects. The job may
// outlast that or fail, but then with the cause.
func (w *world) forAWhile(cause string, affects func(errorfs.Op) bool, fault func() error) {
	from := w.r.Int64N(pick[int64](w.r, 50, 250))
	to := from + pick[int64](w.r, 1, 3, 20, 1<<60)
	var count atomic.Int64
	err := w.run(w.t.Context(), func(op errorfs.Op) error {
		if !affects(op) {
			return nil
		} else if n := count.Add(1); n <= from || n > to {
			return nil
		}
		return fault()
	})
	if err != nil {
		require.ErrorContains(w.t, err, cause)
	}
	if w.r.IntN(3) == 0 {
		w.losePower(0)
	}
}

func (w *world) failWith(err error, affects func(errorfs.Op) bool) {
	w.forAWhile(err.Error(), affects, func() error { return err })
}

func inStore(op errorfs.Op) bool { return strings.HasPrefix(op.Path, checkpointsDir) }

func (w *world) failingStore() { w.failWith(syscall.EIO, inStore) }

func (w *world) slowStore() {
	w.config.CheckpointTimeout = time.Millisecond
	w.forAWhile("timed out", inStore, func() error {
		time.Sleep(200 * time.Microsecond)
		return nil
	})
	w.config.CheckpointTimeout = 0
}

func (w *world) fullDisk() {
	needSpace := []errorfs.OpKind{
		errorfs.OpCreate, errorfs.OpLink, errorfs.OpMkdirAll, errorfs.OpFileWrite, errorfs.OpFileSync, errorfs.OpFileSyncData,
	}
	w.failWith(syscall.ENOSPC, func(op errorfs.Op) bool { return slices.Contains(needSpace, op.Kind) })
}

// manifests returns those that the job may resume from, newest first. There is at least one.
func (w *world) manifests() (all []*checkpoint.Manifest) {
	survey, err := w.storage().Survey()
	require.NoError(w.t, err)
	// Until the record of the run names a manifest, nobody could miss it.
	if len(survey.IDs) == 0 || survey.Last.Newest != slices.Max(survey.IDs) {
		w.runClean()
		return w.manifests()
	}
	for _, id := range slices.Backward(survey.IDs) {
		m, err := w.storage().Read(id)
		require.NoError(w.t, err)
		all = append(all, m)
	}
	return all
}

// damage flips a bit in a part of the newest checkpoint, or deletes that part.
func (w *world) damage() {
	all := w.manifests()
	path, harmed, repeats := manifestPath(all[0].ID), 1, true
	if files := all[0].Files; len(files) > 0 && w.r.IntN(3) > 0 {
		hash := pick(w.r, files[len(files)-1], pick(w.r, files...)).Hash
		path, harmed, repeats = checkpointsDir+"/files/"+hash, 0, false
		for ; harmed < len(all) && slices.ContainsFunc(all[harmed].Files, func(f checkpoint.File) bool { return f.Hash == hash }); harmed++ {
			repeats = repeats || len(all[harmed].Commits) > 0
		}
	}
	good := w.read(path)
	if w.r.IntN(2) == 0 {
		require.NoError(w.t, w.disk.Remove(path))
	} else {
		flipped := slices.Clone(good)
		flipped[w.r.IntN(len(flipped))] ^= 1 << w.r.IntN(8)
		w.write(path, flipped)
	}

	err := w.run(w.t.Context(), nil)
	if harmed == len(all) || repeats {
		require.ErrorContains(w.t, err, path)
		if harmed == len(all) {
			require.ErrorContains(w.t, err, "no checkpoint in "+checkpointsDir+" is whole")
		} else {
			require.ErrorContains(w.t, err, "--repeat-output")
		}
		if harmed == len(all) || w.r.IntN(2) == 0 {
			w.write(path, good)
			return
		}
		for line := range w.ledger.committed {
			w.repeatable[line]++
		}
		w.config.RepeatOutput = true
		err = w.run(w.t.Context(), nil)
		w.config.RepeatOutput = false
	}
	require.NoError(w.t, err)
	require.Contains(w.t, w.errorLog.String(), path)
	w.t.Log("fell back")
}

// move takes the job to an empty disk, by a savepoint of however it ended. Like a
// supervisor, all later runs name that savepoint.
func (w *world) move() {
	w.leftLetters = append(w.leftLetters, w.letters(w.manifests()[0].ID)...)
	path := filepath.Join(w.t.TempDir(), "savepoint")
	require.NoError(w.t, w.storage().ExportNewest(w.t.Context(), path))
	w.disk, w.config.From = vfs.NewCrashableMem(), path
}
