package streaming_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// totals counts by key and then over all keys, so it loses whatever comes late to its second stage.
func totals(s streaming.DataStream[tick]) streaming.DataStream[window.Result[int, int]] {
	all := streaming.KeyBy(countEvery(1, s), func(counted) int { return 0 })
	return window.Aggregate(window.Tumbling(all, time.Second), "total", agg.Sum(func(c counted) int { return c.Count }))
}

func sum(results []window.Result[int, int]) (total int) {
	for _, r := range results {
		total += r.Value
	}
	return total
}

func manyKeys(from, to int) (all []tick) {
	for _, t := range ticks("", from*10, to*10) {
		all = append(all, tick{fmt.Sprint(t.Second % 17), t.Second / 10})
	}
	return all
}

func TestWakingFromIdlenessMakesNothingLateDownstream(t *testing.T) {
	h := streamingtest.New(t)
	in, other := streamingtest.NewInput(h, tick.time, 0), streamingtest.NewInput(h, tick.time, 0)
	out := streamingtest.Collect(h, totals(in.Stream().Union(other.Stream())))
	h.Restart(4)
	other.Idle()
	for round := range 10 {
		in.Send(manyKeys(round*20, round*20+20)...)
		require.Equal(t, 200-10*(1-min(round, 1)), sum(out.Take()), "an input that stays idle holds nothing back")
		in.Idle()
	}
	h.Drain()
	require.Equal(t, 10, sum(out.Take()))
}

func TestDrainingMakesNothingLateDownstream(t *testing.T) {
	for range 10 {
		job := streaming.NewJob("test")
		short := streaming.From(job, "short", streaming.Slice(manyKeys(0, 10)...), tick.time, time.Hour)
		out := collect(totals(short.Union(streaming.From(job, "long", streaming.Slice(manyKeys(0, 200)...), tick.time, time.Hour))))
		run(t, job, streaming.Config{Parallelism: 4, Drain: true})
		require.Equal(t, 2100, sum(out.all()))
	}
}

func TestAJoinWaitsForATableThatIsStillDraining(t *testing.T) {
	h, in, keyed := manualTicks(t)
	table := streaming.AsTable(countEvery(10, in.Stream()), func(c counted) string { return c.Key }, nil)
	out := streamingtest.Collect(h, join.AsOf(keyed, table, "join", func(_ tick, c schemas.Optional[counted]) int { return c.Value.Count }))
	in.Send(tick{"a", 1}, tick{"a", 2}, tick{"a", 15})
	in.Idle()
	h.Drain()
	require.Equal(t, []int{0, 0, 2}, out.Take())
}

func TestTheShorterOfTwoFilesGoesOnInTheNextRun(t *testing.T) {
	config, total := streaming.Config{Data: t.TempDir()}, 0
	for _, ends := range [][2]int{{50, 100}, {200, 200}} {
		job := streaming.NewJob("test")
		a := streaming.From(job, "a", streaming.Slice(manyKeys(0, ends[0])...), tick.time, 0)
		out := collect(totals(a.Union(streaming.From(job, "b", streaming.Slice(manyKeys(0, ends[1])...), tick.time, 0))))
		run(t, job, config)
		total, config.Drain = total+sum(out.all()), true
	}
	require.Equal(t, 4000, total)
}

func TestDrainingFiresWindowsInProcessingTime(t *testing.T) {
	config := streaming.Config{Data: t.TempDir()}
	for _, want := range []int{0, 100} {
		job := streaming.NewJob("test")
		yearly := window.Sessions(streaming.KeyBy(from(job, ticks("a", 0, 100)...), tick.key), 8760*time.Hour).InProcessingTime()
		counts := window.Aggregate(yearly, "count", agg.Count[tick]())
		again := window.Tumbling(streaming.KeyBy(counts, func(window.Result[string, int64]) int { return 0 }), time.Millisecond)
		out := collect(window.Aggregate(again, "sum", agg.Sum(func(r window.Result[string, int64]) int { return int(r.Value) })))
		run(t, job, config)
		require.Equal(t, []any{want, want == 0}, []any{sum(out.all()), job.Stats().OpenWindows})
		config.Drain = true
	}
}

func TestADrainThatNeverEndsCanBeStopped(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	job := streaming.NewJob("test")
	streaming.Process(streaming.KeyBy(from(job, tick{"a", 0}), tick.key), "heartbeat", func(op *streaming.Op[string, int]) func(tick) error {
		var beat *streaming.Timer
		again := func() error {
			if beat.Set(op.Time().Add(time.Second)); op.Draining() {
				stop()
			}
			return nil
		}
		beat = op.Timer("beat", streaming.EventTime, again)
		return func(tick) error { return again() }
	})
	require.ErrorContains(t, job.Run(ctx, streaming.Config{Drain: true, Logger: quiet}), "stopped while draining")
}

func TestARecordFromBeforeTimeIsADeadLetter(t *testing.T) {
	h, in, keyed := manualTicks(t)
	countEvery(1, streaming.Process(keyed, "next", func(op *streaming.Op[string, tick]) func(tick) error {
		next := op.Timer("next", streaming.EventTime, func() error {
			op.Emit(tick{})
			return nil
		})
		return func(tick) error {
			next.Set(op.Watermark().Add(time.Millisecond))
			return nil
		}
	}))
	in.Send(tick{"a", 0})
	h.Drain()
	require.Equal(t, map[string]int64{"late": 1}, h.Job.Stats().DeadLetters)
}
