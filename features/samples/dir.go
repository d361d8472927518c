package samples

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// Whoever changes a file holds the directory's lock, and keeps no file open without it.
// So a file can be replaced or deleted between two writes of any process.
func locked(ctx context.Context, dir string, change func() error) error {
	lock := flock.New(filepath.Join(dir, ".lock"), flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	return errors.Join(change(), lock.Unlock())
}

// list returns the paths of the files of samples, oldest first.
func list(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if ours, _ := filepath.Match("samples-*.jsonl", entry.Name()); ours {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// An appender adds lines to a file of its own, and starts another when that is full.
type appender struct {
	dir, path string
	limit     int64 // of the directory
}

func (a *appender) fileSize() int { return int(min(a.limit/16, 16<<20)) }

func (a *appender) append(ctx context.Context, lines []byte) error {
	return locked(ctx, a.dir, func() error {
		var size int64
		if info, err := os.Stat(a.path); err == nil && int(info.Size())+len(lines) <= a.fileSize() {
			size = info.Size()
		} else {
			a.path = filepath.Join(a.dir, fmt.Sprintf("samples-%s-%.8s.jsonl", time.Now().UTC().Format("20060102T150405.000000"), rand.Text()))
			if err := a.makeRoom(); err != nil {
				return err
			}
		}
		file, err := os.OpenFile(a.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if _, err = file.Write(lines); err != nil { // A full disk must leave no half line to append to.
			err = errors.Join(err, file.Truncate(size))
		}
		return errors.Join(err, file.Close())
	})
}

// makeRoom deletes the oldest files until one more fits.
func (a *appender) makeRoom() error {
	paths, err := list(a.dir)
	if err != nil {
		return err
	}
	used := int64(a.fileSize())
	for _, path := range slices.Backward(paths) {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if used += info.Size(); used > a.limit {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// Read yields the samples in a directory, and ends at the first error. It passes over
// a file's last line if that is cut off, by a crash or by a write in progress.
func Read(dir string) iter.Seq2[Sample, error] {
	return func(yield func(Sample, error) bool) {
		paths, err := list(dir)
		for more := true; more && err == nil && len(paths) > 0; paths = paths[1:] {
			err = scan(paths[0], func(s Sample, _ []byte) bool {
				more = yield(s, nil)
				return more
			})
		}
		if err != nil {
			yield(Sample{}, err)
		}
	}
}

// scan visits each sample of a file, with its whole line, until visit returns false.
func scan(path string, visit func(s Sample, line []byte) bool) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) { // A writer has made room.
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n') + 1; end > 0 {
			return end, data[:end], nil
		}
		return 0, nil, nil
	})
	number := 1
	for ; lines.Scan(); number++ {
		s, err := parseLine(bytes.TrimSpace(lines.Bytes()))
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		} else if !visit(s, lines.Bytes()) {
			return nil
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%s:%d: %w", path, number, err)
	}
	return nil
}

// Erase rewrites a directory without the samples that match, and counts them. Cut-off
// lines go too. It is safe beside live writers, but does not reach the samples that
// they have yet to write.
func Erase(ctx context.Context, dir string, matches func(Sample) bool) (erased int, err error) {
	paths, err := list(dir)
	for ; err == nil && len(paths) > 0; paths = paths[1:] {
		err = locked(ctx, dir, func() error {
			// What a crash left of an earlier rewrite may hold samples that match now.
			if err := os.RemoveAll(filepath.Join(dir, rewritten)); err != nil {
				return err
			}
			var kept []byte
			found := 0
			err := scan(paths[0], func(s Sample, line []byte) bool {
				if matches(s) {
					found++
				} else {
					kept = append(kept, line...)
				}
				return true
			})
			if err == nil {
				err = shrink(paths[0], kept)
			}
			if err == nil {
				erased += found
			}
			return err
		})
	}
	return erased, err
}

const rewritten = ".rewritten"

// shrink replaces a file, durably, with what is kept of it.
func shrink(path string, kept []byte) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == int64(len(kept)) {
		return nil
	}
	dir := filepath.Dir(path)
	next := filepath.Join(dir, rewritten)
	if err := errors.Join(os.WriteFile(next, kept, 0o600), flush(next)); err != nil {
		return errors.Join(err, os.Remove(next))
	} else if err := os.Rename(next, path); err != nil {
		return err
	}
	return flush(dir)
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
