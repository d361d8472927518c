package state

import "slices"

type timer struct {
	time  int64
	entry *entry[uint64]
}

// set is false for a timer that was cancelled, whose entry may be another's by now.
func (x timer) set() bool { return x.entry.present && readTime(x.entry.key[1:]) == x.time }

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
func (q *timerQueue) first() timer {
	if q.lineIsFirst() {
		return q.line[q.head]
	}
	return q.heap[0]
}

// upcoming returns the first timers of the line, even if they are not due yet.
func (q *timerQueue) upcoming(most int) []timer { return q.line[q.head:min(q.head+most, len(q.line))] }

func (q *timerQueue) push(x timer) {
	const reach = 64 // how far a timer may move up the line
	if len(q.line)-q.head <= reach || q.line[len(q.line)-reach].time <= x.time {
		if q.head > len(q.line)/2 {
			q.line, q.head = slices.Delete(q.line, 0, q.head), 0
		}
		q.line = append(q.line, x)
		i := len(q.line) - 1
		for ; i > q.head && q.line[i-1].time > x.time; i-- {
			q.line[i] = q.line[i-1]
		}
		q.line[i] = x
		return
	}
	q.heap = append(q.heap, x)
	i := len(q.heap) - 1
	for ; i > 0 && q.heap[(i-1)/2].time > x.time; i = (i - 1) / 2 {
		q.heap[i] = q.heap[(i-1)/2]
	}
	q.heap[i] = x
}

func (q *timerQueue) pop() (first timer) {
	if q.lineIsFirst() {
		first, q.line[q.head] = q.line[q.head], timer{}
		q.head++
		return first
	}
	first, last := q.heap[0], len(q.heap)-1
	q.heap[0], q.heap[last] = q.heap[last], timer{}
	q.heap = q.heap[:last]
	q.sink(0)
	return first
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
