package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type payment struct {
	User, Cents int64
	At          time.Time
}

const payers = 20

type topic struct{ *testsource.Log[payment] }

func (topic) IsLog() {}

// topicOf holds payments, each in the partition of its user, and then ends.
func topicOf(partitions int, payments []payment) topic {
	log := testsource.NewLog[payment](partitions)
	for _, p := range payments {
		log.Append(int(p.User)%partitions, p)
	}
	log.Close()
	return topic{log}
}

// A ledger is one job's data directory.
type ledger struct {
	t     *testing.T
	fs    vfs.FS
	log   bytes.Buffer
	store features.Store
	// failAt makes a run fail once, at that many payments.
	failAt int
}

func newLedger(t *testing.T) *ledger { return &ledger{t: t, fs: vfs.NewMem()} }

func (l *ledger) run(source connector.Source[payment], batch bool) streaming.Stats {
	l.t.Helper()
	job := streaming.NewJob("ledger")
	(*engine.Job)(job).Adjust(func(c *engine.Config) { c.FS, c.Backoff = l.fs, time.Millisecond })
	payments := streaming.From(job, "payments", source, func(p payment) time.Time { return p.At }, 5*time.Second)
	payments = streaming.Transform(payments, "crashes", func(c *streaming.Context[payment]) func(payment) error {
		return func(p payment) error {
			if l.failAt--; l.failAt == 0 {
				return errors.New("crash")
			}
			c.Emit(p)
			return nil
		}
	})
	view := features.NewView("user", streaming.KeyBy(payments, func(p payment) int64 { return p.User }))
	features.Count(view, "count").Over(30 * features.Day)
	features.Sum(view, "cents", func(p payment) int64 { return p.Cents }).Over(30 * features.Day)
	l.store = features.Embedded(job)
	require.NoError(l.t, job.Run(l.t.Context(), streaming.Config{
		Batch: batch, CheckpointInterval: 5 * time.Millisecond, Memory: 64 << 20, Logger: slog.New(slog.NewTextHandler(&l.log, nil)),
	}))
	return job.Stats()
}

func (l *ledger) counts(payments []payment) {
	l.t.Helper()
	var want, got [payers][2]int64
	for _, p := range payments {
		want[p.User][0]++
		want[p.User][1] += p.Cents
	}
	query := features.Query{View: "user"}
	for user := range int64(payers) {
		query.Keys = append(query.Keys, features.Key{user})
	}
	results, err := l.store.Lookup(l.t.Context(), features.Request{Queries: []features.Query{query}})
	require.NoError(l.t, err)
	for user, row := range results[0].Rows {
		got[user][0], _ = row.Values[0].(int64)
		got[user][1], _ = row.Values[1].(int64)
	}
	require.Equal(l.t, want, got)
}

func (l *ledger) fingerprintsKept() bool {
	manifest, err := engine.Checkpoints(l.fs, "memory").Newest()
	require.NoError(l.t, err)
	return bytes.Contains(manifest.Notes["seam of payments"][0], []byte(`"prints"`))
}

var tenDaysAgo = time.Now().Add(-10 * features.Day).Truncate(time.Second)

// arriving returns payments a second apart. Most are a little out of order, some by up to
// an hour, and some are the same as the one before.
func arriving(r *rand.Rand, count int) []payment {
	payments := make([]payment, count)
	for i := range payments {
		delay := r.IntN(5)
		if r.IntN(20) == 0 {
			delay = r.IntN(3600)
		}
		payments[i] = payment{r.Int64N(payers), int64(i), tenDaysAgo.Add(time.Duration(i-delay) * time.Second)}
		if i%3 > 0 && r.IntN(4) == 0 {
			payments[i] = payments[i-1]
		}
	}
	return payments
}

