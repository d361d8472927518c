package features

import (
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/streaming"
)

// Describe returns the catalogue that a job will have, in order of name, or the
// mistakes in its views.
func Describe(job *streaming.Job) (views []ViewInfo, err error) {
	for _, v := range serviceOf((*engine.Job)(job)).views {
		l, err := v.newLayout()
		if err != nil {
			return nil, err
		}
		views = append(views, l.info(noClock))
	}
	slices.SortFunc(views, func(a, b ViewInfo) int { return strings.Compare(a.Name, b.Name) })
	return views, nil
}

// A rewinding is what a backfill wants of a view.
type rewinding struct {
	features []string
	setup    func(*engine.Task, history.Past)
}

// Rewind implements [history.Views].
func (s *service) Rewind(name string, features []string, setup func(*engine.Task, history.Past)) *engine.Stage {
	v := s.views[slices.IndexFunc(s.views, func(v *view) bool { return v.name == name })]
	v.rewinding = &rewinding{features, setup}
	return v.stage
}

// past implements [history.Past].
type past struct {
	windows []func(values []byte, at int64) []byte
	watch   func()
}

func (p *past) OnEvent(fn func()) { p.watch = fn }

func (p *past) Append(values []byte, at int64) []byte {
	for _, appendValue := range p.windows {
		values = appendValue(values, at)
	}
	return values
}

// recaller is [counter] for a view that is rewound. It counts only the chosen features.
func recaller[T any](t *engine.Task, v *view, inputs []*input[T]) func(T) error {
	type filter struct {
		accepts   func(T) bool
		timelines []timeline[T]
	}
	var filters []filter
	l, p := v.live.layout, &past{windows: make([]func([]byte, int64) []byte, len(v.rewinding.features))}
	for _, in := range inputs {
		f, timelines := filter{accepts: in.accepts}, map[*series]timeline[T]{}
		for i, name := range v.rewinding.features {
			c := l.Columns[l.column(name)]
			s := l.Series[c.Series]
			if code, ok := in.features[s.Feature]; ok {
				if timelines[s] == nil {
					timelines[s] = code.newTimeline(s)
					f.timelines = append(f.timelines, timelines[s])
					t.OnKey(timelines[s].reset)
				}
				p.windows[i] = timelines[s].window(c.Window)
			}
		}
		if f.timelines != nil {
			filters = append(filters, f)
		}
	}
	v.rewinding.setup(t, p)
	return func(event T) error {
		for _, f := range filters {
			if f.accepts == nil || f.accepts(event) {
				for _, timeline := range f.timelines {
					timeline.add(event, t.Meta.Time)
				}
			}
		}
		if p.watch != nil {
			p.watch()
		}
		return nil
	}
}
