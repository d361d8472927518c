package state

import (
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A workFS hides from Pebble that a write to its directory failed, as on a full disk.
// Pebble would panic on its own goroutines if that was to its manifest, and else retry
// for ever while writers wait. The database is lost instead: it is only fit to be closed.
type workFS struct {
	vfs.FS
	dir     string
	onError func(error)
	lost    atomic.Pointer[error]
}

// failure returns the first error that was hidden.
func (fs *workFS) failure() error {
	if err := fs.lost.Load(); err != nil {
		return *err
	}
	return nil
}

func (fs *workFS) hide(err error) error {
	if err != nil {
		fs.onError(err) // before any of its consequences
		fs.lost.CompareAndSwap(nil, new(err))
	}
	return nil
}

// holds is false for the files of a copy, which may fail by itself.
func (fs *workFS) holds(name string) bool { return fs.PathDir(name) == fs.PathJoin(fs.dir) }

func (fs *workFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	if !fs.holds(name) {
		return file, err
	} else if err != nil {
		_ = fs.hide(err)
		file = vfs.NewMemFile(nil)
	}
	return workFile{file, fs}, nil
}

// Rename and List are the last steps of opening. If one fails, Pebble still starts
// compactions, which panic.
func (fs *workFS) Rename(from, to string) error {
	err := fs.FS.Rename(from, to)
	if fs.holds(to) {
		return fs.hide(err)
	}
	return err
}

func (fs *workFS) List(dir string) ([]string, error) {
	names, err := fs.FS.List(dir)
	if dir == fs.dir {
		return names, fs.hide(err)
	}
	return names, err
}

// OpenDir leaves out the syncs, at whose failure Pebble panics too. After a crash
// neither the database nor a copy of it is read where it lies.
func (fs *workFS) OpenDir(name string) (vfs.File, error) {
	dir, err := fs.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return unsyncedDir{dir}, nil
}

type unsyncedDir struct{ vfs.File }

func (unsyncedDir) Sync() error { return nil }

type workFile struct {
	vfs.File
	fs *workFS
}

func (f workFile) Write(p []byte) (int, error) {
	if f.fs.failure() != nil {
		return len(p), nil
	}
	_, err := f.File.Write(p)
	return len(p), f.fs.hide(err)
}

func (f workFile) Sync() error     { return f.fs.hide(f.File.Sync()) }
func (f workFile) SyncData() error { return f.fs.hide(f.File.SyncData()) }
func (f workFile) Close() error    { return f.fs.hide(f.File.Close()) }

func (f workFile) SyncTo(length int64) (fullSync bool, err error) {
	fullSync, err = f.File.SyncTo(length)
	return fullSync, f.fs.hide(err)
}
