package join

import (
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// AsOf emits what combine returns for each record, and the row that its key had in a
// table at the record's time. The row is null if there was none, or the key is null.
//
// A record waits until the watermarks of both inputs reach it. One that is behind
// them already is joined at once or, if its version is no longer kept, becomes a
// dead letter.
func AsOf[K, T, V, Out any](records streaming.Keyed[K, T], table streaming.Table[K, V], id string, combine func(T, schemas.Optional[V]) Out) streaming.DataStream[Out] {
	keyed, log := engine.Keyed[K, T](records), engine.Keyed[K, connector.Change[K, V]](table)
	job := keyed.Stream().Job()
	out, withKeys := engine.NewStream[Out](job), engine.NewStream[T](job)
	keyed.Stream().Consume(func(t *engine.Task) func(T) {
		emit, shuffle, self := out.Link(t), withKeys.Link(t), t.NewOperator(id)
		var buf []byte
		return func(record T) {
			t.Enter(self)
			var notNull bool
			if buf, notNull = keyed.Codec().Append(buf[:0], keyed.KeyOf(record)); notNull {
				shuffle(record)
			} else {
				emit(combine(record, schemas.Optional[V]{}))
			}
		}
	})

	var probes *engine.Edge[T]
	var changes *engine.Edge[connector.Change[K, V]]
	stage := keyed.NewStage(id, func(t *engine.Task) error {
		emit, self := out.Link(t), t.NewOperator(id)
		versions := engine.NewSorted[int64, version[V]](t, "versions", state.Holding[V]("the versions of a table's rows").In(".row?"))
		join := func(record T) {
			var row schemas.Optional[V]
			if current := versions.Of(t.Key).Floor(t.Meta.Time); current != nil {
				row = current.Value.row
			} else if next := versions.Ceiling(t.Meta.Time); next != nil && next.Value.replacedOthers {
				t.SetAsideLate(record)
				return
			}
			emit(combine(record, row))
			t.Enter(self)
		}
		// A delete is kept as the last version, so that an older upsert cannot undo it.
		retire := t.NewTimers("versions/timers", engine.EventTime, func(at int64) error {
			if older := versions.Of(t.Key).Floor(at - 1); older != nil {
				current, _ := versions.Update(at)
				current.replacedOthers = true
				versions.DeleteBefore(at)
			}
			return nil
		})
		waiting := engine.NewBuffer(t, "records", join)
		probes.Handle(t, func(record T) error {
			if t.Meta.Time > t.Progress.Watermark {
				waiting.Add(record)
			} else {
				join(record)
			}
			return nil
		})
		changes.Handle(t, func(change connector.Change[K, V]) error {
			at := t.Meta.Time
			next := versions.Of(t.Key).Ceiling(at + 1)
			if next != nil && next.Value.replacedOthers {
				return nil // It was replaced before any record that can still be joined.
			} else if next != nil {
				retire.Add(next.Rank, t.Key)
			}
			if versions.Floor(at-1) != nil {
				retire.Add(at, t.Key)
			}
			v, _ := versions.Update(at)
			v.row = schemas.Optional[V]{Value: change.Value, Valid: !change.Deleted}
			return nil
		})
		return nil
	})
	probes, changes = keyed.With(withKeys).Connect(stage), log.Connect(stage)
	changes.Passive = true
	return streaming.DataStream[Out](out)
}

type version[V any] struct {
	row schemas.Optional[V]
	// replacedOthers says that older versions were dropped.
	replacedOthers bool
}
