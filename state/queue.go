package state

import "slices"

// A timer has an entry in its table, or else is loose and carries its key.
type timer struct {
	time    int64
	keyHash uint64
	entry   *entry[uint64]
	key     [looseKeySize]byte
	keySize uint8
}

const looseKeySize = 23

// set is false for a timer that was cancelled, whose entry may be another's by now.
func (x *timer) set() bool {
	return x.entry == nil || x.entry.present && readTime(x.entry.key[1:]) == x.time
}

// A timerQueue is a priority queue. Most timers are set nearly in order, and those wait
// in a plain line. The heap is written out because container/heap would box each one.
type timerQueue struct {
	line []timer
	head int // of the line
	heap []timer
}

func (q *timerQueue) len() int { return len(q.line) - q.head + len(q.heap) }

func (q *timerQueue) lineIsFirst() bool {
	return q.head < len(q.line) && (len(q.heap) == 0 || q.line[q.head].time <= q.heap[0].time)
}

// first and pop need a queue that is not empty.
func (q *timerQueue) first() *timer {
	if q.lineIsFirst() {
		return &q.line[q.head]
	}
	return &q.heap[0]
}

// upcoming returns the first timers of the line, even if they are not due yet.
func (q *timerQueue) upcoming(most int) []timer { return q.line[q.head:min(q.head+most, len(q.line))] }

// push returns a timer for the caller to fill in.
func (q *timerQueue) push(time int64) *timer {
	const reach = 64 // how far a timer may move up the line
	var x *timer
	if len(q.line)-q.head <= reach || q.line[len(q.line)-reach].time <= time {
		if len(q.line) == cap(q.line) && q.head > len(q.line)/2 {
			q.line, q.head = q.line[:copy(q.line, q.line[q.head:])], 0
		}
		q.line = append(q.line, timer{})
		i := len(q.line) - 1
		for ; i > q.head && q.line[i-1].time > time; i-- {
			q.line[i] = q.line[i-1]
		}
		x = &q.line[i]
	} else {
		q.heap = append(q.heap, timer{})
		i := len(q.heap) - 1
		for ; i > 0 && q.heap[(i-1)/2].time > time; i = (i - 1) / 2 {
			q.heap[i] = q.heap[(i-1)/2]
		}
		x = &q.heap[i]
	}
	x.time, x.entry = time, nil
	return x
}

func (q *timerQueue) pop() {
	if q.lineIsFirst() {
		q.head++
		return
	}
	last := len(q.heap) - 1
	q.heap[0], q.heap = q.heap[last], q.heap[:last]
	q.sink(0)
}

func (q *timerQueue) each(visit func(*timer)) {
	for _, timers := range [][]timer{q.line[q.head:], q.heap} {
		for i := range timers {
			visit(&timers[i])
		}
	}
}

func (q *timerQueue) sink(i int) {
	for child := 2*i + 1; child < len(q.heap); i, child = child, 2*child+1 {
		if child+1 < len(q.heap) && q.heap[child+1].time < q.heap[child].time {
			child++
		}
		if q.heap[i].time <= q.heap[child].time {
			return
		}
		q.heap[i], q.heap[child] = q.heap[child], q.heap[i]
	}
}

func (q *timerQueue) dropStale() {
	stale := func(x timer) bool { return !x.set() }
	q.line, q.head = slices.DeleteFunc(slices.Delete(q.line, 0, q.head), stale), 0
	q.heap = slices.DeleteFunc(q.heap, stale)
	for i := len(q.heap)/2 - 1; i >= 0; i-- {
		q.sink(i)
	}
}
