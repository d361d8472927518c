package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/state"
)

// A Storage is a directory of manifests, and of the files that they share.
// It has one writer, and may have readers in other processes.
type Storage struct {
	fs  vfs.FS
	dir string
	// known lists the stored files of the database that is being checkpointed. It
	// never changes a table file, so one that is known is not read again.
	known map[string]File
}

// NewStorage names a storage. It touches nothing.
func NewStorage(fs vfs.FS, dir string) *Storage { return &Storage{fs: fs, dir: dir} }

const manifestSuffix = ".manifest"

func (s *Storage) manifestPath(id int64) string {
	return s.fs.PathJoin(s.dir, fmt.Sprintf("%08d%s", id, manifestSuffix))
}

func (s *Storage) filesDir() string       { return s.fs.PathJoin(s.dir, "files") }
func (s *Storage) filePath(f File) string { return s.fs.PathJoin(s.filesDir(), f.Hash) }
func (s *Storage) runPath() string        { return s.fs.PathJoin(s.dir, "run") }

func immutable(name string) bool { return strings.HasSuffix(name, ".sst") }

// IDs lists the checkpoints, oldest first.
func (s *Storage) IDs() ([]int64, error) {
	names, err := s.fs.List(s.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var ids []int64
	for _, name := range names {
		number, isManifest := strings.CutSuffix(name, manifestSuffix)
		if id, err := strconv.ParseInt(number, 10, 64); isManifest && err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// Newest returns the last checkpoint's manifest, or nil if there is none.
func (s *Storage) Newest() (*Manifest, error) {
	ids, err := s.IDs()
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	return s.read(ids[len(ids)-1])
}

func (s *Storage) read(id int64) (*Manifest, error) {
	m := new(Manifest)
	if err := readDocument(s.fs, s.manifestPath(id), m); err != nil {
		return nil, err
	}
	if m.KeyGroups != state.Groups {
		return nil, fmt.Errorf("%s has %d key groups, and this release needs %d", s.manifestPath(id), m.KeyGroups, state.Groups)
	}
	return m, nil
}

// LastRun returns the record of the last process, which is zero if there was none.
func (s *Storage) LastRun() (run Run, err error) {
	if err = readDocument(s.fs, s.runPath(), &run); errors.Is(err, os.ErrNotExist) {
		return run, nil
	}
	return run, err
}

// RecordRun replaces that record. A process calls it before it saves a checkpoint.
func (s *Storage) RecordRun(run Run) error {
	if err := s.fs.MkdirAll(s.filesDir(), 0o700); err != nil {
		return err
	}
	return errors.Join(writeDocument(s.fs, s.runPath(), run), SyncDir(s.fs, s.fs.PathDir(s.dir)))
}

// Save stores those files of the database in dir that are not stored yet, and
// then the manifest, which it completes. It returns how many bytes it added.
func (s *Storage) Save(m *Manifest, dir string) (added int64, err error) {
	names, err := s.fs.List(dir)
	if err != nil {
		return 0, err
	}
	slices.Sort(names)
	m.KeyGroups = state.Groups
	for _, name := range names {
		file, known := s.known[name]
		if !known {
			if file, err = s.store(dir, name); err != nil {
				return 0, err
			}
			added += file.Size
		}
		m.Files = append(m.Files, file)
	}
	if err := SyncDir(s.fs, s.filesDir()); err != nil {
		return 0, err
	}
	if err := writeDocument(s.fs, s.manifestPath(m.ID), m); err != nil {
		return 0, err
	}
	s.remember(m)
	return added, nil
}

func (s *Storage) remember(m *Manifest) {
	s.known = map[string]File{}
	for _, file := range m.Files {
		if immutable(file.Name) {
			s.known[file.Name] = file
		}
	}
}

func (s *Storage) store(dir, name string) (File, error) {
	source := s.fs.PathJoin(dir, name)
	file, err := s.describe(source)
	if err != nil {
		return file, err
	}
	file.Name = name
	staged := s.filePath(file) + partial
	_ = s.fs.Remove(staged) // left by a failed attempt, if it exists at all
	if err := vfs.LinkOrCopy(s.fs, source, staged); err != nil {
		return file, err
	}
	return file, s.fs.Rename(staged, s.filePath(file))
}

func (s *Storage) describe(path string) (File, error) {
	content, err := s.fs.Open(path)
	if err != nil {
		return File{}, err
	}
	defer content.Close()
	hash := sha256.New()
	size, err := io.CopyBuffer(hash, struct{ io.Reader }{content}, make([]byte, 256<<10))
	return File{Hash: hex.EncodeToString(hash.Sum(nil)), Size: size}, err
}

// Restore verifies a checkpoint and lays its database out in dir, which is the
// one that later calls of Save take their files from.
func (s *Storage) Restore(m *Manifest, dir string) error {
	if err := s.fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, file := range m.Files {
		place := vfs.Copy
		if immutable(file.Name) {
			place = vfs.LinkOrCopy
		}
		err := s.verify(file)
		if err == nil {
			err = place(s.fs, s.filePath(file), s.fs.PathJoin(dir, file.Name))
		}
		if err != nil {
			return fmt.Errorf("restore checkpoint %d: %w", m.ID, err)
		}
	}
	s.remember(m)
	return nil
}

func (s *Storage) verify(file File) error {
	actual, err := s.describe(s.filePath(file))
	if err == nil && actual.Hash != file.Hash {
		return damaged(s.filePath(file))
	}
	return err
}

// Retain deletes all but the newest checkpoints, and the files that none of them needs.
func (s *Storage) Retain(count int) error {
	ids, err := s.IDs()
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for i, id := range ids {
		if i < len(ids)-count {
			if err := s.fs.Remove(s.manifestPath(id)); err != nil {
				return err
			}
			continue
		}
		m, err := s.read(id)
		if err != nil {
			return err
		}
		for _, file := range m.Files {
			needed[file.Hash] = true
		}
	}
	names, err := s.fs.List(s.filesDir())
	if err = errors.Join(err, SyncDir(s.fs, s.dir)); err != nil {
		return err
	}
	for _, name := range names {
		if !needed[name] {
			err = errors.Join(err, s.fs.Remove(s.fs.PathJoin(s.filesDir(), name)))
		}
	}
	return err
}

// ReadDocument reads a side document, and leaves value alone if there is none. Side
// documents lie outside the checkpoints, and do not go back with them.
func (s *Storage) ReadDocument(name string, value any) error {
	if err := readDocument(s.fs, s.fs.PathJoin(s.dir, name), value); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// WriteDocument replaces a side document, durably and atomically, with a value as JSON.
// Its name is a word, such as "erased".
func (s *Storage) WriteDocument(name string, value any) error {
	if err := s.fs.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return writeDocument(s.fs, s.fs.PathJoin(s.dir, name), value)
}
