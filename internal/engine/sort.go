package engine

import (
	"bytes"
	"cmp"
	"container/heap"
	"math/bits"
	"slices"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
)

// A sorter orders the records of one key group by key and turn. A group is a 256th of
// the input, and so mostly fits in the processor's cache. One that does not even fit
// in the limit is sorted in runs, which are merged.
type sorter struct {
	limit int
	// tie orders two records of one key and turn, or leaves them as they came.
	tie func(a, b shuffled) int

	records        []byte
	entries, spare []entry
	keys           []sortedKey
	slots          []int32 // a hash table of places in keys, plus one
	counts         []int32
}

type entry struct {
	turn    int64
	key, at uint32 // places in keys and in records
}

type sortedKey struct {
	hash      uint64
	at, size  uint32 // in records
	id        uint32 // its place before keys were sorted
	lastAsked int64
}

// sort empties the logs, and gives their records to visit until it returns false. With
// questions, it may leave out the records that no question of their key follows.
func (s *sorter) sort(file *spill.File, questions, others []*spill.Log, visit func(record shuffled, newKey bool) bool) (err error) {
	var runs []*run
	s.records = s.records[:0]
	asked := 0
	for i, log := range slices.Concat(questions, others) {
		for !log.Empty() {
			if len(s.records) >= s.limit {
				if runs, err = s.addRun(runs, file); err != nil {
					return err
				}
			}
			if s.records, err = log.Take(s.records); err != nil {
				return err
			}
		}
		if i < len(questions) {
			asked = len(s.records)
		}
	}
	if runs != nil {
		if runs, err = s.addRun(runs, file); err != nil {
			return err
		}
		return s.merge(runs, visit)
	} else if questions == nil {
		asked = len(s.records)
	}
	s.order(asked)
	for i, e := range s.entries {
		if !visit(s.record(e), i == 0 || e.key != s.entries[i-1].key) {
			break
		}
	}
	return nil
}

func (s *sorter) record(e entry) shuffled {
	record, _ := spill.Cut(s.records[e.at:])
	return record
}

// order makes sorted entries for the records. Past the first so many bytes, it takes
// only records whose key had a later turn within those.
func (s *sorter) order(asked int) {
	earliest, latest := s.index(asked)
	if len(s.entries) == 0 {
		return
	}
	// Counting sorts are stable, so the least significant digit goes first.
	width, widest := bits.Len64(uint64(latest-earliest)), min(max(bits.Len(uint(len(s.entries))), 4), 11)
	if passes := (width + widest - 1) / widest; passes > 0 {
		digit := (width + passes - 1) / passes
		for shift := 0; shift < width; shift += digit {
			s.sortByDigit(earliest, uint(shift), 1<<digit-1)
		}
	}
	s.sortByKey()
	for rest := s.entries; len(rest) > 1; {
		tied := 1
		for tied < len(rest) && rest[tied].turn == rest[0].turn && rest[tied].key == rest[0].key {
			tied++
		}
		if tied > 1 {
			slices.SortStableFunc(rest[:tied], func(a, b entry) int { return s.tie(s.record(a), s.record(b)) })
		}
		rest = rest[tied:]
	}
}

func (s *sorter) index(asked int) (earliest, latest int64) {
	s.entries, s.keys = s.entries[:0], s.keys[:0]
	s.rehash(min(len(s.slots), 1<<bits.Len(uint(len(s.records)/16))))
	earliest, latest = MaxTime, MinTime
	for rest := s.records; len(rest) > 0; {
		at := len(s.records) - len(rest)
		var record shuffled
		record, rest = spill.Cut(rest)
		turn := record.turn()
		key, tail := record.key()
		hash := hashOf(key)
		slot := s.find(hash, key)
		if at < asked && *slot == 0 {
			keyAt := len(s.records) - len(rest) - len(tail) - len(key)
			s.keys = append(s.keys, sortedKey{hash, uint32(keyAt), uint32(len(key)), uint32(len(s.keys)), turn})
			if *slot = int32(len(s.keys)); len(s.keys) > len(s.slots)/4 {
				s.rehash(2 * len(s.slots))
				slot = s.find(hash, key)
			}
		} else if at < asked {
			s.keys[*slot-1].lastAsked = max(turn, s.keys[*slot-1].lastAsked)
		} else if *slot == 0 || turn >= s.keys[*slot-1].lastAsked {
			continue
		}
		s.entries = append(s.entries, entry{turn, uint32(*slot - 1), uint32(at)})
		earliest, latest = min(earliest, turn), max(latest, turn)
	}
	return earliest, latest
}

func hashOf(key []byte) uint64 {
	if len(key) == 0 {
		return 0
	}
	return state.GroupedKey(key).Hash
}

func (s *sorter) keyBytes(k *sortedKey) []byte { return s.records[k.at : k.at+k.size] }

