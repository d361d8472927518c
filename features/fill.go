package features

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// FillFrom gives the job's new and changed features the events from before their start,
// when it next resumes, while the others keep their state. History must be the same
// job on a source that has those events. It runs in batch mode, writing to no sink, and
// only if some feature needs it. Call it before Run.
func FillFrom(job, history *streaming.Job) {
	serviceOf((*engine.Job)(job)).history = serviceOf((*engine.Job)(history))
}

// A filling is what a view of the history computes for the live one.
type filling struct {
	// layout has only the series that are to be filled, which count what is before their Since.
	layout  *layout
	until   int64 // the latest of those
	horizon int64 // of the live view
	file    *spill.File
	rows    []*spill.Log // by task: each key, and then its row
}

func (s *service) fill(run *engine.Run) (err error) {
	config := run.Aside("fill")
	file := config.Pool.NewFile(len(s.views) * run.Parallelism)
	defer func() { err = errors.Join(err, file.Close(), run.FS.RemoveAll(config.Dir)) }()

	past := map[*liveView]*view{}
	for _, v := range s.history.views {
		v.filling = nil
	}
	for _, v := range s.views {
		part := *v.live.layout
		part.Series = slices.DeleteFunc(slices.Clone(part.Series), func(s *series) bool { return !s.Unfilled })
		if len(part.Series) == 0 {
			continue
		}
		at := slices.IndexFunc(s.history.views, func(other *view) bool { return other.name == v.name && len(other.features) == len(v.features) })
		if at < 0 {
			return fmt.Errorf("its job does not define view %q as this one does", v.name)
		}
		past[v.live] = s.history.views[at]
		past[v.live].filling = &filling{
			layout: &part, horizon: v.live.saved.Clock.Horizon, file: file,
			until: slices.MaxFunc(part.Series, func(a, b *series) int { return cmp.Compare(a.Since, b.Since) }).Since,
		}
		config.Goal = append(config.Goal, past[v.live].stage)
	}
	if len(past) == 0 {
		run.Logger.Info("no feature needs history, so none is read")
		return nil
	}
	run.Logger.Info("filling features from history")
	config.Logger = run.Logger.With("on", "history")
	s.history.job.KeepSequence() // which gives it a watermark
	if err := s.history.job.Run(run.Context(), config); err != nil {
		return err
	}
	if stats := s.history.job.Stats(); len(stats.DeadLetters) > 0 {
		run.Logger.Warn("some of the history was left out", "counts", stats.DeadLetters, "first", stats.FirstDeadLetter)
	}
	for live, v := range past {
		if err := live.take(v.filling, v.live.tasks[0].task.Progress); err != nil {
			return err
		}
	}
	return nil
}

// collect makes a task of the history hand each row over when its key is done.
func (f *filling) collect(v *viewTask) {
	log := new(f.file.NewLog())
	f.rows, v.wallClock = append(f.rows, log), f.horizon // No tile may go that the live view still needs.
	var record []byte
	v.task.AfterKey(func(key state.Key) error {
		r := v.rows.Get(key)
		if r == nil || v.layout.expired(r.newest, f.horizon) {
			return nil
		}
		record = v.codec.Append(appendKey(record[:0], key), r)
		return log.Add(record)
	})
}

// take puts the history's tiles in place of those from before each series' start.
func (v *liveView) take(f *filling, history engine.Progress) error {
	live, filled := v.tasks[0].task.Reached(), map[int]*series{}
	for _, s := range f.layout.Series {
		filled[s.ID], filled[s.Stragglers] = s, s
		// Events from before its start come until the watermark has passed that. The history
		// must have them all, or exactly those that the job has had.
		pending, ahead := live.Watermark < s.Since-1, history.Newest > live.Newest
		if history.Newest != live.Newest && history.Watermark < s.Since-1 {
			return fmt.Errorf("feature %q needs it to end with the job's newest event, at %s, or to reach past %s by more than the disorder; it ends at %s",
				fullName(v.layout.Name, s.Feature), engine.FormatTime(live.Newest), engine.FormatTime(s.Since-1), formatEnd(history.Newest))
		} else if pending && ahead && s.Spec.Kind != fieldKind { // A field may take a record twice.
			s.SkipsBefore = new(s.Since)
		}
	}
	keep := func(log []byte, t tile, stored []byte) ([]byte, error) {
		if s := filled[t.id]; s != nil && (t.id != s.ID || t.index < s.tile(s.Since)) {
			return log, nil
		}
		return appendStored(log, t.id, t.index, stored), nil
	}
	for i, task := range v.tasks {
		if err := task.merge(f.rows[i], keep); err != nil {
			return err
		}
	}
	for _, s := range f.layout.Series {
		s.Since = min(s.Since, history.Oldest)
		c := v.tasks[0].clock()
		s.Unfilled = s.Since > live.Oldest && (s.Longest == 0 || s.warming(max(c.Horizon, live.Watermark), s.Longest, c))
		if s.Unfilled {
			v.tasks[0].task.Run.Logger.Warn("the history starts later than the job's, so a feature still lacks events",
				"feature", fullName(v.layout.Name, s.Feature), "before", engine.FormatTime(s.Since))
		}
	}
	v.outdatesRedis = true
	return nil
}

func formatEnd(newest int64) string {
	if newest == engine.MinTime {
		return "no event"
	}
	return engine.FormatTime(newest)
}

func (v *viewTask) merge(rows *spill.Log, keep func([]byte, tile, []byte) ([]byte, error)) (err error) {
	for block := []byte(nil); !rows.Empty() && err == nil; {
		if block, err = rows.Take(block[:0]); err != nil {
			return err
		}
		err = errors.Join(v.task.Run.Context().Err(), v.task.Inspect(func() {
			for record := range spill.Records(block) {
				key, stored := spill.Cut(record)
				newest, size := binary.Varint(stored)
				r := v.rows.Update(state.GroupedKey(key))
				if r.open == nil && r.log == nil || newest > r.newest {
					r.newest = newest
				}
				v.rewrite(r, keep)
				r.log = append(r.log, stored[size:]...)
			}
			v.task.Store.Settle()
		}))
	}
	return err
}
