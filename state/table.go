package state

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Codec stores values of one type, as a schemas.Codec does.
type Codec[V any] interface {
	// Append may run on another goroutine than the table's.
	Append(dst []byte, value *V) []byte
	Decode(src []byte, value *V) (rest []byte, err error)
	// Flat reports whether HeapSize is always zero.
	Flat() bool
	HeapSize(value *V) int
	// Type describes the stored form.
	Type() string
}

// A Table maps keys to values. The pointers that it returns are valid until the
// key is deleted or the store settles or freezes.
type Table[V any] struct {
	store *Store
	name  string
	id    uint16
	codec Codec[V]
	flat  bool
	// indirect keys are not those of the task's records, so prefetching is useless.
	indirect bool

	index    index[V]
	complete bool // the cache holds every value, so a miss needs no read
	size     int64
	resized  []*entry[V]
	// spare entries are reused, which spares short-lived state the garbage collector.
	spare []*entry[V]

	prefetcher prefetcher[V]

	generation uint32 // rises at each barrier
	dirty      []change[V]
	frozen     *changeSet[V]
	// Deleted entries leave the cache once the disk knows of their deletion.
	deleted, deletedFrozen []deletedEntry[V]
}

// NewTable opens a table, whose name is unique in the store and stable across runs.
func NewTable[V any](s *Store, name string) (*Table[V], error) {
	return NewTableOf[V](s, name, Holding[V](""))
}

// NewTableOf is [NewTable] for values that wrap the user's.
func NewTableOf[V any](s *Store, name string, contents Contents) (*Table[V], error) {
	codec, err := schemas.NewCodec[V]()
	if err != nil {
		return nil, fmt.Errorf("state %q: %w", name, err)
	}
	return addTable[V](s, name, codec, contents)
}

// NewTableWith is [NewTable] for values with a codec of their own, whose type cannot change.
func NewTableWith[V any](s *Store, name string, codec Codec[V]) (*Table[V], error) {
	return addTable(s, name, codec, Contents{})
}

func addTable[V any](s *Store, name string, codec Codec[V], contents Contents) (*Table[V], error) {
	t, err := newTable(s, name, codec, contents)
	if err == nil {
		s.parts = append(s.parts, t)
	}
	return t, err
}

func newTable[V any](s *Store, name string, codec Codec[V], contents Contents) (*Table[V], error) {
	id, empty, err := s.claim(name, codec.Type(), contents)
	if err != nil {
		return nil, err
	}
	return &Table[V]{
		store: s, name: name, id: id, codec: codec, flat: codec.Flat(),
		index: newIndex[V](0), complete: empty, generation: 1,
	}, nil
}

// Prefetches takes a function that appends places which a value points to, and
// which using it will touch, so that they are prefetched with it.
func (t *Table[V]) Prefetches(needs func(places []*byte, value *V) []*byte) {
	t.prefetcher.needs = needs
}

// Get returns a key's value, or nil. A change to it lasts only through [Table.Update].
func (t *Table[V]) Get(key Key) *V {
	if e := t.lookup(key); e != nil {
		return &e.value
	}
	return nil
}

func (t *Table[V]) lookup(key Key) *entry[V] {
	e := t.find(key)
	if e == nil && !t.complete {
		e = t.load(key)
	}
	if e == nil || !e.present {
		return nil
	}
	return e
}

// Update returns a key's value for the caller to change. A new one is zero.
func (t *Table[V]) Update(key Key) *V { return &t.update(key).value }

func (t *Table[V]) update(key Key) *entry[V] {
	e := t.find(key)
	if e == nil {
		e = t.load(key)
	}
	e.present = true
	t.change(e)
	return e
}

// Delete removes a key's value.
func (t *Table[V]) Delete(key Key) {
	if e := t.find(key); e == nil && !t.complete {
		t.delete(t.add(key, true), key.Hash)
	} else if e != nil && e.present {
		t.delete(e, key.Hash)
	}
}

func (t *Table[V]) delete(e *entry[V], hash uint64) {
	e.present, e.value = false, *new(V)
	if e.dirtyIn == t.generation && !e.stored { // The disk never saw it, and never will.
		t.index.remove(hash, e)
		t.forget(e)
		t.spare = append(t.spare, e)
		return
	}
	t.change(e)
	t.deleted = append(t.deleted, deletedEntry[V]{e, hash})
}

