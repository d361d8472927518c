package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/internal/objects"
)

// A place holds files, whose names may start with a directory and a slash.
type place interface {
	path(name string) string
	// list returns the sizes of the files directly in a directory, which may be "" or missing.
	list(dir string) (map[string]int64, error)
	open(name string) (content, error)
	// write replaces a file, durably and atomically.
	write(name string, from io.Reader) error
	// put is write for a local file that never changes. It is durable after sync.
	put(name, source string) error
	remove(name string) error
	sync(dir string) error
}

type content interface {
	io.ReadCloser
	io.ReaderAt
	Size() int64
}

// A directory is a place on a file system. It stores files as hard links where it can.
type directory struct {
	fs  vfs.FS
	dir string
}

func (d directory) path(name string) string { return d.fs.PathJoin(d.dir, name) }

func (d directory) list(dir string) (map[string]int64, error) {
	names, err := d.fs.List(d.path(dir))
	sizes := map[string]int64{}
	for _, name := range names {
		if info, err := d.fs.Stat(d.path(path.Join(dir, name))); err == nil && !info.IsDir() {
			sizes[name] = info.Size()
		} else if unlessGone(err) != nil {
			return nil, err
		}
	}
	return sizes, unlessGone(err)
}

func (d directory) open(name string) (content, error) {
	file, err := d.fs.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		*io.SectionReader
		io.Closer
	}{io.NewSectionReader(file, 0, info.Size()), file}, nil
}

// partial ends the name of a file that is being written.
const partial = ".partial"

func (d directory) write(name string, from io.Reader) error {
	target := d.path(name)
	if err := d.makeDir(d.fs.PathDir(target)); err != nil {
		return err
	}
	file, err := d.fs.Create(target+partial, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := d.fs.Rename(target+partial, target); err != nil {
		return err
	}
	return SyncDir(d.fs, d.fs.PathDir(target))
}

func (d directory) put(name, source string) error {
	target := d.path(name)
	if err := d.makeDir(d.fs.PathDir(target)); err != nil {
		return err
	}
	staged := target + "." + d.fs.PathBase(source) + partial
	_ = d.fs.Remove(staged) // left by a failed attempt, if it exists at all
	if err := vfs.LinkOrCopy(d.fs, source, staged); err != nil {
		return err
	}
	return d.fs.Rename(staged, target)
}

// makeDir makes each new directory durable in its parent.
func (d directory) makeDir(dir string) error {
	parent := d.fs.PathDir(dir)
	if _, err := d.fs.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := d.makeDir(parent); err != nil {
		return err
	}
	if err := d.fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(d.fs, parent)
}

func (d directory) remove(name string) error { return unlessGone(d.fs.Remove(d.path(name))) }
func (d directory) sync(dir string) error    { return unlessGone(SyncDir(d.fs, d.path(dir))) }

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SyncDir makes the creation, renaming and removal of a directory's files durable.
func SyncDir(fs vfs.FS, dir string) error {
	file, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// A prefix is a place on S3 or, for a savepoint, wherever package objects reaches.
type prefix struct {
	ctx   context.Context
	root  string
	local vfs.FS // has the sources of put
}

func (p prefix) path(name string) string { return objects.Join(p.root, name) }

func (p prefix) list(dir string) (map[string]int64, error) {
	within := strings.TrimSuffix(p.path(dir), "/") + "/"
	files, err := objects.List(p.ctx, within)
	sizes := map[string]int64{}
	for _, file := range files {
		if name := strings.TrimPrefix(file.Path, within); !strings.Contains(name, "/") {
			sizes[name] = file.Size
		}
	}
	return sizes, err
}

func (p prefix) open(name string) (content, error) { return objects.Open(p.ctx, p.path(name)) }

func (p prefix) write(name string, from io.Reader) error {
	w, err := objects.Create(p.ctx, p.path(name))
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := io.Copy(w, from); err != nil {
		return err
	}
	return w.Commit()
}

func (p prefix) put(name, source string) error { return copyIn(p, name, p.local, source) }
func (p prefix) remove(name string) error      { return objects.Delete(p.ctx, p.path(name)) }
func (prefix) sync(string) error               { return nil }

func copyIn(to place, name string, from vfs.FS, source string) error {
	file, err := from.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	return to.write(name, file)
}

// readSize suits a place, since on S3 each read is a request.
func readSize(p place, fileSize int64) int {
	if objects.IsRemote(p.path("")) {
		return int(min(fileSize+1, 8<<20))
	}
	return 256 << 10
}

// readInto copies a file that must be there.
func readInto(to io.Writer, p place, name string) (size int64, err error) {
	file, err := p.open(name)
	if err != nil {
		return 0, needed(p.path(name), err)
	}
	defer file.Close()
	return io.CopyBuffer(struct{ io.Writer }{to}, file, make([]byte, readSize(p, file.Size())))
}
