package window

import (
	"cmp"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A Result is one firing of one key's window.
type Result[K, V any] struct {
	Key K
	Window
	Value V
	// Null says that the aggregate has no value, as with the mean of only NaNs.
	Null   bool
	Timing Timing
}

// Timing says when a window fired, compared with its end.
type Timing uint8

const (
	OnTime Timing = iota
	Early
	Late
)

// MarshalText gives "on time", "early" or "late".
func (t Timing) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t Timing) String() string { return [...]string{"on time", "early", "late"}[t] }

// Aggregate folds each window's records as they arrive, and keeps only partial results.
func Aggregate[K, T, Acc, V any](w Windowed[K, T], id string, aggregate agg.Aggregate[T, Acc, V]) streaming.DataStream[Result[K, V]] {
	contents := state.Holding[Acc]("an aggregate")
	contents.Aggregate = engine.AggregateName(aggregate.Spec())
	return apply(w, id, aggregate, contents, results[K, V])
}

func results[K, V any](emit func(Result[K, V])) output[K, V] {
	return func(key K, window *Window, timing Timing, value V, ok bool) error {
		emit(Result[K, V]{key, *window, value, !ok, timing})
		return nil
	}
}

// Reduce is [Aggregate] with agg.Reduce.
func Reduce[K, T any](w Windowed[K, T], id string, reduce func(a, b T) T) streaming.DataStream[Result[K, T]] {
	return apply(w, id, agg.Reduce(reduce), state.Holding[T]("a reduced value").In("?"), results[K, T])
}

// Process keeps each window's records, and gives them all to process when it fires:
// in order of event time or, for global and count windows, of arrival.
func Process[K, T, Out any](w Windowed[K, T], id string, process func(records Result[K, []T], emit func(Out)) error) streaming.DataStream[Out] {
	type timed struct {
		at     int64
		record T
	}
	collect := agg.Aggregate[T, []timed, []T]{
		Add:   func(acc *[]timed, record T, at int64) { *acc = append(*acc, timed{at, record}) },
		Merge: func(into, from *[]timed) { *into = append(*into, *from...) },
		Result: func(acc *[]timed) ([]T, bool) {
			all, records := *acc, make([]T, len(*acc))
			if w.kind != global {
				all = slices.Clone(all)
				slices.SortStableFunc(all, func(a, b timed) int { return cmp.Compare(a.at, b.at) })
			}
			for i := range all {
				records[i] = all[i].record
			}
			return records, true
		},
	}
	contents := state.Holding[T]("the records").In("[].record")
	return apply(w, id, collect, contents, func(emit func(Out)) output[K, []T] {
		return func(key K, window *Window, timing Timing, records []T, _ bool) error {
			return process(Result[K, []T]{Key: key, Window: *window, Value: records, Timing: timing}, emit)
		}
	})
}

// An output turns a firing into records.
type output[K, V any] func(key K, window *Window, timing Timing, value V, ok bool) error

func apply[K, T, Acc, V, Out any](w Windowed[K, T], id string, aggregate agg.Aggregate[T, Acc, V], contents state.Contents, out func(emit func(Out)) output[K, V]) streaming.DataStream[Out] {
	if contents.Kind += " of " + w.name(); w.domain == engine.ProcessingTime {
		contents.Kind += " in processing time"
	}
	if w.kind == global && w.size != w.slide {
		return build(w, id, lastRecords(aggregate, w.size, w.slide), contents.In(".runs[]"), out)
	}
	return build(w, id, aggregate, contents, out)
}

// stateName is what a plan and a migration call the state of a window, after its id.
const stateName = "windows"

// base is what the two ways of keeping windows share.
type base[Acc any] struct {
	shape
	task     *engine.Task
	contents state.Contents // of one Acc
	domain   engine.Domain
	lateness int64
	merge    func(into, from *Acc)
	fire     func(span, Timing, *Acc)
}

// now is the time by which the current record is placed.
func (b *base[Acc]) now() int64 {
	if b.domain == engine.ProcessingTime {
		return b.task.Run.Now()
	}
	return b.task.Meta.Time
}

// watermark never closes a window in processing time, where nothing is late.
func (b *base[Acc]) watermark() int64 {
	if b.domain == engine.ProcessingTime {
		return engine.MinTime / 2
	}
	return max(b.task.Progress.Watermark, engine.MinTime/2) // with room to subtract
}

// lead is how long before its end a window is due. A watermark covers its own
// millisecond, whereas the clock's is still going on.
func (b *base[Acc]) lead() int64 { return 1 - int64(b.domain) }

