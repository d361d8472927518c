package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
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
}

// A directory lists the other pages. No rank on one is below its bound, or above the next.
type directory[R cmp.Ordered] struct {
	bounds []R
	ids    []uint64
	nextID uint64
}

const pageSize = 128

// NewSorted opens a set of collections.
func NewSorted[R cmp.Ordered, V any](s *Store, name string) (*Sorted[R, V], error) {
	roots, err := NewTable[Root[R, V]](s, name)
	if err != nil {
		return nil, err
	}
	pages, err := NewTable[[]Item[R, V]](s, name+"/pages")
	if err != nil {
		return nil, err
	}
	pages.indirect = true
	return &Sorted[R, V]{roots: roots, pages: pages}, nil
}

// Roots is for scans over the keys that have a collection.
func (s *Sorted[R, V]) Roots() *Table[Root[R, V]] { return s.roots }

// Insert adds a zero value after all those of the same rank.
func (s *Sorted[R, V]) Insert(key Key, rank R) *V {
	value, _ := s.put(key, rank, false)
	return value
}

// Update returns the value of a rank for the caller to change, and adds it if need be.
func (s *Sorted[R, V]) Update(key Key, rank R) (value *V, added bool) { return s.put(key, rank, true) }

func (s *Sorted[R, V]) put(key Key, rank R, unique bool) (value *V, added bool) {
	root := s.roots.Get(key)
	if root == nil {
		root = s.roots.Update(key)
	}
	number := root.pageOf(rank, true)
	page := s.change(key, root, number)
	at := search(*page, rank, true)
	if unique && at > 0 && (*page)[at-1].Rank == rank {
		return &(*page)[at-1].Value, false
	}
	if len(*page) == pageSize {
		// A collection that grows at its end leaves full pages behind.
		keep, bound := pageSize/2, (*page)[pageSize/2].Rank
		if at == pageSize && number == root.pages()-1 {
			keep, bound = pageSize, rank
		}
		next := s.addPage(key, number+1, bound)
		*next, *page = slices.Clone((*page)[keep:]), slices.Delete(*page, keep, pageSize)
		if at > keep || keep == pageSize {
			page, at = next, at-keep
		}
	}
	*page = slices.Insert(*page, at, Item[R, V]{Rank: rank})
	return &(*page)[at].Value, true
}

// Floor returns the last item whose rank is at most the given one, or nil.
func (s *Sorted[R, V]) Floor(key Key, rank R) *Item[R, V] {
	if root := s.roots.Get(key); root != nil {
		for number := root.pageOf(rank, true); number >= 0; number-- {
			page := s.read(key, root, number)
			if at := search(page, rank, true); at > 0 {
				return &page[at-1]
			}
		}
	}
	return nil
}

// Ceiling returns the first item whose rank is at least the given one, or nil.
func (s *Sorted[R, V]) Ceiling(key Key, rank R) (first *Item[R, V]) {
	s.Ascend(key, rank, func(item *Item[R, V]) bool {
		first = item
		return false
	})
	return first
}

// Get returns the value of a rank, or nil.
func (s *Sorted[R, V]) Get(key Key, rank R) *V {
	if item := s.Floor(key, rank); item != nil && item.Rank == rank {
		return &item.Value
	}
	return nil
}

// Ascend visits the items from a rank on, until visit returns false. It must not
// change the collection.
func (s *Sorted[R, V]) Ascend(key Key, from R, visit func(*Item[R, V]) bool) {
	root := s.roots.Get(key)
	if root == nil {
		return
	}
	for number := root.pageOf(from, false); number < root.pages(); number++ {
		page := s.read(key, root, number)
		for at := search(page, from, false); at < len(page); at++ {
			if !visit(&page[at]) {
				return
			}
		}
	}
}

// Delete removes the value of a rank that was added with [Sorted.Update].
func (s *Sorted[R, V]) Delete(key Key, rank R) {
	if root := s.roots.Get(key); root != nil {
		number := root.pageOf(rank, true)
		page := s.read(key, root, number)
		if at := search(page, rank, true); at > 0 && page[at-1].Rank == rank {
			s.remove(key, root, number, at-1, at)
		}
	}
}

// DeleteBefore removes the values whose rank is below the given one.
func (s *Sorted[R, V]) DeleteBefore(key Key, rank R) {
	for root := s.roots.Get(key); root != nil && len(root.first) > 0 && root.first[0].Rank < rank; root = s.roots.Get(key) {
		s.remove(key, root, 0, 0, search(root.first, rank, false))
	}
}

// Clear removes the key's collection.
func (s *Sorted[R, V]) Clear(key Key) {
	if root := s.roots.Get(key); root != nil {
		for number := 1; number < root.pages(); number++ {
			s.pages.Delete(s.pageKey(key, root, number))
		}
		s.roots.Delete(key)
	}
}

func (s *Sorted[R, V]) remove(key Key, root *Root[R, V], number, from, to int) {
	page := s.change(key, root, number)
	if *page = slices.Delete(*page, from, to); len(*page) > 0 {
		return
	} else if root.more == nil {
		s.roots.Delete(key)
		return
	}
	if root = s.roots.Update(key); number == 0 {
		number = 1
		root.first = s.read(key, root, number)
	}
	s.pages.Delete(s.pageKey(key, root, number))
	d := root.more
	if d.bounds, d.ids = slices.Delete(d.bounds, number-1, number), slices.Delete(d.ids, number-1, number); len(d.ids) == 0 {
		root.more = nil
	}
}

func (s *Sorted[R, V]) addPage(key Key, number int, bound R) *[]Item[R, V] {
	root := s.roots.Update(key)
	if root.more == nil {
		root.more = new(directory[R])
	}
	d := root.more
	d.bounds, d.ids, d.nextID = slices.Insert(d.bounds, number-1, bound), slices.Insert(d.ids, number-1, d.nextID), d.nextID+1
	return s.change(key, root, number)
}

func (s *Sorted[R, V]) pageKey(key Key, root *Root[R, V], number int) Key {
	s.name = binary.AppendUvarint(append(s.name[:0], key.Bytes...), root.more.ids[number-1])
	return GroupedKey(s.name)
}

func (s *Sorted[R, V]) read(key Key, root *Root[R, V], number int) []Item[R, V] {
	if number == 0 {
		return root.first
	} else if page := s.pages.Get(s.pageKey(key, root, number)); page != nil {
		return *page
	}
	s.pages.check(fmt.Errorf("page %d is missing", number))
	return nil
}

func (s *Sorted[R, V]) change(key Key, root *Root[R, V], number int) *[]Item[R, V] {
	if number == 0 {
		return &s.roots.Update(key).first
	}
	return s.pages.Update(s.pageKey(key, root, number))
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
	number, _ := slices.BinarySearchFunc(r.more.bounds, rank, func(bound, rank R) int {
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
