package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"path"
	"unsafe"
)

// Never is the time of the next timer when there is none.
const Never = math.MaxInt64

// Timers is a set of (time, key) pairs that may outgrow memory. They are stored as
// the keys of a table, time first, and the earliest are also kept in a queue.
type Timers struct {
	table *Table[uint64] // A value, which is not stored, is the hash of the timer's key.
	queue timerQueue
	// Exactly the timers below limit are in the queue. Nil is no limit.
	limit        []byte
	name, popped []byte
	loose        int // timers that are only in the queue
	unfetched    int // pops until the next prefetch
}

// NewTimers opens a set of timers. Those named "x/y" are a part of the state x, if the store has it.
func NewTimers(s *Store, name string) (*Timers, error) {
	var contents Contents
	if state := path.Dir(name); s.names[state] {
		contents.Of = state
	}
	table, err := newTable(s, name, noValue{}, contents)
	if err != nil {
		return nil, err
	}
	t := &Timers{table: table, name: newScratch(), popped: newScratch()}
	if !table.complete {
		t.limit = appendTime(nil, math.MinInt64)
	}
	s.parts = append(s.parts, t)
	return t, nil
}

// Add sets a timer, unless the same one is set already.
func (t *Timers) Add(time int64, key Key) {
	if e, queued := t.enter(time, key); e != nil && queued {
		x := t.queue.push(time)
		x.keyHash, x.entry = key.Hash, e
	}
}

// enter returns the timer's new entry, or nil if it had one.
func (t *Timers) enter(time int64, key Key) (e *entry[uint64], queued bool) {
	name, queued := t.locate(time, key)
	if e = t.table.find(name); e == nil {
		e = t.table.add(name, !queued)
	} else if e.present {
		return nil, queued
	}
	e.present, e.value = true, key.Hash
	t.table.change(e)
	return e, queued
}

// Remind is a cheaper Add, for a set whose timers are never removed and may fire as
// often as they were set. Such a timer enters the table only if it meets a barrier.
func (t *Timers) Remind(time int64, key Key) {
	const mostLoose = 128 << 10 // bounds the work of a barrier
	if t.limit != nil && time >= readTime(t.limit) || t.loose >= mostLoose || len(key.Bytes) > looseKeySize {
		t.Add(time, key)
		return
	}
	x := t.queue.push(time)
	x.keyHash, x.keySize = key.Hash, uint8(copy(x.key[:], key.Bytes))
	t.loose++
}

// fasten enters the loose timers in the table.
func (t *Timers) fasten() {
	if t.loose == 0 {
		return
	}
	t.loose = 0
	cancelled := new(entry[uint64])
	t.queue.each(func(x *timer) {
		if x.entry == nil {
			e, _ := t.enter(x.time, Key{x.key[:x.keySize], x.keyHash})
			x.entry = cmp.Or(e, cancelled)
		}
	})
}

// Remove cancels a timer, if it is set.
func (t *Timers) Remove(time int64, key Key) {
	name, queued := t.locate(time, key)
	if e := t.table.find(name); e == nil && !queued {
		t.table.delete(t.table.add(name, true), name.Hash)
	} else if e != nil && e.present {
		t.table.delete(e, name.Hash)
	}
}

// Next returns a time before which no timer is set.
func (t *Timers) Next() int64 {
	if t.queue.len() > 0 {
		return t.queue.first().time
	} else if t.limit != nil {
		return readTime(t.limit)
	}
	return Never
}

// Pop removes the earliest timer, if it is set for upTo or before. The key is
// valid until the next Pop.
func (t *Timers) Pop(upTo int64) (time int64, key Key, ok bool) {
	for t.queue.len() > 0 || t.limit != nil && readTime(t.limit) <= upTo && t.load() && t.queue.len() > 0 {
		if t.unfetched--; t.unfetched <= 0 {
			t.prefetchNext()
		}
		first := t.queue.first()
		time, e := first.time, first.entry
		if time > upTo {
			break
		} else if e == nil {
			t.loose, t.popped, key.Hash = t.loose-1, append(t.popped[:0], first.key[:first.keySize]...), first.keyHash
		} else if first.set() {
			t.popped, key.Hash = append(append(t.popped[:0], e.key[0]), e.key[1+8:]...), e.value
			t.table.use(e)
			t.table.delete(e, timerHash(time, key.Hash))
		} else {
			t.queue.pop()
			continue
		}
		t.queue.pop()
		return time, Key{t.popped, key.Hash}, true
	}
	return 0, Key{}, false
}

