package checkpoint

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/internal/objects"
)

// WorkDir, within a data directory, holds all that can be made again from a checkpoint.
const WorkDir = "featurepipe-work"

// CheckApart refuses a savepoint's path where a job may delete files.
func (s *Storage) CheckApart(path string) error {
	for _, dir := range []string{s.location, s.fs.PathJoin(s.data, WorkDir), s.fs.PathJoin(s.data, cacheName)} {
		if strings.HasPrefix(Absolute(path)+"/", Absolute(dir)+"/") {
			return fmt.Errorf("%s is within %s, which the job cleans up: keep savepoints elsewhere", path, dir)
		}
	}
	return nil
}

// CheckTarget refuses a path that no savepoint of this storage may be written to.
func (s *Storage) CheckTarget(ctx context.Context, path string) error {
	if path == "" {
		return errors.New("a savepoint needs a path")
	} else if err := s.CheckApart(path); err != nil {
		return err
	}
	var found int
	if objects.IsRemote(path) {
		files, err := objects.List(ctx, path)
		if found = len(files); err != nil {
			return err
		}
	} else {
		entries, err := os.ReadDir(path)
		if found = len(entries); unlessGone(err) != nil {
			return err
		}
	}
	if found > 0 {
		return fmt.Errorf("%s is not empty: give each savepoint a path of its own", path)
	}
	return nil
}

// OutboxPrefix starts the notes that tie a checkpoint to what Redis held at the time.
const OutboxPrefix = "outbox of "

// Export writes a checkpoint, which the caller holds, as a savepoint. Committed says that
// its sinks' output is known to be. After a failure it removes what it wrote.
func (s *Storage) Export(ctx context.Context, id int64, committed bool, path string) (err error) {
	if err := s.CheckTarget(ctx, path); err != nil {
		return err
	}
	m, err := s.Read(id)
	if err != nil {
		return err
	}
	db, err := s.OpenReadOnly(m)
	if err != nil {
		return err
	}
	defer db.Close()             // It was only read.
	if !objects.IsRemote(path) { // State is as private here as in a data directory.
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
	}
	e := &exporter{ctx: ctx, path: path, stem: strings.ToLower(rand.Text()[:8])}
	defer func() {
		if err != nil {
			e.undo()
		}
	}()
	for _, table := range slices.Sorted(maps.Keys(m.Tables)) {
		if err := db.Rows(table, nil, func(key, value []byte) error { return e.add(table, key, value) }); err != nil {
			return fmt.Errorf("export checkpoint %d: %w", id, err)
		} else if err := e.endPart(); err != nil {
			return err
		}
	}
	m.Files, m.SmallFiles = nil, nil
	maps.DeleteFunc(m.Notes, func(name string, _ [][]byte) bool { return strings.HasPrefix(name, OutboxPrefix) })
	if committed {
		m.Commits = nil
	}
	tombstones, err := s.Tombstones()
	if err != nil {
		return err
	}
	e.names = append(e.names, savepointName)
	return writeDocument(prefix{ctx: ctx, root: path}, savepointName, Savepoint{Manifest: *m, Parts: e.parts, Tombstones: tombstones})
}

// ExportNewest is [Storage.Export] for the last checkpoint, which it holds meanwhile.
func (s *Storage) ExportNewest(ctx context.Context, path string) error {
	v, err := s.Survey()
	if err != nil {
		return err
	} else if len(v.IDs) == 0 {
		return fmt.Errorf("%s has no checkpoint", s.location)
	}
	id := v.IDs[len(v.IDs)-1]
	release, err := s.Hold(id)
	if err != nil {
		return err
	}
	defer release()
	return s.Export(ctx, id, v.Last.Final == id, path)
}

// partSize ends a file of rows, so that several can be imported at once.
const partSize = 64 << 20

type exporter struct {
	ctx   context.Context
	path  string
	stem  string // keeps two exports to one path from mixing their files
	parts []Part
	names []string // of all that it has begun to write

	// The last part is open if file is set.
	file   *objects.Writer
	hash   hash.Hash
	buffer *bufio.Writer
	row    []byte
}

func (e *exporter) add(table string, key, value []byte) (err error) {
	if e.row = e.row[:0]; e.file == nil {
		name := fmt.Sprintf("%s-%05d.rows", e.stem, len(e.parts))
		if e.file, err = objects.Create(e.ctx, objects.Join(e.path, name)); err != nil {
			return err
		}
		e.names = append(e.names, name)
		e.parts, e.hash = append(e.parts, Part{Name: name, Table: table, FirstGroup: key[0]}), sha256.New()
		e.buffer, e.row = bufio.NewWriterSize(io.MultiWriter(e.hash, e.file), 256<<10), append(e.row, rowsHeader...)
	}
	e.row = append(binary.AppendUvarint(e.row, uint64(len(key))), key...)
	e.row = append(binary.AppendUvarint(e.row, uint64(len(value))), value...)
	part := &e.parts[len(e.parts)-1]
	part.LastGroup, part.Rows, part.Size = key[0], part.Rows+1, part.Size+int64(len(e.row))
	if _, err := e.buffer.Write(e.row); err != nil || part.Size < partSize {
		return err
	}
	return e.endPart()
}

func (e *exporter) endPart() error {
	if e.file == nil {
		return nil
	} else if err := e.buffer.Flush(); err != nil {
		return err
	}
	file := e.file
	e.file, e.parts[len(e.parts)-1].Hash = nil, hex.EncodeToString(e.hash.Sum(nil))
	return file.Commit()
}

// undo may fail: without a manifest, what remains is no savepoint.
func (e *exporter) undo() {
	if e.file != nil {
		e.file.Abort()
	}
	for _, name := range slices.Backward(e.names) {
		_ = objects.Delete(context.WithoutCancel(e.ctx), objects.Join(e.path, name))
	}
}
