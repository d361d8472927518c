package join_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

const ms = time.Millisecond

// A record with a negative key has a null one. As a table's row, one with no value is a delete.
type record struct{ Key, At, Value int64 }

func (r record) time() time.Time { return time.UnixMilli(r.At) }
func (r record) deleted() bool   { return r.Value == 0 }
func (r record) key() schemas.Optional[int64] {
	return schemas.Optional[int64]{Value: r.Key, Valid: r.Key >= 0}
}

func enrich(click record, row schemas.Optional[record]) record {
	click.Value = row.Value.Value
	return click
}

func random(r *rand.Rand, count int, disorder int64) (records []record) {
	for i := range int64(count) {
		records = append(records, record{r.Int64N(4), i*3000/int64(count) - r.Int64N(disorder+1), r.Int64N(1 << 40)})
	}
	return records
}

func seeds() uint64 {
	if testing.Short() {
		return 2
	}
	return 10
}

func tally[T comparable](all []T) map[T]int {
	counts := map[T]int{}
	for _, x := range all {
		counts[x]++
	}
	return counts
}

func run[T any](t *testing.T, r *rand.Rand, s streaming.DataStream[T]) (out []T) {
	s.To("out", streaming.SinkFunc(func(x T) error {
		out = append(out, x)
		return nil
	}))
	require.NoError(t, s.Job().Run(t.Context(), streaming.Config{
		Parallelism: 1 + r.IntN(3), Memory: []int64{32 << 10, 1 << 30}[r.IntN(2)], Drain: true, Logger: slog.New(slog.DiscardHandler),
	}))
	require.Empty(t, s.Job().Stats().DeadLetters)
	return out
}

func TestIntervalJoinEqualsNestedLoops(t *testing.T) {
	for seed := range seeds() {
		r, job := rand.New(rand.NewPCG(seed, 0)), streaming.NewJob("test")
		lefts, rights, lower := random(r, 3000, 40), random(r, 300, 40), r.Int64N(800)-600
		upper := lower + r.Int64N(700)
		source := func(id string, records []record) streaming.Keyed[schemas.Optional[int64], record] {
			return streaming.KeyBy(streaming.From(job, id, streaming.Slice(records...), record.time, 40*ms), record.key)
		}
		var want [][2]record
		for _, l := range lefts {
			for _, r := range rights {
				if l.Key == r.Key && l.At+lower <= r.At && r.At <= l.At+upper {
					want = append(want, [2]record{l, r})
				}
			}
		}
		interval := join.Interval(source("left", lefts), source("right", rights), time.Duration(lower)*ms, time.Duration(upper)*ms)
		got := run(t, r, join.Pairs(interval, "join", func(l, r record) [2]record { return [2]record{l, r} }))
		require.Equal(t, tally(want), tally(got), "seed %d", seed)
	}
}

// The table is long and in no order, so clicks would find it half loaded if they did not wait.
func TestAsOfJoinEqualsASearch(t *testing.T) {
	for seed := range seeds() {
		r, job := rand.New(rand.NewPCG(seed, 0)), streaming.NewJob("test")
		clicks, rows := random(r, 1000, 40), random(r, []int{40, 8000}[seed%2], 0)
		r.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		for i := 0; i < len(rows); i += 5 {
			rows[i].Value = 0
		}
		clicks[7].Key = -1
		var want []record
		for _, click := range clicks {
			current := record{At: -1}
			for _, row := range rows {
				if row.Key == click.Key && current.At <= row.At && row.At <= click.At {
					current = row
				}
			}
			want = append(want, record{click.Key, click.At, current.Value})
		}
		keyed := streaming.KeyBy(streaming.From(job, "clicks", streaming.Slice(clicks...), record.time, 40*ms), record.key)
		table := streaming.FromRows(job, "rows", streaming.Slice(rows...), record.key, record.deleted, record.time)
		require.Equal(t, tally(want), tally(run(t, r, join.AsOf(keyed, table, "join", enrich))), "seed %d", seed)
	}
}

func TestAsOfJoinWithChangesOutOfOrder(t *testing.T) {
	h := streamingtest.New(t)
	clicks, rows := streamingtest.NewInput(h, record.time, 0), streamingtest.NewInput(h, record.time, streamingtest.Manual)
	joined := join.AsOf(streaming.KeyBy(clicks.Stream(), record.key), streaming.AsTable(rows.Stream(), record.key, record.deleted), "join", enrich)
	out := streamingtest.Collect(h, streaming.Map(joined, func(r record) string { return fmt.Sprint(r.At, ": ", r.Value) }))
	rows.Send(record{At: 10, Value: 10}, record{At: 30})
	clicks.Send(record{At: 25}, record{At: 35}, record{Key: 1, At: 50})
	rows.Send(record{At: 20, Value: 20})
	require.Empty(t, out.Take())
	h.Restart(2)
	clicks.Watermark(time.UnixMilli(49))
	rows.Watermark(time.UnixMilli(1000))
	require.Equal(t, []string{"25: 20", "35: 0"}, out.Take(), "a table never moves time on")

	rows.Send(record{At: 28, Value: 28})
	clicks.Send(record{At: 40}, record{At: 15})
	require.Equal(t, []string{"40: 0"}, out.Take(), "an older upsert does not undo a delete")
	require.Equal(t, map[string]int64{"late": 1}, h.Job.Stats().DeadLetters, "the version of 15 is gone")
}
