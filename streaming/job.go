// Package streaming is a typed DataStream API, in the manner of Apache Flink's.
//
// A program first describes a [Job]: streams come [From] sources, pass through
// operators such as [Map], [KeyBy] and [Process], and go [DataStream.To] sinks.
// [Job.Run] then runs it in parallel, and checkpoints its state, so that after any
// crash the state counts every record exactly once.
//
// An operator that has state takes an id, which must be unique in the job and stay
// the same from release to release. Functions given to operators are called from
// several goroutines, and must not change the records that they are given. Those that
// map, filter or key a stream may be called more than once for a record.
package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A Job is a graph of operators. Mistakes in its definition are reported by [Job.Run].
type Job engine.Job

// NewJob returns an empty job. Its checkpoints record its name.
func NewJob(name string) *Job { return (*Job)(engine.NewJob(name)) }

func (j *Job) engine() *engine.Job { return (*engine.Job)(j) }

// Config says how to run a job. The zero value of each field selects its default.
type Config struct {
	// Data is the directory for state, checkpoints and dead letters. A job resumes
	// from its newest checkpoint there. If empty, all is kept in memory, for tests.
	Data string
	// Checkpoints is a directory or s3://bucket/prefix for the checkpoints, which then
	// outlast the loss of Data. By default they go where they went so far, or within Data.
	Checkpoints string
	// From is a savepoint to start from. A job whose checkpoints descend from it resumes
	// from those instead, and one that has others refuses to start.
	From string
	// Rollback goes back to From, whatever checkpoints there are.
	Rollback bool
	// RepeatOutput lets the job fall back from a damaged checkpoint even though its Kafka
	// and file sinks will then write again what they have committed.
	RepeatOutput bool
	// Batch reads all of the input first, in any order, and then takes one key at a time
	// through it, in order of event time. Nothing is late, and state beyond memory costs
	// little. There is one checkpoint, at the end. A source that never ends is read as
	// far as it went at the start. Batch and stream runs may follow each other.
	Batch bool
	// Parallelism is the number of tasks for each keyed operator: by default, one
	// for each processor. It may change from run to run.
	Parallelism int
	// Memory is the bytes that the process may use: by default, [DefaultMemory].
	// Caches and queues are sized to fit; pass it to debug.SetMemoryLimit too.
	Memory int64

	// CheckpointInterval is the time from the start of one checkpoint to the start
	// of the next: by default, 10 s.
	CheckpointInterval time.Duration
	// CheckpointMinPause is the least time between two: by default, a tenth of the interval.
	CheckpointMinPause time.Duration
	// CheckpointTimeout is the time after which one counts as failed: by default, 5 min.
	CheckpointTimeout time.Duration
	// TolerableFailures is how many checkpoints in a row may fail before the job
	// does: by default 3, and none if negative.
	TolerableFailures int
	// RetainedCheckpoints is how many are kept: by default, 3.
	RetainedCheckpoints int
	// Restarts is how often in a row a failed job is restarted, after pauses that
	// double from 0.25 s to 30 s: by default 10, or 2 if its input is bounded, and
	// never if negative. A minute of running, with a checkpoint, resets the count.
	Restarts int

	// IdleTimeout is how long a partition that has nothing to read holds the
	// watermark back: by default, 30 s.
	IdleTimeout time.Duration
	// MaxFuture is how far a record's time may be ahead of its arrival before the
	// record becomes a dead letter: by default, an hour.
	MaxFuture time.Duration
	// TrustDates keeps the records of old data that are dated far beyond those around
	// them. By default they become dead letters, as one would end every window.
	TrustDates bool
	// Drain fires every window and event-time timer when the input ends. Without
	// it they stay open, for a later run on more input.
	Drain bool
	// DropUnclaimedState lets the job resume from a checkpoint that has state which
	// it no longer declares, and deletes that state.
	DropUnclaimedState bool
	// KeepState names features, as "user__spend", that keep their state although they
	// now treat events differently. Without it, or a new version, the job refuses to resume.
	KeepState []string

	// OnStart is called once, when the job has Data to itself.
	OnStart func() error
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// DefaultMemory is a quarter of the memory of the machine or container.
func DefaultMemory() int64 {
	// Either is zero where it is unknown or unlimited.
	machine, _ := memlimit.FromSystem()
	container, _ := memlimit.FromCgroup()
	machine = cmp.Or(machine, container, 4<<30)
	return int64(min(machine, cmp.Or(container, machine)) / 4)
}

// Run runs the job until its input ends or ctx does. Either way it writes a last
// checkpoint and returns nil, except that a batch run which ctx ends keeps nothing,
// and returns an error. A job may run again, but not twice at once.
func (j *Job) Run(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	} else if config.Checkpoints != "" && config.Data == "" {
		return errors.New("a job with Config.Checkpoints needs Config.Data too, for its working state")
	}
	return j.engine().Run(ctx, j.complete(config))
}

