package files

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Values for [Output.Partition].
const (
	Daily  = "dt=2006-01-02"
	Hourly = "dt=2006-01-02/hour=15"
)

const (
	// stagingDir holds the files that are not committed. Readers skip its name.
	stagingDir   = ".in-progress"
	tokenVersion = 1
)

// Output says where a [Sink] puts its files. Only Dir is required.
type Output struct {
	// Dir is created if need be. Several jobs may share it.
	Dir string
	// Partition is a time layout, such as [Daily], which makes a subdirectory of each
	// record's event time in Zone: by default, UTC.
	Partition string
	Zone      *time.Location
	// MaxFileSize is the bytes at which a file is ended: by default, 128 MiB.
	MaxFileSize int64
	// MaxOpenFiles is how many partitions one task writes at once: by default, 64.
	MaxOpenFiles int
}

// Sink writes each record exactly once, to files that appear whole when a checkpoint
// completes. docs/files.md has the rules.
func Sink[T any](encoding Encoding[T], output Output) connector.Sink[T] {
	output.Zone = cmp.Or(output.Zone, time.UTC)
	output.MaxFileSize = cmp.Or(output.MaxFileSize, 128<<20)
	output.MaxOpenFiles = cmp.Or(output.MaxOpenFiles, 64)
	return &sink[T]{Encoding: encoding, Output: output}
}

type sink[T any] struct {
	Encoding[T]
	Output
	// prepared has the staged names that this process has yet to reveal. Only for
	// those can a lost file be told from one that was revealed and then moved away.
	prepared sync.Map
}

// A token lists the files of one task and checkpoint.
type token struct {
	Version int               `json:"v"`
	Dir     string            `json:"dir"`
	Files   map[string]string `json:"files"` // from staged names to paths within Dir
}

func (s *sink[T]) check() error {
	partition := time.Time{}.Format(s.Partition)
	switch {
	case s.Dir == "":
		return errors.New("no output: set Output.Dir")
	case s.MaxFileSize < 0 || s.MaxOpenFiles < 0:
		return errors.New("the limits Output.MaxFileSize and Output.MaxOpenFiles must not be negative")
	case s.Partition != "" && (partition == s.Partition || !filepath.IsLocal(partition) || slices.ContainsFunc(strings.Split(partition, "/"), hidden)):
		return fmt.Errorf("the partition %q is not a time layout that names visible subdirectories, such as %q", s.Partition, Daily)
	}
	_, err := s.NewEncoder(io.Discard)
	return err
}

func (s *sink[T]) Open(_ context.Context, task connector.Task) (connector.Writer[T], error) {
	if err := s.check(); err != nil {
		return nil, connector.Permanent(err)
	}
	dir, err := filepath.Abs(s.Dir)
	if err != nil {
		return nil, err
	}
	w := &writer[T]{
		sink: s, dir: dir, staging: filepath.Join(dir, stagingDir), task: task.Index, checkpoint: task.Checkpoint + 1,
		owner: fmt.Sprintf("%016x", xxhash.Sum64String(fmt.Sprintf("%q%q%q", task.Job, task.Operator, task.Lineage))),
		open:  map[string]*part[T]{}, ended: map[string]string{},
	}
	if err := makeDir(w.staging); err != nil {
		return nil, err
	}
	return w, w.removeLeftovers(task.Count)
}

// Commit looks in the directory of the run that prepared the files and in the present
// one, since either the setting or the directory itself may have moved in between.
func (s *sink[T]) Commit(_ context.Context, data []byte) error {
	var t token
	if err := json.Unmarshal(data, &t); err != nil || t.Version != tokenVersion {
		return refusal("its list of files is damaged, or from another kind of sink or a newer version of featurepipe")
	}
	dir, err := filepath.Abs(s.Dir)
	if err != nil {
		return err
	}
	for _, dir := range slices.Compact([]string{t.Dir, dir}) {
		if err := s.reveal(dir, t.Files); err != nil {
			return err
		}
	}
	return nil
}

func (s *sink[T]) reveal(dir string, files map[string]string) error {
	changed := map[string]bool{filepath.Join(dir, stagingDir): true}
	var lost error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		from, to := filepath.Join(dir, stagingDir, name), filepath.Join(dir, files[name])
		changed[filepath.Dir(to)] = true // also after a crash that came between rename and sync
		_, err := os.Lstat(from)
		if err == nil {
			err = errors.Join(makeDir(filepath.Dir(to)), os.Rename(from, to))
		} else if errors.Is(err, fs.ErrNotExist) {
			if _, due := s.prepared.Load(name); due {
				lost = refusal(from + " was deleted before it was committed, so its records are missing from the output")
			}
			err = nil
		}
		if err != nil {
			return err
		}
		s.prepared.Delete(name)
	}
	for path := range changed {
		if err := syncDir(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return lost
}

// makeDir is os.MkdirAll, made to outlast a power failure.
func makeDir(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	return syncDir(parent)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
