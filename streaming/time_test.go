package streaming_test

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/window"
)

const day = 24 * 60 * 60

func TestWrongDatesMoveNoWatermark(t *testing.T) {
	nextYear := secondOf(time.Now().AddDate(1, 0, 0))
	for name, c := range map[string]struct {
		ticks []tick
		stray int
	}{
		"next year":             {slices.Insert(ticks("a", 0, 5), 2, tick{"a", nextYear}), 1},
		"stray in a short file": {slices.Insert(ticks("a", 0, 5), 2, tick{"a", 400 * day}), 1},
		"stray first":           {slices.Insert(ticks("a", 0, 5), 0, tick{"a", 400 * day}), 1},
		"stray last":            {append(ticks("a", 0, 5), tick{"a", 400 * day}), 1},
		"days ahead of many":    {slices.Insert(ticks("a", 0, 3000), 1020, tick{"a", 3 * day}, tick{"a", 3*day + 1}), 2},
		"a real pause":          {slices.Concat(ticks("a", 0, 300), ticks("a", 400*day, 400*day+30)), 0},
		"near the end":          {slices.Insert(ticks("a", 0, 3000), 2980, tick{"a", 150 * day}), 1},
		"two at the end":        {append(ticks("a", 0, 3000), tick{"a", 330 * day}, tick{"a", 330 * day}), 2},
		"a last one, days on":   {append(ticks("a", 0, 300), tick{"a", 40 * day}), 0},
		"one a year":            {[]tick{{"a", 0}, {"a", 365 * day}, {"a", 730 * day}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			config, total, letters := streaming.Config{Data: t.TempDir()}, 0, int64(0)
			// The second run resumes with one more tick, which must not be late either.
			last := slices.MaxFunc(c.ticks, func(a, b tick) int { return a.Second - b.Second })
			if c.stray > 0 {
				last.Second = 3000
			}
			for _, input := range [][]tick{c.ticks, append(slices.Clone(c.ticks), last)} {
				job := streaming.NewJob("test")
				out := collect(countEvery(10, streaming.From(job, "in", streaming.Slice(input...), tick.time, 0)))
				config.Drain = len(input) > len(c.ticks)
				run(t, job, config)
				for _, window := range out.all() {
					total += window.Count
				}
				letters += job.Stats().DeadLetters["future"]
				require.Zero(t, job.Stats().DeadLetters["late"])
			}
			require.EqualValues(t, c.stray, letters)
			require.Equal(t, len(c.ticks)+1-c.stray, total)
		})
	}
}

func TestWindowsDoNotDependOnTheSpeedOfReading(t *testing.T) {
	r, input := rand.New(rand.NewPCG(1, 0)), ticks("a", 0, 600)
	for i := range input {
		input[i] = tick{string(rune('a' + r.IntN(3))), input[i].Second - r.IntN(25)}
	}
	read := func(chunkSize, parallelism int) ([]counted, int64) {
		log := testsource.NewLog[tick](1)
		log.ChunkSize = chunkSize
		log.Append(0, input...)
		log.Close()
		job := streaming.NewJob("test")
		out := collect(countEvery(10, streaming.From(job, "in", log, tick.time, 5*time.Second)))
		(*engine.Job)(job).Adjust(func(c *engine.Config) { c.BatchSize = chunkSize })
		run(t, job, streaming.Config{Parallelism: parallelism, Drain: true})
		return out.all(), job.Stats().DeadLetters["late"]
	}
	fast, late := read(1000, 1)
	slow, slowLate := read(1, 3)
	require.ElementsMatch(t, fast, slow)
	require.Equal(t, late, slowLate)
	require.Positive(t, late)
}

// fakeClock makes idleness depend on the test alone.
func fakeClock(job *streaming.Job) *atomic.Int64 {
	clock := new(atomic.Int64)
	clock.Store(time.Now().UnixMilli())
	(*engine.Job)(job).Adjust(func(c *engine.Config) { c.Now = clock.Load })
	return clock
}

func TestIdlePartitionsStopHoldingTheWatermark(t *testing.T) {
	log, job := testsource.NewLog[tick](3), streaming.NewJob("test")
	log.Append(0, ticks("a", 3, 6)...)
	log.Append(1, ticks("b", 3, 5)...)
	out, clock := collect(countEvery(1, streaming.From(job, "in", log, tick.time, 0))), fakeClock(job)
	start(t, job, streaming.Config{Parallelism: 4, IdleTimeout: time.Second, CheckpointInterval: time.Millisecond})
	awaitRecords(t, job, 5)
	require.Empty(t, out.all())
	clock.Add(1000)
	out.await(t, counted{"a", 3, 1}, counted{"a", 4, 1}, counted{"b", 3, 1}, counted{"b", 4, 1})
}

func TestABlockedPartitionIsNotIdle(t *testing.T) {
	log, job := testsource.NewLog[tick](2), streaming.NewJob("test")
	log.Append(0, ticks("a", 0, 5000)...)
	log.Append(1, ticks("b", 0, 5000)...)
	log.Close()
	clock := fakeClock(job)
	stalled := streaming.From(job, "in", log, tick.time, 0).Filter(func(tick) bool {
		clock.Add(5000)
		return true
	})
	out := collect(countEvery(1, stalled))
	run(t, job, streaming.Config{IdleTimeout: time.Second, Drain: true})
	require.Len(t, out.all(), 10000)
}