// complete fills in the defaults.
func (j *Job) complete(config Config) engine.Config {
	restarts := 10
	if config.Batch || j.engine().Bounded() {
		restarts = 2
	}
	fs := vfs.Default
	if config.Data == "" && config.Checkpoints == "" {
		fs, config.Data = vfs.NewMem(), "memory"
	}
	interval := cmp.Or(config.CheckpointInterval, 10*time.Second)
	return engine.Config{
		FS:           fs,
		Dir:          config.Data,
		Location:     config.Checkpoints,
		From:         config.From,
		Rollback:     config.Rollback,
		RepeatOutput: config.RepeatOutput,
		Parallelism:  cmp.Or(config.Parallelism, min(runtime.GOMAXPROCS(0), state.Groups)),
		Memory:       cmp.Or(config.Memory, DefaultMemory()),
		BatchSize:    1024,
		Checkpoints: checkpoint.Policy{
			Interval:  interval,
			MinPause:  cmp.Or(config.CheckpointMinPause, interval/10),
			Timeout:   cmp.Or(config.CheckpointTimeout, 5*time.Minute),
			Tolerated: max(cmp.Or(config.TolerableFailures, 3), 0),
			Retained:  cmp.Or(config.RetainedCheckpoints, 3),
		},
		Restarts:      max(cmp.Or(config.Restarts, restarts), 0),
		Backoff:       250 * time.Millisecond,
		IdleTimeout:   cmp.Or(config.IdleTimeout, 30*time.Second),
		MaxFuture:     cmp.Or(config.MaxFuture, time.Hour),
		Batch:         config.Batch,
		TrustDates:    config.TrustDates,
		Drain:         config.Drain,
		DropUnclaimed: config.DropUnclaimedState,
		KeepState:     config.KeepState,
		OnStart:       config.OnStart,
		Logger:        cmp.Or(config.Logger, slog.Default()),
		Now:           func() int64 { return time.Now().UnixMilli() },
	}
}

func (c Config) check() error {
	if c.Rollback && c.From == "" {
		return errors.New("a rollback needs a savepoint to go back to: give --from (Config.From)")
	}
	if c.Parallelism < 0 || c.Parallelism > state.Groups {
		return fmt.Errorf("parallelism must be between 1 and %d, not %d", state.Groups, c.Parallelism)
	}
	for name, value := range map[string]int64{
		"memory": c.Memory, "checkpoint interval": int64(c.CheckpointInterval), "pause between checkpoints": int64(c.CheckpointMinPause),
		"checkpoint timeout": int64(c.CheckpointTimeout), "number of retained checkpoints": int64(c.RetainedCheckpoints),
		"idle timeout": int64(c.IdleTimeout), "limit on future times": int64(c.MaxFuture),
	} {
		if value < 0 {
			return fmt.Errorf("the %s must not be negative", name)
		}
	}
	return nil
}

// Stats describe the current or last call of [Job.Run], up to its last checkpoint.
// A record that a restart reads again is counted once.
type Stats struct {
	// Records were read from the sources, dead letters and tombstones included.
	Records    int64
	Tombstones int64
	// Repeats are records that were skipped because history, an archive or Kafka had
	// brought them before. docs/history.md has the rules.
	Repeats int64
	// NullKeys counts a record once for each keyed operator or view that skipped it.
	NullKeys int64
	// Erased counts those of erased entities in the same way.
	Erased int64
	// DeadLetters counts by cause: "bad", "late" or "future".
	DeadLetters     map[string]int64
	FirstDeadLetter string

	Checkpoints, Restarts int
	// OpenWindows says that some window or event-time timer waits for later input.
	OpenWindows bool
}

// Stats may be called while the job runs.
func (j *Job) Stats() Stats {
	s := j.engine().Stats()
	return Stats{
		Records: s.Records, Tombstones: s.Tombstones, Repeats: s.Repeats, NullKeys: s.NullKeys, Erased: s.Erased,
		DeadLetters: s.DeadLetters, FirstDeadLetter: s.FirstDeadLetter,
		Checkpoints: s.Checkpoints, Restarts: s.Restarts, OpenWindows: s.AwaitsWatermark,
	}
}
