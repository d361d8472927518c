package streaming

import (
	"context"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
)

// A Context is what one task of an operator can do. It is not for other goroutines.
type Context[Out any] struct {
	operator
	emit func(Out)
}

// An Op is the [Context] of a keyed operator.
type Op[K, Out any] struct {
	*Context[Out]
	keys *schemas.KeyCodec[K]
}

// An Operator is a *[Context] or an *[Op].
type Operator interface{ base() *operator }

type operator struct {
	task    *engine.Task
	id      string
	self    engine.Operator
	index   int
	restore []func(index, count int)
	open    []func(context.Context) error
}

func (o *operator) base() *operator { return o }

func newContext[Out any](t *engine.Task, id string, out engine.Stream[Out]) *Context[Out] {
	c := &Context[Out]{emit: out.Link(t)}
	c.operator = operator{task: t, id: id, self: t.NewOperator(id), index: t.Run.Instance(id)}
	t.OnOpen(func() error {
		for _, restore := range c.restore {
			restore(c.Task())
		}
		for _, open := range c.open {
			if err := open(t.Run.Context()); err != nil {
				return err
			}
		}
		return nil
	})
	return c
}

// Emit passes a record on, with the current event time.
func (c *Context[Out]) Emit(out Out) {
	c.emit(out)
	c.task.Enter(c.self)
}

// Time is the event time of the current record or timer. For a processing-time
// timer, it is the newest event time so far.
func (c *Context[Out]) Time() time.Time { return engine.ToTime(c.task.Meta.Time) }

// Watermark is the time up to which the input is taken to be complete. Before
// there is one, it lies in the remote past, and when draining in the remote future.
func (c *Context[Out]) Watermark() time.Time { return engine.ToTime(c.task.Progress.Watermark) }

// Draining reports whether event time has ended. A timer that always sets another
// must stop then, or the job never will.
func (c *Context[Out]) Draining() bool { return c.task.Progress.Watermark == engine.MaxTime }

// Now is the processing time: the wall clock, or a test's.
func (c *Context[Out]) Now() time.Time { return engine.ToTime(c.task.Run.Now()) }

// Task says which of the operator's parallel tasks this is. The count is known
// once setup has returned.
func (c *Context[Out]) Task() (index, count int) { return c.index, c.task.Run.Instances(c.id) }

// OnOpen runs open before the first record; it must not emit. Its context ends when the task does.
func (c *Context[Out]) OnOpen(open func(context.Context) error) { c.open = append(c.open, open) }

// OnClose runs close when the task ends or fails. To run it only after a
// successful open, call OnClose from there.
func (c *Context[Out]) OnClose(close func() error) { c.task.OnClose(close) }

// SetAside writes a record to the job's dead letters, with the current record's position.
func (c *Context[Out]) SetAside(record any, reason error) {
	c.task.SetAside(engine.Bad, reason, record)
}

// Key is the key of the current record or timer.
func (op *Op[K, Out]) Key() K { return engine.DecodeKey(op.task, op.keys) }

// A SideOutput is a further stream that operators can emit to.
type SideOutput[T any] engine.Stream[T]

// NewSideOutput returns a side output that nothing emits to yet.
func NewSideOutput[T any](job *Job) SideOutput[T] {
	return SideOutput[T](engine.NewStream[T](job.engine()))
}

// Stream returns what is emitted. It must not lead back to an operator that emits it.
func (s SideOutput[T]) Stream() DataStream[T] { return DataStream[T](s) }

// Emitter returns the function with which an operator emits. Call it during setup.
func (s SideOutput[T]) Emitter(op Operator) func(T) {
	o := op.base()
	return returningTo(o.task, o.self, engine.Stream[T](s).Link(o.task))
}
