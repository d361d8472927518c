package checkpoint_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/state"
)

func inBothPlaces(t *testing.T, test func(t *testing.T, root string)) {
	t.Run("directory", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("S3", func(t *testing.T) { test(t, testservers.S3(t)+"/shop") })
}

// job is the least that can be checkpointed: one table.
type job struct {
	t       *testing.T
	storage *checkpoint.Storage
	db      *state.DB
	store   *state.Store
	table   *state.Table[int64]
}

var epochs atomic.Int64

func start(t *testing.T, location string, from *checkpoint.Manifest) *job {
	return startIn(t, t.TempDir(), location, from)
}

func startIn(t *testing.T, data, location string, from *checkpoint.Manifest) *job {
	storage, err := checkpoint.Open(t.Context(), vfs.Default, data, location)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, storage.Claim(checkpoint.Run{Epoch: epochs.Add(1), Owner: rand.Text(), Final: checkpoint.NotFinal}))
	require.NoError(t, storage.Restore(from, dir))
	j := &job{t: t, storage: storage, db: openDB(t, dir, from)}
	j.declare()
	return j
}

func openDB(t *testing.T, dir string, m *checkpoint.Manifest) *state.DB {
	db, err := state.Open(state.Options{FS: vfs.Default, Dir: dir, Memory: 1 << 30, Tables: m.Tables, Logger: slog.Default(), OnError: func(error) {}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func (j *job) declare() {
	j.store = j.db.NewStore(j.t.Context(), 0, 1, "int", func(err error) { j.t.Error(err) })
	var err error
	j.table, err = state.NewTable[int64](j.store, "numbers")
	require.NoError(j.t, err)
}

func key(n int) state.Key { return state.NewKey(binary.AppendUvarint([]byte{0}, uint64(n))) }

func (j *job) set(from, to int) {
	for n := from; n < to; n++ {
		*j.table.Update(key(n)) = int64(n)
	}
}

func (j *job) trySave(m *checkpoint.Manifest) (added int64, err error) {
	cut := filepath.Join(j.t.TempDir(), "cut")
	require.NoError(j.t, j.db.Cut(j.t.Context(), cut, []*state.Snapshot{j.store.Freeze()}))
	m.Tables = j.db.Tables()
	return j.storage.Save(m, cut)
}

func (j *job) save(id int64) (*checkpoint.Manifest, int64) {
	m := &checkpoint.Manifest{ID: id}
	added, err := j.trySave(m)
	require.NoError(j.t, err)
	return m, added
}

func list(t *testing.T, dir string) (paths []string) {
	files, err := objects.List(t.Context(), dir)
	require.NoError(t, err)
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths
}

func overwrite(t *testing.T, path string, content []byte) {
	w, err := objects.Create(t.Context(), path)
	require.NoError(t, err)
	_, err = w.Write(content)
	require.NoError(t, err)
	require.NoError(t, w.Commit())
}

func spoil(t *testing.T, path string, change func([]byte) []byte) (mend func()) {
	file, err := objects.Open(t.Context(), path)
	require.NoError(t, err)
	content := make([]byte, file.Size())
	_, err = io.ReadFull(file, content)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	overwrite(t, path, change(bytes.Clone(content)))
	return func() { overwrite(t, path, content) }
}

func flip(content []byte) []byte {
	content[len(content)/2] ^= 1
	return content
}

func stored(location string, file checkpoint.File) string {
	return objects.Join(location, "files/"+file.Hash)
}

func TestACheckpointAddsOnlyWhatChanged(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, location string) {
		j := start(t, location, &checkpoint.Manifest{})
		j.set(0, 100_000)
		_, full := j.save(1)
		*j.table.Update(key(7)) = -7
		m, added := j.save(2)
		require.Less(t, added, full/20)
		require.EqualValues(t, -7, *start(t, location, m).table.Get(key(7)))

		db, err := checkpoint.NewStorage(t.Context(), vfs.Default, location).OpenReadOnly(m)
		require.NoError(t, err)
		rows := 0
		require.NoError(t, db.Rows("numbers", nil, func(_, _ []byte) error { rows++; return nil }))
		require.NoError(t, db.Close())
		require.Equal(t, 100_000, rows)
	})
}

func TestRunsThatDivergeShareAStorage(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, location string) {
		origin, _ := start(t, location, &checkpoint.Manifest{}).save(1)
		var manifests []*checkpoint.Manifest
		for value := range int64(2) {
			j := start(t, location, origin)
			*j.table.Update(key(1)) = value
			m, _ := j.save(2 + value)
			manifests = append(manifests, m)
		}
		for value, m := range manifests {
			require.EqualValues(t, value, *start(t, location, m).table.Get(key(1)))
		}
	})
}

