package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
)

// An Action is what resuming does to some state.
type Action string

const (
	Kept         Action = "kept"
	Added        Action = "added"
	Removed      Action = "removed"
	Migrated     Action = "migrated"
	NeedsHistory Action = "needs history"
	Refused      Action = "refused"
)

// A Change is one line of a plan.
type Change struct {
	// Kind is "feature" or "state". A state's name starts with its operator's id.
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Action Action `json:"action"`
	Reason string `json:"reason,omitempty"`
}

// Report adds to the plan of a run that is being built, which will not start if anything
// is refused. Each task may report the same. A refusal replaces any other report.
func (r *Run) Report(c Change) {
	at := slices.IndexFunc(r.changes, func(other Change) bool { return other.Kind == c.Kind && other.Name == c.Name })
	if at < 0 {
		r.changes = append(r.changes, c)
	} else if c.Action == Refused && r.changes[at].Action != Refused {
		r.changes[at] = c
	}
}

// Plan tells what running with a configuration would do to the state that it would
// resume from. It opens no source or sink, and writes nothing.
func (j *Job) Plan(ctx context.Context, config Config) (changes []Change, err error) {
	if err := j.Check(); err != nil {
		return nil, err
	}
	if j.adjust != nil {
		j.adjust(&config)
	}
	config.Parallelism, config.Batch = 1, false
	r := j.newRun(config, false)
	defer context.AfterFunc(ctx, func() { r.cancel(context.Cause(ctx)) })()
	defer r.cancel(errEnded)
	if err := r.choose(); err != nil {
		return nil, err
	} else if r.Restored.ID == 0 {
		return nil, fmt.Errorf("%s has no checkpoint to compare the job with", config.Dir)
	}
	r.db, err = state.Open(state.Options{FS: vfs.NewMem(), Dir: "plan", Memory: r.Memory, Tables: r.Restored.Tables, Logger: r.Logger, OnError: r.Fail})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.db.Close()) }()
	err = r.plan()
	return r.changes, err
}

// plan builds the tasks, and compares what they declare with what was stored.
func (r *Run) plan() error {
	r.Job.differences = map[string]string{}
	for _, service := range r.Job.services {
		if err := service.Prepare(r); err != nil {
			return err
		}
	}
	if err := r.build(); err != nil {
		return err
	}
	for _, service := range r.Job.services {
		service.Review(r)
	}
	r.reportInputs()
	r.reportState()
	slices.SortStableFunc(r.changes, func(a, b Change) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return nil
}

func (r *Run) reportState() {
	for _, c := range r.db.Changes() {
		r.Report(Change{"state", c.Table, Action(c.Action), c.Reason})
	}
	for name := range r.claimed {
		if _, stored := r.Restored.State[name]; stored {
			r.Report(Change{Kind: "state", Name: name, Action: Kept})
		} else {
			r.Report(Change{Kind: "state", Name: name, Action: Added})
		}
	}
	// State is not lost by accident, as it would be if an operator were renamed.
	for _, name := range slices.Concat(slices.Collect(maps.Keys(r.Restored.State)), r.db.Unclaimed()) {
		if r.claimed[name] {
			continue
		} else if r.DropUnclaimed {
			r.Report(Change{Kind: "state", Name: name, Action: Removed})
		} else {
			r.Report(Change{"state", name, Refused, "the job no longer declares it: restore its id, or let it go with --drop-unclaimed-state (Config.DropUnclaimedState)"})
		}
	}
}

// upgrade refuses the plan, or carries it out on the working state.
func (r *Run) upgrade() error {
	var refusals []string
	for _, c := range r.changes {
		if c.Action == Refused {
			refusals = append(refusals, fmt.Sprintf("%s %q: %s", c.Kind, c.Name, c.Reason))
		}
	}
	if refusals != nil {
		return fmt.Errorf("cannot resume, and has changed nothing: %s", strings.Join(refusals, "\n"))
	}
	for _, c := range r.changes {
		if c.Action != Kept && r.Restored.ID != 0 && !r.Restarted {
			r.Logger.Info("upgrading", c.Kind, c.Name, "action", c.Action, "reason", c.Reason)
		}
	}
	for _, table := range r.db.Unclaimed() {
		if err := r.db.Drop(table); err != nil {
			return err
		}
	}
	return r.db.Migrate(r.ctx)
}

// Reached tells how far the sources that feed a task had come in the restored state: the
// least of their watermarks, and the oldest and newest of their records.
func (t *Task) Reached() Progress {
	reached := Progress{Watermark: MaxTime, Oldest: MaxTime, Newest: MinTime}
	for source := range t.upstreamSources(false, map[*Stage]bool{}, map[*alignment]bool{}) {
		reached.Watermark, reached.Newest = min(reached.Watermark, source.task.Progress.Watermark), max(reached.Newest, source.task.Progress.Newest)
		reached.Oldest = min(reached.Oldest, source.task.Progress.Oldest)
	}
	return reached
}

// Aside configures a batch run of another job, which this one waits for while it starts.
// It leaves out the records that it can tell this one has yet to read. The caller gives it
// a goal, and removes its directory.
func (r *Run) Aside(name string) Config {
	unread := map[string]map[string]func(int64) bool{}
	for _, t := range r.all {
		if t.source != nil {
			unread[t.stage.id] = t.source.unread()
		}
	}
	return Config{
		Leaves: unread,
		FS:     r.FS, Dir: r.workPath(name), Parallelism: r.Parallelism, Memory: r.Memory / 2, BatchSize: r.BatchSize, Checkpoints: r.Checkpoints,
		IdleTimeout: r.IdleTimeout, MaxFuture: r.MaxFuture, TrustDates: r.TrustDates, Batch: true, Logger: r.Logger, Now: r.Now, Erased: r.tombstones,
		Pool: spill.NewPool(r.FS, r.workPath(name), r.Memory/4),
	}
}
