package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Config has no defaults: package streaming supplies them.
type Config struct {
	FS          vfs.FS
	Dir         string
	Parallelism int
	Memory      int64
	// BatchSize is the most records in a batch.
	BatchSize   int
	Checkpoints checkpoint.Policy
	// Location is where checkpoints go, if not where those of Dir went so far.
	Location string
	// From is a savepoint to start from. Rollback takes it in place of later checkpoints.
	From     string
	Rollback bool
	// RepeatOutput allows falling back past a checkpoint whose output may be committed.
	RepeatOutput bool
	// Restarts is how many attempts in a row may fail. The pause before the next
	// starts at Backoff, and doubles.
	Restarts int
	Backoff  time.Duration

	IdleTimeout, MaxFuture           time.Duration
	TrustDates, Drain, DropUnclaimed bool

	// KeepState names the features that go on with their state though they behave differently.
	KeepState []string

	// Erased adds to the tombstones that the job finds with its state.
	Erased checkpoint.Tombstones

	// Batch sorts the input by key and time, and takes one checkpoint, at the end.
	Batch bool
	// With a Goal, a batch run is only for what those stages do: it runs no other that
	// they do not need, writes to no sink, and forgets each key when it is done.
	Goal []*Stage
	// Leaves tells, by source and split, which offsets it must leave out.
	Leaves map[string]map[string]func(offset int64) bool
	// ByArrival says that records tell when they really arrived. What a keyed operator
	// emits then arrives with the last of the key's records that it had seen.
	ByArrival bool
	// Strict ends the run at a record that its source cannot read.
	Strict bool
	// Pool replaces the one in which batch mode would keep its records.
	Pool *spill.Pool

	OnStart func() error
	Logger  *slog.Logger
	// Now is the wall clock, in epoch milliseconds.
	Now func() int64
	// Triggers asks for checkpoints. Each channel that it brings gets the outcome.
	Triggers <-chan chan<- error
}

// Checkpoints returns the storage that lies within a data directory by default.
func Checkpoints(fs vfs.FS, dataDir string) *checkpoint.Storage {
	return checkpoint.NewStorage(context.Background(), fs, fs.PathJoin(dataDir, "checkpoints"))
}

// makeDurably keeps a loss of power from taking a new directory, with all its checkpoints.
// It syncs the parents of an old one too, whose maker may have died first.
func makeDurably(fs vfs.FS, dir string) error {
	err := fs.MkdirAll(dir, 0o700)
	for ; err == nil && dir != fs.PathDir(dir); dir = fs.PathDir(dir) {
		err = checkpoint.SyncDir(fs, fs.PathDir(dir))
		for _, notOurs := range []error{os.ErrPermission, errors.ErrUnsupported, syscall.EROFS, syscall.EINVAL} {
			if errors.Is(err, notOurs) {
				return nil
			}
		}
	}
	return err
}

// Adjust changes what users cannot, such as the goal or, in a test, the clock.
func (j *Job) Adjust(adjust func(*Config)) { j.adjust = adjust }

func lockDir(fs vfs.FS, dir string) (io.Closer, error) {
	lock, err := fs.Lock(fs.PathJoin(dir, "lock"))
	if errors.As(err, new(*os.PathError)) {
		return nil, fmt.Errorf("lock the data directory: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the data directory %s is in use by another job: stop that one, or choose another directory", dir)
	}
	return lock, nil
}

// Run runs the job until its input ends or stop does, and restarts it from the
// last checkpoint when it fails.
func (j *Job) Run(stop context.Context, config Config) error {
	if err := j.Check(); err != nil {
		return err
	}
	if j.adjust != nil {
		j.adjust(&config)
	}
	if err := makeDurably(config.FS, config.Dir); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	lock, err := lockDir(config.FS, config.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	call, end := j.newCall()
	defer end()
	if config.OnStart != nil {
		if err := config.OnStart(); err != nil {
			return err
		}
	}
	j.updateStats(func(s *Stats) { *s = Stats{} })

	const longestPause, healthyAfter, mostRaces = 30 * time.Second, time.Minute, 5
	for failures, everStarted := 0, false; ; failures++ {
		run := j.newRun(config, everStarted)
		run.call = call
		j.progress.reset()
		began := time.Now()
		err := run.attempt(stop)
		everStarted = everStarted || run.started
		config.Rollback = config.Rollback && !everStarted
		switch {
		case errors.Is(err, errErasing):
			failures--
			continue
		case errors.Is(err, errResume):
			config.Logger.Warn("resuming", "error", err)
			failures--
			continue
		case errors.Is(err, errMoved) && failures < mostRaces:
			continue
		// What goes wrong before the first record is a mistake, and will not pass.
		case err == nil || !everStarted || connector.IsPermanent(err) || errors.Is(err, checkpoint.ErrSuperseded):
			return err
		}
		if run.completed > run.Restored.ID && time.Since(began) > healthyAfter {
			failures = 0
		}
		if failures >= config.Restarts || stop.Err() != nil {
			return err
		}
		pause := min(config.Backoff<<min(failures, 20), longestPause)
		config.Logger.Warn("the job failed, and restarts from its last checkpoint", "in", pause, "error", err)
		select {
		case <-time.After(pause):
			j.updateStats(func(s *Stats) { s.Restarts++ })
		case <-stop.Done():
			return err
		}
	}
}
