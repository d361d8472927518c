package streaming_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/window"
)

func labelled[T any](label string, s streaming.DataStream[T]) streaming.DataStream[string] {
	return streaming.Map(s, func(record T) string { return fmt.Sprint(label, record) })
}

// everyOperator uses each one whose results do not depend on the order of arrival.
func everyOperator(job *streaming.Job, input []tick) streaming.DataStream[string] {
	const s = time.Second
	all := streaming.From(job, "in", streaming.Slice(input...), tick.time, 20*s)
	keyed, count := streaming.KeyBy(all, tick.key), agg.Count[tick]()
	odd := all.Filter(func(t tick) bool { return t.Second%2 == 1 })
	sessions := window.Aggregate(window.Sessions(keyed, 30*s), "sessions", count)
	type session = window.Result[string, int64]
	byLength := streaming.KeyBy(sessions, func(r session) int64 { return r.Value })
	tumbling := window.Aggregate(window.Tumbling(keyed, 100*s).PreAggregated(), "tumbling", count)
	quiet := streaming.Process(keyed.InTimeOrder("ordered"), "quiet", func(op *streaming.Op[string, string]) func(tick) error {
		seen := streaming.List[int](op, "seen")
		return func(t tick) error {
			if seen.Add(t.Second); t.Second%7 == 0 {
				op.Emit(fmt.Sprint("seen ", t.Key, slices.Collect(seen.All())))
				seen.Clear()
			}
			return nil
		}
	})
	slow := streaming.Async(odd.Rebalance(), "async", streaming.AsyncOptions{}, func(_ context.Context, t tick) (tick, error) { return t, nil })
	return quiet.Union(
		labelled("sessions", sessions),
		labelled("lengths", window.Aggregate(window.Tumbling(byLength, 500*s), "lengths", agg.Count[session]())),
		labelled("top", window.TopN(tumbling, "top", 2, cmp.Compare)),
		labelled("sliding", window.Aggregate(window.Sliding(streaming.KeyBy(slow, tick.key), 90*s, 30*s).AllowLateness(40*s), "sliding", count)),
		labelled("triggered", window.Aggregate(window.Tumbling(keyed, 200*s).Trigger(window.Every[tick](streaming.EventTime, 50*s)), "triggered", count).
			Filter(func(r session) bool { return r.Timing == window.OnTime })),
		join.Pairs(join.Interval(keyed, streaming.KeyBy(odd, tick.key), -2*s, 3*s), "pairs", func(a, b tick) string { return fmt.Sprint("pair", a, b) }),
		join.AsOf(keyed, streaming.AsTable(odd, tick.key, func(t tick) bool { return t.Second%5 == 0 }), "as of",
			func(t tick, row schemas.Optional[tick]) string { return fmt.Sprint("as of", t, row) }),
	)
}

// After each run, whatever its mode, the output so far is what streams alone would have given.
func TestBatchAndStreamRunsFollowEachOther(t *testing.T) {
	seeds := 12
	if testing.Short() {
		seeds = 3
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(seed, 0))
			popular, input := rand.NewZipf(r, 1.1, 1, 60), make([]tick, 2000)
			for i := range input {
				input[i] = tick{fmt.Sprint("k", popular.Uint64()), i/2 + r.IntN(15)}
			}
			runOn := func(fs vfs.FS, input []tick, config streaming.Config) []string {
				job := streaming.NewJob("test")
				out := collect(everyOperator(job, input))
				(*engine.Job)(job).Adjust(func(c *engine.Config) { c.FS = fs })
				config.Data = "/"
				run(t, job, config)
				require.Empty(t, job.Stats().DeadLetters)
				return slices.Sorted(slices.Values(out.all()))
			}
			streams, mixed, shuffled, from := vfs.NewMem(), vfs.NewMem(), slices.Clone(input), 0
			for i, to := range []int{r.IntN(700), 700 + r.IntN(700), 1400 + r.IntN(500), len(input)} {
				config := streaming.Config{
					Batch: i == int(seed%4) || r.IntN(2) == 0, Drain: to == len(input),
					Parallelism: 1 + r.IntN(3), Memory: []int64{32 << 10, 1 << 30}[r.IntN(2)],
				}
				if part := shuffled[from:to]; config.Batch {
					r.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
				}
				want := runOn(streams, input[:to], streaming.Config{Drain: config.Drain, Parallelism: 1})
				require.Equal(t, want, runOn(mixed, shuffled[:to], config), "run %d, %+v", i, config)
				from = to
			}
		})
	}
}

