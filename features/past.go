package features

import (
	"encoding/binary"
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

// Rewind implements [history.Views].
func (s *service) Rewind(name string, features []string, setup func(*engine.Task, history.Past)) *engine.Stage {
	v := s.views[slices.IndexFunc(s.views, func(v *view) bool { return v.name == name })]
	v.rewind(features, setup)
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

// A recall is the chosen features of a view that is rewound, by their filters. It packs
// an event as the place of each filter that accepts it, and the values of its features.
type recall[T any] struct {
	layout  *layout
	chosen  []string
	filters []recallFilter[T]
	whole   bool // some feature needs the event itself
}

type recallFilter[T any] struct {
	accepts func(T) bool
	ids     []featureID
	feeds   []feed[T]
	packers []func([]byte, *T) []byte
}

func newRecall[T any](v *view, inputs []*input[T], chosen []string) *recall[T] {
	r := &recall[T]{chosen: chosen}
	r.layout, _ = v.newLayout() // Describe has found no mistake in it.
	for _, in := range inputs {
		f := recallFilter[T]{accepts: in.accepts}
		for _, column := range chosen {
			s := r.layout.Series[r.layout.Columns[r.layout.column(column)].Series]
			if feature, ok := in.find(s); ok && !slices.Contains(f.ids, s.feature()) {
				f.ids, f.feeds, r.whole = append(f.ids, s.feature()), append(f.feeds, feature.feed), r.whole || feature.feed.whole
				if feature.feed.pack != nil {
					f.packers = append(f.packers, feature.feed.pack)
				}
			}
		}
		if f.ids != nil {
			r.filters = append(r.filters, f)
		}
	}
	return r
}

func (r *recall[T]) pack(dst []byte, event *T) []byte {
	copied := *event // Go would copy *event twice for each call.
	for i := range r.filters {
		if f := &r.filters[i]; f.accepts == nil || f.accepts(copied) {
			dst = binary.AppendUvarint(dst, uint64(i))
			for _, pack := range f.packers {
				dst = pack(dst, event)
			}
		}
	}
	return dst
}

// unpacker returns what counts a packed event in one task.
func (r *recall[T]) unpacker(t *engine.Task, event *T, setup func(*engine.Task, history.Past)) func([]byte) error {
	p := &past{windows: make([]func([]byte, int64) []byte, len(r.chosen))}
	readers := make([][]reader, len(r.filters))
	for i, f := range r.filters {
		for j, id := range f.ids {
			var columns []pastColumn
			for place, chosen := range r.chosen {
				c := r.layout.Columns[r.layout.column(chosen)]
				if s := r.layout.Series[c.Series]; s.feature() == id {
					columns = append(columns, pastColumn{s, c.Window, &p.windows[place]})
				}
			}
			readers[i] = append(readers[i], f.feeds[j].open(t, event, columns))
		}
	}
	setup(t, p)
	return func(packed []byte) error {
		for len(packed) > 0 {
			filter, size := uvarint(packed, 0)
			packed = packed[size:]
			for _, read := range readers[filter] {
				packed = read(packed, t.Meta.Time)
			}
		}
		if p.watch != nil {
			p.watch()
		}
		return nil
	}
}

// rewind returns what builds the view's tasks. Events are packed before they are
// sorted, unless some feature needs them whole.
func rewind[In, T any](r *recall[T], edge *engine.Edge[In], adapt adapter[In, T], setup func(*engine.Task, history.Past)) func(*engine.Task) {
	if pack, ok := any(r.pack).(func([]byte, *In) []byte); ok && !r.whole {
		edge.Pack = pack
		return func(t *engine.Task) { edge.Unpack(t, r.unpacker(t, nil, setup)) }
	}
	return func(t *engine.Task) {
		current, packed := new(T), make([]byte, 0, 256)
		count := r.unpacker(t, current, setup)
		edge.Handle(t, adapt(func(event T) error {
			*current = event
			packed = r.pack(packed[:0], current)
			return count(packed)
		}, t.Run.Epoch))
	}
}
