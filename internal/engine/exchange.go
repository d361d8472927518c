package engine

import (
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/internal/stack"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// A batch is a run of records from one task to another, and what follows them.
type batch struct {
	link     *link
	values   interface{ reclaim() } // *values[T]
	heads    []head
	hashes   []uint64
	keys     []byte
	shuffled []byte // replaces those in batch mode
	room     int    // records that may still be added
	weight   int    // of the memory that the values point to, estimated

	progress Progress
	barrier  barrier
	_        pad
}

type values[T any] struct {
	all []T
	_   pad
}

func (v *values[T]) reclaim() { reclaim(&v.all) }

func (b *batch) reclaim() {
	b.values.reclaim()
	reclaim(&b.heads)
	reclaim(&b.hashes)
	reclaim(&b.keys)
	reclaim(&b.shuffled)
	b.weight = 0
}

// A head is the untyped part of a record.
type head struct {
	Meta
	// Each record brings the watermark from before it, so what is late does not
	// depend on where batches happen to end.
	watermark int64
	keyEnd    int
}

// A link joins one sender to one receiver. Its few batches go round and round:
// a sender that has none waits, and that is all there is to backpressure.
type link struct {
	edge             any
	sender, receiver *Task
	passive          bool
	spare            chan *batch
	place            int // among the receiver's inputs

	// The receiver's side.
	_        pad
	handle   func(*batch)
	pile     *pile // in batch mode
	pace     pace
	progress Progress
	aligned  bool     // has delivered the current barrier
	held     []*batch // came after it
	_        pad
}

const (
	batchesPerLink = 4
	batchWeight    = 256 << 10
)

// An output is a sender's side of a link.
type output struct {
	task    *Task
	link    *link
	filling *batch
	told    Progress
}

// open returns the batch being filled, or nil if the attempt has ended.
func (o *output) open() *batch {
	if o.filling == nil {
		select {
		case o.filling = <-o.link.spare:
			o.filling.reclaim()
		case <-o.task.Run.ctx.Done():
			o.task.interrupted()
		}
	}
	return o.filling
}

func (o *output) progress() Progress {
	progress := o.task.Progress
	progress.Watermark = o.task.sent
	for _, hold := range o.task.holds {
		if *hold != MaxTime {
			progress.Idle, progress.CaughtUp = false, false
		}
	}
	return progress
}

func (o *output) send(b barrier) {
	if o.task.err == nil && o.open() != nil {
		o.told = o.progress()
		o.filling.progress, o.filling.barrier = o.told, b
		o.link.receiver.inbox <- o.filling // It has room for every batch there is.
		o.filling = nil
	}
}

func (o *output) flush() {
	// Mere news of progress is not worth a wait: a later flush will bring it.
	if o.filling != nil || o.told != o.progress() && (len(o.link.spare) > 0 || !o.task.busy()) {
		o.send(barrier{})
	}
}

// Special targets of a [Router].
const (
	Nowhere    = -1
	Everywhere = -2
)

// A Router runs once per sending task. What it returns picks one of so many
// receivers for each record, and gives its key if the receivers are keyed. It only
// borrows the record, since each copy of a large one stalls the processor.
type Router[T any] func(sender *Task, receivers int) func(*T) (target int, key state.Key)

// RoundRobin is the [Router] that spreads records evenly.
func RoundRobin[T any](sender *Task, receivers int) func(*T) (int, state.Key) {
	next := sender.Index
	return func(*T) (int, state.Key) {
		next = (next + 1) % receivers
		return next, state.Key{}
	}
}

// Broadcast is the [Router] that sends each record to every task.
func Broadcast[T any](*Task, int) func(*T) (int, state.Key) {
	return func(*T) (int, state.Key) { return Everywhere, state.Key{} }
}

// An Edge carries a stream to the tasks of a stage.
type Edge[T any] struct {
	// A Passive edge only informs the stage, as a table does. It can hold the
	// watermark back, but never moves it.
	Passive bool
	// In batch mode, the records of an edge that Asks come first among those of their
	// time, and records that none of them follows may be left out.
	Asks bool
	// Where records have known arrivals, one that goes AsKnown is replayed only once it
	// had arrived. See [Config.ByArrival].
	AsKnown bool
	// Pack, in batch mode, appends only what the receiver needs of a record, which
	// loses its position. See [Edge.Unpack].
	Pack func(dst []byte, value *T) []byte

	// codec stores records in batch mode. In a stream, it only weighs them.
	codec *schemas.Codec[T]
}

// Connect adds an edge.
func Connect[T any](from Stream[T], to *Stage, router Router[T]) *Edge[T] {
	codec, err := schemas.NewCodec[T]()
	if err != nil {
		to.job.Mistake("the input of %q cannot be stored: %w", to.id, err)
	}
	if from.Job() != to.job {
		to.job.Mistake("the input of %q belongs to another job", to.id)
	}
	edge := &Edge[T]{codec: codec}
	from.Consume(func(t *Task) func(T) {
		if t.Run.Batch {
			return edge.shuffler(t, from, to, router)
		}
		return edge.sender(t, t.Run.tasks[to], router)
	})
	return edge
}

// link joins two tasks, and returns the sender's side.
func (e *Edge[T]) link(t, receiver *Task) *output {
	recordSize := unsafe.Sizeof(*new(T)) + unsafe.Sizeof(head{}) + 24
	l := &link{
		edge: e, sender: t, receiver: receiver, passive: e.Passive, place: len(receiver.inputs), spare: make(chan *batch, batchesPerLink),
		pace: newPace(t.Run.batchSize(int(recordSize))), progress: noProgress,
	}
	for range batchesPerLink {
		l.spare <- &batch{link: l, values: new(values[T]), room: l.pace.size}
	}
	out := &output{task: t, link: l, told: noProgress}
	receiver.inputs, t.outputs = append(receiver.inputs, l), append(t.outputs, out)
	return out
}

func (e *Edge[T]) sender(t *Task, receivers []*Task, router Router[T]) func(T) {
	var outputs []*output
	for _, receiver := range receivers {
		outputs = append(outputs, e.link(t, receiver))
	}
	route, weigh := router(t, len(receivers)), !e.codec.Flat()

	return func(value T) {
		target, key := route(stack.Lend(&value))
		targets := outputs
		if target >= 0 {
			targets = outputs[target : target+1]
		} else if target == Nowhere {
			return
		}
		for _, out := range targets {
			b := out.filling
			if b == nil {
				if b = out.open(); b == nil {
					return
				}
			}
			values := &b.values.(*values[T]).all
			*values = append(*values, value)
			b.keys = append(b.keys, key.Bytes...)
			b.hashes = append(b.hashes, key.Hash)
			b.heads = slices.Grow(b.heads, 1)[:len(b.heads)+1]
			h := &b.heads[len(b.heads)-1] // Filling it in place is much faster than appending one.
			h.Meta, h.watermark, h.keyEnd = t.Meta, t.sent, len(b.keys)
			const sample = 8
			if weigh && len(b.heads)%sample == 1 {
				b.weight += sample * e.codec.HeapSize(&(*values)[len(*values)-1])
			}
			if b.room--; b.room <= 0 || b.weight > batchWeight {
				out.send(barrier{})
			}
		}
	}
}

// Handle gives the edge's records, in one receiving task, to the current operator.
func (e *Edge[T]) Handle(t *Task, process func(T) error) {
	if t.Run.Batch {
		e.Unpack(t, e.decoding(process))
		return
	}
	operator := t.operator
	t.handlers[e] = func(b *batch) {
		values, keyStart := b.values.(*values[T]).all, 0
		t.pulled += pull(values) + pull(b.heads) + pull(b.hashes) + pull(b.keys)
		for i := range values {
			if i%state.PrefetchSize == 0 && len(b.keys) > 0 {
				t.Store.Settle()
				t.Store.Prefetch(b.hashes[i:min(i+state.PrefetchSize, len(b.hashes))])
			}
			h := &b.heads[i]
			if h.watermark > b.link.progress.Watermark {
				t.raise(b.link, h.watermark)
			}
			if t.err != nil {
				return
			}
			t.Meta, t.Key, t.operator = h.Meta, state.Key{}, operator
			if h.keyEnd > keyStart {
				t.Key = state.Key{Bytes: b.keys[keyStart:h.keyEnd:h.keyEnd], Hash: b.hashes[i]}
				keyStart = h.keyEnd
			}
			if err := process(values[i]); err != nil {
				t.Fail(err)
			}
		}
	}
}
