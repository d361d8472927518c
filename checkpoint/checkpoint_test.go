package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/state"
)

// job is the least that can be checkpointed: one table.
type job struct {
	t       *testing.T
	dir     string
	storage *checkpoint.Storage
	db      *state.DB
	store   *state.Store
	table   *state.Table[int64]
}

func start(t *testing.T, storageDir string, from *checkpoint.Manifest) *job {
	j := &job{t: t, dir: t.TempDir(), storage: checkpoint.NewStorage(vfs.Default, storageDir)}
	fail := func(err error) { t.Error(err) }
	require.NoError(t, j.storage.RecordRun(checkpoint.Run{}))
	require.NoError(t, j.storage.Restore(from, j.dir))
	var err error
	j.db, err = state.Open(state.Options{FS: vfs.Default, Dir: j.dir, Memory: 1 << 30, Tables: from.Tables, Logger: slog.Default(), OnError: fail})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, j.db.Close()) })
	j.store = j.db.NewStore(t.Context(), 0, 1, "int", fail)
	j.table, err = state.NewTable[int64](j.store, "numbers")
	require.NoError(t, err)
	return j
}

func key(n int) state.Key { return state.NewKey(binary.AppendUvarint([]byte{0}, uint64(n))) }

func (j *job) save(id int64) (*checkpoint.Manifest, int64) {
	m, cut := &checkpoint.Manifest{ID: id, Tables: j.db.Tables()}, filepath.Join(j.t.TempDir(), "cut")
	require.NoError(j.t, j.db.Cut(j.t.Context(), cut, []*state.Snapshot{j.store.Freeze()}))
	added, err := j.storage.Save(m, cut)
	require.NoError(j.t, err)
	return m, added
}

func TestACheckpointAddsOnlyWhatChanged(t *testing.T) {
	dir := t.TempDir()
	j, r := start(t, dir, &checkpoint.Manifest{}), rand.New(rand.NewPCG(1, 0))
	for n := range 50_000 {
		*j.table.Update(key(n)) = r.Int64()
	}
	_, full := j.save(1)
	*j.table.Update(key(7)) = 7
	m, added := j.save(2)
	require.Less(t, added, full/20)
	require.EqualValues(t, 7, *start(t, dir, m).table.Get(key(7)))
}

func TestRunsThatDivergeShareAStorage(t *testing.T) {
	dir := t.TempDir()
	origin, _ := start(t, dir, &checkpoint.Manifest{}).save(1)
	var manifests []*checkpoint.Manifest
	for value := range int64(2) {
		j := start(t, dir, origin)
		*j.table.Update(key(1)) = value
		m, _ := j.save(2 + value)
		manifests = append(manifests, m)
	}
	for value, m := range manifests {
		require.EqualValues(t, value, *start(t, dir, m).table.Get(key(1)))
	}
}

func TestRetentionKeepsWhatIsNeeded(t *testing.T) {
	dir := t.TempDir()
	j := start(t, dir, &checkpoint.Manifest{})
	var manifests []*checkpoint.Manifest
	for id := 1; id <= 8; id++ {
		*j.table.Update(key(id)) = int64(id)
		m, _ := j.save(int64(id))
		manifests = append(manifests, m)
		require.NoError(t, j.storage.Retain(2))
	}
	ids, err := j.storage.IDs()
	require.NoError(t, err)
	require.Equal(t, []int64{7, 8}, ids)
	needed := map[string]bool{}
	for _, m := range manifests[6:] {
		require.EqualValues(t, 1, *start(t, dir, m).table.Get(key(1)))
		for _, file := range m.Files {
			needed[file.Hash] = true
		}
	}
	files, err := os.ReadDir(filepath.Join(dir, "files"))
	require.NoError(t, err)
	require.Len(t, files, len(needed))
}

func TestDamagedAndNewerFilesAreRefusedByName(t *testing.T) {
	dir := t.TempDir()
	j := start(t, dir, &checkpoint.Manifest{})
	*j.table.Update(key(1)) = 1
	m, _ := j.save(1)
	spoil := func(path string, change func([]byte) []byte) (restore func()) {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, change(bytes.Clone(content)), 0o600))
		return func() { require.NoError(t, os.WriteFile(path, content, 0o600)) }
	}
	flip := func(content []byte) []byte {
		content = append(content, 0)
		content[len(content)/2] ^= 1
		return content[:max(len(content)-1, 1)]
	}
	for _, file := range m.Files {
		path := filepath.Join(dir, "files", file.Hash)
		restore := spoil(path, flip)
		require.ErrorContains(t, j.storage.Restore(m, t.TempDir()), path+" is damaged")
		restore()
	}

	path := filepath.Join(dir, "00000001.manifest")
	restore := spoil(path, flip)
	_, err := j.storage.Newest()
	require.ErrorContains(t, err, path+" is damaged")
	restore()
	spoil(path, func(content []byte) []byte {
		return bytes.Replace(content, []byte("featurepipe 1 "), []byte("featurepipe 2 "), 1)
	})
	_, err = j.storage.Newest()
	require.ErrorContains(t, err, path+" has format version 2")
}

func TestCoordinator(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	c := checkpoint.NewCoordinator(checkpoint.Policy{Interval: 10 * time.Second, MinPause: 3 * time.Second, Tolerated: 1}, 4, at(0))
	full := errors.New("disk full")
	var transcript []string
	for _, attempt := range []struct {
		took    time.Duration
		failure error
	}{{time.Second, nil}, {9 * time.Second, full}, {time.Second, nil}, {time.Second, full}, {time.Second, full}} {
		began := c.Due()
		transcript = append(transcript, fmt.Sprint(c.Begin(began), " at ", began.Unix(), ": ", c.End(began.Add(attempt.took), attempt.failure)))
	}
	require.Equal(t, []string{
		"5 at 10: <nil>", "6 at 20: <nil>", "7 at 32: <nil>", "8 at 42: <nil>", "9 at 52: checkpoint 9 failed (2 in a row): disk full",
	}, transcript)
}
