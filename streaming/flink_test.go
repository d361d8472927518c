package streaming_test

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// A flinkCase is a small input, with what Apache Flink 2.2.0 gave for it.
type flinkCase struct {
	Name   string
	Config struct {
		Operator                               string
		Size, Slide, Offset, Gap, Lower, Upper int64
		Lateness                               int64 `json:"allowed_lateness"`
		Count                                  int
		KeepLast                               int `json:"keep_last"`
		Purging                                bool
		LowerExclusive                         bool  `json:"lower_exclusive"`
		UpperExclusive                         bool  `json:"upper_exclusive"`
		RepeatEvery                            int64 `json:"repeat_every"`
		RepeatUntil                            int64 `json:"repeat_until"`
	}
	Input    []step
	Expected []outcome
}

type step struct {
	Step            int
	Type, Key, Side string
	TS              int64
	Set             []int64 `json:"set_timers"`
	Delete          []int64 `json:"delete_timers"`
}

type outcome struct {
	After      int `json:"after_step"`
	Type, Key  string
	Start, End int64
	Steps      []int `json:"event_steps"`
	Step       int   `json:"event_step"`
	Left       int   `json:"left_step"`
	Right      int   `json:"right_step"`
	Time       int64 `json:"output_ts"`
	Timer      int64 `json:"timer_ts"`
	Watermark  int64 `json:"current_watermark"`
}

// keptByUs is what Flink loses and we do not. The manual lists these differences.
var keptByUs = map[string][]outcome{
	// Draining reports the records that came after a global window's last firing.
	"count_trigger_accumulating": {{After: 8, Type: "window", Key: "a", Steps: []int{0, 2, 4, 6, 7}}},
	"count_trigger_purging":      {{After: 9, Type: "window", Key: "b", Steps: []int{2}}, {After: 9, Type: "window", Key: "a", Steps: []int{8}}},
	"count_trigger_sliding":      {{After: 7, Type: "window", Key: "a", Steps: []int{4, 5, 6}}},
	// A record at the watermark is not late, so its partner is still there.
	"interval_join_left_cleanup": {{After: 4, Type: "pair", Key: "a", Left: 0, Right: 4, Time: 15}},
}

func TestFlinkSemantics(t *testing.T) {
	content, err := os.ReadFile("testdata/flink-semantics.json")
	require.NoError(t, err)
	var cases []flinkCase
	require.NoError(t, json.Unmarshal(content, &cases))
	require.Len(t, cases, 35)
	for _, c := range cases {
		for _, variant := range []string{"plain", "restarting", "with a trigger", "pre-aggregated"} {
			aligned := c.Config.Operator == "tumbling" || c.Config.Operator == "sliding"
			if variant == "plain" || !testing.Short() && (aligned || variant == "restarting") {
				t.Run(c.Name+"/"+variant, func(t *testing.T) { c.replay(t, variant) })
			}
		}
	}
}

func (c flinkCase) replay(t *testing.T, variant string) {
	h := streamingtest.New(t)
	in := streamingtest.NewInput(h, func(s step) time.Time { return time.UnixMilli(s.TS) }, streamingtest.Manual)
	out := streamingtest.Collect(h, c.define(in.Stream(), variant))
	var got []outcome
	for i, s := range c.Input {
		if s.Type == "event" {
			in.Send(s)
		} else if c.Config.Gap > 0 && s.TS < math.MaxInt64 { // Our sessions wait for a record at their very end.
			in.Watermark(time.UnixMilli(s.TS + 1))
		} else {
			in.Watermark(time.UnixMilli(s.TS))
		}
		for _, o := range out.Take() {
			o.After = s.Step
			got = append(got, o)
		}
		if variant == "restarting" {
			h.Restart(1 + i%3)
		}
	}
	want := append(slices.Clone(c.Expected), keptByUs[c.Name]...)
	for i := range want {
		if want[i].Time == math.MaxInt64 { // We give a global window's result a time that can be used.
			want[i].Time = 0
		}
	}
	if variant == "restarting" { // Parallel tasks emit in any order.
		require.ElementsMatch(t, want, got)
	} else {
		require.Equal(t, want, got)
	}
}

