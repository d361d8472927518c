package window

import (
	"encoding/binary"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A partial stands for some of a key's records in one slice.
type partial[K, Acc any] struct {
	Key     K
	Partial Acc
}

// mostPartials bounds what one task holds before the shuffle.
const mostPartials = 4096

// preAggregate connects a window's stage by two edges: one for partials, and one for
// the records that are already behind the watermark, and so may be late.
func preAggregate[K, T, Acc, V any](w Windowed[K, T], id string, aggregate agg.Aggregate[T, Acc, V], stage *engine.Stage) (*engine.Edge[T], *engine.Edge[partial[K, Acc]]) {
	job, width := w.keyed.Stream().Job(), gcd(w.size, w.slide)
	records, partials := engine.NewStream[T](job), engine.NewStream[partial[K, Acc]](job)
	w.keyed.Stream().Consume(func(t *engine.Task) func(T) {
		type held struct {
			partial[K, Acc]
			meta engine.Meta
		}
		passOn, send, self := records.Link(t), partials.Link(t), t.NewOperator(id)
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
			if name, notNull = w.keyed.Codec().Append(binary.AppendVarint(name[:0], start), key); !notNull || start+width-1 <= t.Sent() {
				passOn(record)
				return
			}
			at, known := places[string(name)]
			if !known {
				at, due = len(all), min(due, start+width-1)
				places[string(name)], all = at, append(all, held{partial[K, Acc]{Key: key}, t.Meta})
			}
			if aggregate.Add(&all[at].Partial, record, t.Meta.Time); len(all) == mostPartials {
				t.Fail(flush())
			}
		}
	})
	return w.keyed.With(records).Connect(stage), engine.KeyBy(partials, id, func(p partial[K, Acc]) K { return p.Key }).Connect(stage)
}
