package streaming

import (
	"fmt"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// Union merges streams of one type. After the next exchange, the watermark is the
// least of theirs.
func (s DataStream[T]) Union(others ...DataStream[T]) DataStream[T] {
	job := s.engine().Job()
	union := engine.NewStream[T](job)
	for _, part := range append([]DataStream[T]{s}, others...) {
		if part.engine().Job() != job {
			job.Mistake("%s: one of its streams belongs to another job", callSite("Union"))
		}
		part.engine().Consume(union.Link)
		engine.Derive(part.engine(), union, pass)
	}
	return DataStream[T](union)
}

func pass[T any](record T, emit func(T)) { emit(record) }

// Rebalance spreads records evenly over parallel tasks, and so gives up their
// order. What follows a source otherwise runs in that source's one task.
func (s DataStream[T]) Rebalance() DataStream[T] { return s.exchange("Rebalance", engine.RoundRobin) }

// Partition sends each record to the task that choose returns for it, from 0 to tasks-1.
func (s DataStream[T]) Partition(choose func(record T, tasks int) int) DataStream[T] {
	name := callSite("Partition")
	return s.exchange("Partition", func(t *engine.Task, tasks int) func(*T) (int, state.Key) {
		self := t.NewOperator(name)
		return func(record *T) (int, state.Key) {
			t.Enter(self)
			target := choose(*record, tasks)
			if target < 0 || target >= tasks {
				t.Fail(fmt.Errorf("it chose task %d of %d", target, tasks))
				return engine.Nowhere, state.Key{}
			}
			return target, state.Key{}
		}
	})
}

func (s DataStream[T]) exchange(kind string, router engine.Router[T]) DataStream[T] {
	job := s.engine().Job()
	out := engine.NewStream[T](job)
	var edge *engine.Edge[T]
	edge = engine.Connect(s.engine(), job.NewStage(job.NewID(kind), engine.StageOptions{}, func(t *engine.Task) error {
		emit := out.Link(t)
		edge.Handle(t, func(record T) error {
			emit(record)
			return nil
		})
		return nil
	}), router)
	engine.Derive(s.engine(), out, pass)
	return DataStream[T](out)
}
