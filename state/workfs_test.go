package state_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/state"
)

func TestADiskMayFailAtEveryStep(t *testing.T) {
	key, quiet := state.NewKey([]byte{0, 2}), slog.New(slog.DiscardHandler)
	var tables map[string]state.TableInfo
	openAndCut := func(fs vfs.FS) error {
		ctx, fail := context.WithCancelCause(t.Context())
		defer fail(nil)
		db, err := state.Open(state.Options{FS: fs, Dir: "db", Memory: 1 << 20, Logger: quiet, OnError: fail})
		if err != nil {
			return err
		}
		defer db.Close()
		store := db.NewStore(ctx, 0, 1, "int", fail)
		table, err := state.NewTable[int64](store, "numbers")
		require.NoError(t, err)
		*table.Update(key), tables = 1, db.Tables()
		return db.Cut(ctx, "cut", []*state.Snapshot{store.Freeze()})
	}
	for step, failed := int64(0), true; failed; step++ {
		var steps atomic.Int64
		disk := vfs.NewMem()
		err := openAndCut(errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
			if steps.Add(1) > step {
				return syscall.ENOSPC
			}
			return nil
		})))
		if failed = steps.Load() > step; failed && err != nil {
			require.ErrorContains(t, err, syscall.ENOSPC.Error(), "step %d", step)
			continue
		}
		require.NoError(t, err)
		cut, err := state.Open(state.Options{FS: disk, Dir: "cut", Tables: tables, Logger: quiet, OnError: func(err error) { t.Error(err) }})
		require.NoError(t, err)
		_, found, err := cut.Read(nil, "numbers", key)
		require.NoError(t, errors.Join(err, cut.Close()))
		require.True(t, found, "step %d", step)
	}
	// One that was left would start compactions in a database that is gone.
	require.Eventually(t, func() bool {
		var stacks strings.Builder
		return pprof.Lookup("goroutine").WriteTo(&stacks, 1) == nil && !strings.Contains(stacks.String(), "pebble/v2.")
	}, 30*time.Second, time.Millisecond, "Pebble's goroutines live on")
}
