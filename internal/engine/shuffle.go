package engine

import (
	"encoding/binary"
	"slices"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/internal/stack"
)

// In batch mode a link carries encoded records, which its receiver piles up in one log
// for each key group until the last barrier.

// A shuffled record is, in this order:
//
//	8 bytes   its turn: the time by which it is sorted
//	varint    the size of its key, and the key
//	varint    its link's place among the receiver's inputs
//	varint    on a link that goes by arrival, how long before its turn its own time is
//	varints   unless it is packed, its split, offset and arrival
//	          its value
type shuffled []byte

func (r shuffled) turn() int64 { return int64(binary.LittleEndian.Uint64(r)) }

func (r shuffled) key() (key, rest []byte) {
	if size := int(r[8]); size < 0x80 {
		return r[9 : 9+size], r[9+size:]
	}
	return spill.Cut(r[8:])
}

func (r shuffled) link() (place uint64, rest []byte) {
	_, rest = r.key()
	return cutUvarint(rest)
}

// cutUvarint trusts its input, which this process has written.
func cutUvarint(data []byte) (value uint64, rest []byte) {
	for i := 0; ; i++ {
		if value |= uint64(data[i]&0x7f) << (7 * i & 63); data[i] < 0x80 {
			return value, data[i+1:]
		}
	}
}

// A pile is all that one edge has brought to one task.
type pile struct {
	edge                             any
	place                            int // among the task's piles
	passive, asks, byArrival, packed bool
	// replay gives a value to the operator.
	replay func(value []byte)

	firstGroup int
	groups     []spill.Log
	unkeyed    spill.Log
	count      int64
}

func newPile(receiver *Task) *pile {
	p := &pile{place: len(receiver.piles), unkeyed: receiver.spilled.NewLog()}
	receiver.piles = append(receiver.piles, p)
	if receiver.Store != nil {
		from, to := receiver.Store.Groups()
		for p.firstGroup = from; len(p.groups) < to-from; {
			p.groups = append(p.groups, receiver.spilled.NewLog())
		}
	}
	return p
}

// add takes many records at once, so that the cache misses of their logs overlap.
func (p *pile) add(records []byte) error {
	for len(records) > 0 {
		record, rest := spill.Cut(records)
		log := &p.unkeyed
		if key, _ := shuffled(record).key(); len(key) > 0 {
			log = &p.groups[int(key[0])-p.firstGroup]
		}
		if err := log.AddFramed(records[:len(records)-len(rest)]); err != nil {
			return err
		}
		records = rest
		p.count++
	}
	return nil
}

// beginShuffled appends a record up to its link, after the byte that spill.Frame needs.
func beginShuffled(records []byte, turn int64, key []byte, link int) []byte {
	const head, shortKey = 1 + 8 + 1, 1 + 8
	if start := len(records); len(key) > 0 && len(key) <= shortKey && cap(key) >= shortKey && link < 0x80 && cap(records)-start > head+shortKey {
		// The key was just written, as its group and one word. Any other loads would stall.
		to := records[start : start+head+shortKey+1]
		binary.LittleEndian.PutUint64(to[1:], uint64(turn))
		to[head-1], to[head] = byte(len(key)), key[0]
		binary.LittleEndian.PutUint64(to[head+1:], binary.LittleEndian.Uint64(key[1:shortKey]))
		to[head+len(key)] = byte(link)
		return records[:start+head+len(key)+1]
	}
	records = binary.LittleEndian.AppendUint64(append(records, 0), uint64(turn))
	return binary.AppendUvarint(append(binary.AppendUvarint(records, uint64(len(key))), key...), uint64(link))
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
	var outputs []*output
	byArrival := t.Run.ByArrival && e.AsKnown
	for _, receiver := range t.Run.tasks[to] {
		out := e.link(t, receiver)
		if at := slices.IndexFunc(receiver.piles, func(p *pile) bool { return p.edge == e }); at >= 0 {
			out.link.pile = receiver.piles[at]
		} else {
			p := newPile(receiver)
			out.link.pile, p.edge, p.passive, p.asks, p.byArrival, p.packed = p, e, e.Passive, e.Asks, byArrival, e.Pack != nil
		}
		outputs = append(outputs, out)
	}
	route, full := router(t, len(outputs)), 64*t.Run.batchSize(64)
	f, exists := t.fanouts[from.node].(*fanout[T])
	if !exists {
		f = &fanout[T]{body: make([]byte, 0, 256)}
		t.fanouts[from.node] = f
	}
	packing := t.NewOperator(to.id)
	send := func(value *T) {
		target, key := route(value)
		targets := outputs
		if target >= 0 {
			targets = outputs[target : target+1]
		} else if target == Nowhere {
			return
		}
		turn := t.Meta.Time
		if t.operator = packing; byArrival {
			turn = max(turn, t.Meta.Arrival)
		}
		for _, out := range targets {
			b := out.filling
			if b == nil {
				if b = out.open(); b == nil {
					return
				}
			}
			records := beginShuffled(b.shuffled, turn, key.Bytes, out.link.place)
			if byArrival {
				records = binary.AppendUvarint(records, uint64(turn-t.Meta.Time))
			}
			if e.Pack != nil {
				records = e.Pack(records, value)
			} else {
				if len(f.body) == 0 {
					f.body = e.codec.Append(t.appendPosition(f.body), value)
				}
				records = append(records, f.body...)
			}
			if b.shuffled = spill.Frame(records, len(b.shuffled)); len(b.shuffled) > full {
				out.send(barrier{})
			}
		}
	}
	t.OnOpen(func() error {
		if t.Run.tasks[to] != nil { // It was not pruned.
			f.edges = append(f.edges, send)
		}
		return nil
	})
	if exists {
		return nil
	}
	return func(value T) {
		f.body = f.body[:0]
		for _, send := range f.edges {
			send(stack.Lend(&value))
		}
	}
}

// A fanout gives a stream's records to all of its edges, which encode each only once.
type fanout[T any] struct {
	edges []func(*T)
	body  []byte // the current record, if an edge has encoded it
	_     pad
}

// Unpack is [Edge.Handle] for an edge that packs its records.
func (e *Edge[T]) Unpack(t *Task, process func(packed []byte) error) {
	operator := t.operator
	t.replayers[e] = func(packed []byte) {
		t.operator = operator
		if err := process(packed); err != nil {
			t.Fail(err)
		}
	}
}

// decoding is what [Edge.Handle] unpacks with in batch mode.
func (e *Edge[T]) decoding(process func(T) error) func([]byte) error {
	value := new(T)
	return func(encoded []byte) error {
		if _, err := e.codec.Decode(encoded, value); err != nil {
			return err
		}
		return process(*value)
	}
}

// preparePiles gives the run its memory for batch mode.
func (r *Run) preparePiles() {
	if r.Pool == nil {
		r.Pool = spill.NewPool(r.FS, r.workPath("spill"), r.Memory/8)
	}
	r.sorters = make(chan *sorter, r.Parallelism)
	for range r.Parallelism {
		// A record's entries may take as much again as its bytes.
		r.sorters <- &sorter{pool: r.Pool, limit: int(min(max(r.Memory/16/int64(r.Parallelism), 4<<10), 64<<20))}
	}
}