func TestRetentionKeepsWhatIsNeeded(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, location string) {
		overwrite(t, objects.Join(location, "files/notes.txt"), []byte("not ours"))
		// Each run diverges from the empty state, so that no two checkpoints share a file.
		var j *job
		saveAndRetain := func(id int) (*checkpoint.Manifest, error) {
			j = start(t, location, &checkpoint.Manifest{})
			j.set(id, id+1)
			m, _ := j.save(int64(id))
			return m, j.storage.Retain(2)
		}
		expect := func(files int, want ...int64) {
			t.Helper()
			ids, err := j.storage.IDs()
			require.NoError(t, err)
			require.Equal(t, want, ids)
			require.NoError(t, j.storage.Verify(ids...))
			require.Len(t, list(t, objects.Join(location, "files")), files+1)
		}
		_, err := saveAndRetain(1)
		require.NoError(t, err)
		release, err := checkpoint.NewStorage(t.Context(), vfs.Default, location).Hold(1)
		require.NoError(t, err)
		for id := 2; id <= 5; id++ {
			_, err := saveAndRetain(id)
			require.NoError(t, err)
		}
		expect(3, 1, 4, 5)
		release()

		mend := spoil(t, objects.Join(location, "00000005.manifest"), flip)
		_, err = saveAndRetain(6)
		require.ErrorIs(t, err, checkpoint.ErrDamaged)
		mend()
		expect(4, 5, 6)
		require.NoError(t, j.storage.Retain(2))
		expect(2, 5, 6)
	})
}

func TestDamagedAndNewerFilesAreRefusedByName(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, location string) {
		j := start(t, location, &checkpoint.Manifest{})
		j.set(0, 1)
		m, _ := j.save(1)
		reader, path := checkpoint.NewStorage(t.Context(), vfs.Default, location), stored(location, m.Files[0])
		spoil(t, path, flip)
		require.ErrorContains(t, reader.Restore(m, t.TempDir()), path+" is damaged")
		require.ErrorContains(t, j.storage.Verify(1), path+" is damaged")
		require.NoError(t, objects.Delete(t.Context(), path))
		require.ErrorIs(t, reader.Restore(m, t.TempDir()), checkpoint.ErrDamaged)

		m, _ = j.save(2)
		require.NoError(t, reader.Restore(m, t.TempDir()), "what went missing is stored again")

		path = objects.Join(location, "00000002.manifest")
		spoil(t, path, func(content []byte) []byte {
			return bytes.Replace(content, []byte("featurepipe 1 "), []byte("featurepipe 2 "), 1)
		})
		_, err := reader.Newest()
		require.ErrorContains(t, err, path+" has format version 2")
		require.NotErrorIs(t, err, checkpoint.ErrDamaged)
		require.NoError(t, objects.Delete(t.Context(), path))
		_, err = reader.Newest()
		require.ErrorContains(t, err, path+" is missing")
	})
}

func TestEveryFlippedBitInADocumentIsDamage(t *testing.T) {
	dir := t.TempDir()
	storage, path := checkpoint.NewStorage(t.Context(), vfs.Default, dir), filepath.Join(dir, "erased")
	var keys []int
	require.NoError(t, storage.ReadDocument("erased", &keys))
	require.NoError(t, storage.WriteDocument("erased", []int{42}))
	require.NoError(t, storage.ReadDocument("erased", &keys))
	require.Equal(t, []int{42}, keys)
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	for bit := range 8 * len(whole) {
		content := bytes.Clone(whole)
		content[bit/8] ^= 1 << (bit % 8)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		require.ErrorIs(t, storage.ReadDocument("erased", &keys), checkpoint.ErrDamaged, "bit %d", bit)
	}
}

