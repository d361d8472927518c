package state

import (
	"bytes"
	"unsafe"
)

// An entry is a cached value, or the knowledge that there is none.
type entry[V any] struct {
	key    []byte
	inline [20]byte // backs a short key, which saves a cache miss

	present  bool
	stored   bool   // the disk holds, or is about to hold, a value for this key
	resized  bool   // waits to be measured
	dirtyIn  uint32 // the generation that last changed it, or zero
	dirtyAt  int32  // its place in that generation's list
	size     uint32
	lastUsed uint32

	value V
}

// An index is a hash table with linear probing. Unlike a map, it takes the hash
// that was computed to route the record, and lets us prefetch.
type index[V any] struct {
	slots []slot[V]
	count int
}

type slot[V any] struct {
	hash  uint64
	entry *entry[V]
}

func newIndex[V any](capacity int) index[V] {
	size := 8
	for size*5/8 <= capacity {
		size *= 2
	}
	return index[V]{slots: make([]slot[V], size)}
}

func (x *index[V]) find(key Key) *entry[V] {
	mask := uint64(len(x.slots) - 1)
	for i := key.Hash & mask; ; i = (i + 1) & mask {
		s := &x.slots[i]
		if s.entry == nil || s.hash == key.Hash && bytes.Equal(s.entry.key, key.Bytes) {
			return s.entry
		}
	}
}

// guess is find without a look at the entry.
func (x *index[V]) guess(hash uint64) *entry[V] {
	mask := uint64(len(x.slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if s := &x.slots[i]; s.hash == hash || s.entry == nil {
			return s.entry
		}
	}
}

func (x *index[V]) insert(hash uint64, e *entry[V]) {
	if x.count >= len(x.slots)*5/8 {
		x.rebuild(x.count, func(*entry[V]) bool { return true })
	}
	mask := uint64(len(x.slots) - 1)
	i := hash & mask
	for x.slots[i].entry != nil {
		i = (i + 1) & mask
	}
	x.slots[i] = slot[V]{hash, e}
	x.count++
}

// remove closes the gap by moving later entries back, so it leaves no tombstone.
func (x *index[V]) remove(hash uint64, e *entry[V]) {
	mask := uint64(len(x.slots) - 1)
	gap := hash & mask
	for x.slots[gap].entry != e {
		gap = (gap + 1) & mask
	}
	for i := (gap + 1) & mask; x.slots[i].entry != nil; i = (i + 1) & mask {
		if (i-x.slots[i].hash)&mask >= (i-gap)&mask {
			x.slots[gap], gap = x.slots[i], i
		}
	}
	x.slots[gap] = slot[V]{}
	x.count--
}

// rebuild keeps some of the entries, in a table with room for capacity of them.
func (x *index[V]) rebuild(capacity int, keep func(*entry[V]) bool) {
	old := x.slots
	*x = newIndex[V](capacity)
	for _, s := range old {
		if s.entry != nil && keep(s.entry) {
			x.insert(s.hash, s.entry)
		}
	}
}

// A prefetcher pulls entries into the processor's cache. Go has no instruction for
// that, but loads in a loop with no branch in it are under way together.
type prefetcher[V any] struct {
	needs  func(places []*byte, value *V) []*byte
	places []*byte
	read   uint64 // keeps the loads alive
}

func (p *prefetcher[V]) prefetch(entries []*entry[V]) {
	var sum uint64
	for _, e := range entries {
		sum += uint64(len(e.key))
		if unsafe.Sizeof(e.value) > 0 {
			sum += uint64(*(*byte)(unsafe.Pointer(&e.value)))
		}
	}
	if p.needs != nil {
		places := p.places[:0]
		for _, e := range entries {
			places = p.needs(places, &e.value)
		}
		for _, place := range places {
			sum += uint64(*place)
		}
		p.places = places
	}
	p.read += sum
}
