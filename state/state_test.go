package state_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/state"
)

func keyOf(n int) state.Key      { return state.NewKey(binary.BigEndian.AppendUint32([]byte{0}, uint32(n))) }
func numberOf(key state.Key) int { return int(binary.BigEndian.Uint32(key.Encoding())) }

type fixture struct {
	db     *state.DB
	store  *state.Store
	table  *state.Table[[]int]
	timers *state.Timers
}

func open(t *testing.T, fs vfs.FS, dir string, memory int64, tables map[string]state.TableInfo) fixture {
	fail := func(err error) { t.Error(err) }
	db, err := state.Open(state.Options{FS: fs, Dir: dir, Memory: memory, Tables: tables, Logger: slog.Default(), OnError: fail})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	f := fixture{db: db, store: db.NewStore(context.Background(), 0, 1, "int", fail)}
	f.table, err = state.NewTable[[]int](f.store, "values")
	require.NoError(t, err)
	f.timers, err = state.NewTimers(f.store, "timers")
	require.NoError(t, err)
	return f
}

type timer struct {
	at  int64
	key int
}

// model is what a store should hold.
type model struct {
	values map[int][]int
	timers map[timer]bool
}

func (m model) clone() model {
	values := map[int][]int{}
	for key, value := range m.values {
		values[key] = slices.Clone(value)
	}
	return model{values, maps.Clone(m.timers)}
}

func (m model) fire(t *testing.T, timers *state.Timers, upTo int64) {
	last := int64(-1 << 63)
	for at, key, ok := timers.Pop(upTo); ok; at, key, ok = timers.Pop(upTo) {
		fired := timer{at, numberOf(key)}
		require.True(t, m.timers[fired] && last <= at && at <= upTo, "%v fired after %d", fired, last)
		delete(m.timers, fired)
		last = at
	}
	for left := range m.timers {
		if left.at <= upTo {
			t.Fatalf("%v did not fire by %d", left, upTo)
		}
	}
}

// Each cut must hold the state of its barrier, though the store changes and evicts
// while it is written.
func TestStoreEqualsModel(t *testing.T) {
	for seed, memory := range []int64{2 << 10, 40 << 10, 400 << 10, 4 << 20, 1 << 30} {
		t.Run(fmt.Sprint("memory=", memory), func(t *testing.T) {
			r, fs := rand.New(rand.NewPCG(uint64(seed), 0)), vfs.NewMem()
			f, want := open(t, fs, "db", memory, nil), model{map[int][]int{}, map[timer]bool{}}
			keys, now := 50<<(2*seed), int64(-500)
			change := func(steps int) {
				for step := range steps {
					n := r.IntN(keys)
					at := timer{now + r.Int64N(40)*25, n}
					switch r.IntN(8) {
					case 0:
						f.table.Delete(keyOf(n))
						delete(want.values, n)
					case 1:
						if got := f.table.Get(keyOf(n)); got == nil {
							require.NotContains(t, want.values, n)
						} else {
							require.Equal(t, want.values[n], *got)
						}
					case 2, 3:
						f.timers.Add(at.at, keyOf(n))
						want.timers[at] = true
					case 4:
						f.timers.Remove(at.at, keyOf(n))
						delete(want.timers, at)
					default:
						value := f.table.Update(keyOf(n))
						*value, want.values[n] = append(*value, step), append(want.values[n], step)
						(*value)[0]++ // in place, which a frozen value must not show
						want.values[n][0]++
					}
					if step%50 == 0 {
						f.store.Settle()
					}
					if step%500 == 0 {
						now += 25
						want.fire(t, f.timers, now)
					}
				}
				f.store.Settle()
			}
			for round := range 4 {
				change(1500 * (1 + 2*seed))
				dir, frozen, snapshot, cut := fmt.Sprint("cut", round), want.clone(), f.store.Freeze(), make(chan error)
				go func() { cut <- f.db.Cut(context.Background(), dir, []*state.Snapshot{snapshot}) }()
				change(1000)
				require.NoError(t, <-cut)

				restored, got := open(t, fs, dir, memory, f.db.Tables()), map[int][]int{}
				for cursor := new(state.Cursor); !restored.table.Scan(cursor, 100, func(key state.Key, value *[]int) { got[numberOf(key)] = *value }); {
				}
				require.Equal(t, frozen.values, got)
				if round%2 == 1 {
					f, want = restored, frozen
				} else {
					frozen.fire(t, restored.timers, state.Never)
					require.True(t, restored.timers.Empty())
				}
			}
		})
	}
}

func TestEveryKeyHasOneOwnerThatFindsIt(t *testing.T) {
	const keys = 3000
	f := open(t, vfs.NewMem(), "db", 1<<30, nil)
	for n := range keys {
		*f.table.Update(keyOf(n)) = []int{n}
	}
	require.NoError(t, f.db.Cut(t.Context(), "cut", []*state.Snapshot{f.store.Freeze()}))
	for _, tasks := range []int{1, 3, 7, 100, state.Groups} {
		found := 0
		for task := range tasks {
			table, err := state.NewTable[[]int](f.db.NewStore(t.Context(), task, tasks, "int", nil), "values")
			require.NoError(t, err)
			table.Scan(new(state.Cursor), keys, func(key state.Key, _ *[]int) {
				require.Equal(t, task, key.Owner(tasks))
				found++
			})
		}
		require.Equal(t, keys, found)
	}
}

// Stored keys start with their group, so the hash may never change.
func TestGroupsAreStable(t *testing.T) {
	var groups []byte
	for n := range 4 {
		groups = append(groups, keyOf(n).Bytes[0])
	}
	require.Equal(t, []byte{0x48, 0x0d, 0xac, 0xe4}, groups)
}
