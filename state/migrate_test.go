package state_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/state"
)

type (
	before struct {
		N    int32
		Text string
	}
	after struct {
		Added bool
		N     float64
		Text  string
	}
)

// Their values fill several of the files that a migration writes.
const storedKeys = 30_000

var text = strings.Repeat("x", 100)

// reopen declares the table in each of so many tasks, on what dir holds.
func reopen[V any](t *testing.T, fs vfs.FS, dir string, stored map[string]state.TableInfo, tasks int) (db *state.DB, stores []*state.Store, tables []*state.Table[V]) {
	fail := func(err error) { t.Error(err) }
	db, err := state.Open(state.Options{FS: fs, Dir: dir, Memory: 1 << 20, Tables: stored, Logger: slog.Default(), OnError: fail})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	for task := range tasks {
		store := db.NewStore(t.Context(), task, tasks, "int", fail)
		table, err := state.NewTable[V](store, "values")
		require.NoError(t, err)
		stores, tables = append(stores, store), append(tables, table)
	}
	return db, stores, tables
}

func saveBefore(t *testing.T, keys int) (vfs.FS, map[string]state.TableInfo) {
	fs := vfs.NewMem()
	db, stores, tables := reopen[before](t, fs, "first", nil, 1)
	for n := range keys {
		*tables[0].Update(keyOf(n)) = before{int32(n), text}
	}
	require.NoError(t, db.Cut(t.Context(), "saved", []*state.Snapshot{stores[0].Freeze()}))
	return fs, db.Tables()
}

func TestMigrateRewritesEachValueOnce(t *testing.T) {
	for _, keys := range []int{0, 1, storedKeys} {
		fs, stored := saveBefore(t, keys)
		db, _, _ := reopen[after](t, fs, "saved", stored, 3)
		require.Equal(t, []state.Change{{Table: "values", Action: "migrated", Reason: "field N widened from int32 to float64, field Added added"}}, db.Changes())
		require.NoError(t, db.Migrate(t.Context()))
		require.NoError(t, db.Cut(t.Context(), "migrated", nil))

		db, _, tables := reopen[after](t, fs, "migrated", db.Tables(), 1)
		require.Equal(t, []state.Change{{Table: "values", Action: "kept"}}, db.Changes())
		found := 0
		tables[0].Scan(new(state.Cursor), keys+1, func(key state.Key, value *after) {
			require.Equal(t, after{N: float64(numberOf(key)), Text: text}, *value)
			found++
		})
		require.Equal(t, keys, found)
	}
}

func TestMigrateStopsWithItsContextButWideningReadsNothing(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	fs, stored := saveBefore(t, 10)
	db, _, _ := reopen[after](t, fs, "saved", stored, 1)
	require.ErrorIs(t, db.Migrate(ended), context.Canceled)

	type wider struct {
		N    int64
		Text string
	}
	fs, stored = saveBefore(t, 10)
	db, _, tables := reopen[wider](t, fs, "saved", stored, 1)
	require.NoError(t, db.Migrate(ended))
	require.Equal(t, &wider{7, text}, tables[0].Get(keyOf(7)))
	require.Equal(t, "{N:int64,Text:string}", db.Tables()["values"].Type)
}

func TestValuesMayLoseAllTheirBytes(t *testing.T) {
	fs, stored := saveBefore(t, 10)
	db, _, tables := reopen[struct{}](t, fs, "saved", stored, 1)
	require.NoError(t, db.Migrate(t.Context()))
	require.NotNil(t, tables[0].Get(keyOf(7)))
}
