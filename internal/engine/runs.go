package engine

import (
	"bytes"
	"cmp"
	"container/heap"

	"github.com/featurepipe/featurepipe/internal/spill"
)

// A run is a sorted part of a group.
type run struct {
	log         spill.Log
	place       int
	block, rest []byte

	head    shuffled
	key     []byte
	summary uint64
}

func (s *sorter) addRun(runs []*run, file *spill.File) ([]*run, error) {
	r := &run{log: file.NewLog(), place: len(runs)}
	s.order(len(s.records))
	for _, e := range s.entries {
		if err := r.log.Add(s.record(e)); err != nil {
			return nil, err
		}
	}
	s.records = s.records[:0]
	return append(runs, r), nil
}

// advance moves to the next record, and leaves no head at the end.
func (r *run) advance() (err error) {
	if r.head = nil; len(r.rest) == 0 {
		if r.block, err = r.log.Take(r.block[:0]); err != nil || len(r.block) == 0 {
			return err
		}
		r.rest = r.block
	}
	r.head, r.rest = spill.Cut(r.rest)
	r.key, _ = r.head.key()
	r.summary = summarize(r.key)
	return nil
}

func (s *sorter) merge(runs []*run, visit func(shuffled, bool) bool) error {
	h := &runHeap{tie: s.tie}
	for _, r := range runs {
		if err := r.advance(); err != nil {
			return err
		} else if r.head != nil {
			heap.Push(h, r)
		}
	}
	var key []byte
	for first := true; len(h.runs) > 0; first = false {
		r := h.runs[0]
		newKey := first || !bytes.Equal(key, r.key)
		if newKey {
			key = append(key[:0], r.key...)
		}
		if !visit(r.head, newKey) {
			break
		} else if err := r.advance(); err != nil {
			return err
		} else if r.head == nil {
			heap.Pop(h)
		} else {
			heap.Fix(h, 0)
		}
	}
	return nil
}

type runHeap struct {
	runs []*run
	tie  func(a, b shuffled) int
}

func (h *runHeap) Len() int      { return len(h.runs) }
func (h *runHeap) Swap(i, j int) { h.runs[i], h.runs[j] = h.runs[j], h.runs[i] }
func (h *runHeap) Push(x any)    { h.runs = append(h.runs, x.(*run)) }

func (h *runHeap) Pop() any {
	last := h.runs[len(h.runs)-1]
	h.runs = h.runs[:len(h.runs)-1]
	return last
}

func (h *runHeap) Less(i, j int) bool {
	a, b := h.runs[i], h.runs[j]
	if a.summary != b.summary {
		return a.summary < b.summary
	} else if !bytes.Equal(a.key, b.key) {
		return bytes.Compare(a.key, b.key) < 0
	} else if a.head.turn() != b.head.turn() {
		return a.head.turn() < b.head.turn()
	}
	return cmp.Or(h.tie(a.head, b.head), a.place-b.place) < 0
}
