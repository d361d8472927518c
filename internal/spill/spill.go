// Package spill keeps records that are written once and read once: in memory as far
// as a budget allows, and in a temporary file beyond it.
package spill

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A Pool is a directory, and the memory that the files in it share.
type Pool struct {
	fs     vfs.FS
	dir    string
	memory int64
	room   atomic.Int64 // for more full blocks
	files  atomic.Int64
}

// NewPool gives a quarter of the memory to open blocks, and the rest to full ones.
func NewPool(fs vfs.FS, dir string, memory int64) *Pool {
	p := &Pool{fs: fs, dir: dir, memory: memory}
	p.room.Store(memory / 4 * 3)
	return p
}

// A File holds what some logs could not keep in memory. It reaches the disk only if
// there is any. Its logs may be used by different goroutines.
type File struct {
	pool      *Pool
	path      string
	blockSize int
	open      func() (vfs.File, error)
	end       atomic.Int64
}

// NewFile returns an empty file, whose logs are among so many that are written at once.
func (p *Pool) NewFile(logs int) *File {
	f := &File{pool: p, path: p.fs.PathJoin(p.dir, fmt.Sprint("spill-", p.files.Add(1)))}
	f.blockSize = int(min(max(p.memory/4/int64(max(logs, 1)), 1<<10), 32<<10))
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
	tail   []byte // the open block
	blocks []block
	file   *File
}

// A block is in memory, or else at a place in the file.
type block struct {
	data []byte
	at   int64
	size int
}

// Add appends a record.
func (l *Log) Add(record []byte) error {
	if needed := binary.MaxVarintLen64 + len(record); cap(l.tail)-len(l.tail) < needed {
		if err := l.grow(needed); err != nil {
			return err
		}
	}
	l.tail = append(binary.AppendUvarint(l.tail, uint64(len(record))), record...)
	return nil
}

// Frame writes the size of the record in blocks[start+1:] before it, where a byte
// was left free, as [Cut] expects it.
func Frame(blocks []byte, start int) []byte {
	if size := len(blocks) - start - 1; size >= 0x80 {
		return slices.Replace(blocks, start, start+1, binary.AppendUvarint(nil, uint64(size))...)
	}
	blocks[start] = byte(len(blocks) - start - 1)
	return blocks
}

func (l *Log) grow(size int) error {
	blockSize := l.file.blockSize
	if needed := len(l.tail) + size; needed <= blockSize && cap(l.tail) < blockSize {
		// Most logs of a small job never fill a block.
		l.tail = append(make([]byte, 0, min(4*needed, blockSize)), l.tail...)
		return nil
	}
	if err := l.seal(); err != nil {
		return err
	}
	if size = max(size, blockSize); cap(l.tail) != size {
		l.tail = make([]byte, 0, size)
	}
	return nil
}

func (l *Log) seal() error {
	pool, full := l.file.pool, l.tail
	if len(full) == 0 {
		return nil
	}
	if size := int64(cap(full)); pool.room.Load() >= size {
		pool.room.Add(-size)
		l.blocks, l.tail = append(l.blocks, block{data: full, size: len(full)}), nil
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
	l.blocks, l.tail = append(l.blocks, block{at: at, size: len(full)}), full[:0]
	return nil
}

// Empty reports whether there is nothing left to take.
func (l *Log) Empty() bool { return len(l.blocks) == 0 && len(l.tail) == 0 }

// Take moves the first block from the log to the end of dst.
func (l *Log) Take(dst []byte) ([]byte, error) {
	if len(l.blocks) == 0 {
		dst, l.tail = append(dst, l.tail...), nil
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

// Cut splits the first record off some blocks.
func Cut(blocks []byte) (record, rest []byte) {
	size := 0
	for i := 0; ; i++ { // binary.Uvarint would keep this from being inlined.
		if size |= int(blocks[i]&0x7f) << (7 * i & 63); blocks[i] < 0x80 {
			return blocks[i+1 : i+1+size], blocks[i+1+size:]
		}
	}
}

// Records yields the records of some blocks.
func Records(blocks []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for record := []byte(nil); len(blocks) > 0; {
			if record, blocks = Cut(blocks); !yield(record) {
				return
			}
		}
	}
}
