package faulttest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

const dataDir, lettersDir, checkpointsDir = "/data", "/data/dead-letters/", "/data/checkpoints"

// A world is all that outlasts a run of the job, and the settings of the next.
type world struct {
	t      *testing.T
	r      *rand.Rand
	events []event
	disk   *vfs.MemFS
	ledger *ledger
	redis  string

	config           streaming.Config
	arrived          int // how many of the events the source has
	chunk, batchSize int

	// Of the last run.
	job      *streaming.Job
	embedded features.Store
	errorLog bytes.Buffer

	repeatable  map[line]int // how often the user has agreed to see a line again
	leftLetters []int64      // the offsets of the dead letters on earlier disks
}

func newWorld(t *testing.T, seed uint64, events int) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	return &world{
		t: t, r: r, events: randomEvents(r, events), disk: vfs.NewCrashableMem(), chunk: events, batchSize: 64,
		ledger: &ledger{prepared: map[string][]line{}, committed: map[line]int{}}, repeatable: map[line]int{},
		config: streaming.Config{Parallelism: 1, Memory: 1 << 20},
	}
}

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func (w *world) storage() *checkpoint.Storage { return engine.Checkpoints(w.disk, dataDir) }

// run runs the job to the end of its input. The fault, if any, comes before each file operation.
func (w *world) run(ctx context.Context, fault errorfs.InjectorFunc) error {
	in := source{events: w.events[:w.arrived], chunk: w.chunk}
	if !w.config.Batch {
		in.triggers = make(chan chan<- error)
	}
	w.job = newJob(in, w.ledger)
	(*engine.Job)(w.job).Adjust(func(c *engine.Config) {
		if c.FS, c.BatchSize, c.Backoff, c.Triggers = w.disk, w.batchSize, 0, in.triggers; fault != nil {
			c.FS = errorfs.Wrap(w.disk, fault)
		}
	})
	if w.embedded = features.Embedded(w.job); w.redis != "" {
		features.PublishTo(w.job, w.redis)
	}
	w.errorLog.Reset()
	config := w.config
	config.Data, config.CheckpointInterval, config.TrustDates = dataDir, time.Hour, true
	config.Logger = slog.New(slog.NewTextHandler(&w.errorLog, &slog.HandlerOptions{Level: slog.LevelError}))
	defer time.AfterFunc(time.Minute, func() {
		debug.SetTraceback("all")
		panic(w.t.Name() + ": the job hangs")
	}).Stop()
	err := w.job.Run(ctx, config)
	w.t.Logf("%d events, parallelism %d, memory %d, batch %t: %v", w.arrived, config.Parallelism, config.Memory, config.Batch, err)
	return err
}

// runClean also shows that no earlier fault has left damage behind.
func (w *world) runClean() {
	require.NoError(w.t, w.run(w.t.Context(), nil))
	require.Empty(w.t, w.errorLog.String())
}

// finish runs the job through all events, and compares all that it made with brute force.
func (w *world) finish() {
	w.arrived, w.config.Drain = len(w.events), true
	w.runClean()
	w.checkFeatures(w.embedded)
	if w.redis != "" {
		store, err := features.OpenRedis(w.t.Context(), w.redis)
		require.NoError(w.t, err)
		defer store.Close()
		w.checkFeatures(store)
	}
	w.checkLedger()
	var bad []int64
	for offset, e := range w.events {
		if e.Amount == 0 {
			bad = append(bad, int64(offset))
		}
	}
	require.ElementsMatch(w.t, bad, append(w.letters(math.MaxInt64), w.leftLetters...), "dead letters")
}

func (w *world) checkFeatures(store features.Store) {
	at := w.events[len(w.events)-1].time().Add(2 * disorder)
	from := at.Add(-6 * time.Hour).Truncate(time.Hour)
	var counts, amounts [users]int64
	for _, e := range w.events {
		if e.Amount > 0 {
			counts[e.User]++
		}
		if !e.time().Before(from) {
			amounts[e.User] += e.Amount
		}
	}
	query := features.Query{View: "user"}
	for user := range users {
		query.Keys = append(query.Keys, features.Key{user})
	}
	results, err := store.Lookup(w.t.Context(), features.Request{At: at, Queries: []features.Query{query}})
	require.NoError(w.t, err)
	for user := range users {
		require.Equal(w.t, []any{counts[user], amounts[user]}, results[0].Rows[user].Values, "user %d in %T", user, store)
	}
}

func (w *world) checkLedger() {
	sums := map[line]int64{}
	for _, e := range w.events {
		if e.Amount > 0 {
			sums[line{user: e.User, start: e.time().Truncate(windowSize).UnixMilli()}] += e.Amount
		}
	}
	for want, amount := range sums {
		want.amount = amount
		if times := w.ledger.committed[want]; times < 1 || times > 1+w.repeatable[want] {
			w.t.Fatalf("%+v was committed %d times", want, times)
		}
	}
	require.Equal(w.t, len(sums), len(w.ledger.committed), "distinct committed lines")
}

// letters returns the offsets of the dead letters up to a checkpoint.
func (w *world) letters(upTo int64) (offsets []int64) {
	names, err := w.disk.List(lettersDir)
	if !os.IsNotExist(err) {
		require.NoError(w.t, err)
	}
	for _, name := range names {
		id, err := strconv.ParseInt(strings.TrimSuffix(name, ".jsonl"), 10, 64)
		if require.NoError(w.t, err); id > upTo {
			continue
		}
		for text := range bytes.Lines(w.read(lettersDir + name)) {
			var letter struct{ Offset int64 }
			require.NoError(w.t, json.Unmarshal(text, &letter))
			offsets = append(offsets, letter.Offset)
		}
	}
	return offsets
}

func (w *world) read(path string) []byte {
	file, err := w.disk.Open(path)
	require.NoError(w.t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(w.t, err)
	return content
}

func (w *world) write(path string, content []byte) {
	file, err := w.disk.Create(path, vfs.WriteCategoryUnspecified)
	require.NoError(w.t, err)
	_, err = file.Write(bytes.Clone(content))
	require.NoError(w.t, err)
	require.NoError(w.t, file.Sync())
	require.NoError(w.t, file.Close())
	require.NoError(w.t, checkpoint.SyncDir(w.disk, w.disk.PathDir(path)))
}

func manifestPath(id int64) string { return fmt.Sprintf("%s/%08d.manifest", checkpointsDir, id) }