func TestBatchGivesEachKeyItsRecordsAndTimersInOrder(t *testing.T) {
	data := t.TempDir()
	runOn := func(input ...tick) []string {
		job := streaming.NewJob("test")
		out := collect(streaming.Process(streaming.KeyBy(from(job, input...), tick.key), "quiet", func(op *streaming.Op[string, string]) func(tick) error {
			quiet := op.Timer("quiet", streaming.EventTime, func() error {
				op.Emit(fmt.Sprint(op.Key(), " quiet ", secondOf(op.Time())))
				return nil
			})
			return func(t tick) error {
				op.Emit(fmt.Sprint(t.Key, " ", t.Second))
				quiet.Set(second(t.Second + 10))
				return nil
			}
		}))
		run(t, job, streaming.Config{Data: data, Batch: true})
		return slices.SortedStableFunc(slices.Values(out.all()), func(a, b string) int { return cmp.Compare(a[0], b[0]) })
	}
	input := []tick{{"a", 40}, {"b", 38}, {"a", 1}, {"c", 35}, {"a", 5}}
	require.Equal(t, []string{"a 1", "a 5", "a quiet 15", "a 40", "b 38", "c 35"}, runOn(input...))
	// The timers that were left: a's is put off, b's fires before its next record, and c's with none.
	input = append(input, tick{"b", 70}, tick{"a", 45})
	require.Equal(t, []string{"a 45", "a quiet 55", "b quiet 48", "b 70", "c quiet 45"}, runOn(input...))
}

// splits is a bounded source that gives each record a chunk of its own.
type splits[T any] [][]T

func (splits[T]) Bounded() bool { return true }

func (s splits[T]) Open(context.Context, map[string]connector.Position) (connector.Reader[T], error) {
	var all connector.Splits[T]
	for i, values := range s {
		offset := 0
		all = append(all, connector.Split[T]{Name: fmt.Sprint(i), Backlog: math.MaxInt64, Next: func(_ context.Context, chunk *connector.Chunk[T]) error {
			if offset == len(values) {
				return io.EOF
			}
			chunk.Records = append(chunk.Records, connector.Record[T]{Value: values[offset], Offset: int64(offset)})
			offset++
			return nil
		}})
	}
	return all, nil
}

// One key's records outgrow the memory for sorting, and some are larger than a block.
func TestBatchKeepsTheOrderOfPositionsAmongEqualTimes(t *testing.T) {
	type entry struct {
		Second, Place int
		Text          string
	}
	for _, memory := range []int64{16 << 10, 1 << 30} {
		r, job, input := rand.New(rand.NewPCG(1, 0)), streaming.NewJob("test"), make(splits[entry], 3)
		for place := range 3000 {
			input[place/1000] = append(input[place/1000], entry{r.IntN(20), place, strings.Repeat("x", 40_000*(r.IntN(500)/499))})
		}
		entries := streaming.From(job, "in", input, func(e entry) time.Time { return second(e.Second) }, 0)
		copying := func(op *streaming.Op[int, entry]) func(entry) error {
			return func(e entry) error {
				op.Emit(e)
				return nil
			}
		}
		spread := streaming.Process(streaming.KeyBy(entries, func(e entry) int { return e.Place % 7 }), "spread", copying)
		out := collect(streaming.Process(streaming.KeyBy(spread, func(entry) int { return 1 }), "together", copying))
		run(t, job, streaming.Config{Batch: true, Parallelism: 3, Memory: memory})
		want := slices.Concat(input...)
		slices.SortStableFunc(want, func(a, b entry) int { return a.Second - b.Second })
		require.True(t, slices.Equal(want, out.all()), "with %d bytes", memory)
	}
}

