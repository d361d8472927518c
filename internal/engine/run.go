package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Run is one attempt to run a job, from a checkpoint until the end or a failure.
type Run struct {
	Config
	Job *Job
	// Restored is empty on a first start.
	Restored *checkpoint.Manifest
	Lineage  string
	// Epoch is above that of every earlier attempt, the last of which is LastEpoch.
	Epoch, LastEpoch int64
	// Replaying says that an earlier attempt may have shown results past Restored.
	// They are overtaken only when a task's Progress.CaughtUp is set.
	Replaying bool
	// Restarted says that an earlier attempt in this process got as far as records.
	Restarted bool
	// InputEnded is set before the last barrier, unless the job was stopped early.
	InputEnded bool
	// Stopping is closed when the job is asked to stop.
	Stopping <-chan struct{}

	call    *call
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	storage *checkpoint.Storage
	db      *state.DB
	letters *deadLetters
	working bool // the directory of the working state is this run's
	choice
	erasures

	// halt asks the attempt to stop. Parting, if set, then has the last word on its outcome.
	halt    context.CancelFunc
	parting func(failure error) error

	tasks   map[*Stage][]*Task
	all     []*Task
	sources []source
	// unsavedStart says that a source starts where no checkpoint has it, as a log does after history.
	unsavedStart bool
	claimed      map[string]bool
	changes      []Change
	instances    map[string]int
	acks         chan ack
	ended        chan struct{} // a value for each source that has
	started      bool
	spacers      []any
	sorters      chan *sorter

	schedule    *checkpoint.Coordinator
	completed   int64 // the last checkpoint
	lastFailure error // of a checkpoint
	uncommitted []checkpoint.Commit
	uncounted   Counts

	mu     sync.Mutex
	splits []splitName
}

type splitName struct{ source, name string }

func (j *Job) newRun(config Config, restarted bool) *Run {
	r := &Run{
		Config: config, Job: j, Restored: &checkpoint.Manifest{Newest: MinTime}, Restarted: restarted,
		splits: []splitName{{}},
		tasks:  map[*Stage][]*Task{}, claimed: map[string]bool{}, instances: map[string]int{},
	}
	r.keys = j.keys()
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return r
}

// Context ends when the attempt does.
func (r *Run) Context() context.Context { return r.ctx }

// Storage holds the job's checkpoints and side documents.
func (r *Run) Storage() *checkpoint.Storage { return r.storage }

// Bounded reports whether the input ends by itself.
func (r *Run) Bounded() bool { return r.Batch || r.Job.Bounded() }

// Fail ends the attempt, unless err is nil. Any goroutine may call it.
func (r *Run) Fail(err error) {
	if err != nil {
		r.cancel(err)
	}
}

// Go runs work beside the tasks. It must return once the context ends.
func (r *Run) Go(work func() error) { r.workers.Go(func() { r.Fail(work()) }) }

// Recover, when deferred, turns a panic of user code outside a task into an error.
func Recover(err *error, where string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s: panic: %v", where, r)
	}
}

// Instance numbers the instances of a fused operator as they are built.
func (r *Run) Instance(id string) int {
	r.instances[id]++
	return r.instances[id] - 1
}

// Instances is their number, which is final when the open hooks run.
func (r *Run) Instances(id string) int { return r.instances[id] }

func (r *Run) addSplit(source, name string) int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.splits = append(r.splits, splitName{source, name})
	return int32(len(r.splits) - 1)
}

func (r *Run) splitName(split int32) splitName {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.splits[split]
}

// batchSize keeps all the batches together within a sixteenth of the memory.
func (r *Run) batchSize(recordSize int) int {
	batches := len(r.all) * r.Parallelism * batchesPerLink
	return min(r.BatchSize, max(16, int(r.Memory/16)/batches/recordSize))
}

var errStopped = errors.New("stopped while starting")

func (r *Run) attempt(stop context.Context) (err error) {
	defer func() { err = r.close(err) }()
	stop, r.halt = context.WithCancel(stop)
	defer r.halt()
	r.Stopping = stop.Done()
	starting := context.AfterFunc(stop, func() { r.cancel(errStopped) })
	err = r.start()
	if !starting() {
		return nil
	} else if err != nil {
		return err
	}
	r.started = true
	r.Logger.Info("started", "job", r.Job.name, "parallelism", r.Parallelism, "checkpoint", r.Restored.ID)
	for _, t := range r.all {
		r.workers.Go(t.run)
	}
	if err = r.coordinate(stop); r.parting != nil {
		return r.parting(err)
	}
	return err
}

func (r *Run) start() error {
	if err := r.restore(); err != nil {
		return err
	}
	if err := r.plan(); err != nil {
		return connector.Permanent(err)
	}
	r.dropNotes(samplePrefix, checkpoint.OutboxPrefix) // The tasks have taken what they may keep.
	if err := r.upgrade(); err != nil {
		return err
	}
	for _, s := range r.sources {
		r.leaveSpace()
		if err := s.open(); err != nil {
			return err
		}
	}
	r.leaveSpace()
	if r.Replaying { // A clean stop had committed them, perhaps longer ago than a sink remembers.
		r.uncommitted = r.Restored.Commits
	}
	if err := r.checkSinks(); err != nil {
		return err
	}
	for _, service := range r.Job.services {
		if err := service.Upgrade(r); err != nil {
			return err
		}
	}
	if err := r.takeOver(); err != nil {
		return err
	}
	for _, service := range r.Job.services {
		if err := service.Start(r); err != nil {
			return err
		}
	}
	return r.storage.RecordFinal(checkpoint.NotFinal)
}

// workPath is within the directory of all that can be made again from a checkpoint.
func (r *Run) workPath(names ...string) string {
	return r.FS.PathJoin(append([]string{r.Dir, checkpoint.WorkDir}, names...)...)
}

func (r *Run) lettersPath() string { return r.FS.PathJoin(r.Dir, "dead-letters") }

// close stops everything. Only if all went well until then does it report its own errors.
func (r *Run) close(failure error) error {
	r.cancel(cmp.Or(failure, errEnded))
	r.workers.Wait()
	var err error
	for _, t := range r.all {
		err = errors.Join(err, t.close())
	}
	if r.letters != nil {
		err = errors.Join(err, r.letters.close())
	}
	if r.db != nil {
		err = errors.Join(err, r.db.Close())
	}
	if r.working {
		err = errors.Join(err, r.FS.RemoveAll(r.workPath()))
	}
	if failure == nil && err != nil {
		return connector.Permanent(err)
	}
	return failure
}
