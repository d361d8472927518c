package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
)

// Sorted gives each key a collection of values in order of their ranks. It is cut
// into pages, so that a change rewrites little however large the collection is.
// Lists, maps, windows and join buffers are all made of it.
//
// The pointers that it returns are valid until the key's collection next changes.
type Sorted[R cmp.Ordered, V any] struct {
	roots *Table[Root[R, V]]
	pages *Table[[]Item[R, V]]
	name  []byte
	spare [][]Item[R, V] // small, empty pages

	key  Key
	root *entry[Root[R, V]] // nil if the key has no collection
}

// An Item is one value of a [Sorted] collection.
type Item[R cmp.Ordered, V any] struct {
	Rank  R
	Value V
}

// A Root holds a collection's first page, which is all that most ever have. No page is empty.
type Root[R cmp.Ordered, V any] struct {
	first []Item[R, V]
	more  *directory[R]
	mark  int64
}

// A directory lists the other pages. No rank on one is below its bound, or above the next.
type directory[R cmp.Ordered] struct {
	bounds []R
	ids    []uint64
	nextID uint64
}

const pageSize, mostSpare = 128, 16 << 10

// NewSorted opens a set of collections, given the contents of one V.
func NewSorted[R cmp.Ordered, V any](s *Store, name string, contents Contents) (*Sorted[R, V], error) {
	codec, err := newRootCodec[R, V]()
	if err != nil {
		return nil, fmt.Errorf("state %q: %w", name, err)
	}
	roots, err := addTable(s, name, codec, contents.In(".first[].Value"))
	if err != nil {
		return nil, err
	}
	contents.Of = cmp.Or(contents.Of, name)
	pages, err := NewTableOf[[]Item[R, V]](s, name+"/pages", contents.In("[].Value"))
	if err != nil {
		return nil, err
	}
	pages.indirect = true
	roots.Prefetches(func(places []*byte, root *Root[R, V]) []*byte {
		if len(root.first) > 0 {
			places = append(places, (*byte)(unsafe.Pointer(&root.first[0])))
		}
		return places
	})
	return &Sorted[R, V]{roots: roots, pages: pages, name: newScratch()}, nil
}

// flatRootCodec measures quickly, where items own no memory.
type flatRootCodec[R cmp.Ordered, V any] struct{ *schemas.Codec[Root[R, V]] }

func newRootCodec[R cmp.Ordered, V any]() (Codec[Root[R, V]], error) {
	codec, err := schemas.NewCodec[Root[R, V]]()
	if items, itemErr := schemas.NewCodec[Item[R, V]](); itemErr == nil && items.Flat() {
		return flatRootCodec[R, V]{codec}, err
	}
	return codec, err
}

func (c flatRootCodec[R, V]) HeapSize(root *Root[R, V]) int {
	return cap(root.first)*int(unsafe.Sizeof(root.first[0])) + 32*(root.pages()-1)
}

// Roots is for scans over the keys that have a collection.
func (s *Sorted[R, V]) Roots() *Table[Root[R, V]] { return s.roots }

// Of turns to a key's collection, which the other methods then work on. It must be
// called again once the store has settled or frozen.
func (s *Sorted[R, V]) Of(key Key) *Sorted[R, V] {
	s.key, s.root = key, s.roots.lookup(key)
	return s
}

// Empty reports whether the collection has no items.
func (s *Sorted[R, V]) Empty() bool { return s.root == nil }

// Mark notes a number beside a collection, and reports false if that number was
// there already, or the collection is empty. It tells a timer that it has fired before.
func (s *Sorted[R, V]) Mark(mark int64) bool {
	const bias = math.MinInt64 // so that a new collection has no likely mark
	if s.root == nil || s.root.value.mark == mark^bias {
		return false
	}
	s.root.value.mark = mark ^ bias
	s.roots.dirtied(s.root)
	return true
}

// Insert adds a zero value after all those of the same rank.
func (s *Sorted[R, V]) Insert(rank R) *V {
	value, _ := s.put(rank, false)
	return value
}

// Update returns the value of a rank for the caller to change, and adds it if need be.
func (s *Sorted[R, V]) Update(rank R) (value *V, added bool) { return s.put(rank, true) }

func (s *Sorted[R, V]) put(rank R, unique bool) (value *V, added bool) {
	if s.root == nil {
		s.root = s.roots.update(s.key)
		if last := len(s.spare) - 1; last >= 0 {
			s.root.value.first, s.spare = s.spare[last], s.spare[:last]
		}
	}
	number := s.root.value.pageOf(rank, true)
	page := s.change(number)
	at := search(*page, rank, true)
	if unique && at > 0 && (*page)[at-1].Rank == rank {
		return &(*page)[at-1].Value, false
	}
	if len(*page) == pageSize {
		// A collection that grows at its end leaves full pages behind.
		keep, bound := pageSize/2, (*page)[pageSize/2].Rank
		if at == pageSize && number == s.root.value.pages()-1 {
			keep, bound = pageSize, rank
		}
		next := s.addPage(number+1, bound)
		*next = slices.Clone((*page)[keep:])
		*page = slices.Delete(*page, keep, pageSize)
		if at > keep || keep == pageSize {
			page, at = next, at-keep
		}
	}
	if at == len(*page) {
		*page = append(*page, Item[R, V]{Rank: rank})
	} else {
		*page = slices.Insert(*page, at, Item[R, V]{Rank: rank})
	}
	return &(*page)[at].Value, true
}

