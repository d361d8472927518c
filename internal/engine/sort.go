package engine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
)

// A sorter orders the records of one key group by key and turn. A group is a 256th of
// the input, and so mostly fits in the processor's cache. One that does not even fit
// in the limit is sorted in runs, which are merged.
type sorter struct {
	pool  *spill.Pool
	limit int
	// tie orders two records of one key and turn, or leaves them as they came.
	tie func(a, b shuffled) int

	records        []byte
	entries, spare []entry
	keys           []sortedKey
	slots          []int32 // a hash table of places in keys, plus one
	counts         []int32
	pulled         byte // keeps loads alive
}

type entry struct {
	turn    int64
	key, at uint32 // places in keys and in records
}

type sortedKey struct {
	summary   uint64
	at, size  uint32 // in records
	id        uint32 // its place before keys were sorted
	lastAsked int64
}

// sort empties the logs, and gives their records to visit until it returns false. With
// questions, it may leave out the records that no question of their key follows.
func (s *sorter) sort(questions, others []*spill.Log, visit func(record shuffled, newKey bool) bool) (err error) {
	var runs []*run
	file := s.pool.NewFile(1) // of its own, to be gone before the system would write it out
	defer func() { err = errors.Join(err, file.Close()) }()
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
		if i%state.PrefetchSize == 0 { // Cache misses that are taken together overlap.
			for _, next := range s.entries[i:min(i+state.PrefetchSize, len(s.entries))] {
				s.pulled += s.records[next.at]
			}
		}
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
		summary := summarize(key)
		slot := s.find(summary, key)
		if at < asked && *slot == 0 {
			keyAt := len(s.records) - len(rest) - len(tail) - len(key)
			s.keys = append(s.keys, sortedKey{summary, uint32(keyAt), uint32(len(key)), uint32(len(s.keys)), turn})
			if *slot = int32(len(s.keys)); len(s.keys) > len(s.slots)/4 {
				s.rehash(2 * len(s.slots))
				slot = s.find(summary, key)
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

// summarize returns a short key itself, and the hash of any other.
func summarize(key []byte) uint64 {
	switch {
	case len(key) > 8:
		return xxh3.Hash(key)
	case cap(key) >= 8:
		return binary.LittleEndian.Uint64(key[:8]) & (1<<(8*len(key)) - 1)
	}
	var padded [8]byte
	copy(padded[:], key)
	return binary.LittleEndian.Uint64(padded[:])
}

func (s *sorter) keyBytes(k *sortedKey) []byte { return s.records[k.at : k.at+k.size] }

// find returns the key's slot, or the empty one that it would take.
func (s *sorter) find(summary uint64, key []byte) *int32 {
	for i := summary * 0x9e3779b97f4a7c15 >> 32; ; i++ {
		slot := &s.slots[i&uint64(len(s.slots)-1)]
		if *slot == 0 {
			return slot
		} else if k := &s.keys[*slot-1]; k.summary == summary && int(k.size) == len(key) && (len(key) <= 8 || bytes.Equal(s.keyBytes(k), key)) {
			return slot
		}
	}
}

func (s *sorter) rehash(size int) {
	s.slots = zeros(s.slots, max(size, 16))
	for i := range s.keys {
		*s.find(s.keys[i].summary, s.keyBytes(&s.keys[i])) = int32(i + 1)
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
		if a.summary != b.summary {
			return cmp.Compare(a.summary, b.summary)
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
