package backfill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
)

// A replay is a batch run of a job in which some views answer questions.
type replay struct {
	Options
	job *streaming.Job
	// views have only the chosen features, and columns gives those in the order asked.
	views   []features.ViewInfo
	columns []column
	dir     string
	pool    *spill.Pool // for events, and for the answers that take their place
	goal    []*engine.Stage
	meter   *meter
}

// A column is a place in a replay's views, and one in that view's features.
type column struct{ view, feature int }

// separator joins a view's name to a feature's. No name has it within.
const separator = "__"

func newReplay(job *streaming.Job, chosen []string, options Options) (r *replay, err error) {
	r = &replay{job: job}
	if r.Options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	catalogue, err := features.Describe(job)
	if err != nil {
		return nil, err
	} else if len(catalogue) == 0 {
		return nil, fmt.Errorf("job %q has no feature view", r.engine().Name())
	}
	if len(chosen) == 0 {
		for _, view := range catalogue {
			chosen = append(chosen, view.Name)
		}
	}
	for _, name := range chosen {
		if err := r.choose(catalogue, name); err != nil {
			return nil, err
		}
	}
	if r.dir, err = os.MkdirTemp(r.TempDir, "featurepipe-backfill-"); err != nil {
		return nil, fmt.Errorf("make a temporary directory: %w", err)
	}
	const forFiles = 128 << 20 // the spine, and the buffers of readers and writers
	r.pool = spill.NewPool(vfs.Default, r.dir, max(r.Memory/8*5-forFiles, r.Memory/8))
	r.meter = startMeter(r.engine(), r.Progress)
	return r, nil
}

func (r *replay) engine() *engine.Job { return (*engine.Job)(r.job) }

// choose adds a feature, or all of a view's, unless it is there already.
func (r *replay) choose(catalogue []features.ViewInfo, name string) error {
	var known []string
	found := false
	for _, view := range catalogue {
		for _, f := range view.Features {
			if known = append(known, view.Name+separator+f.Name); name != view.Name && name != known[len(known)-1] {
				continue
			}
			found = true
			at := slices.IndexFunc(r.views, func(v features.ViewInfo) bool { return v.Name == view.Name })
			if at < 0 {
				at, r.views = len(r.views), append(r.views, features.ViewInfo{Name: view.Name, Job: view.Job, Key: view.Key})
			}
			if chosen := &r.views[at].Features; !slices.Contains(*chosen, f) {
				r.columns, *chosen = append(r.columns, column{at, len(*chosen)}), append(*chosen, f)
			}
		}
	}
	if !found {
		return fmt.Errorf("%q is %w, which has %s", name, features.ErrUnknown, strings.Join(known, ", "))
	}
	return nil
}

func (r *replay) name(c column) string {
	return r.views[c.view].Name + separator + r.views[c.view].Features[c.feature].Name
}

func keyOf(view features.ViewInfo) (key schemas.KeyParts) {
	for _, part := range view.Key {
		key = append(key, schemas.KeyPart(part))
	}
	return key
}

// rewind makes a view answer for its chosen features. Setup runs in each of its tasks.
func (r *replay) rewind(view features.ViewInfo, setup func(*engine.Task, history.Past)) *engine.Stage {
	var names []string
	for _, f := range view.Features {
		names = append(names, f.Name)
	}
	views, _ := engine.FindService[history.Views](r.engine())
	r.goal = append(r.goal, views.Rewind(view.Name, names, setup))
	return r.goal[len(r.goal)-1]
}

func (r *replay) dataDir() string { return filepath.Join(r.dir, "job") }

func (r *replay) run(ctx context.Context) error {
	r.engine().Adjust(func(c *engine.Config) {
		c.Goal, c.Pool, c.ByArrival, c.Strict = r.goal, r.pool, r.AsKnown, !r.SkipBad
	})
	// With no watermark to protect, a stray date is an event like any other.
	err := r.job.Run(ctx, streaming.Config{
		Data: r.dataDir(), Batch: true, Drain: true, TrustDates: true, Restarts: -1,
		Memory: r.Memory, Parallelism: r.Parallelism, Logger: r.Logger,
	})
	if bad, ok := errors.AsType[engine.BadRecordError](err); ok {
		return fmt.Errorf("%w at %w; correct it, or set such records aside with --skip-bad (Options.SkipBad)", ErrBadRecord, bad)
	} else if ctx.Err() != nil {
		return stopped{context.Cause(ctx)}
	}
	return err
}

// checkEvents refuses a history that would only give empty windows.
func (r *replay) checkEvents() error {
	stats := r.job.Stats()
	switch events, _, _ := r.engine().Progress(); {
	case events == 0:
		return errors.New("the history has no events")
	case stats.DeadLetters["bad"] == events:
		return fmt.Errorf("every event is a %w; the first is %s", ErrBadRecord, stats.FirstDeadLetter)
	case stats.NullKeys >= events:
		for i, stage := range r.goal {
			if !stage.Fed() {
				return fmt.Errorf("every event has a null key for view %q: if the key has another name in the files, pass --rename", r.views[i].Name)
			}
		}
	}
	return nil
}

func (r *replay) close() {
	r.meter.stop()
	_ = os.RemoveAll(r.dir) // At worst it goes when the system tidies up.
}

type stopped struct{ cause error }

func (stopped) Error() string   { return "stopped, and wrote nothing" }
func (s stopped) Unwrap() error { return s.cause }
