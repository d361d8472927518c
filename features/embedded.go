package features

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// Embedded returns a store that reads the job's own state: as it changes while the
// job runs, and from its last checkpoint after Run has returned. It is unavailable
// while the job starts, runs a batch, or replays its input after a crash. Call it before Run.
func Embedded(job *streaming.Job) Store { return embedded{serviceOf((*engine.Job)(job))} }

type embedded struct{ *service }

func (e embedded) Catalogue(ctx context.Context) ([]ViewInfo, error) {
	return fromJob(e, func(s *started) (views []ViewInfo, err error) {
		for _, name := range slices.Sorted(maps.Keys(s.views)) {
			var c clock
			task := s.views[name].tasks[0]
			if err := task.read(func() { c = task.clock() }); err != nil {
				return nil, err
			}
			views = append(views, task.layout.info(c))
		}
		return views, nil
	}, func(store Store) ([]ViewInfo, error) { return store.Catalogue(ctx) })
}

func (e embedded) Lookup(ctx context.Context, request Request) ([]Result, error) {
	return fromJob(e, func(s *started) ([]Result, error) {
		return answerEach(ctx, request, s.run.Now(), s.views, func(v *liveView) *layout { return v.layout }, (*liveView).answer)
	}, func(store Store) ([]Result, error) { return store.Lookup(ctx, request) })
}

// fromJob asks the job while it runs, and its last checkpoint once it has stopped cleanly.
func fromJob[T any](e embedded, running func(*started) (T, error), stopped func(Store) (T, error)) (none T, err error) {
	s := e.started.Load()
	if s == nil {
		return none, fmt.Errorf("%w: job %q has not started", ErrUnavailable, e.job.Name())
	} else if s.run.Context().Err() == nil {
		return running(s)
	}
	store, err := openCheckpoint(s.run.FS, s.run.Dir, s.run.Now, []*service{e.service})
	if err != nil {
		return none, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer store.Close()
	if !store.Final() {
		return none, fmt.Errorf("%w: job %q failed, and has not caught up again", ErrUnavailable, e.job.Name())
	}
	return stopped(store)
}

// answerEach runs the queries of a request against views that are at hand.
func answerEach[V any](ctx context.Context, request Request, now int64, views map[string]V, layoutOf func(V) *layout, answer func(V, *lookup) error) ([]Result, error) {
	results := make([]Result, len(request.Queries))
	for i, query := range request.Queries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		view, ok := views[query.View]
		if !ok {
			return nil, unknownView(query.View, slices.Sorted(maps.Keys(views)))
		}
		q, err := newLookup(layoutOf(view), query, request.At, now)
		if err == nil {
			err = answer(view, q)
		}
		if err != nil {
			return nil, err
		}
		results[i] = q.result
	}
	return results, nil
}

// answer holds each task only while it copies rows, and merges their tiles after.
func (v *liveView) answer(q *lookup) error {
	type span struct{ key, from, to int }
	var spans []span
	var stored []byte
	c := noClock
	for _, task := range v.tasks {
		err := task.read(func() {
			c = c.merge(task.clock())
			for i, key := range q.keys {
				if key.Bytes == nil && task.task.Index == 0 {
					spans = append(spans, span{key: i})
				} else if key.Bytes != nil && key.Owner(len(v.tasks)) == task.task.Index {
					from := len(stored)
					stored, _ = task.rows.Encoded(stored, key)
					spans = append(spans, span{i, from, len(stored)})
				}
			}
		})
		if err != nil {
			return err
		}
	}
	for _, s := range spans {
		if err := q.answer(s.key, stored[s.from:s.to], c); err != nil {
			return err
		}
	}
	return nil
}

// read runs fn, unless a reader could then see a key go back.
func (v *viewTask) read(fn func()) error {
	replaying := false
	err := v.task.Inspect(func() {
		if replaying = (v.task.Run.Replaying || v.task.Run.Batch) && !v.task.Progress.CaughtUp; !replaying {
			fn()
		}
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	} else if replaying {
		return fmt.Errorf("%w: job %q is running a batch, or catching up after a crash", ErrUnavailable, v.layout.Job)
	}
	return nil
}
