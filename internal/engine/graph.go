// Package engine runs the dataflow graphs that package streaming describes.
//
// A graph is cut into stages at each exchange. A stage runs as parallel tasks, one
// goroutine each, and its operators are closures that call one another. Records
// cross from task to task in batches, which also carry watermarks and barriers.
package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Job is a graph, and the statistics of its last run.
type Job struct {
	name       string
	ids        map[string]bool
	mistakes   []error
	stages     []*Stage
	unbounded  bool
	sequential bool
	sampled    bool
	// From its samples, at the last start: how each end that they reached differs, if at all.
	differences map[string]string
	committers  map[string]commitFunc
	services    []Service
	adjust      func(*Config)

	wakings  atomic.Int64
	progress progress
	erasing  sync.Mutex
	call     atomic.Pointer[call] // while it runs

	mu    sync.Mutex
	stats Stats
}

// NewJob returns an empty graph.
func NewJob(name string) *Job {
	return &Job{name: name, ids: map[string]bool{}, committers: map[string]commitFunc{}}
}

// Name is the job's name, which its checkpoints record.
func (j *Job) Name() string { return j.name }

// Bounded reports whether all of the job's sources end by themselves.
func (j *Job) Bounded() bool { return !j.unbounded }

// KeepSequence says that some operator may rely on one task seeing all of a source's records.
func (j *Job) KeepSequence() { j.sequential = true }

// Mistake records an error in the job's definition, which keeps it from starting.
func (j *Job) Mistake(format string, args ...any) {
	j.mistakes = append(j.mistakes, fmt.Errorf(format, args...))
}

// Reserve takes an operator's id, under which its state is stored.
func (j *Job) Reserve(id string) {
	if id == "" {
		j.Mistake("an operator has an empty id")
	} else if j.ids[id] {
		j.Mistake("the operator id %q is used twice", id)
	}
	j.ids[id] = true
}

// Has reports whether the job has an operator.
func (j *Job) Has(id string) bool { return j.ids[id] }

// NewID returns an id for a stage that has no state, so that users need not name it.
func (j *Job) NewID(kind string) string { return fmt.Sprintf("%s %d", kind, len(j.stages)) }

// Check returns the mistakes in the job's definition.
func (j *Job) Check() error {
	err := errors.Join(j.mistakes...)
	if len(j.stages) == 0 {
		err = errors.Join(err, errors.New("it has no source"))
	}
	for _, service := range j.services {
		err = errors.Join(err, service.Check())
	}
	if err != nil {
		return fmt.Errorf("job %q: %w", j.name, err)
	}
	return nil
}

// A Service lives beside a job's tasks, as the publisher of its features does.
type Service interface {
	// Check returns the mistakes in its definition.
	Check() error
	// Prepare runs at each start, before the tasks are built.
	Prepare(*Run) error
	// Review runs once they are, and adds to the run's plan.
	Review(*Run)
	// Upgrade runs once that is accepted and the sources are open. It may change only the working state.
	Upgrade(*Run) error
	// Start runs once nothing has refused.
	Start(*Run) error
	// Finish runs when the tasks have processed their last record. If it reports a
	// change, one more checkpoint follows.
	Finish(*Run) (changed bool, err error)
}

// FindService returns the job's service that is an S, if it has one.
func FindService[S any](j *Job) (found S, ok bool) {
	for _, service := range j.services {
		if found, ok = service.(S); ok {
			break
		}
	}
	return found, ok
}

// ServiceOf returns the job's service of type S, which it creates if need be.
func ServiceOf[S Service](j *Job, create func() S) S {
	s, ok := FindService[S](j)
	if !ok {
		s = create()
		j.services = append(j.services, s)
	}
	return s
}

// A Stage is a source, or the receiving end of some exchanges, with all that is
// fused to it.
type Stage struct {
	// Judges says that a service judges changes to its input, which would otherwise be refused.
	Judges bool

	job     *Job
	id      string
	options StageOptions
	build   func(*Task) error

	// What is known of the names of its key's columns.
	columns []string
	origins []keyOrigin
	lends   bool
}

// StageOptions describe the tasks of a stage.
type StageOptions struct {
	// Keyed gives each task a store, for keys of these parts.
	Keyed bool
	Key   schemas.KeyParts
	// Single keeps the stage to one task, whatever the job's parallelism.
	Single bool
	// shares lifts that in a run with a goal, unless the job is sequential.
	shares bool
}

// NewStage adds a stage. Build runs once per task at every start, and must
// [Edge.Handle] each edge that leads to the stage.
func (j *Job) NewStage(id string, options StageOptions, build func(*Task) error) *Stage {
	j.Reserve(id)
	stage := &Stage{job: j, id: id, options: options, build: build}
	j.stages = append(j.stages, stage)
	return stage
}

// A Stream is an operator's output. It belongs to no stage: its consumers are
// fused into every task that links to it.
type Stream[T any] struct{ node *node[T] }

type node[T any] struct {
	job       *Job
	consumers []func(*Task) func(T)
	traces    []func(*Trial, T)
	derived   bool // from others, by a stateless operator
}

// NewStream returns a stream that nothing feeds yet.
func NewStream[T any](j *Job) Stream[T] { return Stream[T]{&node[T]{job: j}} }

// Job returns the stream's job.
func (s Stream[T]) Job() *Job { return s.node.job }

// Consume fuses an operator to the stream. Build runs once in each task that feeds it,
// and may return nil if it needs no records.
func (s Stream[T]) Consume(build func(*Task) func(T)) {
	s.node.consumers = append(s.node.consumers, build)
}

// Link builds the stream's consumers in a task, and returns what feeds them.
func (s Stream[T]) Link(t *Task) func(T) {
	if emit, linked := t.linked[s.node]; linked {
		return emit.(func(T))
	}
	var consumers []func(T)
	caller, sample := t.operator, s.sampler(t)
	for _, build := range s.node.consumers {
		if consume := build(t); consume != nil {
			consumers = append(consumers, consume)
		}
	}
	t.operator = caller
	emit := func(value T) {
		for _, consume := range consumers {
			consume(value)
		}
	}
	if len(consumers) == 1 {
		emit = consumers[0]
	}
	if sample != nil {
		emit = sample.around(emit)
	}
	t.linked[s.node] = emit
	return emit
}
