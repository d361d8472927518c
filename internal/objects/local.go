package objects

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

type local struct{}

func (local) list(_ context.Context, dir string) (files []Info, err error) {
	// The separator makes the walk follow a link to the directory itself.
	err = filepath.WalkDir(filepath.Clean(dir)+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var info fs.FileInfo
			if info, err = os.Stat(path); err == nil && info.Mode().IsRegular() {
				files = append(files, Info{path, info.Size()})
			}
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return nil
		}
		return err
	})
	return files, err
}

func (local) delete(_ context.Context, path string) error { return os.Remove(path) }

func (local) open(_ context.Context, path string) (content, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	} else if !info.Mode().IsRegular() {
		return nil, 0, &fs.PathError{Op: "open", Path: path, Err: errors.New("it is a directory, pipe or device: name a file")}
	}
	c := &localContent{path: path, seen: info}
	_, err = c.acquire()
	return c, info.Size(), err
}

type localContent struct {
	path string
	seen fs.FileInfo

	mu   sync.Mutex
	file *os.File
}

func (c *localContent) acquire() (_ *os.File, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file == nil {
		c.file, err = os.Open(c.path)
	}
	return c.file, err
}

func (c *localContent) ReadAt(p []byte, offset int64) (int, error) {
	file, err := c.acquire()
	if err != nil {
		return 0, err
	}
	n, err := file.ReadAt(p, offset)
	if err != nil && err != io.EOF {
		return n, err
	}
	now, statErr := file.Stat()
	if statErr != nil {
		return 0, statErr
	} else if !os.SameFile(now, c.seen) || now.Size() != c.seen.Size() || !now.ModTime().Equal(c.seen.ModTime()) {
		return 0, &fs.PathError{Op: "read", Path: c.path, Err: ErrChanged}
	}
	return n, err
}

func (c *localContent) Close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file != nil {
		err, c.file = c.file.Close(), nil
	}
	return err
}

func (local) create(ctx context.Context, path string) (draft, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.New("it is a directory, pipe or device: name a file")}
	}
	dir := filepath.Dir(path)
	if err := makeDirectory(dir); err != nil {
		return nil, err
	}
	// Unlike os.CreateTemp, this leaves the permissions to the umask.
	file, err := os.OpenFile(filepath.Join(dir, "."+rand.Text()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	return &localDraft{ctx, file, path}, nil
}

// makeDirectory is os.MkdirAll, with each new directory durable in its parent.
func makeDirectory(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDirectory(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDirectory(parent)
}

func syncDirectory(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type localDraft struct {
	ctx  context.Context
	file *os.File
	path string
}

func (d *localDraft) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	if err != nil {
		err = &fs.PathError{Op: "write", Path: d.path, Err: errors.Unwrap(err)}
	}
	return n, err
}

func (d *localDraft) commit() error {
	if err := errors.Join(d.file.Sync(), d.file.Close(), d.ctx.Err()); err != nil {
		return &fs.PathError{Op: "write", Path: d.path, Err: err}
	}
	if err := os.Rename(d.file.Name(), d.path); err != nil {
		return err
	}
	return syncDirectory(filepath.Dir(d.path))
}

func (d *localDraft) discard() {
	_ = d.file.Close() // commit may have closed it
	_ = os.Remove(d.file.Name())
}
