package window_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

const ms = time.Millisecond

type click struct{ Key, At, Value int64 }

func (c click) key() int64      { return c.Key }
func (c click) value() int64    { return c.Value }
func (c click) time() time.Time { return time.UnixMilli(c.At) }

type firing struct {
	Key, Start, End, Sum int64
	Timing               window.Timing
}

func input(t *testing.T, disorder time.Duration) (*streamingtest.Harness, *streamingtest.Input[click], streaming.Keyed[int64, click]) {
	h := streamingtest.New(t)
	in := streamingtest.NewInput(h, click.time, disorder)
	return h, in, streaming.KeyBy(in.Stream(), click.key)
}

func sums(h *streamingtest.Harness, w window.Windowed[int64, click]) *streamingtest.Output[firing] {
	return streamingtest.Collect(h, streaming.Map(window.Aggregate(w, "sum", agg.Sum(click.value)), func(r window.Result[int64, int64]) firing {
		return firing{r.Key, r.Start.UnixMilli(), r.End.UnixMilli(), r.Value, r.Timing}
	}))
}

// A model keeps every window on its own, and looks at them all at every step.
type model struct {
	size, slide, offset, gap, lateness int64

	watermark int64
	open      []*firing
	fired     map[firing]int
	late      int64
}

func (m *model) add(c click) {
	var spans [][2]int64
	if m.gap > 0 {
		spans = append(spans, [2]int64{c.At, c.At + m.gap})
	}
	for start := c.At - m.size + 1; start <= c.At; start++ {
		if (start-m.offset)%m.slide == 0 {
			spans = append(spans, [2]int64{start, start + m.size})
		}
	}
	accepted := false
	for _, span := range spans {
		w := &firing{Key: c.Key, Start: span[0], End: span[1], Sum: c.Value}
		m.open = slices.DeleteFunc(m.open, func(o *firing) bool {
			same := o.Key == c.Key && (o.Start == span[0] || m.gap > 0 && o.Start <= span[1] && span[0] <= o.End)
			if same {
				w.Start, w.End, w.Sum = min(w.Start, o.Start), max(w.End, o.End), w.Sum+o.Sum
			}
			return same
		})
		if w.End-1+m.lateness > m.watermark {
			if m.open, accepted = append(m.open, w), true; w.End-1 <= m.watermark {
				m.fired[firing{w.Key, w.Start, w.End, w.Sum, window.Late}]++
			}
		}
	}
	if !accepted && c.At+m.lateness <= m.watermark {
		m.late++
	}
}

func (m *model) advance(watermark int64) {
	m.open = slices.DeleteFunc(m.open, func(w *firing) bool {
		if m.watermark < w.End-1 && w.End-1 <= watermark {
			m.fired[*w]++
		}
		return w.End-1+m.lateness <= watermark
	})
	m.watermark = max(m.watermark, watermark)
}

func TestWindowsEqualModel(t *testing.T) {
	seeds := 90
	if testing.Short() {
		seeds = 15
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r, disorder := rand.New(rand.NewPCG(uint64(seed), 0)), int64(seed%7*3)
			h, in, keyed := input(t, time.Duration(disorder)*ms)
			m := &model{lateness: []int64{0, 0, 4, 50}[r.IntN(4)], watermark: -1 << 40, fired: map[firing]int{}}
			var w window.Windowed[int64, click]
			if seed%3 == 0 {
				m.gap = 1 + r.Int64N(20)
				w = window.Sessions(keyed, time.Duration(m.gap)*ms)
			} else {
				m.size, m.slide, m.offset = 1+r.Int64N([]int64{12, 200}[r.IntN(2)]), 1+r.Int64N(12), r.Int64N(20)-10
				w = window.Sliding(keyed, time.Duration(m.size)*ms, time.Duration(m.slide)*ms).Offset(time.Duration(m.offset) * ms)
				w = []window.Windowed[int64, click]{w, w, w.PreAggregated(), w.Trigger(window.Trigger[click]{})}[r.IntN(4)]
			}
			out := sums(h, w.AllowLateness(time.Duration(m.lateness)*ms))
			h.Config.Memory = []int64{8 << 10, 32 << 20}[r.IntN(2)]
			late, now := int64(0), int64(-300)
			for range 3 {
				h.Restart(1 + r.IntN(3))
				var clicks []click
				for range 200 {
					now += []int64{0, 1, 2, r.Int64N(30)}[r.IntN(4)]
					c := click{r.Int64N(3), now - r.Int64N(1+r.Int64N(80)), r.Int64N(1000)}
					m.add(c)
					m.advance(c.At - disorder - 1 - min(m.gap, 1)) // A session waits for a record at its very end.
					clicks = append(clicks, c)
				}
				in.Send(clicks...)
				late += h.Job.Stats().DeadLetters["late"]
			}
			h.Drain()
			m.advance(1 << 40)
			got := map[firing]int{}
			for _, f := range out.Take() {
				got[f]++
			}
			require.Equal(t, m.fired, got)
			require.Equal(t, m.late, late)
			require.False(t, h.Job.Stats().OpenWindows)
		})
	}
}