func TestEachEventCountsOnceAtTheSeam(t *testing.T) {
	for seed := range uint64(36) {
		holds, byTime := []string{"everything", "a suffix", "the rest"}[seed%3], seed/3%2 == 0
		t.Run(fmt.Sprintf("seed %d, the topic holds %s, cut by time %v", seed, holds, byTime), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			cut := 50 + r.IntN(3000)
			if seed < 6 {
				cut += 120_000 // more than have fingerprints
			}
			if holds == "the rest" {
				cut -= cut % 3 // A copy of an event of the history would pass for that event.
			}
			all := arriving(r, cut+5000)
			history, rest := slices.Clone(all[:cut]), all[cut:]
			if byTime {
				isNew := func(p payment) bool { return p.At.After(all[cut].At) }
				history = slices.DeleteFunc(slices.Clone(all), isNew)
				rest = slices.DeleteFunc(slices.Clone(all), func(p payment) bool { return !isNew(p) })
			}
			logged := map[string][]payment{"everything": all, "a suffix": all[r.IntN(max(len(history)-3600, 1))/3*3:], "the rest": rest}[holds]

			l := newLedger(t)
			if r.IntN(2) == 0 {
				r.Shuffle(len(history), func(i, j int) { history[i], history[j] = history[j], history[i] })
			}
			l.failAt = r.IntN(len(history) + 1)
			l.run(streaming.Slice(history[:r.IntN(len(history)+1)]...), r.IntN(2) == 0)
			l.run(streaming.Slice(history...), r.IntN(2) == 0)
			l.counts(history)

			partitions, overlap := 1+r.IntN(4), len(logged)-len(rest)
			ends := []int{r.IntN(overlap + 1), max(overlap-r.IntN(50), 0), overlap + r.IntN(50), len(logged)}
			slices.Sort(ends)
			var skipped int64
			for _, end := range ends {
				l.failAt = r.IntN(100)
				skipped += l.run(topicOf(partitions, logged[:end]), r.IntN(4) == 0).Repeats
			}
			l.counts(all)
			require.EqualValues(t, overlap, skipped)
			require.Equal(t, 1, bytes.Count(l.log.Bytes(), []byte("INFO msg=\"passed the end of the history")))
		})
	}
}

func TestEventsOlderThanTheFingerprints(t *testing.T) {
	all := arriving(rand.New(rand.NewPCG(1, 0)), 125_000)
	history, rest := all[5000:120_000], all[120_000:]
	history = slices.DeleteFunc(slices.Clone(history), func(p payment) bool { return p.At.Before(all[5000].At) })
	before := payment{1, 7, tenDaysAgo.Add(-time.Hour)}
	misdated := payment{2, 8, rest[4000].At}
	straggler := payment{3, 9, history[100].At}

	l := newLedger(t)
	l.run(streaming.Slice(history...), true)
	l.run(topicOf(1, slices.Concat([]payment{before}, history[:1000], []payment{misdated}, history[1000:], rest[:1], []payment{straggler}, rest[1:])), false)
	l.counts(slices.Concat(history, rest, []payment{before, misdated, straggler}))
}

func TestFingerprintsGoOnceEveryPartitionIsWellPast(t *testing.T) {
	all := arriving(rand.New(rand.NewPCG(1, 0)), 100)
	l := newLedger(t)
	l.run(streaming.Slice(all...), true)
	for i, step := range []struct {
		user  int64
		after time.Duration
	}{{0, 20 * time.Hour}, {1, 20 * time.Hour}, {0, 30 * time.Hour}, {1, 30 * time.Hour}} {
		require.True(t, l.fingerprintsKept(), i)
		all = append(all, payment{step.user, 1, tenDaysAgo.Add(step.after)})
		l.run(topicOf(2, all), false)
	}
	require.False(t, l.fingerprintsKept())
	l.counts(all)
}

func TestHistoryWithOtherValuesIsReported(t *testing.T) {
	all := arriving(rand.New(rand.NewPCG(1, 0)), 1000)
	history := slices.Clone(all[:900])
	for i := range history {
		history[i].Cents *= 100
	}
	l := newLedger(t)
	l.run(streaming.Slice(history...), true)
	l.run(topicOf(1, all[:900]), true)
	l.run(topicOf(1, all), true)
	require.Contains(t, l.log.String(), "they have counted twice")
}
