package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
)

// Meta travels with a record, and with everything derived from it.
type Meta struct {
	Time, Arrival int64
	Offset        int64
	// Split indexes the run's splits from 1. A timer's output has none.
	Split int32
}

// Progress is what a task knows of all the records before the current one.
type Progress struct {
	// Watermark promises that no more records at or before this time are expected.
	Watermark int64 `json:"watermark"`
	// Oldest and Newest bound the times of all that the sources have read.
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`
	// Idle inputs do not hold a watermark back. Wakings counts the times that any source
	// has left idleness, and a claim to be idle holds only until the next: news of it
	// may come by one path while its records are still on their way by another.
	Idle    bool  `json:"-"`
	Wakings int64 `json:"-"`
	// CaughtUp says that all that the sources held at the start has been processed.
	CaughtUp bool `json:"-"`
}

var noProgress = Progress{Watermark: MinTime, Oldest: MaxTime, Newest: MinTime}

// A Task is one parallel instance of a stage. Only its own goroutine may use it,
// except through [Task.Inspect].
type Task struct {
	Run          *Run
	Index, Count int
	Store        *state.Store

	// The current record or timer.
	Meta Meta
	Key  state.Key

	Progress Progress
	// fired follows Progress.Watermark once the timers that this made due have fired,
	// and sent, which outputs carry, follows that as far as the holds allow.
	fired, sent int64
	holds       []*int64
	lingers     bool
	samples     int // numbers the streams that it samples
	watchers    []func(watermark int64)

	stage     *Stage
	operators []string
	operator  Operator
	linked    map[any]any
	hooks     hooks
	timers    [2][]timerSet
	outputs   []*output
	arrival   int64 // of what timers emit: when the step began
	pulled    byte  // keeps the reads of pull alive
	flushed   time.Time

	// A source's task has a control channel; any other has an inbox.
	control   chan barrier
	inbox     chan *batch
	inputs    []*link
	handlers  map[any]func(*batch)
	wake      chan struct{}
	alignment *alignment
	reading   bool // a source has a record at hand
	loop      func()
	source    source

	// Batch mode.
	spilled     *spill.File // nil once the task has replayed it
	replayers   map[any]func([]byte)
	fanouts     map[any]any // by stream
	piles       []*pile
	keyWatchers []func()
	keyEnders   []func(state.Key) error

	checkpoint int64 // the one that will cover the current record
	stopped    bool  // past a barrier after which nothing may be processed
	counts     Counts
	commits    []checkpoint.Commit

	mu  sync.Mutex // held while the task works
	err error
	_   pad
}

// An Operator is the part of a task that is running, for error messages.
type Operator int

// NewOperator names an operator, and enters it.
func (t *Task) NewOperator(id string) Operator {
	t.operators = append(t.operators, id)
	t.operator = Operator(len(t.operators) - 1)
	return t.operator
}

// Enter must precede each call of user code, and follow each return to it.
func (t *Task) Enter(op Operator) { t.operator = op }

// Failed reports whether the task's values can no longer be trusted.
func (t *Task) Failed() bool { return t.err != nil }

// Fail ends the job's attempt with an error of the current operator, unless it is nil.
func (t *Task) Fail(err error) {
	if err != nil && t.err == nil {
		t.fail(err)
	}
}

func (t *Task) fail(err error) {
	where := fmt.Sprintf("operator %q", t.operators[t.operator])
	if t.Key.Bytes != nil {
		where += ", key " + t.stage.options.Key.Format(t.Key.Encoding())
	}
	if t.Meta.Split != 0 {
		split := t.Run.splitName(t.Meta.Split)
		where += fmt.Sprintf(", record %s:%d of source %q", split.name, t.Meta.Offset, split.source)
	}
	t.err = fmt.Errorf("%s: %w", where, err)
	t.Run.Fail(t.err)
}

// errEnded keeps readers away from a task whose attempt is over.
var errEnded = errors.New("the job is not running")

// Inspect runs fn on the caller's goroutine, between two of the task's steps.
func (t *Task) Inspect(fn func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil {
		fn()
	}
	return t.err
}

// Pause lets others inspect the task for a while. Only a hook may call it.
func (t *Task) Pause(d time.Duration) {
	t.mu.Unlock()
	defer t.mu.Lock()
	time.Sleep(d)
}

// step does a piece of the task's work, and turns a panic into a failure.
func (t *Task) step(work func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() {
		if r := recover(); r != nil {
			t.Run.Logger.Error("panic", "operator", t.operators[t.operator], "stack", string(debug.Stack()))
			t.Fail(fmt.Errorf("panic: %v", r))
		}
		t.Meta, t.Key = Meta{}, state.Key{}
	}()
	t.arrival = t.Run.Now()
	work()
}

// A hook runs as the operator that set it.
type hook struct {
	operator Operator
	run      func() error
}

type hooks struct {
	open, batch, flush, barrier, close []hook
	state, notes                       []saver
}

// OnOpen runs fn before the first record.
func (t *Task) OnOpen(fn func() error) { t.hooks.open = append(t.hooks.open, hook{t.operator, fn}) }

// OnBatch runs fn after each batch of records, even an empty one.
func (t *Task) OnBatch(fn func() error) { t.hooks.batch = append(t.hooks.batch, hook{t.operator, fn}) }

// OnFlush runs fn when no record is waiting, and every few milliseconds otherwise.
func (t *Task) OnFlush(fn func() error) { t.hooks.flush = append(t.hooks.flush, hook{t.operator, fn}) }

// OnBarrier runs fn just before state is frozen. It may still emit records.
func (t *Task) OnBarrier(fn func() error) {
	t.hooks.barrier = append(t.hooks.barrier, hook{t.operator, fn})
}

// OnClose runs fn when the attempt ends, however it ends.
func (t *Task) OnClose(fn func() error) { t.hooks.close = append(t.hooks.close, hook{t.operator, fn}) }

// call runs hooks from upstream to downstream, the reverse of the order of building.
func (t *Task) call(hooks []hook) {
	for _, h := range slices.Backward(hooks) {
		if t.err == nil {
			t.operator = h.operator
			t.Fail(h.run())
		}
	}
}

// observe takes note of the time of a source's record.
func (t *Task) observe(at int64) {
	p := &t.Progress
	// A stray date in the past starts no history.
	if p.Newest = max(p.Newest, at); at < p.Oldest && (at > p.Watermark || at+unbelievable > p.Oldest) {
		p.Oldest = at
	}
}

// flushEvery bounds how long a busy task keeps a record or a watermark to itself.
const flushEvery = 10 * time.Millisecond

func (t *Task) flush() {
	t.Meta, t.Key = Meta{}, state.Key{}
	t.call(t.hooks.flush)
	if !t.Run.Batch {
		for _, out := range t.outputs {
			out.flush()
		}
	}
	t.flushed = time.Now()
}

func (t *Task) run() {
	t.step(func() { t.call(t.hooks.open) })
	if t.err == nil {
		t.loop()
	}
}

// close returns what the close hooks report, and makes Inspect fail from now on.
func (t *Task) close() (err error) {
	for _, h := range slices.Backward(t.hooks.close) {
		t.step(func() {
			t.operator = h.operator
			if closeErr := h.run(); closeErr != nil {
				err = errors.Join(err, fmt.Errorf("close operator %q: %w", t.operators[h.operator], closeErr))
			}
		})
	}
	t.step(func() { t.err = errEnded })
	if t.spilled != nil {
		err = errors.Join(err, t.spilled.Close())
	}
	return err
}

// interrupted fails the task quietly, because the attempt has ended elsewhere.
func (t *Task) interrupted() {
	if t.err == nil {
		t.err = context.Cause(t.Run.ctx)
	}
}

// A pace sizes batches so that each takes a short time, however slow the
// operators are. That keeps barriers from waiting behind long queues.
type pace struct{ size, most int }

func newPace(most int) pace { return pace{min(16, most), most} }

func (p *pace) observe(records int, took time.Duration) {
	const target = 20 * time.Millisecond
	if took > target && records > 0 {
		p.size = max(1, p.size/4, min(p.size, records*int(target)/int(took)))
	} else if records >= p.size && took < target/2 {
		p.size = min(p.size*2, p.most)
	}
}
