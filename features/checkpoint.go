package features

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// A CheckpointStore is a [Store] that reads one checkpoint of a job.
type CheckpointStore struct {
	storage *checkpoint.Storage
	id      int64
	lineage string
	db      *state.DB
	views   map[string]savedView
	now     func() int64
}

// OpenCheckpoint opens the newest checkpoint in a job's data directory, and writes
// nothing there. Jobs supply the code of custom aggregates.
func OpenCheckpoint(dataDir string, jobs ...*streaming.Job) (*CheckpointStore, error) {
	return openCheckpoint(engine.Checkpoints(vfs.Default, dataDir), dataDir, wallClock, servicesOf(jobs))
}

func wallClock() int64 { return time.Now().UnixMilli() }

func servicesOf(jobs []*streaming.Job) (services []*service) {
	for _, job := range jobs {
		services = append(services, serviceOf((*engine.Job)(job)))
	}
	return services
}

func openCheckpoint(storage *checkpoint.Storage, dir string, now func() int64, services []*service) (*CheckpointStore, error) {
	m, err := storage.Newest()
	if err != nil {
		return nil, err
	} else if m == nil {
		return nil, fmt.Errorf("%w: %s has no checkpoint; run a job with this data directory first", ErrUnavailable, dir)
	}
	store := &CheckpointStore{storage: storage, id: m.ID, lineage: m.Lineage, views: map[string]savedView{}, now: now}
	for name, parts := range m.State {
		if _, hasRows := m.Tables[name+"/"+rowsTable]; hasRows && strings.HasPrefix(name, stageID("")) {
			view, err := readSavedView(parts)
			if err != nil {
				return nil, err
			}
			attachCode(view.Layout, services)
			store.views[view.Layout.Name] = view
		}
	}
	if store.db, err = storage.OpenReadOnly(m); err != nil {
		return nil, err
	}
	return store, nil
}

// Close releases the checkpoint. No lookup may be under way.
func (s *CheckpointStore) Close() error { return s.db.Close() }

// Final reports whether the job stopped at this checkpoint, and so has served nothing newer.
func (s *CheckpointStore) Final() bool {
	run, err := s.storage.LastRun()
	return err == nil && run.Lineage == s.lineage && run.Final == s.id
}

// Stale reports whether this is no longer the newest checkpoint.
func (s *CheckpointStore) Stale() bool {
	ids, err := s.storage.IDs()
	run, runErr := s.storage.LastRun()
	return err != nil || len(ids) == 0 || ids[len(ids)-1] != s.id || runErr == nil && run.Lineage != s.lineage
}

// Catalogue implements [Store].
func (s *CheckpointStore) Catalogue(context.Context) (views []ViewInfo, err error) {
	for _, name := range slices.Sorted(maps.Keys(s.views)) {
		views = append(views, s.views[name].Layout.info(s.views[name].Clock))
	}
	return views, nil
}

// Lookup implements [Store].
func (s *CheckpointStore) Lookup(ctx context.Context, request Request) ([]Result, error) {
	return answerEach(ctx, request, s.now(), s.views, func(v savedView) *layout { return v.Layout }, s.answer)
}

func (s *CheckpointStore) answer(v savedView, q *lookup) (err error) {
	table := stageID(v.Layout.Name) + "/" + rowsTable
	var stored []byte
	for i, key := range q.keys {
		if stored = stored[:0]; key.Bytes != nil {
			if stored, _, err = s.db.Read(stored, table, key); err != nil {
				return fmt.Errorf("%w: read checkpoint %d: %w", ErrUnavailable, s.id, err)
			}
		}
		if err := q.answer(i, stored, v.Clock); err != nil {
			return err
		}
	}
	return nil
}
