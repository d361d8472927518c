package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A replay is a task's work in batch mode, once all of its inputs have ended. It takes
// one key at a time through event time, from the watermark of the restored state to
// the one that the inputs ended at. So an operator sees what a stream in perfect order
// would show it. The outputs learn of no watermark until the last key is done.
type replay struct {
	*Task
	byLink   []*pile // by the places of the inputs, and then that of the timers
	from, to int64
	key      []byte
	inKey    bool
	known    int64 // when the key's records so far had all arrived
	records  int
}

// OnKey runs fn in batch mode, whenever the task turns to another key.
func (t *Task) OnKey(fn func()) { t.keyWatchers = append(t.keyWatchers, fn) }

// AfterKey runs fn in batch mode, whenever the task is done with a key.
func (t *Task) AfterKey(fn func(state.Key) error) { t.keyEnders = append(t.keyEnders, fn) }

func (t *Task) replay() {
	r := &replay{Task: t, from: t.Progress.Watermark, to: t.lingered(t.inputWatermark())}
	for _, in := range t.inputs {
		r.byLink = append(r.byLink, in.pile)
		if t.Run.Goal != nil && in.passive && !in.pile.unkeyed.Empty() && in.progress.Newest > t.Progress.Oldest {
			t.Run.Fail(connector.Permanent(fmt.Errorf("operator %q gets all of its broadcast before other records, so one of %s would leak into results from %s: "+
				"date the broadcast before the events, or make it a table for join.AsOf", t.stage.id, FormatTime(in.progress.Newest), FormatTime(t.Progress.Oldest))))
		}
	}
	var count int64
	var broadcasts, unkeyed []*spill.Log
	for _, p := range t.piles {
		if p.count > 0 && !p.asks {
			t.Run.Job.progress.fed.Store(t.stage.id, true)
		}
		if count += p.count; p.passive {
			broadcasts = append(broadcasts, &p.unkeyed)
		} else {
			unkeyed = append(unkeyed, &p.unkeyed)
		}
	}
	t.Run.Job.progress.shuffled.Add(count)
	r.sort(nil, broadcasts)
	r.sort(nil, unkeyed)
	if t.Store != nil {
		groups := len(r.pileTimers().groups)
		for group := 0; group < groups && t.err == nil; group++ {
			var questions, others []*spill.Log
			for _, p := range t.piles {
				if p.asks {
					questions = append(questions, &p.groups[group])
				} else {
					others = append(others, &p.groups[group])
				}
			}
			r.sort(questions, others)
			t.Run.Job.progress.replayed.Add(count / int64(groups))
		}
	}
	t.Fail(t.spilled.Close())
	t.spilled = nil
	t.combineInputs()
}

// pileTimers takes out the restored timers that will fire, and sets each again when
// its key's turn comes. Until then, the timers that are due are all of the current key.
func (r *replay) pileTimers() *pile {
	p, sets := newPile(r.Task), r.timers[EventTime]
	p.packed = true
	var record, name []byte
	for i, set := range sets {
		for popped := 1; r.err == nil; popped++ {
			at, key, ok := set.Pop(r.to)
			if !ok {
				break
			}
			// An operator may have added to the key.
			_, size := r.stage.options.Key.Decode(key.Encoding())
			record = beginShuffled(record[:0], MinTime, key.Bytes[:1+size], len(r.inputs))
			record = append(binary.AppendUvarint(binary.AppendUvarint(record, uint64(i)), uint64(at)), key.Bytes...)
			if r.Fail(p.add(spill.Frame(record, 0))); popped%1024 == 0 {
				r.Store.Settle()
			}
		}
	}
	p.replay = func(value []byte) {
		set, value := cutUvarint(value)
		at, value := cutUvarint(value)
		name = append(name[:0], value...)
		sets[set].Add(int64(at), state.GroupedKey(name))
	}
	r.byLink = append(r.byLink, p)
	return p
}

func (r *replay) sort(questions, others []*spill.Log) {
	r.mu.Unlock() // Others may inspect the task between two groups.
	s := <-r.Run.sorters
	r.mu.Lock()
	defer func() { r.Run.sorters <- s }()
	s.tie = r.tie
	r.Fail(s.sort(questions, others, r.visit))
	r.endKey()
	r.Meta, r.Key = Meta{}, state.Key{}
	r.call(r.hooks.flush)
}

// tie puts questions first, and then keeps to the order of edges, and within one to that
// of positions. What a timer emitted has none, and comes last, in the order of its keys.
func (r *replay) tie(a, b shuffled) int {
	linkA, a := a.link()
	linkB, b := b.link()
	switch p, q := r.byLink[linkA], r.byLink[linkB]; {
	case p.asks && !q.asks:
		return -1
	case q.asks && !p.asks:
		return 1
	case p != q || p.packed:
		return cmp.Compare(p.place, q.place)
	case p.byArrival:
		_, a = cutUvarint(a)
		_, b = cutUvarint(b)
	}
	splitA, a := cutUvarint(a)
	splitB, b := cutUvarint(b)
	offsetA, _ := cutUvarint(a)
	offsetB, _ := cutUvarint(b)
	return cmp.Or(cmp.Compare(splitA-1, splitB-1), cmp.Compare(offsetA, offsetB), cmp.Compare(linkA, linkB))
}

func (r *replay) visit(record shuffled, newKey bool) bool {
	key, rest := record.key()
	if newKey {
		r.endKey()
		r.beginKey(key)
	}
	turn := record.turn()
	if r.inKey && turn > MinTime {
		r.reach(min(r.lingered(turn-1), r.to))
	}
	link, rest := cutUvarint(rest)
	p := r.byLink[link]
	if r.Meta = (Meta{Time: turn, Arrival: turn}); p.byArrival {
		var early uint64
		early, rest = cutUvarint(rest)
		r.Meta.Time -= int64(early)
	}
	if !p.packed {
		rest = r.readPosition(rest)
	}
	if r.Run.ByArrival && r.inKey {
		// What an operator emits may depend on any record that it has seen.
		r.known = max(r.known, r.Meta.Arrival)
		r.Meta.Arrival, r.arrival = r.known, r.known
	}
	if r.err == nil {
		p.replay(rest)
	}
	if r.records++; r.records%state.PrefetchSize == 0 {
		if r.Store != nil && r.err == nil {
			r.Store.Settle()
		}
		if r.Run.ctx.Err() != nil {
			r.interrupted()
		}
	}
	return r.err == nil
}

func (r *replay) beginKey(key []byte) {
	r.Key = state.Key{}
	if r.inKey = len(key) > 0; r.inKey {
		r.key, r.known = append(r.key[:0], key...), MinTime
		r.Key = state.GroupedKey(r.key[:len(key):len(key)])
		for _, watch := range r.keyWatchers {
			watch()
		}
	}
}

// reach raises the current key's watermark.
func (r *replay) reach(watermark int64) {
	if watermark <= r.Progress.Watermark {
		return
	} else if len(r.timers[EventTime])+len(r.timers[ProcessingTime]) == 0 {
		r.Progress.Watermark = watermark
		return
	}
	key := r.Key
	r.fire(watermark)
	r.Key = key
}

func (r *replay) endKey() {
	if !r.inKey || r.err != nil {
		return
	}
	r.reach(r.to)
	for _, end := range r.keyEnders {
		r.Fail(end(r.Key))
	}
	if r.Progress.Watermark, r.inKey = r.from, false; r.Run.Goal != nil && r.err == nil {
		r.Store.Discard()
	}
}