// prefetchNext does for the next timers what a task does for a batch.
func (t *Timers) prefetchNext() {
	var keys [PrefetchSize]uint64
	next := t.queue.upcoming(PrefetchSize)
	if t.unfetched = PrefetchSize; len(next) == PrefetchSize {
		for i := range next {
			keys[i] = next[i].keyHash
		}
		t.table.store.Prefetch(keys[:])
	}
}

// timerHash is cheaper than hashing a name, and as good given a good hash of the key.
func timerHash(time int64, keyHash uint64) uint64 {
	mixed := uint64(time) * 0x9e3779b97f4a7c15
	return keyHash ^ mixed ^ mixed>>32
}

// Empty reports whether no timer is known to be set.
func (t *Timers) Empty() bool {
	for t.queue.len() > 0 && !t.queue.first().set() {
		t.queue.pop()
	}
	return t.Next() == Never
}

func (t *Timers) locate(time int64, key Key) (name Key, queued bool) {
	t.name = append(appendTime(append(t.name[:0], key.Bytes[0]), time), key.Encoding()...)
	return Key{t.name, timerHash(time, key.Hash)}, t.limit == nil || bytes.Compare(t.name[1:], t.limit) < 0
}

// load refills the empty queue from disk, and reports false if it could not.
func (t *Timers) load() bool {
	table, store := t.table, t.table.store
	if !store.awaitCut() {
		return false
	}
	table.evictOlder(0)
	const timerSize = 160
	perGroup := min(max(store.db.budget/store.db.stores/8/timerSize/int64(store.to-store.from), 2), 1024)
	from := t.limit
	t.limit = nil
	var names [][]byte
	var room int64
	err := store.db.scanEach(func(yield func(from, to []byte) bool) {
		for group := store.from; group < store.to; group++ {
			if room = perGroup; !yield(append(groupPrefix(table.id, group), from...), groupPrefix(table.id, group+1)) {
				return
			}
		}
	}, func(name Key, _ []byte) bool {
		if t.limit != nil && bytes.Compare(name.Encoding(), t.limit) >= 0 {
			return false
		} else if room--; room < 0 {
			t.limit = bytes.Clone(name.Encoding())
			return false
		}
		names = append(names, bytes.Clone(name.Bytes))
		return true
	})
	if table.check(err); err != nil {
		return false
	}
	for _, name := range names {
		if t.limit == nil || bytes.Compare(name[1:], t.limit) < 0 {
			time, keyHash := readTime(name[1:]), GroupedKey(name[8:]).Hash
			e := table.add(Key{name, timerHash(time, keyHash)}, true)
			e.present, e.value = true, keyHash
			x := t.queue.push(time)
			x.keyHash, x.entry = keyHash, e
		}
	}
	return true
}

// evict moves all the timers to disk, if they are what fills the memory.
func (t *Timers) evict() {
	if t.table.spare = nil; t.table.index.count+t.loose > 0 && t.measure() > t.table.store.size/3 {
		t.fasten()
		t.limit = appendTime(nil, t.Next())
		t.queue = timerQueue{}
		t.table.evictOlder(0)
	}
}

func (t *Timers) measure() int64 {
	if t.queue.len() > 2*(t.table.index.count+t.loose)+1024 { // mostly cancelled
		t.queue.dropStale()
	}
	return t.table.measure() + int64(t.queue.len())*2*int64(unsafe.Sizeof(timer{}))
}

func (t *Timers) prefetch([]uint64) {}
func (t *Timers) thaw()             { t.table.thaw() }

func (t *Timers) discard() {
	t.table.discard()
	t.queue, t.limit, t.loose = timerQueue{line: t.queue.line[:0]}, nil, 0
}

func (t *Timers) freeze() changes {
	t.fasten()
	return t.table.freeze()
}

// appendTime writes a time so that the order of bytes is the order of times.
func appendTime(dst []byte, time int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(time)^1<<63)
}

func readTime(src []byte) int64 { return int64(binary.BigEndian.Uint64(src) ^ 1<<63) }

// noValue is the codec of a table that has only keys.
type noValue struct{}

func (noValue) Append(dst []byte, _ *uint64) []byte          { return dst }
func (noValue) Decode(src []byte, _ *uint64) ([]byte, error) { return src, nil }
func (noValue) Flat() bool                                   { return true }
func (noValue) HeapSize(*uint64) int                         { return 0 }
func (noValue) Type() string                                 { return "timers" }
