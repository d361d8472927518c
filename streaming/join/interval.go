// Package join combines two streams by key and event time.
package join

import (
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// An IntervalJoin is being declared. It takes effect with [Pairs].
type IntervalJoin[K, L, R any] struct {
	left         engine.Keyed[K, L]
	right        engine.Keyed[K, R]
	lower, upper int64
	lateLeft     *engine.Stream[L]
	lateRight    *engine.Stream[R]
}

// Interval matches the records of one key for which
//
//	left's time + lower <= right's time <= left's time + upper
//
// Times are whole milliseconds, so a bound is made exclusive by moving it by one.
// A record from before the watermark may have lost its partners, so it is late: it
// becomes a dead letter, unless [IntervalJoin.LateTo] is set.
func Interval[K, L, R any](left streaming.Keyed[K, L], right streaming.Keyed[K, R], lower, upper time.Duration) IntervalJoin[K, L, R] {
	return IntervalJoin[K, L, R]{left: engine.Keyed[K, L](left), right: engine.Keyed[K, R](right), lower: lower.Milliseconds(), upper: upper.Milliseconds()}
}

// LateTo sends late records to side outputs.
func (j IntervalJoin[K, L, R]) LateTo(left streaming.SideOutput[L], right streaming.SideOutput[R]) IntervalJoin[K, L, R] {
	j.lateLeft, j.lateRight = new(engine.Stream[L](left)), new(engine.Stream[R](right))
	return j
}

// Pairs emits what combine returns for each match, as soon as both records are
// there, with the later of their times.
func Pairs[K, L, R, Out any](j IntervalJoin[K, L, R], id string, combine func(L, R) Out) streaming.DataStream[Out] {
	job := j.left.Stream().Job()
	if j.lower > j.upper {
		job.Mistake("join %q: its lower bound is above its upper one", id)
	}
	out := engine.NewStream[Out](job)
	var lefts *engine.Edge[L]
	var rights *engine.Edge[R]
	stage := j.left.NewStage(id, func(t *engine.Task) error {
		emit, lateLeft, lateRight := out.Link(t), engine.LateOutput(t, j.lateLeft), engine.LateOutput(t, j.lateRight)
		self := t.NewOperator(id)
		pair := func(l L, r R) {
			emit(combine(l, r))
			t.Enter(self)
		}
		left, right := newSide[L](t, "left", j.lower, j.upper), newSide[R](t, "right", -j.upper, -j.lower)
		lefts.Handle(t, arrive(left, right, lateLeft, pair))
		rights.Handle(t, arrive(right, left, lateRight, func(r R, l L) { pair(l, r) }))
		return nil
	})
	lefts, rights = j.left.Connect(stage), j.right.Connect(stage)
	return streaming.DataStream[Out](out)
}

// A side keeps one stream's records while the other may still bring partners.
type side[T any] struct {
	task         *engine.Task
	lower, upper int64 // where partners lie, from a record's time
	records      *state.Sorted[int64, T]
	timers       *state.Timers
}

func newSide[T any](t *engine.Task, name string, lower, upper int64) *side[T] {
	s := &side[T]{task: t, lower: lower, upper: upper, records: engine.NewSorted[int64, T](t, name, state.Holding[T]("one side of an interval join"))}
	s.timers = t.NewTimers(name+"/timers", engine.EventTime, func(at int64) error {
		s.records.Of(t.Key).DeleteBefore(at - upper)
		if first := s.records.Ceiling(engine.MinTime); first != nil {
			// Not at once, so that each timer clears many records.
			s.cleanUpAfter(max(first.Rank, at-lower))
		}
		return nil
	})
	return s
}

// cleanUpAfter sets the key's one timer, for when a record of that time has expired.
func (s *side[T]) cleanUpAfter(at int64) { s.timers.Remind(at+s.upper+1, s.task.Key) }

func arrive[A, B any](own *side[A], other *side[B], late func(A), pair func(A, B)) func(A) error {
	t := own.task
	return func(record A) error {
		at := t.Meta.Time
		if at < t.Progress.Watermark {
			late(record)
			return nil
		}
		other.records.Of(t.Key).Ascend(at+own.lower, func(partner *state.Item[int64, B]) bool {
			if partner.Rank > at+own.upper {
				return false
			}
			t.Meta.Time = max(at, partner.Rank)
			pair(record, partner.Value)
			return true
		})
		if at+own.upper >= t.Progress.Watermark {
			if own.records.Of(t.Key).Empty() {
				own.cleanUpAfter(at)
			}
			*own.records.Insert(at) = record
		}
		return nil
	}
}
