package backfill

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A check is a sample, in the terms of the audited views. Its times are in milliseconds.
type check struct {
	View         int
	Key          []byte // after the byte that a state.Key needs
	Time, Served int64
	Values       []checkedValue
}

type checkedValue struct {
	Feature int
	Warming bool
	// Since is where the feature's history began in the job that served it.
	Since              int64
	Served, Recomputed []byte // as history.Values
	Verdict            Verdict
}

var checkCodec, _ = schemas.NewCodec[check]() // It has only plain fields.

// A question reaches a view's judge among the events of its key, before those of its turn.
type question struct {
	View      int
	Key, Body []byte
	Turn      int64
}

// sampled asks about each sample at its time. The body is its check.
func (a *audit) sampled(yield func(question, error) bool) {
	for s, err := range samples.Read(a.Samples) {
		if err != nil {
			yield(question{}, err)
			return
		}
		a.report.Samples++
		if c := a.newCheck(s); c.Values != nil && !yield(question{c.View, c.Key, checkCodec.Append(nil, &c), c.Time}, nil) {
			return
		}
	}
}

// newCheck leaves out, and counts, the values that no chosen feature can have given.
func (a *audit) newCheck(s samples.Sample) check {
	c := check{Time: s.Time.UnixMilli(), Served: s.Served.UnixMilli()}
	var chosen []features.FeatureInfo
	if c.View = slices.IndexFunc(a.views, func(v features.ViewInfo) bool { return v.Name == s.View && v.Job == s.Job }); c.View >= 0 {
		var key []any
		for _, column := range s.Key {
			key = append(key, column.Value)
		}
		if encoded, _, err := keyOf(a.views[c.View]).Append([]byte{0}, key); err == nil { // or else the view has another key now
			c.Key, chosen = state.NewKey(encoded).Bytes, a.views[c.View].Features
		}
	}
	for _, served := range s.Features {
		at := slices.IndexFunc(chosen, func(f features.FeatureInfo) bool {
			return f.Name == served.Name && f.Version == served.Version && f.Type == served.Type && f.Window == served.Window && f.Hop == served.Hop
		})
		if at < 0 {
			a.retired[s.View+separator+served.Name]++
			continue
		}
		v := checkedValue{Feature: at, Warming: served.Status == features.Warming, Since: served.Since.UnixMilli(), Served: history.Append(nil, served.Value)}
		if served.Since.IsZero() { // Its job had no events yet.
			v.Since = engine.MaxTime
		}
		c.Values = append(c.Values, v)
	}
	return c
}

// spans asks twice about each check: at the first moment whose events may be those that
// were served, and after the last. The body is a number, and at first also the check.
func (a *audit) spans(encoded iter.Seq2[[]byte, error]) iter.Seq2[question, error] {
	return func(yield func(question, error) bool) {
		var number uint64
		for record, err := range encoded {
			var c check
			if err == nil {
				_, err = checkCodec.Decode(record, &c)
			}
			number++
			id := binary.AppendUvarint(nil, number)
			if !yield(question{c.View, c.Key, slices.Concat(id, record), min(c.Time, c.Served) - a.MaxLag.Milliseconds()}, err) ||
				!yield(question{c.View, c.Key, id, max(c.Time, c.Served+1)}, nil) {
				return
			}
		}
	}
}

// ask adds the questions to a replay. Call stop once that has run.
func (r *replay) ask(questions iter.Seq2[question, error], newJudge func(judging) judge) (stop func()) {
	source := new(questionSource)
	source.next, stop = iter.Pull2(questions)
	all := engine.From(r.engine(), "the samples", source, engine.Timing[question]{
		Questions: true,
		EventTime: func(q question) time.Time { return time.UnixMilli(q.Turn) },
	})
	for i, view := range r.views {
		var edge *engine.Edge[question]
		stage := r.rewind(view, func(t *engine.Task, past history.Past) {
			edge.Unpack(t, newJudge(judging{task: t, past: past, features: view.Features}))
		})
		edge = engine.Connect(all, stage, func(_ *engine.Task, tasks int) func(*question) (int, state.Key) {
			return func(q *question) (int, state.Key) {
				if q.View != i {
					return engine.Nowhere, state.Key{}
				}
				key := state.GroupedKey(q.Key)
				return key.Owner(tasks), key
			}
		})
		// Being passive, it leaves the task's progress to tell the span of the events.
		edge.Asks, edge.Passive, edge.Pack = true, true, func(dst []byte, q *question) []byte { return append(dst, q.Body...) }
	}
	return stop
}

type questionSource struct {
	next func() (question, error, bool)
}

func (*questionSource) Bounded() bool { return true }

func (s *questionSource) Open(context.Context, map[string]connector.Position) (connector.Reader[question], error) {
	var offset int64
	next := func(_ context.Context, chunk *connector.Chunk[question]) error {
		for size := 0; size < 128<<10; offset++ {
			q, err, more := s.next()
			if err != nil {
				return err
			} else if !more {
				break
			}
			chunk.Records, size = append(chunk.Records, connector.Record[question]{Value: q, Offset: offset}), size+len(q.Body)
		}
		if len(chunk.Records) == 0 {
			return io.EOF
		}
		return nil
	}
	return connector.Splits[question]{{Name: "samples", Backlog: math.MaxInt64, Next: next}}, nil
}

// A backlog holds checks from one pass to the next.
type backlog struct {
	dir  string
	file *spill.File
	mu   sync.Mutex
	log  spill.Log
}

func newBacklog(options Options) (*backlog, error) {
	dir, err := os.MkdirTemp(options.TempDir, "featurepipe-audit-")
	if err != nil {
		return nil, fmt.Errorf("make a temporary directory: %w", err)
	}
	file := spill.NewPool(vfs.Default, dir, options.Memory/32).NewFile(1)
	return &backlog{dir: dir, file: file, log: file.NewLog()}, nil
}

func (b *backlog) add(encoded []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Add(encoded)
}

func (b *backlog) empty() bool { return b.log.Empty() }

// take empties the backlog, between passes.
func (b *backlog) take() iter.Seq2[[]byte, error] {
	log := b.log
	b.log = b.file.NewLog()
	return func(yield func([]byte, error) bool) {
		for !log.Empty() {
			block, err := log.Take(nil)
			if err != nil {
				yield(nil, err)
				return
			}
			for record := range spill.Records(block) {
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

func (b *backlog) close() {
	_ = b.file.Close() // Its directory is about to go.
	_ = os.RemoveAll(b.dir)
}