// Floor returns the last item whose rank is at most the given one, or nil.
func (s *Sorted[R, V]) Floor(rank R) *Item[R, V] {
	if s.root != nil {
		for number := s.root.value.pageOf(rank, true); number >= 0; number-- {
			page := s.read(number)
			if at := search(page, rank, true); at > 0 {
				return &page[at-1]
			}
		}
	}
	return nil
}

// Ceiling returns the first item whose rank is at least the given one, or nil.
func (s *Sorted[R, V]) Ceiling(rank R) *Item[R, V] {
	if s.root != nil {
		for number := s.root.value.pageOf(rank, false); number < s.root.value.pages(); number++ {
			page := s.read(number)
			if at := search(page, rank, false); at < len(page) {
				return &page[at]
			}
		}
	}
	return nil
}

// Get returns the value of a rank, or nil.
func (s *Sorted[R, V]) Get(rank R) *V {
	if item := s.Floor(rank); item != nil && item.Rank == rank {
		return &item.Value
	}
	return nil
}

// Ascend visits the items from a rank on, until visit returns false. It must not
// change the collection, or turn to another.
func (s *Sorted[R, V]) Ascend(from R, visit func(*Item[R, V]) bool) {
	if s.root == nil {
		return
	}
	for number := s.root.value.pageOf(from, false); number < s.root.value.pages(); number++ {
		page := s.read(number)
		for at := search(page, from, false); at < len(page); at++ {
			if !visit(&page[at]) {
				return
			}
		}
	}
}

// Delete removes the value of a rank that no other value has.
func (s *Sorted[R, V]) Delete(rank R) {
	if s.root != nil {
		number := s.root.value.pageOf(rank, true)
		page := s.read(number)
		if at := search(page, rank, true); at > 0 && page[at-1].Rank == rank {
			s.remove(number, at-1, at)
		}
	}
}

// DeleteBefore removes the values whose rank is below the given one.
func (s *Sorted[R, V]) DeleteBefore(rank R) {
	for s.root != nil && len(s.root.value.first) > 0 && s.root.value.first[0].Rank < rank {
		s.remove(0, 0, search(s.root.value.first, rank, false))
	}
}

// Clear removes all values.
func (s *Sorted[R, V]) Clear() {
	if s.root != nil {
		for number := 1; number < s.root.value.pages(); number++ {
			s.pages.Delete(s.pageKey(number))
		}
		s.roots.delete(s.root, s.key.Hash)
		s.root = nil
	}
}

func (s *Sorted[R, V]) remove(number, from, to int) {
	root, page := &s.root.value, s.change(number)
	if *page = slices.Delete(*page, from, to); len(*page) > 0 {
		return
	} else if root.more == nil {
		if cap(*page) <= 4 && len(s.spare) < mostSpare {
			s.spare = append(s.spare, *page)
		}
		s.Clear()
		return
	}
	if s.roots.change(s.root); number == 0 {
		number = 1
		root.first = s.read(number)
	}
	s.pages.Delete(s.pageKey(number))
	d := root.more
	if d.bounds, d.ids = slices.Delete(d.bounds, number-1, number), slices.Delete(d.ids, number-1, number); len(d.ids) == 0 {
		root.more = nil
	}
}

func (s *Sorted[R, V]) addPage(number int, bound R) *[]Item[R, V] {
	root := &s.root.value
	if s.roots.change(s.root); root.more == nil {
		root.more = new(directory[R])
	}
	d := root.more
	d.bounds, d.ids, d.nextID = slices.Insert(d.bounds, number-1, bound), slices.Insert(d.ids, number-1, d.nextID), d.nextID+1
	return s.change(number)
}

func (s *Sorted[R, V]) pageKey(number int) Key {
	s.name = binary.AppendUvarint(append(s.name[:0], s.key.Bytes...), s.root.value.more.ids[number-1])
	return GroupedKey(s.name)
}

func (s *Sorted[R, V]) read(number int) []Item[R, V] {
	if number == 0 {
		return s.root.value.first
	}
	return s.readPage(number)
}

func (s *Sorted[R, V]) readPage(number int) []Item[R, V] {
	if page := s.pages.Get(s.pageKey(number)); page != nil {
		return *page
	}
	s.pages.check(fmt.Errorf("page %d is missing", number))
	return nil
}

func (s *Sorted[R, V]) change(number int) *[]Item[R, V] {
	if number == 0 {
		s.roots.change(s.root)
		return &s.root.value.first
	}
	return s.pages.Update(s.pageKey(number))
}

func (r *Root[R, V]) pages() int {
	if r.more == nil {
		return 1
	}
	return 1 + len(r.more.ids)
}

// pageOf returns the first page that can hold a rank or, if after is set, the last.
func (r *Root[R, V]) pageOf(rank R, after bool) int {
	if r.more == nil {
		return 0
	}
	return r.more.search(rank, after)
}

func (d *directory[R]) search(rank R, after bool) int {
	number, _ := slices.BinarySearchFunc(d.bounds, rank, func(bound, rank R) int {
		if bound < rank || after && bound == rank {
			return -1
		}
		return 1
	})
	return number
}

// search returns the place before the items of a rank or, if after is set, after them.
func search[R cmp.Ordered, V any](page []Item[R, V], rank R, after bool) int {
	low, high := 0, len(page)
	for low < high {
		if middle := (low + high) / 2; page[middle].Rank < rank || after && page[middle].Rank == rank {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
