package files_test

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A watchJob drives a watcher as the engine does, on the fake clock of a synctest bubble.
type watchJob struct {
	*testing.T
	dir    string
	saved  job
	reader connector.Reader[sale]
	stop   func()
	taken  []sale

	mu     sync.Mutex
	splits []*fetched
	rounds int // calls of Discover that found some
	err    error
}

// fetched is a split that is read two chunks ahead.
type fetched struct {
	connector.Split[sale]
	position connector.Position
	chunks   chan *connector.Chunk[sale]
	current  *connector.Chunk[sale]
	ended    bool
}

func watching(t *testing.T, test func(j *watchJob)) {
	synctest.Test(t, func(t *testing.T) {
		j := &watchJob{T: t, dir: t.TempDir(), saved: job{}, stop: func() {}}
		defer func() { j.stop() }()
		j.restart()
		test(j)
	})
}

func (j *watchJob) path(name string) string  { return filepath.Join(j.dir, name) }
func (j *watchJob) add(name, content string) { add(j, j.path(name), content) }
func (j *watchJob) remove(name string)       { require.NoError(j, os.Remove(j.path(name))) }
func (j *watchJob) rename(from, to string)   { require.NoError(j, os.Rename(j.path(from), j.path(to))) }

func (j *watchJob) checkpoint() {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, split := range j.splits {
		j.saved[split.Name] = split.position
	}
	if j.reader != nil {
		require.NoError(j, j.reader.Commit(j.Context(), maps.Clone(j.saved)))
	}
}

func (j *watchJob) restart() {
	j.checkpoint()
	j.stop()
	ctx, cancel := context.WithCancel(j.Context())
	reader, err := files.Watch[sale](j.dir).Open(ctx, maps.Clone(j.saved))
	require.NoError(j, err)
	var workers sync.WaitGroup
	j.reader, j.splits, j.err, j.stop = reader, nil, nil, func() {
		cancel()
		workers.Wait()
		require.NoError(j, reader.Close())
	}
	failed := func(err error) bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		if err != nil && err != io.EOF {
			j.err = err
		}
		return err != nil
	}
	fetch := func(split *fetched) {
		defer close(split.chunks)
		for chunk := new(connector.Chunk[sale]); !failed(split.Next(ctx, chunk)); chunk = new(connector.Chunk[sale]) {
			select {
			case split.chunks <- chunk:
			case <-ctx.Done():
				return
			}
		}
	}
	workers.Go(func() {
		for found, err := reader.Discover(ctx); !failed(err); found, err = reader.Discover(ctx) {
			j.mu.Lock()
			j.rounds += min(len(found), 1)
			for _, split := range found {
				f := &fetched{Split: split, position: split.Start, chunks: make(chan *connector.Chunk[sale], 2)}
				j.splits = append(j.splits, f)
				workers.Go(func() { fetch(f) })
			}
			j.mu.Unlock()
		}
	})
	synctest.Wait()
}

// take consumes at most limit records, or all if that is negative.
func (j *watchJob) take(limit int) {
	synctest.Wait()
	for _, split := range j.all() {
		for limit != 0 && !split.ended {
			if chunk := split.current; chunk != nil && len(chunk.Records) > 0 {
				record := chunk.Records[0]
				require.Nil(j, record.Bad, "%s:%d", split.Name, record.Offset)
				j.taken, chunk.Records = append(j.taken, record.Value), chunk.Records[1:]
				split.position.Offset = record.Offset + 1
				limit--
				continue
			} else if chunk != nil {
				split.position, split.current = chunk.End, nil
			}
			synctest.Wait()
			select {
			case split.current = <-split.chunks:
				split.ended = split.current == nil
			default:
			}
			if split.current == nil {
				break
			}
		}
	}
}

func (j *watchJob) all() []*fetched {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.splits)
}

func (j *watchJob) failure() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

// after lets time pass with a checkpoint each second, and returns the new ids in order of size.
func (j *watchJob) after(pause time.Duration) (ids []int64) {
	before := len(j.taken)
	for range pause / time.Second {
		time.Sleep(time.Second)
		j.take(-1)
		j.checkpoint()
	}
	for _, s := range j.taken[before:] {
		ids = append(ids, s.ID)
	}
	slices.Sort(ids)
	return ids
}

func (j *watchJob) reads(pause time.Duration, ids ...int64) {
	j.Helper()
	require.Equal(j, ids, j.after(pause))
	require.NoError(j, j.failure())
}

func (j *watchJob) open() int {
	return len(slices.DeleteFunc(j.all(), func(split *fetched) bool { return split.ended }))
}