func TestNothingRunsAheadWhileCatchingUp(t *testing.T) {
	for _, arrangement := range []string{"partitions", "sources"} {
		t.Run(arrangement, func(t *testing.T) {
			const count = 50_000
			job, behind, ahead := streaming.NewJob("test"), ticks("a", 0, count), ticks("b", count-100, 2*count)
			var in streaming.DataStream[tick]
			if arrangement == "sources" {
				in = streaming.From(job, "ahead", streaming.Slice(ahead...), tick.time, 0).Union(streaming.From(job, "behind", streaming.Slice(behind...), tick.time, 0))
			} else {
				log := testsource.NewLog[tick](2)
				log.Append(0, ahead...)
				log.Append(1, behind...)
				log.Close()
				in = streaming.From(job, "in", log, tick.time, 0)
			}
			held, most := 0, 0
			out := collect(streaming.Process(streaming.KeyBy(in, tick.key), "hold", func(op *streaming.Op[string, int]) func(tick) error {
				timers := op.Timers("release", streaming.EventTime, func(time.Time) error {
					held--
					return nil
				})
				return func(t tick) error {
					if !t.time().After(op.Watermark()) {
						op.Emit(t.Second)
					}
					timers.Add(t.time())
					held++
					most = max(most, held)
					return nil
				}
			}))
			run(t, job, streaming.Config{Parallelism: 1, Drain: true})
			require.Empty(t, out.all(), "late")
			require.Less(t, most, count/4)
		})
	}
}

func TestALateRecordDoesNotSpoilItsBatch(t *testing.T) {
	job, late := streaming.NewJob("test"), []tick(nil)
	in := streaming.From(job, "in", streaming.Slice(tick{"a", 25}, tick{"a", 3}, tick{"a", 21}, tick{"a", 29}), tick.time, 0)
	side := streaming.NewSideOutput[tick](job)
	side.Stream().To("late", streaming.SinkFunc(func(t tick) error {
		late = append(late, t)
		return nil
	}))
	out := collect(window.Aggregate(window.Tumbling(streaming.KeyBy(in, tick.key), 10*time.Second).LateTo(side), "count", agg.Count[tick]()))
	run(t, job, streaming.Config{Drain: true})
	require.Equal(t, []tick{{"a", 3}}, late)
	require.Len(t, out.all(), 1)
	require.EqualValues(t, 3, out.all()[0].Value)
}

func TestAClosedWindowStaysClosedAcrossACrash(t *testing.T) {
	log, job := testsource.NewLog[tick](1), streaming.NewJob("test")
	var crashed atomic.Bool
	out := collect(countEvery(10, streaming.From(job, "in", log, tick.time, 0).Filter(func(t tick) bool {
		if t.Second == 5 && !crashed.Swap(true) {
			panic("injected")
		}
		return true
	})))
	start(t, job, streaming.Config{CheckpointInterval: time.Millisecond})
	log.Append(0, tick{"a", 1}, tick{"a", 12})
	awaitRecords(t, job, 2)
	log.Append(0, tick{"a", 5}, tick{"b", 25})
	awaitRecords(t, job, 4)
	require.Equal(t, []counted{{"a", 0, 1}, {"a", 10, 1}}, slices.Compact(out.all()))
	stats := job.Stats()
	require.Equal(t, []any{map[string]int64{"late": 1}, 1, true}, []any{stats.DeadLetters, stats.Restarts, stats.OpenWindows})
}

func TestIngestionTimeFollowsTheClock(t *testing.T) {
	log, job := testsource.NewLog[tick](2), streaming.NewJob("test")
	clock := fakeClock(job)
	clock.Store(second(1).UnixMilli())
	out := collect(countEvery(10, streaming.FromArrivals(job, "in", log)))
	start(t, job, streaming.Config{CheckpointInterval: time.Millisecond})
	log.Append(0, tick{"a", 500}, tick{"a", -500})
	awaitRecords(t, job, 2)
	require.Empty(t, out.all())
	clock.Store(second(10).UnixMilli())
	out.await(t, counted{"a", 0, 2})
}

func TestProcessingTimeTimersFireWithNoTraffic(t *testing.T) {
	log, job := testsource.NewLog[tick](1), streaming.NewJob("test")
	log.Append(0, tick{"a", 0})
	in := streaming.KeyBy(streaming.From(job, "in", log, tick.time, 0), tick.key)
	out := collect(streaming.Process(in, "remind", func(op *streaming.Op[string, string]) func(tick) error {
		reminder := op.Timer("reminder", streaming.ProcessingTime, func() error {
			op.Emit(op.Key())
			return nil
		})
		return func(tick) error {
			reminder.Set(op.Now().Add(50 * time.Millisecond))
			return nil
		}
	}))
	start(t, job, streaming.Config{CheckpointInterval: time.Hour})
	out.await(t, "a")
}
