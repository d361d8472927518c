package streaming

import (
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A DataStream is a sequence of records, each with an event time. It may feed any
// number of operators.
type DataStream[T any] engine.Stream[T]

func (s DataStream[T]) engine() engine.Stream[T] { return engine.Stream[T](s) }

// Job returns the job that the stream belongs to.
func (s DataStream[T]) Job() *Job { return (*Job)(s.engine().Job()) }

// From reads a source whose records tell their own time, to the millisecond.
//
// Disorder is how far a record may lag behind the newest of its partition or file.
// The stream's watermark trails the slowest partition by that much.
func From[T any](job *Job, id string, source connector.Source[T], eventTime func(T) time.Time, disorder time.Duration) DataStream[T] {
	if eventTime == nil || disorder < 0 {
		job.engine().Mistake("source %q needs a function for event times, and a disorder that is not negative", id)
	}
	return DataStream[T](engine.From(job.engine(), id, source, engine.Timing[T]{EventTime: eventTime, Disorder: disorder}))
}

// FromArrivals reads a source in ingestion time: a record's time is that at which it
// reached Kafka, or else the job, and the watermark follows the clock.
func FromArrivals[T any](job *Job, id string, source connector.Source[T]) DataStream[T] {
	return DataStream[T](engine.From(job.engine(), id, source, engine.Timing[T]{}))
}

// To writes the stream to a sink.
func (s DataStream[T]) To(id string, sink connector.Sink[T]) { engine.To(s.engine(), id, sink) }

// Map replaces each record by what fn returns for it.
func Map[In, Out any](s DataStream[In], fn func(In) Out) DataStream[Out] {
	return fusePure(s, callSite("Map"), func(in In, emit func(Out)) { emit(fn(in)) }, func(t *engine.Task, self engine.Operator, emit func(Out)) func(In) {
		return func(in In) {
			t.Enter(self)
			emit(fn(in))
		}
	})
}

// Filter keeps the records for which keep returns true.
func (s DataStream[T]) Filter(keep func(T) bool) DataStream[T] {
	try := func(in T, emit func(T)) {
		if keep(in) {
			emit(in)
		}
	}
	return fusePure(s, callSite("Filter"), try, func(t *engine.Task, self engine.Operator, emit func(T)) func(T) {
		return func(in T) {
			if t.Enter(self); keep(in) {
				emit(in)
			}
		}
	})
}

// FlatMap replaces each record by those that fn emits. An error fails the job.
func FlatMap[In, Out any](s DataStream[In], fn func(in In, emit func(Out)) error) DataStream[Out] {
	try := func(in In, emit func(Out)) { _ = fn(in, emit) } // What it emitted is the outcome.
	return fusePure(s, callSite("FlatMap"), try, func(t *engine.Task, self engine.Operator, emit func(Out)) func(In) {
		emit = returningTo(t, self, emit)
		return func(in In) {
			t.Enter(self)
			t.Fail(fn(in, emit))
		}
	})
}

// fuse adds an operator that runs within the tasks that feed it.
func fuse[In, Out any](s DataStream[In], name string, build func(*engine.Task, engine.Operator, func(Out)) func(In)) DataStream[Out] {
	out := engine.NewStream[Out](s.engine().Job())
	s.engine().Consume(func(t *engine.Task) func(In) {
		emit := out.Link(t)
		return build(t, t.NewOperator(name), emit)
	})
	return DataStream[Out](out)
}

// fusePure is [fuse] for an operator with no state, which try can run outside a task.
func fusePure[In, Out any](s DataStream[In], name string, try func(In, func(Out)), build func(*engine.Task, engine.Operator, func(Out)) func(In)) DataStream[Out] {
	out := fuse(s, name, build)
	engine.Derive(s.engine(), out.engine(), try)
	return out
}

// returningTo wraps emit for user code, which goes on after it.
func returningTo[T any](t *engine.Task, self engine.Operator, emit func(T)) func(T) {
	return func(value T) {
		emit(value)
		t.Enter(self)
	}
}

// callSite names an operator that has no id by the line that added it.
func callSite(kind string) string {
	_, file, line, _ := runtime.Caller(2)
	return fmt.Sprintf("%s at %s:%d", kind, filepath.Base(file), line)
}

// A Keyed stream brings all records of one key to one task, in the order in which
// each upstream task sent them.
type Keyed[K, T any] engine.Keyed[K, T]

func (k Keyed[K, T]) engine() engine.Keyed[K, T] { return engine.Keyed[K, T](k) }

// KeyBy keys a stream. K is an integer, a string, or a struct of those for a
// composite key. Any of them may be a pointer or a schemas.Optional; a record
// whose key has a null in it is skipped and counted.
func KeyBy[K, T any](s DataStream[T], key func(T) K) Keyed[K, T] {
	return Keyed[K, T](engine.KeyBy(s.engine(), callSite("KeyBy"), key).ByUser())
}
