package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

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

	tasks     map[*Stage][]*Task
	all       []*Task
	sources   []source
	claimed   map[string]bool
	changes   []Change
	instances map[string]int
	acks      chan ack
	ended     chan struct{} // a value for each source that has
	started   bool
	spacers   []any
	sorters   chan *sorter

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
		storage: Checkpoints(config.FS, config.Dir), splits: []splitName{{}},
		tasks: map[*Stage][]*Task{}, claimed: map[string]bool{}, instances: map[string]int{},
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return r
}

// Context ends when the attempt does.
func (r *Run) Context() context.Context { return r.ctx }

// Storage holds the job's checkpoints and side documents.
func (r *Run) Storage() *checkpoint.Storage { return r.storage }

// Bounded reports whether the input ends by itself.
func (r *Run) Bounded() bool { return r.Batch || r.Job.Bounded() }

func (r *Run) forgets() bool { return r.Goal != nil && !r.Lasting }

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
	return r.coordinate(stop)
}

func (r *Run) start() error {
	if err := r.restore(); err != nil {
		return err
	}
	if err := r.plan(); err != nil {
		return connector.Permanent(err)
	}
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
	if err := r.commit(); err != nil {
		return err
	}
	run := checkpoint.Run{Lineage: r.Lineage, Epoch: r.Epoch}
	if !r.Replaying {
		run.Final = r.Restored.ID // Nothing is shown yet, and a service may still refuse.
	}
	if err := r.storage.RecordRun(run); err != nil {
		return err
	}
	for _, service := range r.Job.services {
		if err := service.Start(r); err != nil {
			return err
		}
	}
	run.Final = checkpoint.NotFinal
	return r.storage.RecordRun(run)
}

// choose finds what the run resumes from. It writes nothing.
func (r *Run) choose() error {
	last, err := r.storage.LastRun()
	if err != nil {
		return err
	}
	if newest, err := r.storage.Newest(); err != nil {
		return err
	} else if newest != nil && newest.Job != r.Job.name {
		return fmt.Errorf("%s holds the state of job %q, not %q: choose another data directory", r.Dir, newest.Job, r.Job.name)
	} else if newest != nil {
		r.Restored = newest
	}
	r.completed = r.Restored.ID
	r.Lineage = cmp.Or(r.Restored.Lineage, last.Lineage, rand.Text()[:12])
	r.Replaying = last.Final != r.Restored.ID
	// The clock also orders processes that share no directory.
	r.Epoch, r.LastEpoch = max(last.Epoch+1, time.Now().UnixMilli()), last.Epoch
	return nil
}

// restore rebuilds the working state from that alone.
func (r *Run) restore() (err error) {
	if err := r.choose(); err != nil {
		return err
	}
	if err := r.FS.RemoveAll(r.workPath()); err != nil {
		return err
	}
	if err := r.storage.Restore(r.Restored, r.workPath("db")); err != nil {
		return err
	}
	if r.letters, err = openDeadLetters(r.FS, r.FS.PathJoin(r.Dir, "dead-letters"), r.Restored.ID); err != nil {
		return err
	}
	r.db, err = state.Open(state.Options{
		FS: r.FS, Dir: r.workPath("db"), Memory: r.Memory, Tables: r.Restored.Tables, Logger: r.Logger,
		OnError: func(err error) { r.Fail(fmt.Errorf("state: %w", err)) },
	})
	return err
}

// workPath is within the directory of all that can be made again from a checkpoint.
func (r *Run) workPath(names ...string) string {
	return r.FS.PathJoin(append([]string{r.Dir, "featurepipe-work"}, names...)...)
}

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
		err = errors.Join(err, r.db.Close(), r.FS.RemoveAll(r.workPath()))
	}
	if failure == nil && err != nil {
		return connector.Permanent(err)
	}
	return failure
}
