package streaming

import (
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
)

// Process runs a function with state and timers on each record of a keyed stream.
//
// Setup runs once per task, at every start. It declares state and timers, whose
// handles then follow the current key, and returns the function. Other variables
// that it captures are not checkpointed. An error or a panic fails the job.
//
// The function sees a key's records in order of arrival. For the order of event
// time, see [Keyed.InTimeOrder].
func Process[K, In, Out any](in Keyed[K, In], id string, setup func(*Op[K, Out]) func(In) error) DataStream[Out] {
	var edge *engine.Edge[In]
	stage, out := keyedStage(in, id, func(op *Op[K, Out]) { edge.Handle(op.task, setup(op)) })
	edge = in.engine().Connect(stage)
	return out
}

// CoProcess is [Process] on two connected streams, which share the state of each key.
func CoProcess[K, A, B, Out any](a Keyed[K, A], b Keyed[K, B], id string, setup func(*Op[K, Out]) (func(A) error, func(B) error)) DataStream[Out] {
	var edges twoEdges[A, B]
	stage, out := keyedStage(a, id, func(op *Op[K, Out]) { edges.handler(op.task)(setup(op)) })
	edges = twoEdges[A, B]{a.engine().Connect(stage), b.engine().Connect(stage)}
	return out
}

// ProcessBroadcast is [Process] with a second stream that goes to every task, as
// rules or settings do. Its records have no key, and usually change a [BroadcastState].
// A keyed record may overtake one that was broadcast before it.
func ProcessBroadcast[K, A, B, Out any](a Keyed[K, A], broadcast DataStream[B], id string, setup func(*Op[K, Out]) (func(A) error, func(B) error)) DataStream[Out] {
	var edges twoEdges[A, B]
	stage, out := keyedStage(a, id, func(op *Op[K, Out]) { edges.handler(op.task)(setup(op)) })
	edges = twoEdges[A, B]{a.engine().Connect(stage), connectBroadcast(broadcast, stage)}
	return out
}

// Transform is [Process] for a stream with no keys, and so with no keyed state or timers.
func Transform[In, Out any](in DataStream[In], id string, setup func(*Context[Out]) func(In) error) DataStream[Out] {
	job := in.engine().Job()
	job.Reserve(id)
	job.KeepSequence()
	out := engine.NewStream[Out](job)
	in.engine().Consume(func(t *engine.Task) func(In) {
		c := newContext(t, id, out)
		process := setup(c)
		return func(in In) {
			t.Enter(c.self)
			t.Fail(process(in))
		}
	})
	return DataStream[Out](out)
}

// TransformBroadcast is [ProcessBroadcast] for a stream with no keys, which it rebalances.
func TransformBroadcast[A, B, Out any](a DataStream[A], broadcast DataStream[B], id string, setup func(*Context[Out]) (func(A) error, func(B) error)) DataStream[Out] {
	var edges twoEdges[A, B]
	out := engine.NewStream[Out](a.engine().Job())
	stage := out.Job().NewStage(id, engine.StageOptions{}, func(t *engine.Task) error {
		c := newContext(t, id, out)
		edges.handler(t)(setup(c))
		return nil
	})
	edges = twoEdges[A, B]{engine.Connect(a.engine(), stage, engine.RoundRobin), connectBroadcast(broadcast, stage)}
	return DataStream[Out](out)
}

func keyedStage[K, In, Out any](in Keyed[K, In], id string, build func(*Op[K, Out])) (*engine.Stage, DataStream[Out]) {
	out := engine.NewStream[Out](in.engine().Stream().Job())
	return in.engine().NewStage(id, func(t *engine.Task) error {
		build(&Op[K, Out]{newContext(t, id, out), in.engine().Codec()})
		return nil
	}), DataStream[Out](out)
}

func connectBroadcast[T any](s DataStream[T], stage *engine.Stage) *engine.Edge[T] {
	edge := engine.Connect(s.engine(), stage, engine.Broadcast)
	edge.Passive = true
	return edge
}

type twoEdges[A, B any] struct {
	a *engine.Edge[A]
	b *engine.Edge[B]
}

func (e twoEdges[A, B]) handler(t *engine.Task) func(func(A) error, func(B) error) {
	return func(onA func(A) error, onB func(B) error) {
		e.a.Handle(t, onA)
		e.b.Handle(t, onB)
	}
}

// Deduplicate passes on the first record of each key, and drops the others until
// ttl of event time has passed since that one.
func (k Keyed[K, T]) Deduplicate(id string, ttl time.Duration) DataStream[T] {
	return Process(k, id, func(op *Op[K, T]) func(T) error {
		seen := Value[struct{}](op, "seen", TTL{After: ttl})
		return func(record T) error {
			if seen.read() == nil {
				seen.change()
				op.Emit(record)
			}
			return nil
		}
	})
}

// InTimeOrder holds each record until the watermark reaches it, so that the next
// operator sees a key's records in order of event time, and of arrival within a
// millisecond. A record behind the watermark becomes a dead letter.
func (k Keyed[K, T]) InTimeOrder(id string) Keyed[K, T] {
	ordered := Process(k, id, func(op *Op[K, T]) func(T) error {
		buffer := engine.NewBuffer(op.task, "records", op.Emit)
		return func(record T) error {
			if op.task.Meta.Time <= op.task.Progress.Watermark {
				op.task.SetAsideLate(record)
			} else {
				buffer.Add(record)
			}
			return nil
		}
	})
	return Keyed[K, T](k.engine().With(ordered.engine()))
}
