package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
)

// socketIn is where a running job answers the other commands.
func socketIn(dataDir string) string { return filepath.Join(dataDir, "job.sock") }

// A follower is the store in a data directory: the running job, or else the newest
// checkpoint. Its answers never go back in time.
type follower struct {
	dir  string
	jobs []*streaming.Job

	mu sync.RWMutex // held for reading while either store is in use
	// At most one of these is set.
	live       *serving.Client
	checkpoint *features.CheckpointStore
	sawLive    atomic.Bool
}

func (f *follower) Catalogue(ctx context.Context) (views []features.ViewInfo, err error) {
	err = f.ask(func(store features.Store) (err error) {
		views, err = store.Catalogue(ctx)
		return err
	})
	return views, err
}

func (f *follower) Lookup(ctx context.Context, request features.Request) (results []features.Result, err error) {
	err = f.ask(func(store features.Store) (err error) {
		results, err = store.Lookup(ctx, request)
		return err
	})
	return results, err
}

func (f *follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.drop()
}

func (f *follower) ask(call func(features.Store) error) error {
	if err := f.askCurrent(call); !errors.Is(err, features.ErrUnavailable) {
		return err
	}
	if err := f.follow(); err != nil {
		return err
	}
	return f.askCurrent(call)
}

// askCurrent uses the open store, unless that is no longer the right one.
func (f *follower) askCurrent(call func(features.Store) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.live != nil {
		err := call(f.live)
		if err == nil {
			f.sawLive.Store(true)
		}
		return err
	}
	running, err := serving.Listening(socketIn(f.dir))
	switch {
	case err != nil:
		return err
	case running || f.checkpoint == nil || f.checkpoint.Stale():
		return fmt.Errorf("%w: the job in %s has just started or stopped", features.ErrUnavailable, f.dir)
	case f.sawLive.Load() && !f.checkpoint.Final():
		return fmt.Errorf("%w: the job in %s died after serving values newer than its last checkpoint", features.ErrUnavailable, f.dir)
	}
	return call(f.checkpoint)
}

// follow opens the right store, if it is not open already.
func (f *follower) follow() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	running, err := serving.Listening(socketIn(f.dir))
	switch {
	case err != nil:
		return err
	case running && f.live != nil, !running && f.checkpoint != nil && !f.checkpoint.Stale():
		return nil
	}
	if err := f.drop(); err != nil {
		return err
	}
	if running {
		f.live, err = serving.Dial("unix:" + socketIn(f.dir))
	} else {
		f.checkpoint, err = features.OpenCheckpoint(f.dir, f.jobs...)
	}
	return err
}

func (f *follower) drop() (err error) {
	if f.live != nil {
		err = f.live.Close()
	} else if f.checkpoint != nil {
		err = f.checkpoint.Close()
	}
	f.live, f.checkpoint = nil, nil
	return err
}