func TestCalendarDays(t *testing.T) {
	for _, c := range []struct {
		zone, at, start string
		days, offset    int
		hours           float64
	}{
		{"Europe/Berlin", "2026-03-29T12:00:00+02:00", "2026-03-29T00:00:00+01:00", 1, 0, 23},
		{"Europe/Berlin", "2026-10-25T23:59:59+01:00", "2026-10-25T00:00:00+02:00", 1, 0, 25},
		{"Asia/Kathmandu", "2026-01-01T00:00:00+05:45", "2026-01-01T00:00:00+05:45", 1, 0, 24},
		{"America/Sao_Paulo", "2018-11-04T01:30:00-02:00", "2018-11-04T01:00:00-02:00", 1, 0, 23}, // no midnight
		{"Asia/Beirut", "2026-03-29T01:30:00+03:00", "2026-03-29T01:00:00+03:00", 1, 0, 23},
		{"America/Havana", "2026-11-01T00:30:00-04:00", "2026-11-01T00:00:00-04:00", 1, 0, 25}, // two midnights
		{"Asia/Amman", "2021-10-29T00:30:00+03:00", "2021-10-29T00:00:00+03:00", 1, 0, 25},
		{"America/New_York", "2026-03-08T23:00:00-04:00", "2026-03-02T00:00:00-05:00", 7, 4, 167}, // a week from Monday
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		h, in, keyed := input(t, 0)
		out := sums(h, window.Days(keyed, c.days, c.days, zone).Offset(time.Duration(c.offset)*24*time.Hour))
		in.Send(click{At: at.UnixMilli()})
		h.Drain()
		got := out.Take()
		require.Len(t, got, 1)
		require.Equal(t, []any{c.start, c.hours}, []any{time.UnixMilli(got[0].Start).In(zone).Format(time.RFC3339), float64(got[0].End-got[0].Start) / 3.6e6}, c.zone)
	}
}

func TestProcessingTime(t *testing.T) {
	for name, define := range map[string]func(streaming.Keyed[int64, click]) window.Windowed[int64, click]{
		"tumbling": func(k streaming.Keyed[int64, click]) window.Windowed[int64, click] { return window.Tumbling(k, 10*ms) },
		"sessions": func(k streaming.Keyed[int64, click]) window.Windowed[int64, click] { return window.Sessions(k, 10*ms) },
	} {
		h, in, keyed := input(t, 0)
		out := sums(h, define(keyed).InProcessingTime())
		in.Send(click{At: -5, Value: 1})
		h.Wait(9 * ms)
		in.Send(click{At: -999, Value: 2})
		require.Empty(t, out.Take())
		h.Restart(2)
		h.Wait(10 * ms)
		require.Equal(t, []firing{{0, 0, map[string]int64{"tumbling": 10, "sessions": 19}[name], 3, window.OnTime}}, out.Take())
	}
}

func TestEarlyFiring(t *testing.T) {
	for name, c := range map[string]struct {
		trigger window.Trigger[click]
		want    string
	}{
		"by count":           {window.EveryCount[click](2), "early 3, on time 7"},
		"by count, purging":  {window.EveryCount[click](2).Purging(), "early 3, on time 4"},
		"by event time":      {window.Every[click](streaming.EventTime, 10*ms), "early 3, early 7, on time 7"},
		"by processing time": {window.Every[click](streaming.ProcessingTime, 50*ms), "on time 7"},
	} {
		h, in, keyed := input(t, streamingtest.Manual)
		out := sums(h, window.Tumbling(keyed, 100*ms).Trigger(c.trigger))
		in.Send(click{At: 1, Value: 1}, click{At: 2, Value: 2})
		in.Watermark(time.UnixMilli(30))
		in.Send(click{At: 35, Value: 4})
		in.Watermark(time.UnixMilli(99))
		h.Wait(time.Second)
		var got string
		for _, f := range out.Take() {
			got += fmt.Sprint(", ", f.Timing, " ", f.Sum)
		}
		require.Equal(t, c.want, got[2:], name)
	}
}

func TestEarlyFiringOfASessionByTheClock(t *testing.T) {
	h, in, keyed := input(t, streamingtest.Manual)
	out := sums(h, window.Sessions(keyed, 10*ms).Trigger(window.Every[click](streaming.ProcessingTime, time.Second)))
	in.Send(click{At: 0, Value: 1}, click{At: 20, Value: 2}, click{At: 10, Value: 4})
	h.Wait(time.Second)
	require.Equal(t, []firing{{0, 0, 30, 7, window.Early}}, out.Take())
}