type deletedEntry[V any] struct {
	*entry[V]
	hash uint64
}

// Encoded appends the stored form of a value to dst, and does not cache it.
func (t *Table[V]) Encoded(dst []byte, key Key) (encoded []byte, found bool) {
	switch e := t.index.find(key); {
	case e != nil && e.present:
		return t.codec.Append(dst, &e.value), true
	case e != nil || t.complete:
		return dst, false
	}
	dst, found, err := t.store.db.Read(dst, t.name, key)
	t.check(err)
	return dst, found
}

// A Cursor is the progress of a [Table.Scan]. The zero value is the start.
type Cursor struct{ next []byte }

// Scan visits up to limit more of the keys on disk, with their current values, and
// reports whether it reached the end. The visitor may use the table, but changes
// a value only through it. [Table.Unwritten] has the keys that a scan can miss.
func (t *Table[V]) Scan(cursor *Cursor, limit int, visit func(Key, *V)) (done bool) {
	from := cursor.next
	if from == nil {
		from = groupPrefix(t.id, t.store.from)
	}
	cursor.next = nil
	var value V
	t.check(t.store.db.scan(from, groupPrefix(t.id, t.store.to), func(key Key, stored []byte) bool {
		if limit--; limit < 0 {
			cursor.next = appendStoredKey(nil, t.id, key.Bytes)
			return false
		}
		if e := t.index.find(key); e != nil && e.present {
			visit(key, &e.value)
		} else if e == nil {
			_, err := t.codec.Decode(stored, &value)
			if t.check(err); err == nil {
				visit(key, &value)
			}
		}
		return true
	}))
	return cursor.next == nil
}

// ScanChanged is [Table.Scan] for all the keys that changed since the last barrier.
func (t *Table[V]) ScanChanged(visit func(Key, *V)) {
	// Deleting a key moves the last one, which was visited, into its place.
	for i := len(t.dirty) - 1; i >= 0; i-- {
		if e := t.dirty[i].entry; e.present {
			visit(GroupedKey(e.key), &e.value)
		}
	}
}

// Unwritten visits, at least once, each key whose last change is not on disk yet.
func (t *Table[V]) Unwritten(visit func(Key)) {
	lists := [][]change[V]{t.dirty}
	if t.frozen != nil {
		lists = append(lists, t.frozen.list)
	}
	for _, list := range lists {
		for i := range list {
			visit(GroupedKey(list[i].entry.key))
		}
	}
}

// find returns a cached entry that the caller is free to change.
func (t *Table[V]) find(key Key) *entry[V] {
	e := t.index.find(key)
	if e != nil {
		t.use(e)
	}
	return e
}

func (t *Table[V]) use(e *entry[V]) {
	if e.lastUsed = t.store.tick; t.frozen != nil && e.dirtyIn == t.generation-1 && e.dirtyIn != 0 {
		t.frozen.preserve(e)
	}
}

func (t *Table[V]) load(key Key) *entry[V] {
	e := t.add(key, false)
	if !t.complete {
		found, err := t.store.db.read(t.id, key, func(stored []byte) error {
			_, err := t.codec.Decode(stored, &e.value)
			return err
		})
		t.check(err)
		e.present, e.stored = found, found
		t.resize(e)
	}
	return e
}

func (t *Table[V]) add(key Key, stored bool) *entry[V] {
	var e *entry[V]
	if last := len(t.spare) - 1; last >= 0 {
		e, t.spare = t.spare[last], t.spare[:last]
	} else {
		e = new(entry[V])
	}
	e.stored, e.lastUsed = stored, t.store.tick
	e.key = append(e.inline[:0], key.Bytes...)
	e.size = t.baseSize(e)
	t.size += int64(e.size)
	t.index.insert(key.Hash, e)
	return e
}

func (t *Table[V]) change(e *entry[V]) {
	t.dirtied(e)
	t.resize(e)
}

func (t *Table[V]) dirtied(e *entry[V]) {
	if e.dirtyIn != t.generation {
		e.stored = e.stored || e.dirtyIn != 0
		e.dirtyIn, e.dirtyAt = t.generation, int32(len(t.dirty))
		t.dirty = append(t.dirty, change[V]{entry: e})
	}
}

func (t *Table[V]) resize(e *entry[V]) {
	if !t.flat && !e.resized {
		e.resized = true
		t.resized = append(t.resized, e)
	}
}

