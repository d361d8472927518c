package window

import (
	"bytes"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A Ranking is the keys with the greatest values in one window, the greatest first.
type Ranking[K, V any] struct {
	Window
	Top []Entry[K, V]
}

// An Entry is one place in a [Ranking].
type Entry[K, V any] struct {
	Key   K `json:"key"`
	Value V `json:"value"`
}

// TopN ranks the keys of each event-time window by their results, as compare orders
// them: cmp.Compare gives the greatest numbers. Ties fall in a fixed order of keys.
//
// A ranking is made once, when its window ends. Early and null results have no part
// in it, and late ones become dead letters.
func TopN[K, V any](results streaming.DataStream[Result[K, V]], id string, n int, compare func(a, b V) int) streaming.DataStream[Ranking[K, V]] {
	job := engine.Stream[Result[K, V]](results).Job()
	keys, err := schemas.NewKeyCodec[K]()
	if err != nil {
		job.Mistake("ranking %q: %w", id, err)
	} else if n < 1 {
		job.Mistake("ranking %q must keep at least 1 key, not %d", id, n)
	}
	before := func(a, b Entry[K, V]) int {
		if order := compare(b.Value, a.Value); order != 0 {
			return order
		}
		first, _ := keys.Append(nil, a.Key)
		second, _ := keys.Append(nil, b.Key)
		return bytes.Compare(first, second)
	}
	add := func(top *[]Entry[K, V], entry Entry[K, V]) {
		if len(*top) < n || before(entry, (*top)[n-1]) < 0 {
			at, _ := slices.BinarySearchFunc(*top, entry, before)
			*top = slices.Insert((*top)[:min(len(*top), n-1)], at, entry)
		}
	}
	best := agg.Aggregate[Result[K, V], []Entry[K, V], []Entry[K, V]]{
		Add: func(top *[]Entry[K, V], r Result[K, V], _ int64) { add(top, Entry[K, V]{r.Key, r.Value}) },
		Merge: func(into, from *[]Entry[K, V]) {
			for _, entry := range *from {
				add(into, entry)
			}
		},
		Result: func(top *[]Entry[K, V]) ([]Entry[K, V], bool) { return slices.Clone(*top), true },
	}

	// A window's results share one millisecond, so they are a window themselves.
	ranked := engine.NewStream[Result[K, V]](job)
	engine.Stream[Result[K, V]](results).Consume(func(t *engine.Task) func(Result[K, V]) {
		emit, self := ranked.Link(t), t.NewOperator(id)
		return func(r Result[K, V]) {
			if t.Enter(self); r.Timing == Late {
				t.SetAsideLate(r)
			} else if r.Timing == OnTime && !r.Null {
				emit(r)
			}
		}
	})
	byWindow := streaming.KeyBy(streaming.DataStream[Result[K, V]](ranked), func(r Result[K, V]) span { return span{r.Start.UnixMilli(), r.End.UnixMilli()} })
	return apply(Tumbling(byWindow, time.Millisecond).PreAggregated(), id, best, state.Holding[Entry[K, V]]("a ranking").In("[]"), func(emit func(Ranking[K, V])) output[span, []Entry[K, V]] {
		return func(of span, _ *Window, _ Timing, top []Entry[K, V], _ bool) error {
			emit(Ranking[K, V]{of.window(), top})
			return nil
		}
	})
}
