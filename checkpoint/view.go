package checkpoint

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/state"
)

// OpenReadOnly opens a checkpoint's state where it lies, writing nothing. Table
// files are checked block by block as they are read, and the others at once.
func (s *Storage) OpenReadOnly(m *Manifest) (*state.DB, error) {
	const dir, memory = "checkpoint", 512 << 20
	view := &renamedFS{FS: vfs.NewMem(), stored: s.fs, paths: map[string]string{}}
	err := view.MkdirAll(dir, 0o700)
	for _, file := range m.Files {
		if !immutable(file.Name) {
			err = errors.Join(err, s.verify(file))
		}
		err = errors.Join(err, view.add(view.PathJoin(dir, file.Name), s.filePath(file)))
	}
	if err != nil {
		return nil, fmt.Errorf("open checkpoint %d: %w", m.ID, err)
	}
	return state.Open(state.Options{
		FS: view, Dir: dir, Memory: memory, Tables: m.Tables, ReadOnly: true,
		Logger: slog.Default(), OnError: func(error) {}, // The read that met it reports it.
	})
}

// renamedFS shows stored files under their names in Pebble. It lists and locks in memory.
type renamedFS struct {
	vfs.FS
	stored vfs.FS
	paths  map[string]string
}

func (r *renamedFS) add(name, storedPath string) error {
	r.paths[name] = storedPath
	placeholder, err := r.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return placeholder.Close()
}

func (r *renamedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if path, ok := r.paths[name]; ok {
		return r.stored.Open(path, options...)
	}
	return r.FS.Open(name, options...)
}

func (r *renamedFS) Stat(name string) (vfs.FileInfo, error) {
	if path, ok := r.paths[name]; ok {
		return r.stored.Stat(path)
	}
	return r.FS.Stat(name)
}