func TestBatchGivesBroadcastsFirst(t *testing.T) {
	job := streaming.NewJob("test")
	rules := streaming.From(job, "rules", streaming.Slice(tick{"new", 900}, tick{"old", 800}), tick.time, 0)
	out := collect(streaming.ProcessBroadcast(streaming.KeyBy(from(job, tick{"a", 1}, tick{"b", 2}), tick.key), rules, "ruled",
		func(op *streaming.Op[string, string]) (func(tick) error, func(tick) error) {
			rule := streaming.BroadcastState[string](op, "rule")
			return func(t tick) error {
					op.Emit(t.Key + " " + *rule)
					return nil
				}, func(t tick) error {
					*rule = t.Key
					return nil
				}
		}))
	run(t, job, streaming.Config{Batch: true, Parallelism: 3})
	require.ElementsMatch(t, []string{"a new", "b new"}, out.all())
}

func TestBatchReadsAnEndlessSourceAsFarAsItWent(t *testing.T) {
	log, job := testsource.NewLog[tick](2), streaming.NewJob("test")
	log.Append(0, tick{"a", 12}, tick{"a", 1}, tick{"a", 25})
	out := collect(countEvery(10, streaming.From(job, "in", log, tick.time, 0)))
	run(t, job, streaming.Config{Batch: true})
	require.Equal(t, []counted{{"a", 0, 1}, {"a", 10, 1}}, out.all())
	require.True(t, job.Stats().OpenWindows)
}

func TestBatchThatIsStoppedKeepsNothing(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	job, config := streaming.NewJob("test"), streaming.Config{Data: t.TempDir(), Batch: true, Logger: quiet}
	out := collect(streaming.Async(runningCount(from(job, ticks("a", 0, 3)...), "count"), "stop", streaming.AsyncOptions{},
		func(running context.Context, t tick) (tick, error) {
			if ctx.Err() == nil {
				stop()
				<-running.Done()
			}
			return t, nil
		}))
	require.ErrorContains(t, job.Run(ctx, config), "nothing of it was kept")
	out.records = nil
	run(t, job, config)
	require.Equal(t, ticks("a", 1, 4), out.all())
}

func TestBatchTellsStrayDatesInAnyOrder(t *testing.T) {
	const day = 24 * 60 * 60
	for name, test := range map[string]struct {
		input  []tick
		strays int64
	}{
		"one next year":              {append(ticks("a", 0, 5), tick{"a", 365 * day}), 1},
		"a few next month, of many":  {append(ticks("a", 0, 1000), ticks("a", 30*day, 30*day+3)...), 3},
		"a few next month, of few":   {append(ticks("a", 0, 50), ticks("a", 30*day, 30*day+3)...), 0},
		"one next week":              {append(ticks("a", 0, 1000), tick{"a", 8 * day}), 0},
		"many after a pause":         {append(ticks("a", 0, 1000), ticks("a", 365*day, 365*day+300)...), 0},
		"one long before, one after": {append(ticks("a", 0, 1000), tick{"a", -9000 * day}, tick{"a", 365 * day}), 1},
		"as far as others lie apart": {[]tick{{"a", 0}, {"a", 200 * day}, {"a", 400 * day}}, 0},
	} {
		for seed := range uint64(3) {
			input, job := slices.Clone(test.input), streaming.NewJob("test")
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(input), func(i, j int) { input[i], input[j] = input[j], input[i] })
			out := collect(from(job, input...))
			run(t, job, streaming.Config{Batch: true})
			require.Equal(t, test.strays, job.Stats().DeadLetters["future"], name)
			require.ElementsMatch(t, test.input[:len(input)-int(test.strays)], out.all(), name)
		}
	}
}