func (c flinkCase) define(steps streaming.DataStream[step], variant string) streaming.DataStream[outcome] {
	ms := func(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
	config, byKey := c.Config, func(s streaming.DataStream[step]) streaming.Keyed[string, step] {
		return streaming.KeyBy(s, func(s step) string { return s.Key })
	}
	late := streaming.NewSideOutput[step](steps.Job())
	finish := func(outcomes streaming.DataStream[outcome]) streaming.DataStream[outcome] {
		stamped := streaming.Transform(outcomes, "stamp", func(op *streaming.Context[outcome]) func(outcome) error {
			return func(o outcome) error {
				if config.Operator != "global" {
					o.Time = op.Time().UnixMilli()
				}
				op.Emit(o)
				return nil
			}
		})
		return stamped.Union(streaming.Map(late.Stream(), func(s step) outcome { return outcome{Type: "late", Key: s.Key, Step: s.Step} }))
	}

	var w window.Windowed[string, step]
	switch config.Operator {
	case "timers":
		return c.timers(byKey(steps))
	case "interval_join":
		side := func(name string) streaming.Keyed[string, step] {
			return byKey(steps.Filter(func(s step) bool { return s.Side == name }))
		}
		if config.LowerExclusive {
			config.Lower++
		}
		if config.UpperExclusive {
			config.Upper--
		}
		return finish(join.Pairs(join.Interval(side("left"), side("right"), ms(config.Lower), ms(config.Upper)).LateTo(late, late), "join",
			func(l, r step) outcome { return outcome{Type: "pair", Key: l.Key, Left: l.Step, Right: r.Step} }))
	case "global":
		if w = window.Global(byKey(steps)).Trigger(window.EveryCount[step](config.Count)); config.Purging || config.KeepLast > 0 {
			w = window.Count(byKey(steps), cmp.Or(config.KeepLast, config.Count), config.Count)
		}
	case "session":
		w = window.Sessions(byKey(steps), ms(config.Gap)).AllowLateness(ms(config.Lateness))
	default:
		w = window.Sliding(byKey(steps), ms(config.Size), ms(cmp.Or(config.Slide, config.Size))).Offset(ms(config.Offset)).AllowLateness(ms(config.Lateness))
	}
	switch variant {
	case "with a trigger":
		w = w.Trigger(window.Trigger[step]{})
	case "pre-aggregated":
		w = w.PreAggregated()
	}
	collect := agg.Aggregate[step, []int, []int]{
		Add:    func(acc *[]int, s step, _ int64) { *acc = append(*acc, s.Step) },
		Merge:  func(into, from *[]int) { *into = append(*into, *from...) },
		Result: func(acc *[]int) ([]int, bool) { return slices.Sorted(slices.Values(*acc)), true },
	}
	return finish(streaming.Map(window.Aggregate(w.LateTo(late), "window", collect), func(r window.Result[string, []int]) outcome {
		o := outcome{Type: "window", Key: r.Key, Steps: r.Value}
		if !r.End.IsZero() {
			o.Start, o.End = r.Start.UnixMilli(), r.End.UnixMilli()
		}
		return o
	}))
}

func (c flinkCase) timers(steps streaming.Keyed[string, step]) streaming.DataStream[outcome] {
	return streaming.Process(steps, "timers", func(op *streaming.Op[string, outcome]) func(step) error {
		var timers *streaming.Timers
		timers = op.Timers("all", streaming.EventTime, func(at time.Time) error {
			op.Emit(outcome{Type: "timer", Key: op.Key(), Timer: at.UnixMilli(), Watermark: op.Watermark().UnixMilli()})
			if next := at.UnixMilli() + c.Config.RepeatEvery; c.Config.RepeatEvery > 0 && next <= c.Config.RepeatUntil {
				timers.Add(time.UnixMilli(next))
			}
			return nil
		})
		return func(s step) error {
			for _, at := range s.Set {
				timers.Add(time.UnixMilli(at))
			}
			for _, at := range s.Delete {
				timers.Remove(time.UnixMilli(at))
			}
			return nil
		}
	})
}
