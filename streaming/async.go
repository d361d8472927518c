package streaming

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
)

// AsyncOptions bound the calls of [Async]. The zero value of a field selects its default.
type AsyncOptions struct {
	// Concurrency is the most calls under way in each task: by default, 100.
	Concurrency int
	// Timeout ends a call's context: by default, after 30 s.
	Timeout time.Duration
}

// Async is [Map] for slow calls, such as lookups in another service: many run at
// once, and results keep the order of their records. A checkpoint waits for the
// calls under way. An error fails the job, so retry or fall back within call.
func Async[In, Out any](s DataStream[In], id string, options AsyncOptions, call func(context.Context, In) (Out, error)) DataStream[Out] {
	job := s.engine().Job()
	if job.Reserve(id); options.Concurrency < 0 || options.Timeout < 0 {
		job.Mistake("operator %q: its concurrency and timeout must not be negative", id)
	}
	return fuse(s, id, func(t *engine.Task, self engine.Operator, emit func(Out)) func(In) {
		a := &async[In, Out]{
			task: t, self: self, emit: emit, call: call, hold: t.NewHold(),
			timeout: cmp.Or(options.Timeout, 30*time.Second), limit: cmp.Or(options.Concurrency, 100),
		}
		t.OnBatch(func() error { return a.collect(a.limit) })
		t.OnBarrier(func() error { return a.collect(0) })
		t.OnClose(func() error {
			a.running.Wait()
			return nil
		})
		return a.start
	})
}

type async[In, Out any] struct {
	task    *engine.Task
	self    engine.Operator
	emit    func(Out)
	call    func(context.Context, In) (Out, error)
	timeout time.Duration
	limit   int

	queue   []*asyncCall[Out]
	hold    *int64
	running sync.WaitGroup
}

type asyncCall[Out any] struct {
	meta      engine.Meta
	watermark int64 // from before its record
	done      chan struct{}
	out       Out
	err       error
}

func (a *async[In, Out]) start(in In) {
	t := a.task
	if t.Fail(a.collect(a.limit - 1)); t.Failed() {
		return
	}
	c := &asyncCall[Out]{meta: t.Meta, watermark: t.Ahead(a.hold), done: make(chan struct{})}
	a.queue = append(a.queue, c)
	*a.hold = a.queue[0].watermark
	a.running.Go(func() {
		defer t.Wake()
		defer close(c.done)
		defer func() {
			if r := recover(); r != nil {
				c.err = fmt.Errorf("panic: %v", r)
			}
		}()
		ctx, cancel := context.WithTimeout(t.Run.Context(), a.timeout)
		defer cancel()
		c.out, c.err = a.call(ctx, in)
	})
}

// collect emits the results that are ready, and waits until at most so many calls are left.
func (a *async[In, Out]) collect(left int) error {
	t, current := a.task, a.task.Meta
	for len(a.queue) > 0 {
		c := a.queue[0]
		if len(a.queue) <= left {
			select {
			case <-c.done:
			default:
				t.Meta = current
				return nil
			}
		}
		<-c.done
		t.Enter(a.self)
		if t.Meta = c.meta; c.err != nil {
			return c.err
		}
		a.emit(c.out)
		if a.queue, *a.hold = a.queue[1:], engine.MaxTime; len(a.queue) > 0 {
			*a.hold = a.queue[0].watermark
		}
		t.Forward()
	}
	t.Meta = current
	return nil
}