// find returns the key's slot, or the empty one that it would take.
func (s *sorter) find(hash uint64, key []byte) *int32 {
	for i := hash; ; i++ {
		slot := &s.slots[i&uint64(len(s.slots)-1)]
		if *slot == 0 {
			return slot
		} else if k := &s.keys[*slot-1]; k.hash == hash && bytes.Equal(s.keyBytes(k), key) {
			return slot
		}
	}
}

func (s *sorter) rehash(size int) {
	s.slots = zeros(s.slots, max(size, 16))
	for i := range s.keys {
		*s.find(s.keys[i].hash, s.keyBytes(&s.keys[i])) = int32(i + 1)
	}
}

func zeros(buffer []int32, size int) []int32 {
	buffer = slices.Grow(buffer[:0], size)[:size]
	clear(buffer)
	return buffer
}

// swap returns the entries, and makes room for their next order.
func (s *sorter) swap() (from, to []entry) {
	s.entries, s.spare = slices.Grow(s.spare[:0], len(s.entries))[:len(s.entries)], s.entries
	return s.spare, s.entries
}

func (s *sorter) sortByDigit(earliest int64, shift uint, mask uint64) {
	s.counts = zeros(s.counts, int(mask)+1)
	counts, total := s.counts, int32(0)
	from, to := s.swap()
	for i := range from {
		counts[uint64(from[i].turn-earliest)>>(shift&63)&mask]++
	}
	for digit, count := range counts {
		counts[digit], total = total, total+count
	}
	for _, e := range from {
		next := &counts[uint64(e.turn-earliest)>>(shift&63)&mask]
		to[*next] = e
		*next++
	}
}

func (s *sorter) sortByKey() {
	slices.SortFunc(s.keys, func(a, b sortedKey) int {
		if a.hash != b.hash {
			return cmp.Compare(a.hash, b.hash)
		}
		return bytes.Compare(s.keyBytes(&a), s.keyBytes(&b))
	})
	s.counts = zeros(s.counts, len(s.keys))
	counts, total := s.counts, int32(0)
	from, to := s.swap()
	for i := range from {
		counts[from[i].key]++
	}
	for i := range s.keys {
		count := &counts[s.keys[i].id]
		*count, total = total, total+*count
	}
	for _, e := range from {
		to[counts[e.key]] = e
		counts[e.key]++
	}
}

// A run is a sorted part of a group.
type run struct {
	log         spill.Log
	place       int
	block, rest []byte

	head shuffled
	key  []byte
	hash uint64
}

func (s *sorter) addRun(runs []*run, file *spill.File) ([]*run, error) {
	r := &run{log: file.NewLog(), place: len(runs)}
	s.order(len(s.records))
	for _, e := range s.entries {
		if err := r.log.Add(s.record(e)); err != nil {
			return nil, err
		}
	}
	s.records = s.records[:0]
	return append(runs, r), nil
}

// advance moves to the next record, and leaves no head at the end.
func (r *run) advance() (err error) {
	if r.head = nil; len(r.rest) == 0 {
		if r.block, err = r.log.Take(r.block[:0]); err != nil || len(r.block) == 0 {
			return err
		}
		r.rest = r.block
	}
	r.head, r.rest = spill.Cut(r.rest)
	r.key, _ = r.head.key()
	r.hash = hashOf(r.key)
	return nil
}

func (s *sorter) merge(runs []*run, visit func(shuffled, bool) bool) error {
	h := &runHeap{tie: s.tie}
	for _, r := range runs {
		if err := r.advance(); err != nil {
			return err
		} else if r.head != nil {
			heap.Push(h, r)
		}
	}
	var key []byte
	for first := true; len(h.runs) > 0; first = false {
		r := h.runs[0]
		newKey := first || !bytes.Equal(key, r.key)
		if newKey {
			key = append(key[:0], r.key...)
		}
		if !visit(r.head, newKey) {
			break
		} else if err := r.advance(); err != nil {
			return err
		} else if r.head == nil {
			heap.Pop(h)
		} else {
			heap.Fix(h, 0)
		}
	}
	return nil
}

type runHeap struct {
	runs []*run
	tie  func(a, b shuffled) int
}

func (h *runHeap) Len() int      { return len(h.runs) }
func (h *runHeap) Swap(i, j int) { h.runs[i], h.runs[j] = h.runs[j], h.runs[i] }
func (h *runHeap) Push(x any)    { h.runs = append(h.runs, x.(*run)) }

func (h *runHeap) Pop() any {
	last := h.runs[len(h.runs)-1]
	h.runs = h.runs[:len(h.runs)-1]
	return last
}

func (h *runHeap) Less(i, j int) bool {
	a, b := h.runs[i], h.runs[j]
	if a.hash != b.hash {
		return a.hash < b.hash
	} else if !bytes.Equal(a.key, b.key) {
		return bytes.Compare(a.key, b.key) < 0
	} else if a.head.turn() != b.head.turn() {
		return a.head.turn() < b.head.turn()
	}
	return cmp.Or(h.tie(a.head, b.head), a.place-b.place) < 0
}
