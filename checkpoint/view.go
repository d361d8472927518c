package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/state"
)

// OpenReadOnly opens a checkpoint's state where it lies, writing nothing. Table
// files are checked block by block as they are read, and the others at once.
func (s *Storage) OpenReadOnly(m *Manifest) (*state.DB, error) {
	const dir, memory = "checkpoint", 512 << 20
	view := &viewFS{FS: vfs.NewMem(), storage: s, tables: map[string]File{}}
	err := errors.Join(view.MkdirAll(dir, 0o700), writeSmallFiles(m, view.FS, dir))
	for _, file := range m.Files {
		name := view.PathJoin(dir, file.Name)
		err = errors.Join(err, create(view.FS, name, func(w io.Writer) error {
			if immutable(file.Name) {
				view.tables[name] = file
				return nil
			}
			return check(s.place, file, w)
		}))
	}
	if err != nil {
		return nil, fmt.Errorf("open checkpoint %d: %w", m.ID, err)
	}
	return state.Open(state.Options{
		FS: view, Dir: dir, Memory: memory, Tables: m.Tables, ReadOnly: true,
		Logger: slog.Default(), OnError: func(error) {}, // The read that met it reports it.
	})
}

// viewFS shows stored table files under their names in Pebble. All else is in memory.
type viewFS struct {
	vfs.FS
	storage *Storage
	tables  map[string]File

	mu     sync.Mutex
	blocks []*block // the last that came from S3
}

func (v *viewFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, isTable := v.tables[name]
	if !isTable {
		return v.FS.Open(name, options...)
	}
	s := v.storage
	path := s.place.path(file.stored())
	if !s.Remote() {
		opened, err := s.fs.Open(path, options...)
		return opened, needed(path, err)
	} else if s.cache != nil {
		if opened, err := s.fs.Open(s.cache.path(file.stored()), options...); err == nil {
			return opened, nil
		}
	}
	object, err := s.place.open(file.stored())
	if err != nil {
		return nil, needed(path, err)
	}
	placeholder, err := v.FS.Open(name)
	return &remoteFile{placeholder, v, file, object}, err
}

func (v *viewFS) Stat(name string) (vfs.FileInfo, error) {
	info, err := v.FS.Stat(name)
	if file, isTable := v.tables[name]; isTable {
		return sizedInfo{info, file.Size}, err
	}
	return info, err
}

type sizedInfo struct {
	vfs.FileInfo
	size int64
}

func (i sizedInfo) Size() int64 { return i.size }

// A remoteFile turns Pebble's small reads into few requests.
type remoteFile struct {
	vfs.File
	view   *viewFS
	file   File
	object content
}

const blockSize, mostBlocks = 1 << 20, 64

type block struct {
	hash  string
	start int64
	bytes []byte
}

func (f *remoteFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	return sizedInfo{info, f.file.Size}, err
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.object.Size() {
			return n, io.EOF
		}
		b, err := f.blockAt(at - at%blockSize)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], b.bytes[at-b.start:])
	}
	return n, nil
}

func (f *remoteFile) blockAt(start int64) (*block, error) {
	v := f.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if i := slices.IndexFunc(v.blocks, func(b *block) bool { return b.hash == f.file.Hash && b.start == start }); i >= 0 {
		return v.blocks[i], nil
	}
	b := &block{f.file.Hash, start, make([]byte, min(blockSize, f.object.Size()-start))}
	if n, err := f.object.ReadAt(b.bytes, start); n < len(b.bytes) {
		return nil, err
	}
	v.blocks = append(v.blocks[max(0, len(v.blocks)+1-mostBlocks):], b)
	return b, nil
}
