package features

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// A CheckpointStore is a [Store] that reads one checkpoint of a job.
type CheckpointStore struct {
	snapshotStore
	storage *checkpoint.Storage
	db      *state.DB

	mu           sync.Mutex
	looked       time.Time // at the storage
	stale, final bool
}

// A snapshotStore reads a checkpoint or a savepoint.
type snapshotStore struct {
	manifest *checkpoint.Manifest
	state    checkpoint.State
	views    map[string]savedView
	now      func() int64
}

// ReadSnapshot returns the store of a checkpoint or savepoint, in which it is still the
// time when that was taken. Jobs supply the code of custom aggregates.
func ReadSnapshot(m *checkpoint.Manifest, tables checkpoint.State, jobs ...*streaming.Job) (Store, error) {
	views, err := savedViews(m, servicesOf(jobs))
	return &snapshotStore{m, tables, views, m.Created.UnixMilli}, err
}

// ViewOfTable tells whose rows a table of a checkpoint holds, if it holds a view's.
func ViewOfTable(table string) (view string, ok bool) {
	stage, isRows := strings.CutSuffix(table, "/"+rowsTable)
	view, isView := strings.CutPrefix(stage, stageID(""))
	return view, isRows && isView
}

func savedViews(m *checkpoint.Manifest, services []*service) (map[string]savedView, error) {
	views := map[string]savedView{}
	for table := range m.Tables {
		if name, ok := ViewOfTable(table); ok && m.State[stageID(name)] != nil {
			view, err := readSavedView(m.State[stageID(name)])
			if err != nil {
				return nil, err
			}
			attachCode(view.Layout, services)
			views[name] = view
		}
	}
	return views, nil
}

// OpenCheckpoint opens the newest checkpoint in a job's data directory, and writes
// nothing there. Jobs supply the code of custom aggregates.
func OpenCheckpoint(dataDir string, jobs ...*streaming.Job) (*CheckpointStore, error) {
	return openCheckpoint(vfs.Default, dataDir, wallClock, servicesOf(jobs))
}

func wallClock() int64 { return time.Now().UnixMilli() }

func servicesOf(jobs []*streaming.Job) (services []*service) {
	for _, job := range jobs {
		services = append(services, serviceOf((*engine.Job)(job)))
	}
	return services
}

func openCheckpoint(fs vfs.FS, dir string, now func() int64, services []*service) (*CheckpointStore, error) {
	storage, err := checkpoint.Open(context.Background(), fs, dir, "")
	if err != nil {
		return nil, err
	}
	m, err := storage.Newest()
	if err != nil {
		return nil, err
	} else if m == nil {
		return nil, fmt.Errorf("%w: %s has no checkpoint; run a job with this data directory first", ErrUnavailable, dir)
	}
	views, err := savedViews(m, services)
	if err != nil {
		return nil, err
	}
	db, err := storage.OpenReadOnly(m)
	if err != nil {
		return nil, err
	}
	return &CheckpointStore{snapshotStore: snapshotStore{m, db, views, now}, storage: storage, db: db}, nil
}

// Close releases the checkpoint. No lookup may be under way.
func (s *CheckpointStore) Close() error { return s.db.Close() }

// Final reports whether the job stopped at this checkpoint, and so has served nothing newer.
func (s *CheckpointStore) Final() bool {
	_, final := s.look()
	return final
}

// Stale reports whether this is no longer the newest checkpoint.
func (s *CheckpointStore) Stale() bool {
	stale, _ := s.look()
	return stale
}

// look asks S3 at most once a second, since a server looks before every lookup.
func (s *CheckpointStore) look() (stale, final bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.storage.Remote() || time.Since(s.looked) > time.Second {
		ids, err := s.storage.IDs()
		run, runErr := s.storage.LastRun()
		ours := runErr == nil && run.Lineage == s.manifest.Lineage
		s.stale = err != nil || len(ids) == 0 || ids[len(ids)-1] != s.manifest.ID || runErr == nil && !ours
		s.final, s.looked = ours && run.Final == s.manifest.ID, time.Now()
	}
	return s.stale, s.final
}

// Catalogue implements [Store].
func (s *snapshotStore) Catalogue(context.Context) (views []ViewInfo, err error) {
	for _, name := range slices.Sorted(maps.Keys(s.views)) {
		views = append(views, s.views[name].Layout.info(s.views[name].Clock))
	}
	return views, nil
}

// Lookup implements [Store].
func (s *snapshotStore) Lookup(ctx context.Context, request Request) ([]Result, error) {
	return answerEach(ctx, request, s.now(), s.views, func(v savedView) *layout { return v.Layout }, s.answer)
}

func (s *snapshotStore) answer(v savedView, q *lookup) (err error) {
	table := stageID(v.Layout.Name) + "/" + rowsTable
	var stored []byte
	for i, key := range q.keys {
		if stored = stored[:0]; key.Bytes != nil {
			if stored, _, err = s.state.Read(stored, table, key); err != nil {
				return fmt.Errorf("%w: read checkpoint %d: %w", ErrUnavailable, s.manifest.ID, err)
			}
		}
		if err := q.answer(i, stored, v.Clock); err != nil {
			return err
		}
	}
	return nil
}