func build[K, T, Acc, V, Out any](w Windowed[K, T], id string, aggregate agg.Aggregate[T, Acc, V], contents state.Contents, newOutput func(emit func(Out)) output[K, V]) streaming.DataStream[Out] {
	job := w.keyed.Stream().Job()
	w = w.require(aggregate.Add != nil && aggregate.Merge != nil && aggregate.Result != nil, "its aggregate needs Add, Merge and Result").
		require(w.domain == engine.EventTime || w.lateness == 0 && w.kind != global, "only windows that end, with no lateness, can be in processing time").
		require(!w.preAggregated || w.kind == aligned && w.trigger == nil && w.domain == engine.EventTime,
			"only tumbling and sliding windows in event time, with no trigger, can be pre-aggregated")
	if w.mistake != nil {
		job.Mistake("window %q: %w", id, w.mistake)
	}
	out := engine.NewStream[Out](job)
	var records *engine.Edge[T]
	var partials *engine.Edge[partial[K, T, Acc]]
	stage := w.keyed.NewStage(id, func(t *engine.Task) error {
		emit, late := out.Link(t), engine.LateOutput(t, w.late)
		self := t.NewOperator(id)
		output, keys := newOutput(emit), w.keyed.Codec()
		var last span
		var window Window // of last
		b := base[Acc]{shape: w.shape, task: t, contents: contents, domain: w.domain, lateness: w.lateness, merge: aggregate.Merge}
		b.fire = func(s span, timing Timing, acc *Acc) {
			current := t.Meta.Time
			if s == globalSpan {
				t.Meta.Time = max(min(current, t.Progress.Newest), t.Sent()+1)
			} else if w.domain == engine.EventTime {
				t.Meta.Time = s.end - 1
			}
			value, ok := aggregate.Result(acc)
			if s != last {
				last, window = s, s.window()
			}
			err := output(engine.DecodeKey(t, keys), &window, timing, value, ok)
			t.Enter(self)
			t.Fail(err)
			t.Meta.Time = current
		}
		// place puts the current record in its windows, by calling fill on each partial
		// result, and reports whether one was still open.
		var place func(record T, fill func(*Acc)) bool
		if w.kind == aligned && w.trigger == nil {
			place = newSlices[T](b).add
		} else {
			place = newPanes(b, w.trigger).add
		}
		// A record that lies between windows is in none, which is not being late.
		behind := func() bool { return b.now()+w.lateness <= b.watermark() }
		var current T
		addCurrent := func(acc *Acc) { aggregate.Add(acc, current, t.Meta.Time) }
		add := func(record T) error {
			if current = record; !place(record, addCurrent) && behind() {
				late(record)
			}
			return nil
		}
		if records != nil {
			records.Handle(t, add)
			return nil
		}
		partials.Handle(t, func(p partial[K, T, Acc]) error {
			if p.Record.Valid {
				return add(p.Record.Value)
			} else if !place(current, func(acc *Acc) { aggregate.Merge(acc, &p.Partial) }) && behind() {
				t.SetAsideLate(p) // Its sender had been idle.
			}
			return nil
		})
		return nil
	})
	if w.preAggregated && w.mistake == nil {
		partials = preAggregate(w, id, aggregate).Connect(stage)
	} else {
		records = w.keyed.Connect(stage)
	}
	return streaming.DataStream[Out](out)
}

// counted is the partial result of a sliding count window: one Acc for each run of records.
type counted[Acc any] struct {
	records int64
	runs    []Acc
}

// lastRecords restricts an aggregate to the last size records, for a window that
// fires on every so many. Such windows never merge.
func lastRecords[T, Acc, V any](a agg.Aggregate[T, Acc, V], size, every int64) agg.Aggregate[T, counted[Acc], V] {
	run := max(gcd(size, every), 1)
	return agg.Aggregate[T, counted[Acc], V]{
		Add: func(c *counted[Acc], record T, at int64) {
			if c.records%run == 0 {
				c.runs = append(c.runs[max(0, len(c.runs)+1-int(size/run)):], *new(Acc))
			}
			c.records++
			a.Add(&c.runs[len(c.runs)-1], record, at)
		},
		Merge: func(_, _ *counted[Acc]) { panic("count windows do not merge") },
		Result: func(c *counted[Acc]) (V, bool) {
			var total Acc
			for i := range c.runs {
				a.Merge(&total, &c.runs[i])
			}
			return a.Result(&total)
		},
	}
}