// forget drops the bookkeeping of an entry that has left the index.
func (t *Table[V]) forget(e *entry[V]) {
	if e.dirtyIn == t.generation {
		last := len(t.dirty) - 1
		t.dirty[e.dirtyAt] = t.dirty[last]
		t.dirty[e.dirtyAt].entry.dirtyAt = e.dirtyAt
		t.dirty[last] = change[V]{}
		t.dirty = t.dirty[:last]
	}
	t.size -= int64(e.size)
	e.size, e.dirtyIn = 0, 0
}

func (t *Table[V]) check(err error) {
	if err != nil {
		t.store.fail(fmt.Errorf("state %q: %w", t.name, err))
	}
}

// baseSize counts an entry with its share of the index and of the change lists.
func (t *Table[V]) baseSize(e *entry[V]) uint32 {
	size := uint32(unsafe.Sizeof(*e)) + 72
	if len(e.key) > len(e.inline) {
		size += uint32(cap(e.key))
	}
	return size
}

func (t *Table[V]) measure() int64 {
	for _, e := range t.resized {
		e.resized = false
		if e.size != 0 {
			size := t.baseSize(e) + uint32(t.codec.HeapSize(&e.value))
			t.size += int64(size) - int64(e.size)
			e.size = size
		}
	}
	clear(t.resized)
	t.resized = t.resized[:0]
	return t.size + int64(len(t.spare))*int64(unsafe.Sizeof(entry[V]{}))
}

func (t *Table[V]) prefetch(hashes []uint64) {
	const fitsInCache = 2048
	if t.indirect || t.index.count < fitsInCache {
		return
	}
	sum, mask := uint64(0), uint64(len(t.index.slots)-1)
	for _, hash := range hashes {
		sum += t.index.slots[hash&mask].hash
	}
	entries := make([]*entry[V], 0, PrefetchSize)
	for _, hash := range hashes {
		if e := t.index.guess(hash); e != nil {
			entries = append(entries, e)
		}
	}
	t.prefetcher.read += sum
	t.prefetcher.prefetch(entries)
}

// evict moves the least recently used quarter of the entries to disk. Evicting in
// bulk makes long sorted runs, which Pebble takes far faster than single writes.
func (t *Table[V]) evict() {
	var ages []uint32
	for _, s := range t.index.slots { // The order of hashes is as good as random.
		if s.entry != nil {
			if ages = append(ages, t.store.tick-s.entry.lastUsed); len(ages) == 512 {
				break
			}
		}
	}
	if len(ages) > 0 {
		slices.Sort(ages)
		t.evictOlder(ages[len(ages)*3/4])
	}
}

func (t *Table[V]) evictOlder(age uint32) {
	evicted := t.newChangeSet(nil)
	t.complete, t.spare = false, nil
	t.index.rebuild(t.index.count*3/4, func(e *entry[V]) bool {
		if t.store.tick-e.lastUsed < age {
			return true
		}
		if e.dirtyIn == t.generation {
			evicted.list = append(evicted.list, change[V]{entry: e})
		}
		t.forget(e)
		return false
	})
	t.check(t.store.db.write(evicted))
}

func (t *Table[V]) freeze() changes {
	// By now the previous barrier's deletions are on disk.
	for _, e := range t.deletedFrozen {
		if !e.present && e.size != 0 && e.dirtyIn < t.generation {
			t.index.remove(e.hash, e.entry)
			t.forget(e.entry)
		}
	}
	t.deletedFrozen, t.deleted, t.spare = t.deleted, nil, nil
	t.frozen, t.dirty = t.newChangeSet(t.dirty), nil
	t.generation++
	return t.frozen
}

func (t *Table[V]) thaw() { t.frozen = nil }

func (t *Table[V]) discard() {
	if !t.complete { // The disk must learn of deletions, or a scan would find the values again.
		t.evictOlder(0)
	}
	t.measure()
	if t.complete = true; t.index.count == 0 {
		return
	} else if len(t.index.slots) > 64 {
		t.index = newIndex[V](0)
	}
	for i, s := range t.index.slots {
		if s.entry != nil {
			*s.entry, t.index.slots[i] = entry[V]{}, slot[V]{}
			t.spare = append(t.spare, s.entry)
		}
	}
	clear(t.dirty)
	t.index.count, t.size, t.dirty, t.deleted = 0, 0, t.dirty[:0], nil
}
