// Package objects reads and writes files that are local or at s3://bucket/key.
//
// S3 is set up by the usual AWS_* variables and profiles. In both places, a missing
// file is [fs.ErrNotExist], a forbidden one is [fs.ErrPermission], and errors name the path.
package objects

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// ErrChanged means that a file is no longer the one that was opened.
var ErrChanged = errors.New("the file changed while it was being read")

const scheme = "s3://"

// IsRemote reports whether path is on S3.
func IsRemote(path string) bool { return strings.HasPrefix(path, scheme) }

// Join is [filepath.Join] for either kind of path.
func Join(dir, name string) string {
	if IsRemote(dir) {
		return strings.TrimSuffix(dir, "/") + "/" + name
	}
	return filepath.Join(dir, name)
}

// A store is one kind of place for files.
type store interface {
	list(ctx context.Context, dir string) ([]Info, error)
	open(ctx context.Context, path string) (content, int64, error)
	create(ctx context.Context, path string) (draft, error)
	delete(ctx context.Context, path string) error
}

// A content is one version of a file. It can be read again after Close.
type content interface {
	io.ReaderAt
	io.Closer
}

// A draft is a file that nobody sees before commit.
type draft interface {
	io.Writer
	commit() error
	discard()
}

func storeOf(path string) store {
	if IsRemote(path) {
		return remote{}
	}
	return local{}
}

// Info describes a listed file.
type Info struct {
	Path string
	Size int64
}

// List returns the files under dir, to any depth, in order of path. A missing directory has none.
func List(ctx context.Context, dir string) ([]Info, error) {
	files, err := storeOf(dir).list(ctx, dir)
	slices.SortFunc(files, func(a, b Info) int { return strings.Compare(a.Path, b.Path) })
	return files, err
}

// Delete removes a file, if it exists.
func Delete(ctx context.Context, path string) error {
	if err := storeOf(path).delete(ctx, path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// An Object reads the version of a file that [Open] found, or fails with [ErrChanged].
// ReadAt is safe for concurrent use. On S3 each read is a request, so read in large blocks.
type Object struct {
	*io.SectionReader
	content content
}

// Open opens a file. The context covers all reading.
func Open(ctx context.Context, path string) (*Object, error) {
	content, size, err := storeOf(path).open(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Object{io.NewSectionReader(content, 0, size), content}, nil
}

// Close gives up the descriptor. A later read takes one again, so many objects can be kept at hand.
func (o *Object) Close() error { return o.content.Close() }

// A Writer makes a file that appears whole at Commit, or not at all. It is not buffered.
type Writer struct {
	draft draft
	err   error // why nothing more can be written
}

// Create starts a file, which will replace any at path. Defer [Writer.Abort].
// The context covers all writing.
func Create(ctx context.Context, path string) (*Writer, error) {
	draft, err := storeOf(path).create(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Writer{draft: draft}, nil
}

func (w *Writer) Write(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	n, err := w.draft.Write(p)
	if err != nil {
		w.fail(err)
	}
	return n, err
}

// Commit makes the file durable and visible, unless a write failed or the context has ended.
func (w *Writer) Commit() error {
	if w.err != nil {
		return w.err
	}
	if err := w.draft.commit(); err != nil {
		w.fail(err)
		return err
	}
	w.err = fs.ErrClosed
	return nil
}

// Abort drops what was written. After Commit it does nothing.
func (w *Writer) Abort() {
	if w.err == nil {
		w.fail(fs.ErrClosed)
	}
}

func (w *Writer) fail(err error) {
	w.err = err
	w.draft.discard()
}
