// Package streamingtest runs jobs in tests, with no servers, files or sleeps.
//
//	h := streamingtest.New(t)
//	pays := streamingtest.NewInput(h, Pay.Time, 5*time.Second)
//	alerts := streamingtest.Collect(h, detect(pays.Stream()))
//	pays.Send(first, second)
//	got := alerts.Take()
//
// The job runs on the real engine, with its state in memory. It starts at the first
// call that needs it, and each call returns once all its effects have happened. To
// test features, look them up in features.Embedded(h.Job).
package streamingtest

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// A Harness runs one job on a fake clock. If the job fails, so does the test.
type Harness struct {
	Job *streaming.Job
	// Config applies at each start. Its parallelism is 1, which fixes the order of outputs.
	Config streaming.Config

	t        testing.TB
	fs       vfs.FS
	now      atomic.Int64
	names    int
	inputs   []interface{ Advance(watermark int64) }
	triggers chan chan<- error
	stop     context.CancelFunc
	done     chan error
}

// New returns a harness with an empty job. Its clock starts at the Unix epoch.
func New(t testing.TB) *Harness {
	h := &Harness{
		Job: streaming.NewJob("test"), t: t, fs: vfs.NewMem(), triggers: make(chan chan<- error),
		Config: streaming.Config{Parallelism: 1, Memory: 32 << 20, CheckpointInterval: 24 * time.Hour, Restarts: -1, Logger: slog.New(slog.DiscardHandler)},
	}
	(*engine.Job)(h.Job).Adjust(func(c *engine.Config) { c.FS, c.Dir, c.Now, c.Triggers = h.fs, "test", h.now.Load, h.triggers })
	t.Cleanup(h.halt)
	return h
}

// Now reads the clock, which is the processing time and the time of lookups. It
// moves by [Harness.Wait], and to the time of any record that is sent ahead of it.
func (h *Harness) Now() time.Time { return engine.ToTime(h.now.Load()) }

// Wait moves the clock, and fires the processing-time timers that are then due.
func (h *Harness) Wait(d time.Duration) {
	h.t.Helper()
	h.now.Add(d.Milliseconds())
	h.settle()
}

// Drain ends event time on every input, which fires all windows and event-time timers.
func (h *Harness) Drain() {
	h.t.Helper()
	for _, in := range h.inputs {
		in.Advance(engine.MaxTime)
	}
	h.settle()
}

// Restart stops the job and resumes it from its checkpoint, with the given
// parallelism. Only what is in state survives it.
func (h *Harness) Restart(parallelism int) {
	h.t.Helper()
	h.halt()
	h.Config.Parallelism = parallelism
	h.settle()
}

func (h *Harness) halt() {
	h.t.Helper()
	if done := h.done; done != nil {
		h.stop()
		h.done = nil
		if err := <-done; err != nil {
			h.t.Fatal(err)
		}
	}
}

// settle takes a checkpoint, whose barrier pushes everything through the job.
func (h *Harness) settle() {
	h.t.Helper()
	if h.done == nil {
		ctx, stop := context.WithCancel(context.Background())
		done := make(chan error, 1)
		h.stop, h.done = stop, done
		go func() { done <- h.Job.Run(ctx, h.Config) }()
	}
	outcome := make(chan error, 1)
	var err error
	select {
	case h.triggers <- outcome:
		if <-outcome == nil {
			return
		}
		err = <-h.done
	case err = <-h.done:
	}
	h.stop()
	h.done = nil
	h.t.Fatalf("the job ended: %v", err)
}

func (h *Harness) newName(kind string) string {
	h.names++
	return fmt.Sprint(kind, " ", h.names)
}

// An Input is a source that a test feeds.
type Input[T any] struct {
	h         *Harness
	source    *engine.Manual[T]
	eventTime func(T) time.Time
	disorder  time.Duration
}

// Manual is the disorder of an input whose watermark moves only by [Input.Watermark].
const Manual time.Duration = -1

// NewInput stands in for streaming.From.
func NewInput[T any](h *Harness, eventTime func(T) time.Time, disorder time.Duration) *Input[T] {
	source := engine.NewManual[T]((*engine.Job)(h.Job), h.newName("input"))
	h.inputs = append(h.inputs, source)
	return &Input[T]{h, source, eventTime, disorder}
}

// Stream returns what is sent.
func (in *Input[T]) Stream() streaming.DataStream[T] {
	return streaming.DataStream[T](in.source.Stream)
}

// Send processes records.
func (in *Input[T]) Send(records ...T) {
	in.h.t.Helper()
	var newest int64
	for _, record := range records {
		at := in.eventTime(record).UnixMilli()
		if in.source.Emit(at, record); in.disorder != Manual {
			in.source.Advance(at - in.disorder.Milliseconds() - 1)
		}
		newest = max(newest, at)
	}
	in.h.Wait(max(engine.ToTime(newest).Sub(in.h.Now()), 0))
}

// Watermark declares the input complete up to and including a time.
func (in *Input[T]) Watermark(at time.Time) {
	in.h.t.Helper()
	in.source.Advance(at.UnixMilli())
	in.h.settle()
}

// Idle stops the input from holding watermarks back, until it is used again.
func (in *Input[T]) Idle() {
	in.h.t.Helper()
	in.source.Idle()
	in.h.settle()
}

// An Output collects the records of a stream.
type Output[T any] struct {
	mu      sync.Mutex
	records []T
}

// Collect stands in for a sink.
func Collect[T any](h *Harness, s streaming.DataStream[T]) *Output[T] {
	out := new(Output[T])
	s.To(h.newName("output"), streaming.SinkFunc(func(record T) error {
		out.mu.Lock()
		defer out.mu.Unlock()
		out.records = append(out.records, record)
		return nil
	}))
	return out
}

// Take returns the records that came since the last call, or nil.
func (o *Output[T]) Take() (records []T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	records, o.records = o.records, nil
	return records
}
