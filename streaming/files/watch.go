package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// pausePerFile slows the polling of a large directory, so that it takes a fixed small share of a core.
const pausePerFile = 300 * time.Microsecond

// A WatchOption changes a setting of [Watch].
type WatchOption func(*watchSettings)

type watchSettings struct {
	dir          string
	poll, settle time.Duration
	options      Options
}

// Poll sets the least pause between two looks at the directory: by default, 0.5 s.
func Poll(pause time.Duration) WatchOption { return func(s *watchSettings) { s.poll = pause } }

// Settle sets how long a file must stay unchanged to be taken for finished: by default,
// 20 s. Until then it holds the watermark back, a last CSV row without a newline waits,
// and a fault in the file does not stop the job.
func Settle(quiet time.Duration) WatchOption { return func(s *watchSettings) { s.settle = quiet } }

// Reading sets how the files are read, as in [SourceWith].
func Reading(options Options) WatchOption { return func(s *watchSettings) { s.options = options } }

// Watch is a [Source] that never ends: it reads the files in dir, to any depth, as they
// appear and grow, and each record once. docs/files.md has the rules.
func Watch[T any](dir string, options ...WatchOption) connector.Source[T] {
	settings := watchSettings{dir: dir, poll: 500 * time.Millisecond, settle: 20 * time.Second}
	for _, option := range options {
		option(&settings)
	}
	return watch[T](settings)
}

type watch[T any] watchSettings

func (watch[T]) Bounded() bool { return false }

func (s watch[T]) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	if s.poll <= 0 || s.settle <= 0 {
		return nil, refusal("the times given to files.Poll and files.Settle must be positive")
	}
	if err := s.options.check(); err != nil {
		return nil, err
	}
	info, err := os.Stat(s.dir)
	if err != nil {
		return nil, connector.Permanent(fmt.Errorf("watch a directory: %w", err))
	} else if !info.IsDir() {
		return nil, refusal(s.dir + " is not a directory: watch the one that holds it")
	}
	if s.dir, err = filepath.Abs(s.dir); err != nil {
		return nil, err
	}
	w := &watcher[T]{watchSettings: watchSettings(s), turns: newTurns(), seen: map[string]*sighting{}, live: map[*track[T]]bool{}}
	if w.tracks, err = newTracks[T](saved); err != nil {
		return nil, connector.Permanent(err)
	}
	w.committed.Store(&saved)
	return w, nil
}

// A watcher polls a directory, and hands each file that has changed to its track.
type watcher[T any] struct {
	watchSettings
	turns     chan struct{}
	committed atomic.Pointer[map[string]connector.Position]
	scans     int
	seen      map[string]*sighting // by path

	// mu is shared by the tracks while each reads a chunk. A scan takes it alone, and so
	// knows exactly how far every file was read.
	mu     sync.RWMutex
	tracks *tracks[T]
	live   map[*track[T]]bool // those that have a split
}

// A sighting is a file as the last scan saw it.
type sighting struct {
	path    string
	info    fs.FileInfo
	scan    int
	changed time.Time
	settled bool
	handled bool // since it last changed or settled
}

func unchanged(was, is fs.FileInfo) bool {
	return os.SameFile(was, is) && was.Size() == is.Size() && was.ModTime().Equal(is.ModTime())
}

// Discover returns all that one scan finds together, so that the job merges it by time.
func (w *watcher[T]) Discover(ctx context.Context) ([]connector.Split[T], error) {
	if w.scans == 0 {
		return w.scan(ctx)
	}
	for {
		select {
		case <-time.After(max(w.poll, time.Duration(len(w.seen))*pausePerFile)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if splits, err := w.scan(ctx); err != nil || len(splits) > 0 {
			return splits, err
		}
	}
}

func (w *watcher[T]) scan(ctx context.Context) (splits []connector.Split[T], err error) {
	due, err := w.list()
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, file := range due {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		t, err := w.handle(file, len(due)+len(w.live))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.path, err)
		} else if t != nil && !t.live {
			t.live, w.live[t] = true, true
			splits = append(splits, t.split(&w.mu, w.scans == 1))
		}
	}
	for t := range w.live {
		if file := w.seen[t.path]; !t.live {
			delete(w.live, t)
		} else if t.reading == nil && (file == nil || file.settled && file.handled || w.tracks.byPath[t.path] != t) {
			t.final = true
			t.wake()
		}
	}
	return splits, nil
}

// list walks the directory, and returns the files that have yet to be handled.
func (w *watcher[T]) list() (due []*sighting, err error) {
	w.scans++
	// The separator makes the walk follow a link to the directory itself.
	root := w.dir + string(filepath.Separator)
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case path != root && hidden(path) && entry.IsDir():
			return fs.SkipDir
		case !entry.IsDir() && !hidden(path):
			var info fs.FileInfo
			if info, err = os.Stat(path); err == nil && info.Mode().IsRegular() {
				if file := w.sight(path, info); !file.handled {
					due = append(due, file)
				}
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	for path, file := range w.seen {
		if file.scan != w.scans {
			delete(w.seen, path)
		}
	}
	return due, err
}

func (w *watcher[T]) sight(path string, info fs.FileInfo) *sighting {
	file := w.seen[path]
	if file == nil || !unchanged(file.info, info) {
		changed := time.Now()
		if file == nil && info.ModTime().Before(changed) {
			changed = info.ModTime()
		}
		file = &sighting{path: path, info: info, changed: changed}
		w.seen[path] = file
	}
	if file.scan = w.scans; !file.settled && time.Since(file.changed) >= w.settle {
		file.settled, file.handled = true, false
	}
	return file
}

func (w *watcher[T]) Commit(_ context.Context, positions map[string]connector.Position) error {
	w.committed.Store(&positions)
	return nil
}

func (w *watcher[T]) Close() error {
	for t := range w.live {
		t.stop(nil)
	}
	return nil
}
