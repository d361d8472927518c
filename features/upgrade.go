package features

import (
	"fmt"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// An upgrade is how a view's layout follows from the one that was stored.
type upgrade struct {
	// fresh series have no tiles yet.
	fresh []*series
	// converters rewrite the tiles of some series, by id.
	converters map[int]*schemas.Converter
	refusals   map[*series]string
	// outdatesRedis says that even the rows which no event changes must be written again.
	outdatesRedis bool
}

// fullName is how plans, flags and training sets name a feature.
func fullName(view, feature string) string { return view + "__" + feature }

// before returns the series that one continues, or nil.
func (v *liveView) before(s *series) *series {
	if at := slices.IndexFunc(v.saved.Layout.Series, s.continues); at >= 0 {
		return v.saved.Layout.Series[at]
	}
	return nil
}

func (l *layout) newID() int {
	l.NextID++
	return l.NextID - 1
}

// inherit gives each series the id and history that it had in the saved layout.
func (v *liveView) inherit(resumes bool) {
	l, c := v.layout, v.saved.Clock
	l.NextID, v.converters, v.refusals = v.saved.Layout.NextID, map[int]*schemas.Converter{}, map[*series]string{}
	for _, s := range l.Series {
		was := v.before(s)
		if was == nil {
			if s.ID = l.newID(); resumes { // Review finds out when it starts.
				l.startAt(s, engine.MinTime)
				v.fresh = append(v.fresh, s)
			}
			continue
		}
		s.ID, s.coverage = was.ID, was.coverage
		if first := was.firstTile(c.Horizon, was.Longest); s.Longest > was.Longest && first > s.tile(s.start(c)) {
			l.startAt(s, first*s.Hop)
		} else if s.Longest > 0 && s.firstTile(c.Horizon, s.Longest) > s.tile(s.Since) {
			s.Unfilled, s.SkipsBefore = false, nil // It has warmed up.
		}
		if s.Spec != was.Spec {
			v.refusals[s] = fmt.Sprintf("it was %s, and is now %s", was.describe(), s.describe())
		} else if converter, err := schemas.NewConverter(was.Stored, s.Stored); err != nil {
			v.refusals[s] = err.Error()
		} else if converter.Rewrites() {
			for _, id := range s.ids() {
				v.converters[id], v.outdatesRedis = converter, true
			}
		}
	}
	for _, was := range v.saved.Layout.Series {
		v.outdatesRedis = v.outdatesRedis || !slices.ContainsFunc(l.Series, was.continues)
	}
}

// startAt says that a series lacks events before a time.
func (l *layout) startAt(s *series, since int64) {
	if s.Since, s.Unfilled = since, true; s.Stragglers == 0 {
		s.Stragglers = l.newID()
	}
}

// Review adds the features to the run's plan.
func (s *service) Review(run *engine.Run) {
	if run.Goal != nil {
		return
	}
	known := map[string]bool{}
	for _, v := range s.views {
		v.live.review(run)
		for _, f := range v.features {
			known[fullName(v.name, f.name)] = true
		}
		for _, c := range v.live.layout.Columns {
			known[fullName(v.name, c.Name)] = true
		}
	}
	for _, name := range run.KeepState {
		if !known[name] && !run.Job.Has(name) {
			run.Report(engine.Change{Kind: "feature", Name: name, Action: engine.Refused, Reason: "--keep-state names it, but the job has no such feature or operator"})
		}
	}
}

func (v *liveView) review(run *engine.Run) {
	l := v.layout
	newest := v.tasks[0].task.Reached().Newest
	for _, s := range v.fresh {
		if s.Unfilled = newest != engine.MinTime; s.Unfilled {
			s.Since = newest + 1
		}
	}
	for _, c := range l.Columns {
		action, reason := v.judge(run, c)
		run.Report(engine.Change{Kind: "feature", Name: fullName(l.Name, c.Name), Action: action, Reason: reason})
	}
	for _, c := range v.saved.Layout.Columns {
		if l.column(c.Name) < 0 {
			run.Report(engine.Change{Kind: "feature", Name: fullName(l.Name, c.Name), Action: engine.Removed})
		}
	}
}

func (v *liveView) judge(run *engine.Run, c column) (engine.Action, string) {
	l, old := v.layout, v.saved.Layout
	s, isNew := l.Series[c.Series], old.column(c.Name) < 0
	name, was := fullName(l.Name, s.Feature), v.before(s)
	lacks := fmt.Sprintf("it lacks the events before %s, unless --fill gives them", engine.FormatTime(s.Since))
	keeps := slices.ContainsFunc(l.Columns, func(other column) bool { // Its windows share their state.
		return l.Series[other.Series].feature() == s.feature() && slices.Contains(run.KeepState, fullName(l.Name, other.Name))
	}) || slices.Contains(run.KeepState, name)
	differs, tried := run.Differs(trialName(l.Name, s.feature()))
	// A shorter window of the series may lack nothing.
	unfilled := s.Unfilled && (was == nil || c.Window == 0 || v.saved.Clock.Horizon == engine.MinTime || s.warming(v.saved.Clock.Horizon, c.Window, v.saved.Clock))
	switch {
	case v.refusals[s] != "":
		return engine.Refused, v.refusals[s] + ": raise its Version to start it afresh"
	case was != nil && differs != "" && !keeps:
		return engine.Refused, fmt.Sprintf("%s: raise its Version to start it afresh, or pass --keep-state %s (Config.KeepState) to mix old and new", differs, name)
	case isNew && unfilled:
		return engine.Added, "it needs history: " + lacks
	case isNew:
		return engine.Added, ""
	case unfilled:
		return engine.NeedsHistory, lacks
	case v.converters[s.ID] != nil:
		return engine.Migrated, fmt.Sprintf("its tiles were %s, and are now %s", was.Stored, s.Stored)
	case was != nil && differs != "":
		return engine.Kept, "as asked, although " + differs
	case old.Series[old.Columns[old.column(c.Name)].Series].Version != s.Version:
		return engine.Kept, fmt.Sprintf("the name now means version %d", s.Version)
	case !tried && v.saved.Clock.Newest != engine.MinTime:
		return engine.Kept, "its behaviour was not checked, as no sampled event reaches it"
	}
	return engine.Kept, ""
}

// trialName is the end of a chain that a feature is.
func trialName(view string, f featureID) string {
	return fmt.Sprintf("%s@%d", fullName(view, f.name), f.version)
}

// trace notes what each feature makes of an event on its own.
func trace[T any](t *engine.Trial, view string, inputs []*input[T], key []byte, event T) {
	for _, in := range inputs {
		if len(in.features) > 0 && (in.accepts == nil || in.accepts(event)) {
			for _, f := range in.features {
				t.Note(trialName(view, f.featureID), f.appendAlone(slices.Clip(key), event))
			}
		}
	}
}

// Upgrade carries out the plan.
func (s *service) Upgrade(run *engine.Run) error {
	if run.Goal != nil {
		return nil
	}
	for _, v := range s.views {
		for _, task := range v.live.tasks {
			if err := task.convertTiles(v.live.converters); err != nil {
				return fmt.Errorf("migrate view %q: %w", v.name, err)
			}
		}
	}
	if s.history != nil {
		if err := s.fill(run); err != nil {
			return fmt.Errorf("fill features from history: %w", err)
		}
	}
	for _, v := range s.views {
		if p := v.live.publisher; p != nil && v.live.outdatesRedis {
			p.known.Generation = ""
			for _, task := range v.live.tasks {
				task.outbox.mark.Generation = ""
			}
		}
	}
	return nil
}

// convertTiles rewrites every row of a task that has not started.
func (v *viewTask) convertTiles(converters map[int]*schemas.Converter) error {
	cursor := new(state.Cursor)
	for done := len(converters) == 0; !done; {
		err := v.task.Inspect(func() {
			done = v.rows.Scan(cursor, 1024, func(key state.Key, _ *row) {
				v.rewrite(v.rows.Update(key), func(log []byte, t tile, stored []byte) (_ []byte, err error) {
					if converter := converters[t.id]; converter != nil {
						stored, _, err = converter.Convert(nil, stored)
					}
					return appendStored(log, t.id, t.index, stored), err
				})
			})
			v.task.Store.Settle()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rewrite replaces a row's tiles, open ones too, by what keep appends for each.
func (v *viewTask) rewrite(r *row, keep func(log []byte, t tile, stored []byte) ([]byte, error)) {
	v.logBuf = v.codec.Append(v.logBuf[:0], r)
	_, old, err := splitRow(v.logBuf)
	r.open, r.log = nil, make([]byte, 0, len(old))
	for t := (tile{}); err == nil && t.next(old); {
		r.log, err = keep(r.log, t, old[t.body:t.end])
	}
	v.task.Fail(err)
}
