package columnar

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// maxBuffer keeps a damaged length from exhausting memory.
	maxBuffer = 1 << 30

	// Buffers of up to 1<<largestClass bytes are reused. Go aligns them as Arrow wants.
	smallestClass, largestClass = 6, 23
)

// spare holds the first bytes of free buffers, by the logarithm of their capacity.
var spare [largestClass + 1]sync.Pool

// An allocator reuses Arrow's buffers, so that reading makes little garbage, and counts those of one file.
type allocator struct{ held atomic.Int64 }

func sizeClass(size int) int { return max(bits.Len(uint(max(size, 1)-1)), smallestClass) }

func (a *allocator) Allocate(size int) []byte {
	b := a.dirty(size)
	clear(b)
	return b
}

// A pageAllocator is for Parquet's pages, which are large and written whole, and so need no zeroing.
type pageAllocator struct{ *allocator }

func (a pageAllocator) Allocate(size int) []byte { return a.dirty(size) }

func (a pageAllocator) Reallocate(size int, b []byte) []byte { return a.resize(size, b) }

func (a *allocator) dirty(size int) (b []byte) {
	if size > maxBuffer {
		panic(fmt.Sprintf("a piece of %d bytes is over the limit of %d GiB", size, maxBuffer>>30))
	}
	if class := sizeClass(size); class > largestClass {
		b = make([]byte, size)
	} else if first, ok := spare[class].Get().(*byte); ok {
		b = unsafe.Slice(first, 1<<class)[:size]
	} else {
		b = make([]byte, size, 1<<class)
	}
	a.held.Add(int64(cap(b)))
	return b
}

func (a *allocator) Reallocate(size int, b []byte) []byte {
	resized := a.resize(size, b)
	clear(resized[min(len(b), size):])
	return resized
}

func (a *allocator) resize(size int, b []byte) []byte {
	if size <= cap(b) {
		return b[:size]
	}
	grown := a.dirty(size)
	copy(grown, b)
	a.Free(b)
	return grown
}

func (a *allocator) Free(b []byte) {
	a.held.Add(-int64(cap(b)))
	if class := sizeClass(cap(b)); class <= largestClass && cap(b) == 1<<class {
		spare[class].Put(unsafe.SliceData(b))
	}
}
