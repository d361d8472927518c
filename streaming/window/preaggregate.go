package window

import (
	"encoding/binary"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A partial stands for some of a key's records in one slice. A record that may be late
// or in no window travels as itself instead.
type partial[K, T, Acc any] struct {
	Key     K
	Partial Acc
	Record  schemas.Optional[T]
}

// mostPartials bounds what one task holds before the shuffle.
const mostPartials = 4096

func preAggregate[K, T, Acc, V any](w Windowed[K, T], id string, aggregate agg.Aggregate[T, Acc, V]) engine.Keyed[K, partial[K, T, Acc]] {
	partials, width := engine.NewStream[partial[K, T, Acc]](w.keyed.Stream().Job()), gcd(w.size, w.slide)
	w.keyed.Stream().Consume(func(t *engine.Task) func(T) {
		type held struct {
			partial[K, T, Acc]
			meta engine.Meta
		}
		send, self := partials.Link(t), t.NewOperator(id)
		places, due := map[string]int{}, engine.MaxTime
		var all []held
		var name []byte
		flush := func() error {
			current := t.Meta
			for i := range all {
				t.Meta = all[i].meta
				send(all[i].partial)
			}
			clear(places)
			clear(all)
			all, due, t.Meta = all[:0], engine.MaxTime, current
			return nil
		}
		t.OnBarrier(flush)
		t.OnWatermark(func(watermark int64) {
			if watermark >= due {
				t.Fail(flush())
			}
		})
		t.OnFlush(func() error {
			if t.Progress.Idle { // Other inputs may now move the watermark.
				return flush()
			}
			return nil
		})
		return func(record T) {
			t.Enter(self)
			key, start := w.keyed.KeyOf(record), floor(t.Meta.Time, width, w.offset)
			var notNull bool
			name, notNull = w.keyed.Codec().Append(binary.AppendVarint(name[:0], start), key)
			if !notNull || start+width-1 <= t.Sent() || w.lastEnd(start) <= start {
				send(partial[K, T, Acc]{Key: key, Record: schemas.Some(record)})
				return
			}
			at, known := places[string(name)]
			if !known {
				at, due = len(all), min(due, start+width-1)
				places[string(name)], all = at, append(all, held{partial[K, T, Acc]{Key: key}, t.Meta})
			}
			all[at].meta.Arrival = max(all[at].meta.Arrival, t.Meta.Arrival)
			if aggregate.Add(&all[at].Partial, record, t.Meta.Time); len(all) == mostPartials {
				t.Fail(flush())
			}
		}
	})
	return engine.KeyBy(partials, id, func(p partial[K, T, Acc]) K { return p.Key })
}
