package engine

import "github.com/featurepipe/featurepipe/state"

// A Buffer keeps a keyed task's records until the watermark reaches them.
type Buffer[T any] struct {
	task    *Task
	records *state.Sorted[int64, T]
	timers  *state.Timers
}

// NewBuffer returns a buffer that gives each record to release, in order of time.
func NewBuffer[T any](t *Task, name string, release func(T)) *Buffer[T] {
	b := &Buffer[T]{task: t, records: NewSorted[int64, T](t, name, state.Holding[T]("records that wait for the watermark"))}
	b.timers = t.NewTimers(name+"/timers", EventTime, func(at int64) error {
		b.records.Of(t.Key).Ascend(at, func(item *state.Item[int64, T]) bool {
			if item.Rank == at {
				release(item.Value)
			}
			return item.Rank == at
		})
		b.records.DeleteBefore(at + 1)
		return nil
	})
	return b
}

// Add keeps the current record, which must be ahead of the watermark.
func (b *Buffer[T]) Add(record T) {
	*b.records.Of(b.task.Key).Insert(b.task.Meta.Time) = record
	b.timers.Remind(b.task.Meta.Time, b.task.Key)
}
