// Package features defines windowed aggregates over keyed streams, and serves them.
//
//	users := features.NewView("user", streaming.KeyBy(events, Event.User))
//	buys := users.Where(Event.IsBuy)
//	features.Sum(buys, "spend", Event.Price).Over(features.Day, 7*features.Day)
//
// At time t, a feature with window W and hop H is the aggregate of its key's events
// with floor((t - W) / H) * H <= ts < t. A job keeps one partial result, a tile, for
// each hop that had events, and a [Store] merges the tiles when it is asked.
package features

import (
	"cmp"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A View is a set of features of one entity, computed from events of type T. All
// of a key's features are stored, and looked up, together.
type View[T any] struct {
	view   *view
	inputs *[]*input[T]
	input  *input[T]
}

// An input is a filter, and the features that count what it lets through.
type input[T any] struct {
	accepts  func(T) bool // nil for all events
	features []declared[T]
}

type declared[T any] struct {
	*Feature
	// These are the sides of its aggregator that know the type of its events.
	updater     func(v *viewTask, s *series, offset uintptr) updater[T]
	appendAlone func(dst []byte, event T) []byte
	feed        feed[T]
}

// find returns the declaration of a series, if it is of this input.
func (in *input[T]) find(s *series) (declared[T], bool) {
	for _, f := range in.features {
		if f.featureID == s.feature() {
			return f, true
		}
	}
	return declared[T]{}, false
}

// NewView adds a view to the stream's job. Its entity is the stream's key.
//
// The key's column is called name + "_id", and those of a composite key are called
// after its fields, unless keyColumns or [streaming.Keyed.Named] says otherwise.
func NewView[K, T any](name string, events streaming.Keyed[K, T], keyColumns ...string) *View[T] {
	return newView(name, engine.Keyed[K, T](events), keyColumns, func(count func(T) error, _ int64) func(T) error { return count })
}

// An adapter turns records into the events that count takes. Its epoch is the run's.
type adapter[In, T any] func(count func(T) error, epoch int64) func(In) error

// newView adds a view of events that adapt makes from the stream's records.
func newView[K, In, T any](name string, keyed engine.Keyed[K, In], keyColumns []string, adapt adapter[In, T]) *View[T] {
	job := keyed.Stream().Job()
	v := &View[T]{view: serviceOf(job).addView(name, slices.Clone(keyed.Parts())), input: &input[T]{}}
	v.inputs = &[]*input[T]{v.input}
	if len(keyColumns) == 0 {
		keyColumns = keyed.Columns()
	}
	if key := v.view.key; len(keyColumns) > 0 && len(keyColumns) != len(key) {
		job.Mistake("view %q names %d key columns, but its key has %d", name, len(keyColumns), len(key))
	} else {
		for i := range key {
			if key[i].Name = cmp.Or(key[i].Name, name+"_id"); len(keyColumns) > 0 {
				key[i].Name = keyColumns[i]
			}
		}
	}
	var edge *engine.Edge[In]
	var rewound func(*engine.Task)
	v.view.stage = keyed.NewStage(stageID(name), func(t *engine.Task) error {
		if rewound != nil {
			rewound(t)
			return nil
		}
		task, err := v.view.newTask(t)
		if err == nil {
			count := adapt(counter(task, *v.inputs), t.Run.Epoch)
			edge.Handle(t, func(record In) error {
				if task.advance(); task.layout.expired(t.Meta.Time, task.horizon) {
					t.SetAsideLate(record)
					return nil
				}
				return count(record)
			})
		}
		return err
	})
	edge = keyed.Connect(v.view.stage)
	edge.AsKnown, v.view.stage.Judges = true, true
	v.view.stage.LendKey(v.view.key)
	job.KeepSamples()
	keyed.Trace(func(t *engine.Trial, key []byte, record In) {
		_ = adapt(func(event T) error { // It passes on no error but this one's.
			trace(t, name, *v.inputs, key, event)
			return nil
		}, 0)(record)
	})
	v.view.rewind = func(features []string, setup func(*engine.Task, history.Past)) {
		rewound = rewind(newRecall(v.view, *v.inputs, features), edge, adapt, setup)
	}
	return v
}

// Where returns the same view, for declaring features of only some of its events.
func (v *View[T]) Where(keep func(T) bool) *View[T] {
	narrowed := &input[T]{accepts: keep}
	if outer := v.input.accepts; outer != nil {
		narrowed.accepts = func(event T) bool { return outer(event) && keep(event) }
	}
	*v.inputs = append(*v.inputs, narrowed)
	return &View[T]{v.view, v.inputs, narrowed}
}

// Windows beyond those of package time.
const (
	Day = 24 * time.Hour
	// Lifetime covers every event of a key. A view that has it never forgets a key.
	Lifetime time.Duration = 1<<63 - 1
)

// A Feature is an aggregate that is being declared. It needs [Feature.Over].
type Feature struct {
	featureID
	code    aggregator
	windows []time.Duration
	hop     time.Duration
	isField bool // of a LatestView
}

// Over gives the windows. Each makes a feature, named with a suffix such as _5m,
// _24h or _7d; that of [Lifetime] has none.
func (f *Feature) Over(windows ...time.Duration) *Feature {
	f.windows = append(f.windows, windows...)
	return f
}

// Hop sets the step by which the start of the windows moves. The default is the
// largest of 1ms, 1s, 10s, 1m, 5m, 1h and 1d that fits in a window 12 times. A
// smaller hop costs more state, and one of a millisecond makes a window exact.
func (f *Feature) Hop(hop time.Duration) *Feature {
	f.hop = hop
	return f
}

// Version starts at 1. Raise it when you change what a feature means: the old state is
// dropped, and the feature warms up again or is filled from history. Two versions may be
// declared side by side. The oldest has the plain name, and any answers to one such as spend_7d_v2.
func (f *Feature) Version(version int) *Feature {
	f.version = version
	return f
}

// Aggregate declares a feature with any aggregate. Out is a number, string or bool,
// or a slice of those. Only a program that has the job's code can serve an
// aggregate that is not from package agg.
func Aggregate[T, Acc, Out any](v *View[T], name string, aggregate agg.Aggregate[T, Acc, Out]) *Feature {
	return declare(v, name, aggregate, wholeFeed(aggregate))
}

func declare[T, Acc, Out any](v *View[T], name string, aggregate agg.Aggregate[T, Acc, Out], feed feed[T]) *Feature {
	f := &Feature{featureID: featureID{name, 1}}
	code, err := newAggregator(aggregate)
	if err != nil {
		v.view.service.job.Mistake("feature %q of view %q: %w", name, v.view.name, err)
		return f
	}
	f.code = code
	v.view.features = append(v.view.features, f)
	v.input.features = append(v.input.features, declared[T]{f, code.updater, code.appendAlone, feed})
	return f
}

// ofValue is [Aggregate] for one that needs only some value of each event, and comes
// also in a form that takes that value. A backfill then sorts no more than that.
func ofValue[T, V, Acc, Out any](v *View[T], name string, value func(T) V, whole agg.Aggregate[T, Acc, Out], part agg.Aggregate[V, Acc, Out]) *Feature {
	return declare(v, name, whole, valueFeed(value, part))
}

// Count declares the number of events.
func Count[T any](v *View[T], name string) *Feature {
	return ofValue(v, name, nil, agg.Count[T](), agg.Count[struct{}]())
}

// Sum declares a total, which is 0 with no events. Here and below, NaN is ignored.
func Sum[T any, N agg.Summable](v *View[T], name string, value func(T) N) *Feature {
	return ofValue(v, name, value, agg.Sum(value), agg.Sum(identity[N]))
}

// Mean declares an average, which is null with no events, as are those below.
func Mean[T any, N agg.Number](v *View[T], name string, value func(T) N) *Feature {
	return ofValue(v, name, value, agg.Mean(value), agg.Mean(identity[N]))
}

// Min declares the least value.
func Min[T any, V cmp.Ordered](v *View[T], name string, value func(T) V) *Feature {
	return ofValue(v, name, value, agg.Min(value), agg.Min(identity[V]))
}

// Max declares the greatest value.
func Max[T any, V cmp.Ordered](v *View[T], name string, value func(T) V) *Feature {
	return ofValue(v, name, value, agg.Max(value), agg.Max(identity[V]))
}

// Last declares the value of the newest event. Among events of the same time the
// greater value is the later; agg.LastBy breaks such ties by a sequence number.
func Last[T any, V agg.Scalar](v *View[T], name string, value func(T) V) *Feature {
	return ofValue(v, name, value, agg.Last(value), agg.Last(identity[V]))
}

// LastN declares the values of the n newest events, newest first.
func LastN[T any, V agg.Scalar](v *View[T], name string, n int, value func(T) V) *Feature {
	if n < 1 {
		v.view.service.job.Mistake("feature %q of view %q must keep at least 1 value, not %d", name, v.view.name, n)
	}
	return ofValue(v, name, value, agg.LastN(max(n, 1), value), agg.LastN(max(n, 1), identity[V]))
}
