package streaming

import (
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Table is the history of some rows: upserts and deletes by key, ordered by time
// and then by their position in the log. See join.AsOf and features.FromTable.
type Table[K, V any] engine.Keyed[K, connector.Change[K, V]]

// FromTable reads a table's log, such as a compacted topic. Its rows may be in any
// order: whatever depends on the table waits until all that the log held at the
// start is loaded. After that, changes may be out of order by disorder.
//
// A delete takes the time at which it reached the log. So does an upsert, if eventTime is nil.
func FromTable[K, V any](job *Job, id string, source connector.Source[connector.Change[K, V]], eventTime func(V) time.Time, disorder time.Duration) Table[K, V] {
	changes := engine.From(job.engine(), id, source, engine.Timing[connector.Change[K, V]]{
		Table: true, Disorder: disorder,
		EventTime: func(change connector.Change[K, V]) (at time.Time) {
			if !change.Deleted && eventTime != nil {
				at = eventTime(change.Value)
			}
			return at
		},
	})
	return keyChanges(changes, id)
}

// FromRows is [FromTable] for a source of whole rows, such as a catalogue in a file.
// Deleted may be nil.
func FromRows[K, V any](job *Job, id string, source connector.Source[V], key func(V) K, deleted func(V) bool, eventTime func(V) time.Time) Table[K, V] {
	if eventTime == nil {
		job.engine().Mistake("table %q needs a function for the times of its rows", id)
	}
	rows := engine.From(job.engine(), id, source, engine.Timing[V]{Table: true, EventTime: eventTime})
	return AsTable(DataStream[V](rows), key, deleted)
}

// AsTable takes each record of a stream as an upsert or, if deleted says so, as a
// delete. Deleted may be nil.
func AsTable[K, V any](s DataStream[V], key func(V) K, deleted func(V) bool) Table[K, V] {
	name := callSite("AsTable")
	change := func(row V, emit func(connector.Change[K, V])) {
		if deleted != nil && deleted(row) {
			emit(connector.Change[K, V]{Key: key(row), Deleted: true})
		} else {
			emit(connector.Change[K, V]{Key: key(row), Value: row})
		}
	}
	changes := fusePure(s, name, change, func(t *engine.Task, self engine.Operator, emit func(connector.Change[K, V])) func(V) {
		return func(row V) {
			t.Enter(self)
			change(row, emit)
		}
	})
	return keyChanges(changes.engine(), name)
}

func keyChanges[K, V any](changes engine.Stream[connector.Change[K, V]], name string) Table[K, V] {
	return Table[K, V](engine.KeyBy(changes, name, func(change connector.Change[K, V]) K { return change.Key }))
}
