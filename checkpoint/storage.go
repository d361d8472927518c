package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/internal/objects"
)

// A Storage is a directory, or a prefix on S3, of manifests and the files that they
// share. It has one writer, and may have readers in other processes.
type Storage struct {
	fs       vfs.FS
	location string
	place    place
	// data is the job's data directory, if it is known. On S3, cache is within it, and
	// has links to the stored files.
	data  string
	cache place

	// run is this process's record, once it has written one.
	run *Run
	// known lists the stored files of the database that is being checkpointed. It
	// never changes a table file, so one that is known is not read again.
	known map[string]File
	// spoilt has the hashes of the files that the cache could not supply.
	spoilt sync.Map
}

// Within a data directory.
const defaultName, locationName, cacheName = "checkpoints", "checkpoints-location", "checkpoints-cache"

// Within a storage.
const runName, filesDir, manifestSuffix, damagedSuffix = "run", "files", ".manifest", ".damaged"

// NewStorage names the storage at a directory of fs, or at s3://bucket/prefix. It
// touches nothing. The context covers all its use of S3.
func NewStorage(ctx context.Context, fs vfs.FS, location string) *Storage {
	if objects.IsRemote(location) {
		location = strings.TrimSuffix(location, "/")
		return &Storage{fs: fs, location: location, place: prefix{ctx, location, fs}}
	}
	return &Storage{fs: fs, location: location, place: directory{fs, location}}
}

// Open returns the storage of a data directory, and writes nothing. Without a location
// it is the one that the directory's job last used, or else lies within the directory.
func Open(ctx context.Context, fs vfs.FS, dataDir, location string) (*Storage, error) {
	if location == "" {
		text, err := readAll(directory{fs, dataDir}, locationName)
		if unlessGone(err) != nil {
			return nil, err
		} else if location = strings.TrimSpace(string(text)); location == "" {
			location = fs.PathJoin(dataDir, defaultName)
		}
	}
	s := NewStorage(ctx, fs, location)
	if s.data = dataDir; s.Remote() {
		s.cache = directory{fs, fs.PathJoin(dataDir, cacheName)}
	}
	return s, nil
}

// Location is the storage's directory or prefix.
func (s *Storage) Location() string { return s.location }

// Remote reports whether that is on S3.
func (s *Storage) Remote() bool { return objects.IsRemote(s.location) }

// Absolute names a directory or prefix in a way that does not depend on the working directory.
func Absolute(path string) string {
	if absolute, err := filepath.Abs(path); err == nil && !objects.IsRemote(path) {
		return absolute
	}
	return strings.TrimSuffix(path, "/")
}

// elsewhere reports whether the storage is not the one within its data directory.
func (s *Storage) elsewhere() bool {
	return s.data != "" && Absolute(s.location) != Absolute(s.fs.PathJoin(s.data, defaultName))
}

// leaveLocation lets [Open] find the storage.
func (s *Storage) leaveLocation() error {
	data := directory{s.fs, s.data}
	if s.elsewhere() {
		return data.write(locationName, strings.NewReader(Absolute(s.location)+"\n"))
	} else if s.data != "" {
		return data.remove(locationName)
	}
	return nil
}

func numbered(id int64, suffix string) string { return fmt.Sprintf("%08d%s", id, suffix) }

