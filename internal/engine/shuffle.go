package engine

import (
	"encoding/binary"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
)

// In batch mode a link carries nothing but the last barrier. Until then its records
// gather, encoded, in one log for each key group.

// A shuffled record is, in this order:
//
//	8 bytes   its turn: the time by which it is sorted
//	varint    the size of its key, and the key
//	varint    its link's place among the receiver's inputs
//	varint    how long before its turn its own time is
//	varints   its split, offset and arrival
//	          its value
type shuffled []byte

func (r shuffled) turn() int64 { return int64(binary.LittleEndian.Uint64(r)) }

func (r shuffled) key() (key, rest []byte) {
	size, rest := cutUvarint(r[8:])
	return rest[:size:size], rest[size:]
}

// origin returns the place of the record's link, and its split.
func (r shuffled) origin() (link, split uint64) {
	_, rest := r.key()
	link, rest = cutUvarint(rest)
	_, rest = cutUvarint(rest)
	split, _ = cutUvarint(rest)
	return link, split
}

// cutUvarint trusts its input, which this process has written.
func cutUvarint(data []byte) (value uint64, rest []byte) {
	for i := 0; ; i++ {
		if value |= uint64(data[i]&0x7f) << (7 * i & 63); data[i] < 0x80 {
			return value, data[i+1:]
		}
	}
}

// A pile is all that one link has brought.
type pile struct {
	place      int // among the receiver's inputs
	firstGroup int
	groups     []spill.Log
	unkeyed    spill.Log
	count      int64
	// replay decodes a value, and gives it to the operator.
	replay func(value []byte)
	_      pad
}

func newPile(receiver *Task) *pile {
	p := &pile{place: len(receiver.inputs), unkeyed: receiver.spilled.NewLog()}
	if receiver.Store != nil {
		from, to := receiver.Store.Groups()
		for p.firstGroup = from; len(p.groups) < to-from; {
			p.groups = append(p.groups, receiver.spilled.NewLog())
		}
	}
	return p
}

// add appends a record, of which body is all from its split on.
func (p *pile) add(key []byte, turn, early int64, body []byte) error {
	log := &p.unkeyed
	if len(key) > 0 {
		log = &p.groups[int(key[0])-p.firstGroup]
	}
	size := 8 + uvarintSize(uint64(len(key))) + len(key) + uvarintSize(uint64(p.place)) + uvarintSize(uint64(early)) + len(body)
	record, err := log.Extend(size)
	if err != nil {
		return err
	}
	record = binary.AppendUvarint(binary.LittleEndian.AppendUint64(record[:0], uint64(turn)), uint64(len(key)))
	record = binary.AppendUvarint(binary.AppendUvarint(append(record, key...), uint64(p.place)), uint64(early))
	copy(record[len(record):size], body)
	p.count++
	return nil
}

func uvarintSize(value uint64) (size int) {
	for size = 1; value >= 0x80; size++ {
		value >>= 7
	}
	return size
}

func (t *Task) appendPosition(body []byte) []byte {
	body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(t.Meta.Split)), uint64(t.Meta.Offset))
	arrival := t.Meta.Arrival - t.Run.Epoch
	return binary.AppendUvarint(body, uint64(arrival<<1^arrival>>63))
}

// readPosition undoes appendPosition.
func (t *Task) readPosition(body []byte) (value []byte) {
	split, body := cutUvarint(body)
	offset, body := cutUvarint(body)
	arrival, body := cutUvarint(body)
	t.Meta.Split, t.Meta.Offset, t.Meta.Arrival = int32(split), int64(offset), t.Run.Epoch+int64(arrival>>1^-(arrival&1))
	return body
}

// shuffler is [Edge.sender] for batch mode.
func (e *Edge[T]) shuffler(t *Task, from Stream[T], to *Stage, router Router[T]) func(T) {
	var piles []*pile
	for _, receiver := range t.Run.tasks[to] {
		p := newPile(receiver)
		piles, e.link(t, receiver).link.pile = append(piles, p), p
	}
	route, byArrival := router(t, len(piles)), t.Run.ByArrival && e.AsKnown
	// A stream's edges get each record in turn, and encode it once between them.
	body, shared := t.bodies[from.node]
	if !shared {
		body = new(make([]byte, 0, 256))
		t.bodies[from.node] = body
	}
	wanted := true
	t.OnOpen(func() error {
		wanted = t.Run.tasks[to] != nil
		return nil
	})
	return func(value T) {
		if !shared {
			*body = (*body)[:0]
		}
		if !wanted {
			return
		}
		target, key := route(value)
		targets := piles
		if target >= 0 {
			targets = piles[target : target+1]
		} else if target == Nowhere {
			return
		}
		if len(*body) == 0 {
			*body = e.codec.Append(t.appendPosition(*body), &value)
		}
		turn := t.Meta.Time
		if byArrival {
			turn = max(turn, t.Meta.Arrival)
		}
		for _, p := range targets {
			if err := p.add(key.Bytes, turn, turn-t.Meta.Time, *body); err != nil {
				t.Fail(err)
			}
		}
	}
}

// replayer is [Edge.Handle] for batch mode.
func (e *Edge[T]) replayer(t *Task, process func(T) error) func([]byte) {
	operator, value := t.operator, new(T)
	return func(encoded []byte) {
		t.operator = operator
		_, err := e.codec.Decode(encoded, value)
		if err == nil {
			err = process(*value)
		}
		if err != nil {
			t.Fail(err)
		}
	}
}

// preparePiles gives the run its memory for batch mode.
func (r *Run) preparePiles() {
	r.pool = spill.NewPool(r.FS, r.workPath("spill"), r.Memory/8, 2*r.Parallelism*state.Groups)
	r.sorters = make(chan *sorter, r.Parallelism)
	for range r.Parallelism {
		// A record's entries may take as much again as its bytes, and a buffer may be half empty.
		r.sorters <- &sorter{limit: int(min(max(r.Memory/32/int64(r.Parallelism), 4<<10), 64<<20))}
	}
}