func TestAProcessThatWasReplacedChangesNothing(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, location string) {
		old := start(t, location, &checkpoint.Manifest{})
		old.save(1)
		m, _ := old.save(2)
		start(t, location, m)
		before := list(t, location)
		_, err := old.trySave(&checkpoint.Manifest{ID: 3})
		for _, err := range []error{err, old.storage.Retain(1), old.storage.RecordFinal(2), old.storage.WriteDocument("erased", 1), old.storage.SetAside(2)} {
			require.ErrorIs(t, err, checkpoint.ErrSuperseded)
		}
		require.Equal(t, before, list(t, location))
	})
}

func TestAnIntactDiskSparesTheDownload(t *testing.T) {
	data, location := t.TempDir(), testservers.S3(t)
	j := startIn(t, data, location, &checkpoint.Manifest{})
	j.set(0, 10)
	m, _ := j.save(1)
	mend := spoil(t, stored(location, m.Files[0]), flip) // A download would notice.
	require.EqualValues(t, 7, *startIn(t, data, "", m).table.Get(key(7)))
	mend()

	spoil(t, stored(filepath.Join(data, "checkpoints-cache"), m.Files[0]), flip)
	j = startIn(t, data, "", m)
	require.EqualValues(t, 7, *j.table.Get(key(7)))
	m, _ = j.save(2)
	spoil(t, stored(location, m.Files[0]), flip)
	require.EqualValues(t, 7, *startIn(t, data, "", m).table.Get(key(7)), "the cache was mended")
}

func TestASavepointStandsAlone(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, root string) {
		location, path := objects.Join(root, "checkpoints"), objects.Join(root, "saved")
		j := start(t, location, &checkpoint.Manifest{})
		j.set(0, 5000)
		m := &checkpoint.Manifest{
			ID: 1, Commits: []checkpoint.Commit{{Sink: "out"}},
			Notes: map[string][][]byte{"outbox of view user": {{1}}, "progress of in": {{2}}},
		}
		_, err := j.trySave(m)
		require.NoError(t, err)
		require.NoError(t, j.storage.ExportNewest(t.Context(), path+"-crashed"))
		crashed, err := checkpoint.OpenSavepoint(t.Context(), path+"-crashed")
		require.NoError(t, err)
		require.Equal(t, m.Commits, crashed.Commits)

		require.NoError(t, j.storage.RecordFinal(1))
		require.NoError(t, j.storage.ExportNewest(t.Context(), path))
		require.ErrorContains(t, j.storage.ExportNewest(t.Context(), path), "is not empty")
		require.ErrorContains(t, j.storage.ExportNewest(t.Context(), objects.Join(location, "saved")), "which the job cleans up")
		for _, file := range list(t, location) {
			require.NoError(t, objects.Delete(t.Context(), file))
		}

		savepoint, err := checkpoint.OpenSavepoint(t.Context(), path)
		require.NoError(t, err)
		require.Empty(t, savepoint.Commits)
		require.Equal(t, map[string][][]byte{"progress of in": {{2}}}, savepoint.Notes)
		require.Equal(t, m.Identity(), savepoint.Identity())
		restored := &job{t: t, db: openDB(t, t.TempDir(), &savepoint.Manifest)}
		require.NoError(t, savepoint.Import(restored.db))
		restored.declare()
		for n := range 5000 {
			require.EqualValues(t, n, *restored.table.Get(key(n)))
		}

		part := objects.Join(path, savepoint.Parts[0].Name)
		for _, change := range []func([]byte) []byte{flip, func(b []byte) []byte { return b[:len(b)/2] }, func(b []byte) []byte { return append(b, 0) }} {
			mend := spoil(t, part, change)
			require.ErrorContains(t, savepoint.Verify(), part+" is damaged")
			require.ErrorContains(t, savepoint.Import(openDB(t, t.TempDir(), &savepoint.Manifest)), part+" is damaged")
			mend()
		}
		require.NoError(t, savepoint.Verify())
	})
}

func TestAFailedExportLeavesItsPathEmpty(t *testing.T) {
	location, path := t.TempDir(), t.TempDir()
	j := start(t, location, &checkpoint.Manifest{})
	j.set(0, 50_000)
	m, _ := j.save(1)
	spoil(t, stored(location, m.Files[0]), flip)
	require.Error(t, j.storage.ExportNewest(t.Context(), path))
	require.Empty(t, list(t, path))
}
