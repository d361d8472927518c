package features

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/schemas"
)

// A stored row is the time of its key's newest event, as a varint, and then a log of
// tiles. A tile is the id of its series, its index, and the length and bytes of its
// partial result. Tiles are mergeable, so a log may hold them in any order, and the
// same one more than once.

var errDamagedRow = errors.New("a stored row is damaged")

func splitRow(stored []byte) (newest int64, log []byte, err error) {
	newest, n := binary.Varint(stored)
	if n <= 0 {
		return 0, nil, errDamagedRow
	}
	return newest, stored[n:], nil
}

func appendTile[Acc any](log []byte, id int, index int64, codec *schemas.Codec[Acc], acc *Acc) []byte {
	log = append(beginTile(log, id, index), 0)
	return spill.Frame(codec.Append(log, acc), len(log)-1)
}

func appendStored(log []byte, id int, index int64, stored []byte) []byte {
	return append(binary.AppendUvarint(beginTile(log, id, index), uint64(len(stored))), stored...)
}

func beginTile(log []byte, id int, index int64) []byte {
	return binary.AppendVarint(binary.AppendUvarint(log, uint64(id)), index)
}

// A tile is one entry of a log: log[start:end], of which log[body:end] is the partial result.
type tile struct {
	id               int
	index            int64
	start, body, end int
}

// next reads the entry that follows, and reports false if there is no whole one.
func (t *tile) next(log []byte) bool {
	id, at := uvarint(log, t.end)
	index, at := uvarint(log, at)
	size, at := uvarint(log, at)
	if at > len(log) || id > 1<<30 || size > uint64(len(log)-at) {
		return false
	}
	t.id, t.index = int(id), int64(index>>1)^-int64(index&1)
	t.start, t.body, t.end = t.end, at, at+int(size)
	return true
}

// uvarint is binary.Uvarint in a form that inlines. Past the log's end, next stays past it.
func uvarint(log []byte, at int) (value uint64, next int) {
	for shift := uint(0); at < len(log); shift += 7 {
		b := log[at]
		if value, at = value|uint64(b&0x7f)<<(shift&63), at+1; b < 0x80 {
			return value, at
		}
	}
	return 0, len(log) + 1
}

// A compactor rewrites logs without the tiles that no window covers, and with each
// of the others once.
type compactor struct {
	byID    []*compacting // nil for a series that was dropped
	all     []*compacting
	horizon int64
	grain   int // how many low bits of a horizon make little difference to any series
	kept    []tile
}

type compacting struct {
	*series
	fold        fold
	first, last int64 // the first tile to keep, and the newest one seen
	hides       bool  // that one hides the others
}

func newCompactor(l *layout) *compactor {
	c := &compactor{byID: make([]*compacting, l.NextID), grain: 16}
	for _, s := range l.Series {
		for _, id := range s.ids() {
			c.byID[id] = &compacting{series: s.withID(id), fold: s.code.newFold(), first: s.firstTile(0, s.Longest), hides: s.newestOnly()}
			c.all = append(c.all, c.byID[id])
		}
		if s.Hop > 0 {
			c.grain = min(c.grain, bits.Len64(uint64(s.Hop/2)))
		}
	}
	return c
}

func (c *compactor) compact(dst, log []byte, horizon int64) ([]byte, error) {
	// An earlier horizon only keeps more, and spares most calls the divisions.
	horizon &^= 1<<c.grain - 1
	for _, s := range c.all {
		if s.last = -1 << 63; horizon != c.horizon {
			s.first = s.firstTile(horizon, s.Longest)
		}
	}
	c.horizon, c.kept = horizon, c.kept[:0]
	var t tile
	ordered := true
	for t.next(log) {
		if t.id < len(c.byID) && c.byID[t.id] != nil && t.index >= c.byID[t.id].first {
			ordered = ordered && t.index > c.byID[t.id].last
			c.byID[t.id].last, c.kept = max(t.index, c.byID[t.id].last), append(c.kept, t)
		}
	}
	if t.end != len(log) {
		return nil, errDamagedRow
	}
	if !ordered {
		slices.SortFunc(c.kept, func(a, b tile) int { return cmp.Or(a.id-b.id, cmp.Compare(a.index, b.index)) })
	}
	for rest := c.kept; len(rest) > 0; {
		first, same := rest[0], 1
		for same < len(rest) && rest[same].id == first.id && rest[same].index == first.index {
			same++
		}
		switch s := c.byID[first.id]; {
		case s.hides && first.index < s.last:
		case same == 1:
			dst = append(dst, log[first.start:first.end]...)
		default:
			for _, t := range rest[:same] {
				if err := s.fold.add(log[t.body:t.end]); err != nil {
					return nil, err
				}
			}
			dst = s.fold.appendTile(dst, s.series, first.index)
		}
		rest = rest[same:]
	}
	return dst, nil
}
