package engine

import (
	"container/heap"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A merge puts a source's splits in event-time order, as far as each is in order.
type merge[T any] struct {
	splits  []*split[T]
	ready   splitHeap[T] // have a record at their head
	waiting []*split[T]  // have none, but have not ended

	// What the waiting splits mean for the ready ones.
	blocked bool  // one is about to bring records, which may come first
	floor   int64 // the least newest time among those that are not idle
}

// patience is how long the other splits wait for one that has a backlog. Going on
// without it makes nothing late, since it still holds the watermark back.
const patience = 2 * time.Second

type split[T any] struct {
	name     string
	id       int32
	backlog  int64
	position connector.Position
	newest   int64

	// Only a log's split has these.
	partition *logPartition
	overlap   *overlap

	spare    chan *connector.Chunk[T]
	borrowed int // chunks beyond the usual, to look ahead
	queue    []queued[T]
	at       int  // the head's place in the first chunk
	head     Meta // of the head, once the split is ready

	ended, caughtUp bool
	quietSince      int64     // on the job's clock
	waitingSince    time.Time // on the real one
}

type queued[T any] struct {
	*connector.Chunk[T]
	received int64
}

const chunksPerSplit = 2

func newSplit[T any](name string, id int32, start connector.Position, backlog int64) *split[T] {
	sp := &split[T]{
		name: name, id: id, position: start, backlog: backlog, newest: MinTime,
		spare: make(chan *connector.Chunk[T], chunksPerSplit+witnesses), waitingSince: time.Now(),
	}
	for range chunksPerSplit {
		sp.spare <- new(connector.Chunk[T])
	}
	return sp
}

func (sp *split[T]) exhausted() bool { return sp.ended && len(sp.queue) == 0 }

// frontier is what the split's newest time will be once its head is taken.
func (sp *split[T]) frontier() int64 { return max(sp.newest, sp.head.Time) }

func (sp *split[T]) skipHead() {
	sp.position.Offset = sp.queue[0].Records[sp.at].Offset + 1
	sp.at++
}

func (sp *split[T]) releaseChunk() {
	chunk := sp.queue[0].Chunk
	sp.position, sp.caughtUp, sp.at = chunk.End, chunk.CaughtUp, 0
	sp.queue = slices.Delete(sp.queue, 0, 1)
	if sp.borrowed > 0 {
		sp.borrowed--
	} else {
		sp.spare <- chunk
	}
}

func (m *merge[T]) canEmit() bool { return len(m.ready) > 0 && !m.blocked }

// survey readies the splits that have got records, and judges those that have not.
func (s *sourceTask[T]) survey() {
	s.blocked, s.floor = false, MaxTime
	now, bounded, active := s.Run.Now(), s.source.Bounded(), false
	s.waiting = slices.DeleteFunc(s.waiting, func(sp *split[T]) bool {
		if s.findHead(sp) {
			heap.Push(&s.ready, sp)
			return true
		} else if sp.exhausted() {
			sp.spare = nil
			return true
		}
		backlogged := !sp.caughtUp || len(sp.queue) > 0
		s.blocked = s.blocked || backlogged && (bounded || time.Since(sp.waitingSince) < patience)
		if backlogged || s.timing.EventTime != nil && now-sp.quietSince < s.idleTimeout.Milliseconds() {
			s.floor, active = min(s.floor, sp.newest), true
		}
		return false
	})
	idle := !active && len(s.ready) == 0
	if idle && s.timing.EventTime == nil && len(s.waiting) > 0 {
		idle = false
		s.observe(now) // Whatever arrives next will be later.
	}
	s.setIdle(idle)
	s.updateWatermark()
}

func (s *sourceTask[T]) setIdle(idle bool) {
	wakings := &s.Run.Job.wakings
	if s.Progress.Idle && !idle {
		wakings.Add(1)
		for _, other := range s.Run.sources {
			other.Wake() // to say again whether it is idle
		}
	}
	s.Progress.Idle, s.Progress.Wakings = idle, wakings.Load()
}

func (s *sourceTask[T]) updateWatermark() {
	newest := min(s.floor, s.Progress.Newest)
	if len(s.ready) > 0 {
		newest = min(newest, s.ready[0].frontier())
	}
	if newest != MinTime && !s.loading() {
		s.advance(newest - s.lag)
	}
}

// emitSome emits records for a short while.
func (s *sourceTask[T]) emitSome() {
	start, count := time.Now(), 0
	for ; count < s.pace.size && s.canEmit() && s.err == nil; count++ {
		sp := s.ready[0]
		s.Meta = sp.head
		if at := sp.head.Time; s.skips(sp, sp.queue[0].Chunk, sp.at) {
			sp.newest = max(sp.newest, min(at, s.Progress.Newest))
		} else if at-farAhead <= s.Progress.Newest || !s.setAsideIfStray(sp) {
			sp.newest = max(sp.newest, at)
			s.observe(at)
			s.emit(sp.queue[0].Records[sp.at].Value)
			s.Enter(s.self)
		}
		s.counts.Records++
		sp.skipHead()
		if !s.findHead(sp) {
			s.waiting = append(s.waiting, heap.Pop(&s.ready).(*split[T]))
			count++
			s.survey()
			break // to take in what has arrived meanwhile
		}
		if len(s.ready) > 1 {
			heap.Fix(&s.ready, 0)
		}
		s.updateWatermark()
	}
	s.pace.observe(count, time.Since(start))
}

// findHead passes over records that must not move a watermark, and reports whether
// it reached one that may.
func (s *sourceTask[T]) findHead(sp *split[T]) bool {
	for len(sp.queue) > 0 && s.err == nil {
		chunk := sp.queue[0]
		if sp.at == len(chunk.Records) {
			if len(chunk.Records) > 0 || !sp.caughtUp {
				sp.quietSince, sp.waitingSince = s.Run.Now(), time.Now()
			}
			sp.releaseChunk()
			continue
		}
		if s.admit(sp, &chunk.Records[sp.at], chunk.received) {
			sp.head = s.Meta
			if s.Meta.Time-farAhead <= sp.newest {
				return true
			} else if !s.hasWitnesses(sp) {
				return false
			} else if !s.setAsideIfStray(sp) {
				return true
			}
		}
		s.passOver(sp, chunk.Chunk, sp.at)
		s.counts.Records++
		sp.skipHead()
	}
	return false
}

type splitHeap[T any] []*split[T]

func (h splitHeap[T]) Len() int      { return len(h) }
func (h splitHeap[T]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *splitHeap[T]) Push(x any)   { *h = append(*h, x.(*split[T])) }

func (h splitHeap[T]) Less(i, j int) bool {
	a, b := h[i].frontier(), h[j].frontier()
	return a < b || a == b && h[i].id < h[j].id
}

func (h *splitHeap[T]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
