package engine

import (
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
)

const (
	// A history has prints of about its newest usualPrints events, and of up to
	// mostPrints if it takes more to cover its disorder.
	usualPrints, mostPrints = 100_000, 1_000_000
	// The time of one event in sampleEvery tells where those begin.
	sampleEvery = 64
	blockSize   = 16 * sampleEvery
)

// recent collects the newest events of a history. Most are soon overtaken, so it only
// copies them, drops them by the block, and hashes those that are left at a checkpoint.
type recent[T any] struct {
	oldest, newest, floor int64
	changed               bool

	block  *block[T] // being filled
	full   []*block[T]
	spare  []*block[T]
	room   int64 // bytes that more full blocks may take
	prints prints

	sample  []int64
	raiseAt int // the sample's size at which to raise the floor

	print   func(*T) uint64
	codec   *schemas.Codec[T] // nil if the size of a T cannot be told
	lag     int64
	reached *int64 // the newest time that was no stray
}

type block[T any] struct {
	count        int
	newest, size int64
	times        [blockSize]int64
	values       []T
}

func newRecent[T any](past *history, print func(*T) uint64, lag int64, reached *int64, room int64) *recent[T] {
	r := &recent[T]{oldest: MaxTime, newest: MinTime, floor: MinTime, print: print, lag: lag, reached: reached, room: room}
	r.codec, _ = schemas.NewCodec[T]()
	if past != nil {
		r.oldest, r.newest, r.floor, r.prints = past.Oldest, past.Newest, past.Floor, slices.Clone(past.Prints)
		for i := 0; i < len(r.prints); i += sampleEvery {
			r.sample = append(r.sample, r.prints[i].at)
		}
	}
	r.startBlock()
	return r
}

func (r *recent[T]) add(at int64, value *T) {
	if r.changed, r.oldest = true, min(r.oldest, at); at < r.floor {
		return
	}
	b := r.block
	b.times[b.count], b.values[b.count] = at, *value
	if b.count++; b.count == blockSize {
		r.endBlock()
	}
}

func (r *recent[T]) startBlock() {
	if last := len(r.spare) - 1; last >= 0 {
		r.block, r.spare = r.spare[last], r.spare[:last]
		r.block.count = 0
	} else {
		r.block = &block[T]{values: make([]T, blockSize)}
	}
}

func (r *recent[T]) endBlock() {
	b := r.block
	b.newest, b.size = slices.Max(b.times[:b.count]), blockSize*int64(8+unsafe.Sizeof(b.values[0]))
	for i := 0; i < b.count; i += sampleEvery {
		if r.sample = append(r.sample, b.times[i]); r.codec != nil {
			b.size += sampleEvery * int64(r.codec.HeapSize(&b.values[i]))
		}
	}
	r.full, r.room, r.newest = append(r.full, b), r.room-b.size, max(r.newest, b.newest)
	if len(r.sample) >= r.raiseAt {
		r.raiseFloor()
	}
	for len(r.full) > 0 && (r.room < 0 || r.codec == nil) {
		r.hashBlock()
	}
	r.startBlock()
}

func (r *recent[T]) raiseFloor() {
	slices.Sort(r.sample)
	if excess := len(r.sample) - usualPrints/sampleEvery; excess > 0 {
		r.floor = max(r.floor, min(r.sample[excess], *r.reached-r.lag))
	}
	if excess := len(r.sample) - mostPrints/sampleEvery; excess > 0 {
		r.floor = max(r.floor, r.sample[excess]+1)
	}
	below, _ := slices.BinarySearch(r.sample, r.floor)
	r.sample = slices.Delete(r.sample, 0, below)
	r.raiseAt = max(len(r.sample), usualPrints/sampleEvery) * 5 / 4
	r.prints = slices.DeleteFunc(r.prints, func(p print) bool { return p.at < r.floor })
	r.full = slices.DeleteFunc(r.full, func(b *block[T]) bool {
		if b.newest < r.floor {
			r.recycle(b)
		}
		return b.newest < r.floor
	})
}

func (r *recent[T]) recycle(b *block[T]) { r.spare, r.room = append(r.spare, b), r.room+b.size }

// hashBlock turns the oldest full block into prints.
func (r *recent[T]) hashBlock() {
	b := r.full[0]
	for i, at := range b.times[:b.count] {
		if at >= r.floor {
			r.prints = append(r.prints, print{at, r.print(&b.values[i]), 1})
		}
	}
	r.full = r.full[1:]
	r.recycle(b)
}

// history describes all the events so far. No partition has met it yet.
func (r *recent[T]) history() *history {
	if r.block.count > 0 {
		r.endBlock()
	}
	for r.raiseFloor(); len(r.full) > 0; {
		r.hashBlock()
	}
	slices.SortFunc(r.prints, comparePrints)
	distinct := r.prints[:0]
	for _, p := range r.prints {
		if last := len(distinct) - 1; last >= 0 && comparePrints(distinct[last], p) == 0 {
			distinct[last].count += p.count
		} else {
			distinct = append(distinct, p)
		}
	}
	r.prints, r.spare, r.changed = distinct, nil, false
	return &history{Oldest: r.oldest, Newest: r.newest, Floor: r.floor, Prints: r.prints}
}
