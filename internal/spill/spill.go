// Package spill keeps records that are written once and read once: in memory as far
// as a budget allows, and in a temporary file beyond it.
package spill

import (
	"errors"
	"fmt"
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

	mu   sync.Mutex
	free [][]byte // blocks of the largest size, as memory costs most when it is first touched
}

// NewPool gives a quarter of the memory to open blocks, and the rest to full ones.
func NewPool(fs vfs.FS, dir string, memory int64) *Pool {
	p := &Pool{fs: fs, dir: dir, memory: memory}
	p.room.Store(memory / 4 * 3)
	return p
}

const largestBlock = 32 << 10

func (p *Pool) newBlock(size int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size != largestBlock || len(p.free) == 0 {
		return make([]byte, 0, size)
	}
	block := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return block[:0]
}

func (p *Pool) recycle(block []byte) {
	if cap(block) == largestBlock {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.free = append(p.free, block)
	}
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
	f.blockSize = int(min(max(p.memory/4/int64(max(logs, 1)), 1<<10), largestBlock))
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
