package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/state"
)

func (f File) stored() string { return filesDir + "/" + f.Hash }

func immutable(name string) bool { return strings.HasSuffix(name, ".sst") }

// largestSmallFile keeps Pebble's notes and markers in the manifest. As files they would
// cost a request each, and be shared by all checkpoints.
const largestSmallFile = 64 << 10

// inParallel runs work for each index below count. Each upload holds two parts in memory.
func inParallel(count int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(min(max(runtime.GOMAXPROCS(0), 4), 8))
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}

// Save stores those files of the database in dir that are not stored yet, and then the
// manifest, which it completes. It follows [Storage.Claim], and returns how many bytes it added.
func (s *Storage) Save(m *Manifest, dir string) (added int64, err error) {
	cut := directory{s.fs, dir}
	sizes, err := cut.list("")
	if err != nil {
		return 0, err
	}
	stored, err := s.place.list(filesDir)
	if err != nil {
		return 0, err
	}
	m.KeyGroups, m.Files, m.SmallFiles = state.Groups, nil, map[string][]byte{}
	var lacking []int
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if !immutable(name) && sizes[name] <= largestSmallFile {
			if m.SmallFiles[name], err = readAll(cut, name); err != nil {
				return 0, err
			}
		} else if file, known := s.known[name]; known && stored[file.Hash] == file.Size {
			m.Files = append(m.Files, file)
			continue
		} else {
			lacking, m.Files = append(lacking, len(m.Files)), append(m.Files, File{Name: name})
		}
		added += sizes[name]
	}
	if err := inParallel(len(lacking), func(i int) error { return s.store(cut, &m.Files[lacking[i]]) }); err != nil {
		return 0, err
	}
	if err := s.place.sync(filesDir); err != nil {
		return 0, err
	}
	if err := s.WriteDocument(numbered(m.ID, manifestSuffix), m); err != nil {
		return 0, err
	}
	s.remember(m)
	s.fillCache(m, cut)
	s.run.Lineage, s.run.Newest, s.run.Base = m.Lineage, m.ID, m.Base
	return added, s.WriteDocument(runName, s.run)
}

// store replaces whatever has the same name, which may be damaged.
func (s *Storage) store(cut directory, file *File) (err error) {
	if *file, err = describe(cut, file.Name, file.Name); err != nil {
		return err
	} else if was, known := s.known[file.Name]; known && was != *file {
		return damaged(cut.path(file.Name)) // It may be a link to the stored one.
	}
	return s.place.put(file.stored(), cut.path(file.Name))
}

func (s *Storage) remember(m *Manifest) {
	s.known = map[string]File{}
	for _, file := range m.Files {
		if immutable(file.Name) {
			s.known[file.Name] = file
		}
	}
}

// fillCache may fail, at the price of a download.
func (s *Storage) fillCache(m *Manifest, cut directory) {
	if s.cache == nil {
		return
	}
	cached, _ := s.cache.list(filesDir)
	for _, file := range m.Files {
		if _, spoilt := s.spoilt.LoadAndDelete(file.Hash); spoilt || cached[file.Hash] != file.Size {
			_ = s.cache.put(file.stored(), cut.path(file.Name))
		}
	}
}

// yielding lets tasks run between two blocks of a hash, rather than once in 10 ms.
type yielding struct{}

func (yielding) Write(block []byte) (int, error) {
	runtime.Gosched()
	return len(block), nil
}

func describe(p place, stored, name string) (File, error) {
	hash, quick := sha256.New(), xxh3.New()
	size, err := readInto(io.MultiWriter(hash, quick, yielding{}), p, stored)
	return File{Name: name, Hash: hex.EncodeToString(hash.Sum(nil)), Size: size, Quick: quick.Sum64()}, err
}

// check reads a stored file, and passes its bytes on.
func check(p place, file File, to io.Writer) error {
	quick := xxh3.New()
	size, err := readInto(io.MultiWriter(quick, to), p, file.stored())
	if err == nil && (size != file.Size || quick.Sum64() != file.Quick) {
		return damaged(p.path(file.stored()))
	}
	return err
}

// Restore verifies a checkpoint and lays its database out in dir, which is the
// one that later calls of Save take their files from.
func (s *Storage) Restore(m *Manifest, dir string) error {
	if err := s.fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	err := errors.Join(writeSmallFiles(m, s.fs, dir), inParallel(len(m.Files), func(i int) error {
		return s.fetch(m.Files[i], s.fs.PathJoin(dir, m.Files[i].Name))
	}))
	if err != nil {
		return fmt.Errorf("restore checkpoint %d: %w", m.ID, err)
	}
	s.remember(m)
	return nil
}

func (s *Storage) fetch(file File, target string) error {
	near := s.place
	if s.Remote() {
		near = s.cache
	}
	if near != nil && immutable(file.Name) {
		if err := check(near, file, io.Discard); err == nil {
			return vfs.LinkOrCopy(s.fs, near.path(file.stored()), target)
		} else if !s.Remote() {
			return err
		}
		s.spoilt.Store(file.Hash, nil)
	}
	return create(s.fs, target, func(w io.Writer) error { return check(s.place, file, w) })
}

func writeSmallFiles(m *Manifest, fs vfs.FS, dir string) (err error) {
	for name, content := range m.SmallFiles {
		err = errors.Join(err, create(fs, fs.PathJoin(dir, name), func(w io.Writer) error {
			_, err := w.Write(slices.Clone(content)) // A file of vfs may change what it is given.
			return err
		}))
	}
	return err
}

// create makes a working file, which need not outlast a crash.
func create(fs vfs.FS, path string, fill func(io.Writer) error) error {
	file, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// Verify checks every checksum of some checkpoints, where they are stored, and reports all that fail.
func (s *Storage) Verify(ids ...int64) (unreadable error) {
	unique := map[string]File{}
	for _, id := range ids {
		m, err := s.Read(id)
		if unreadable = errors.Join(unreadable, err); err == nil {
			for _, file := range m.Files {
				unique[file.Hash] = file
			}
		}
	}
	hashes := slices.Sorted(maps.Keys(unique))
	faults := make([]error, len(hashes))
	_ = inParallel(len(hashes), func(i int) error {
		file := unique[hashes[i]]
		actual, err := describe(s.place, file.stored(), file.Name)
		if faults[i] = err; err == nil && actual != file {
			faults[i] = damaged(s.place.path(file.stored()))
		}
		return nil
	})
	return errors.Join(append(faults, unreadable)...)
}

// Dead letters are copied to a storage that is not in the data directory, so that they outlast it.
const lettersDir = "dead-letters"

// KeepLetters copies a file of dead letters, whose name starts with a checkpoint's id.
func (s *Storage) KeepLetters(path string) error {
	if !s.elsewhere() {
		return nil
	} else if err := s.fence(); err != nil {
		return err
	}
	return unlessGone(copyIn(s.place, lettersDir+"/"+s.fs.PathBase(path), s.fs, path)) // Users may delete them.
}

// DropLetters deletes the copies that belong to later checkpoints than id.
func (s *Storage) DropLetters(id int64, suffix string) error {
	if !s.elsewhere() {
		return nil
	}
	files, err := s.place.list(lettersDir)
	if err = errors.Join(err, s.fence()); err != nil {
		return err
	}
	for _, later := range numbers(files, suffix) {
		if later > id {
			err = errors.Join(err, s.place.remove(lettersDir+"/"+numbered(later, suffix)))
		}
	}
	return errors.Join(err, s.place.sync(lettersDir))
}