func TestATriggerWithAMemo(t *testing.T) {
	h, in, keyed := input(t, 0)
	reported := window.NewMemo[int64]()
	out := sums(h, window.Global(keyed).Trigger(window.Trigger[click]{OnRecord: func(w *window.State, c click) window.Action {
		if last, ok := reported.Get(w); ok && c.Value-last < 10 {
			return window.Continue
		}
		reported.Set(w, c.Value)
		return window.Fire | window.Purge
	}}))
	in.Send(click{Value: 1}, click{Value: 5})
	h.Restart(2)
	in.Send(click{Value: 10}, click{Value: 11})
	got := out.Take()
	require.Equal(t, []int64{1, 26}, []int64{got[0].Sum, got[1].Sum})
	require.Len(t, got, 2)
}

func TestReduceAndProcess(t *testing.T) {
	h, in, keyed := input(t, 5*ms)
	w := window.Sliding(keyed, 10*ms, 5*ms)
	largest := streamingtest.Collect(h, streaming.Map(window.Reduce(w, "largest", func(a, b click) click { return click{Value: max(a.Value, b.Value)} }),
		func(r window.Result[int64, click]) int64 { return r.Value.Value }))
	all := streamingtest.Collect(h, window.Process(w, "all", func(r window.Result[int64, []click], emit func(string)) error {
		emit(fmt.Sprint(r.Start.UnixMilli(), r.Value))
		return nil
	}))
	in.Send(click{1, 7, 1}, click{1, 4, 3}, click{1, 6, 2})
	h.Drain()
	require.Equal(t, []int64{3, 3, 2}, largest.Take())
	require.Equal(t, []string{"-5 [{1 4 3}]", "0 [{1 4 3} {1 6 2} {1 7 1}]", "5 [{1 6 2} {1 7 1}]"}, all.Take())
}

func TestTopNEqualsSorting(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	h, in, keyed := input(t, 0)
	counts := window.Aggregate(window.Sliding(keyed, 100*ms, 50*ms), "count", agg.Count[click]())
	out := streamingtest.Collect(h, window.TopN(counts, "top", 3, cmp.Compare[int64]))
	byStart := map[int64]map[int64]int64{}
	for round := range int64(4) {
		var clicks []click
		for at := round * 230; at < (round+1)*230; at++ {
			c := click{Key: r.Int64N(30), At: at}
			clicks = append(clicks, c)
			for _, start := range []int64{at / 50 * 50, at/50*50 - 50} {
				if byStart[start] == nil {
					byStart[start] = map[int64]int64{}
				}
				byStart[start][c.Key]++
			}
		}
		h.Restart(1 + int(round))
		in.Send(clicks...)
	}
	h.Drain()
	rankings := out.Take()
	require.Len(t, rankings, len(byStart))
	for _, ranking := range rankings {
		counts := byStart[ranking.Start.UnixMilli()]
		var want []window.Entry[int64, int64]
		for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b int64) int { return int(cmp.Or(counts[b]-counts[a], a-b)) })[:3] {
			want = append(want, window.Entry[int64, int64]{Key: key, Value: counts[key]})
		}
		require.Equal(t, want, ranking.Top)
	}
}

func TestMistakesAreNamedAtStart(t *testing.T) {
	type keyed = streaming.Keyed[int64, click]
	type windowed = window.Windowed[int64, click]
	for want, define := range map[string]func(keyed) windowed{
		"5ns is not a positive whole number": func(k keyed) windowed { return window.Tumbling(k, 5) },
		"positive numbers of records":        func(k keyed) windowed { return window.Count(k, 0, 1) },
		"and a time zone":                    func(k keyed) windowed { return window.Days(k, 1, 1, nil) },
		"have an offset":                     func(k keyed) windowed { return window.Sessions(k, ms).Offset(ms) },
		"can be pre-aggregated":              func(k keyed) windowed { return window.Sessions(k, ms).PreAggregated() },
		"can be in processing time":          func(k keyed) windowed { return window.Global(k).InProcessingTime() },
	} {
		job := streaming.NewJob("test")
		window.Aggregate(define(streaming.KeyBy(streaming.From(job, "in", streaming.Slice[click](), click.time, 0), click.key)), "w", agg.Count[click]())
		require.Regexp(t, `window "w": .*`+want, job.Run(t.Context(), streaming.Config{Logger: slog.New(slog.DiscardHandler)}))
	}
}

func TestTopNSetsLateResultsAside(t *testing.T) {
	h, in, keyed := input(t, 0)
	counts := window.Aggregate(window.Tumbling(keyed, 10*ms).AllowLateness(time.Second), "count", agg.Count[click]())
	out := streamingtest.Collect(h, window.TopN(counts, "top", 3, cmp.Compare[int64]))
	h.Restart(4)
	in.Send(click{Key: 1, At: 1}, click{Key: 1, At: 15}, click{Key: 1, At: 2})
	require.Equal(t, []window.Entry[int64, int64]{{Key: 1, Value: 1}}, out.Take()[0].Top)
	require.Equal(t, map[string]int64{"late": 1}, h.Job.Stats().DeadLetters)
}
