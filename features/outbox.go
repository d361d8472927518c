package features

import (
	"encoding/binary"
	"iter"

	"github.com/featurepipe/featurepipe/state"
)

// An outbox is one task's keys whose rows Redis lacks. A key waits in it once,
// however often its row changes, and is checkpointed until Redis has confirmed it.
type outbox struct {
	// queue holds keys, each after its length. Places in it count all the bytes that
	// it ever held: it starts at confirmed, and keys up to taken are being written.
	queue            []byte
	confirmed, taken int64
	limit            int
	// overflowed says that keys were dropped, so that only a refill is complete.
	overflowed bool

	// A refill writes these keys, and then all those on disk.
	unwritten []byte
	scan      *state.Cursor

	// mark is the last write that Redis confirmed. It is zero during a refill.
	mark mark
}

// A savedOutbox is an outbox in a checkpoint.
type savedOutbox struct {
	Mark mark   `json:"mark"`
	Keys []byte `json:"keys"`
}

func appendKey(keys []byte, key state.Key) []byte {
	return append(binary.AppendUvarint(keys, uint64(len(key.Bytes))), key.Bytes...)
}

// eachKey yields keys, each with the place of its end.
func eachKey(keys []byte) iter.Seq2[state.Key, int] {
	return func(yield func(state.Key, int) bool) {
		for at := 0; at < len(keys); {
			size, n := binary.Uvarint(keys[at:])
			start := at + n
			if at = start + int(size); !yield(state.GroupedKey(keys[start:at]), at) {
				return
			}
		}
	}
}

// add returns the key's place. The key is still waiting as long as that is above taken.
func (o *outbox) add(key state.Key) int64 {
	if len(o.queue) > o.limit {
		o.overflowed = true
		o.clear()
	}
	if !o.overflowed {
		o.queue = appendKey(o.queue, key)
	}
	return o.end()
}

func (o *outbox) end() int64 { return o.confirmed + int64(len(o.queue)) }

func (o *outbox) clear() {
	o.confirmed = o.end()
	o.queue, o.taken, o.mark = nil, o.confirmed, mark{}
}

func (o *outbox) refill(rows *state.Table[row]) {
	o.clear()
	o.overflowed, o.unwritten, o.scan = false, nil, new(state.Cursor)
	rows.Unwritten(func(key state.Key) { o.unwritten = appendKey(o.unwritten, key) })
}

func (o *outbox) refilling() bool { return len(o.unwritten) > 0 || o.scan != nil }

// take gives keys to put, up to limit of those that changed and as many of a refill,
// and stops early when put says that it is full.
func (o *outbox) take(rows *state.Table[row], limit int, put func(state.Key) (full bool)) {
	takeFrom := func(keys []byte) (taken int) {
		left := limit
		for key, end := range eachKey(keys) {
			if taken, left = end, left-1; put(key) || left == 0 {
				break
			}
		}
		return taken
	}
	o.taken += int64(takeFrom(o.queue[o.taken-o.confirmed:]))
	if len(o.unwritten) == 0 && o.scan != nil {
		if rows.Scan(o.scan, limit, func(key state.Key, _ *row) { o.unwritten = appendKey(o.unwritten, key) }) {
			o.scan = nil
		}
	}
	o.unwritten = o.unwritten[takeFrom(o.unwritten):]
}

// confirm forgets the keys that were taken.
func (o *outbox) confirm(m mark) {
	o.queue, o.confirmed = o.queue[o.taken-o.confirmed:], o.taken
	if !o.overflowed {
		o.mark = m
	}
}
