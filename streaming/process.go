package streaming

import (
	"context"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
)

// Process runs a function with state and timers on each record of a keyed stream.
//
// Setup runs once per task, at every start. It declares state and timers, whose
// handles then follow the current key, and returns the function. Other variables
// that it captures are not checkpointed. An error or a panic fails the job.
//
// The function sees a key's records in order of arrival, not of event time.
func Process[K, In, Out any](in Keyed[K, In], id string, setup func(*Op[K, Out]) func(In) error) DataStream[Out] {
	out := engine.NewStream[Out](in.engine().Stream().Job())
	var edge *engine.Edge[In]
	edge = in.engine().Connect(in.engine().NewStage(id, func(t *engine.Task) error {
		edge.Handle(t, setup(newOp(t, id, in.engine().Codec(), out)))
		return nil
	}))
	return DataStream[Out](out)
}

// Transform is [Process] for a stream with no keys, and so with no keyed state or timers.
func Transform[In, Out any](in DataStream[In], id string, setup func(*Context[Out]) func(In) error) DataStream[Out] {
	in.engine().Job().Reserve(id)
	return fuse(in, id, func(t *engine.Task, self engine.Operator, emit func(Out)) func(In) {
		process := setup(newContext(t, id, self, emit))
		return func(in In) {
			t.Enter(self)
			t.Fail(process(in))
		}
	})
}

// A Context is what one task of an operator can do. It is not for other goroutines.
type Context[Out any] struct {
	task  *engine.Task
	id    string
	self  engine.Operator
	index int
	emit  func(Out)
}

func newContext[Out any](t *engine.Task, id string, self engine.Operator, emit func(Out)) *Context[Out] {
	return &Context[Out]{t, id, self, t.Run.Instance(id), emit}
}

// Emit passes a record on, with the current event time.
func (c *Context[Out]) Emit(out Out) {
	c.emit(out)
	c.task.Enter(c.self)
}

// Time is the event time of the current record or timer.
func (c *Context[Out]) Time() time.Time { return toTime(c.task.Meta.Time) }

// Watermark is the time up to which the input is taken to be complete. Before
// there is one, it lies in the remote past, and when draining in the remote future.
func (c *Context[Out]) Watermark() time.Time { return toTime(c.task.Progress.Watermark) }

// Now is the processing time: the wall clock, or a test's.
func (c *Context[Out]) Now() time.Time { return toTime(c.task.Run.Now()) }

// Task says which of the operator's parallel tasks this is. The count is known
// once setup has returned.
func (c *Context[Out]) Task() (index, count int) { return c.index, c.task.Run.Instances(c.id) }

// OnOpen runs open before the first record. Its context ends when the task does.
func (c *Context[Out]) OnOpen(open func(context.Context) error) {
	c.task.OnOpen(func() error { return open(c.task.Run.Context()) })
}

// OnClose runs close when the task ends or fails. To run it only after a
// successful open, call OnClose from there.
func (c *Context[Out]) OnClose(close func() error) { c.task.OnClose(close) }

// SetAside writes a record to the job's dead letters, with the current record's position.
func (c *Context[Out]) SetAside(record any, reason error) {
	c.task.SetAside(engine.Bad, reason, record)
}

// An Op is the [Context] of a keyed operator.
type Op[K, Out any] struct {
	*Context[Out]
	keys *schemas.KeyCodec[K]
}

func newOp[K, Out any](t *engine.Task, id string, keys *schemas.KeyCodec[K], out engine.Stream[Out]) *Op[K, Out] {
	emit := out.Link(t)
	return &Op[K, Out]{newContext(t, id, t.NewOperator(id), emit), keys}
}

// Key is the key of the current record or timer.
func (op *Op[K, Out]) Key() K {
	key, err := op.keys.Decode(op.task.CurrentKey().Encoding())
	op.task.Fail(err)
	return key
}

func toTime(millis int64) time.Time { return time.UnixMilli(millis).UTC() }