// numbers returns, in order, the numbers that start the names with a suffix.
func numbers(files map[string]int64, suffix string) (ids []int64) {
	for name := range files {
		number, matches := strings.CutSuffix(name, suffix)
		if id, err := strconv.ParseInt(number, 10, 64); matches && err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// IDs lists the checkpoints, oldest first.
func (s *Storage) IDs() ([]int64, error) {
	files, err := s.place.list("")
	return numbers(files, manifestSuffix), err
}

// A Survey is what a storage holds.
type Survey struct {
	// Last is the record of the last process. If RunDamage is set, it is a crashed one's.
	Last      Run
	RunDamage error
	// IDs are oldest first, and include the newest even if its manifest is missing.
	IDs []int64
	// Highest is the greatest id that was used.
	Highest int64
}

// Survey looks at the storage, but at none of its checkpoints.
func (s *Storage) Survey() (v Survey, err error) {
	if v.Last, err = s.LastRun(); errors.Is(err, ErrDamaged) {
		v.Last, v.RunDamage = Run{Final: NotFinal}, err
	} else if err != nil {
		return v, err
	}
	files, err := s.place.list("")
	if _, isSavepoint := files[savepointName]; isSavepoint {
		return v, fmt.Errorf("%s is a savepoint, and no place for checkpoints: start from it with --from (Config.From)", s.location)
	}
	v.IDs = numbers(files, manifestSuffix)
	if v.Last.Newest > slices.Max(append(v.IDs, 0)) {
		v.IDs = append(v.IDs, v.Last.Newest)
	}
	v.Highest = slices.Max(slices.Concat(v.IDs, numbers(files, damagedSuffix), []int64{0}))
	return v, err
}

// Newest returns the last checkpoint's manifest, or nil if there is none.
func (s *Storage) Newest() (*Manifest, error) {
	v, err := s.Survey()
	if err != nil || len(v.IDs) == 0 {
		return nil, err
	}
	return s.Read(v.IDs[len(v.IDs)-1])
}

// Read returns a checkpoint's manifest.
func (s *Storage) Read(id int64) (*Manifest, error) {
	m, name := new(Manifest), numbered(id, manifestSuffix)
	if err := readDocument(s.place, name, m); err != nil {
		return nil, needed(s.place.path(name), err)
	}
	return m, m.check(s.place.path(name))
}

// SetAside takes a damaged checkpoint out of use. Its manifest stays, under another name.
func (s *Storage) SetAside(id int64) error {
	text, err := readAll(s.place, numbered(id, manifestSuffix))
	if err = errors.Join(unlessGone(err), s.fence()); err != nil {
		return err
	}
	if err := s.place.write(numbered(id, damagedSuffix), strings.NewReader(string(text))); err != nil {
		return err
	}
	return s.place.remove(numbered(id, manifestSuffix))
}

// LastRun returns the record of the last process, which is zero if there was none.
func (s *Storage) LastRun() (run Run, err error) {
	err = s.ReadDocument(runName, &run)
	return run, err
}

// ErrSuperseded is a write to a storage that a newer process has taken over.
var ErrSuperseded = errors.New("a newer process has taken over, so this one stops")

// Claim makes this process the storage's writer, unless a newer one is.
func (s *Storage) Claim(run Run) error {
	s.run = &run
	if err := s.WriteDocument(runName, run); err != nil {
		return err
	}
	return s.leaveLocation()
}

// RecordFinal sets [Run.Final] in the record of a process that has claimed the storage.
func (s *Storage) RecordFinal(id int64) error {
	s.run.Final = id
	return s.WriteDocument(runName, s.run)
}

// fence stands in for the lock that two machines do not share.
func (s *Storage) fence() error {
	if s.run == nil {
		return nil
	}
	last, err := s.LastRun()
	if errors.Is(err, ErrDamaged) { // The next write mends it.
		return nil
	} else if err == nil && last.Supersedes(*s.run) {
		return fmt.Errorf("%s: %w", s.location, ErrSuperseded)
	}
	return err
}

// ReadDocument reads a side document, and leaves value alone if there is none. Side
// documents lie outside the checkpoints, and do not go back with them.
func (s *Storage) ReadDocument(name string, value any) error {
	if err := readDocument(s.place, name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// WriteDocument replaces a side document, durably and atomically, with a value as JSON.
// Its name is a word, such as "erased".
func (s *Storage) WriteDocument(name string, value any) error {
	if err := s.fence(); err != nil {
		return err
	}
	return writeDocument(s.place, name, value)
}
