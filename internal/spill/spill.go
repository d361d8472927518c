// Package spill keeps records that are written once and read once: in memory as far
// as a budget allows, and in a temporary file beyond it.
package spill

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A Pool is a directory, and the memory that the files in it share.
type Pool struct {
	fs        vfs.FS
	dir       string
	blockSize int
	room      atomic.Int64 // for more full blocks
	files     atomic.Int64
}

// NewPool divides memory between full blocks and the open ones of so many logs.
func NewPool(fs vfs.FS, dir string, memory int64, logs int) *Pool {
	p := &Pool{fs: fs, dir: dir, blockSize: int(min(max(memory/4/int64(max(logs, 1)), 1<<10), 32<<10))}
	p.room.Store(memory - int64(logs*p.blockSize))
	return p
}

// A File holds what some logs could not keep in memory. It reaches the disk only if
// there is any. Its logs may be used by different goroutines.
type File struct {
	pool *Pool
	path string
	open func() (vfs.File, error)
	end  atomic.Int64
}

// NewFile returns an empty file.
func (p *Pool) NewFile() *File {
	f := &File{pool: p, path: p.fs.PathJoin(p.dir, fmt.Sprint("spill-", p.files.Add(1)))}
	f.open = sync.OnceValues(func() (vfs.File, error) {
		if err := p.fs.MkdirAll(p.dir, 0o700); err != nil {
			return nil, err
		}
		return p.fs.OpenReadWrite(f.path, vfs.WriteCategoryUnspecified)
	})
	return f
}

// Close deletes the file. No log of it may be in use.
func (f *File) Close() error {
	if f.end.Swap(0) == 0 {
		return nil
	}
	file, err := f.open()
	if err != nil {
		return nil // A write has reported it.
	}
	return errors.Join(file.Close(), f.pool.fs.Remove(f.path))
}

// NewLog returns an empty log.
func (f *File) NewLog() Log { return Log{file: f} }

// A Log is a sequence of records in blocks, none of which splits a record.
type Log struct {
	// Tail is the open block. A record is appended to it, after [Log.Reserve].
	Tail   []byte
	blocks []block
	file   *File
}

// A block is in memory, or else at a place in the file.
type block struct {
	data []byte
	at   int64
	size int
}

// Reserve makes room in Tail for a record of at most so many bytes.
func (l *Log) Reserve(size int) error {
	if cap(l.Tail)-len(l.Tail) >= size {
		return nil
	}
	return l.grow(size)
}

func (l *Log) grow(size int) error {
	pool := l.file.pool
	if needed := len(l.Tail) + size; needed <= pool.blockSize && cap(l.Tail) < pool.blockSize {
		// Most logs of a small job never fill a block.
		l.Tail = append(make([]byte, 0, min(4*needed, pool.blockSize)), l.Tail...)
		return nil
	}
	if err := l.seal(); err != nil {
		return err
	}
	if size = max(size, pool.blockSize); cap(l.Tail) != size {
		l.Tail = make([]byte, 0, size)
	}
	return nil
}

func (l *Log) seal() error {
	pool, full := l.file.pool, l.Tail
	if len(full) == 0 {
		return nil
	}
	if size := int64(cap(full)); pool.room.Load() >= size {
		pool.room.Add(-size)
		l.blocks, l.Tail = append(l.blocks, block{data: full, size: len(full)}), nil
		return nil
	}
	at := l.file.end.Add(int64(len(full))) - int64(len(full))
	file, err := l.file.open()
	if err == nil {
		_, err = file.WriteAt(full, at)
	}
	if err != nil {
		return fmt.Errorf("spill to disk: %w", err)
	}
	l.blocks, l.Tail = append(l.blocks, block{at: at, size: len(full)}), full[:0]
	return nil
}

// Empty reports whether there is nothing left to take.
func (l *Log) Empty() bool { return len(l.blocks) == 0 && len(l.Tail) == 0 }

// Take moves the first block from the log to the end of dst.
func (l *Log) Take(dst []byte) ([]byte, error) {
	if len(l.blocks) == 0 {
		dst, l.Tail = append(dst, l.Tail...), nil
		return dst, nil
	}
	first := l.blocks[0]
	l.blocks[0], l.blocks = block{}, l.blocks[1:]
	if first.data != nil {
		l.file.pool.room.Add(int64(cap(first.data)))
		return append(dst, first.data...), nil
	}
	start := len(dst)
	dst = slices.Grow(dst, first.size)[:start+first.size]
	file, err := l.file.open()
	if err == nil {
		_, err = file.ReadAt(dst[start:], first.at)
	}
	if err != nil {
		return dst[:start], fmt.Errorf("read what was spilled to disk: %w", err)
	}
	return dst, nil
}
