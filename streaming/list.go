package streaming

import (
	"iter"
	"math"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// ListState holds a list for each key. Adding to it costs the same however long it is.
type ListState[V any] struct {
	life  lifetime
	items *state.Sorted[int64, expiring[V]] // by position
}

// List declares a [ListState].
func List[V, K, Out any](op *Op[K, Out], name string, ttl ...TTL) *ListState[V] {
	s := &ListState[V]{newLifetime(op.task, ttl), engine.NewSorted[int64, expiring[V]](op.task, name, state.Holding[V]("a list").In(expiringValue))}
	sweepItems(&s.life, name, s.items, 0)
	return s
}

// Add appends to the current key's list.
func (s *ListState[V]) Add(values ...V) {
	next := s.end()
	for i, value := range values {
		e := s.items.Insert(next + int64(i))
		e.value = value
		s.life.renew(&e.until)
	}
}

// end turns to the current key's list, and returns the position after its last element.
func (s *ListState[V]) end() int64 {
	if last := s.items.Of(s.life.task.CurrentKey()).Floor(math.MaxInt64); last != nil {
		return last.Rank + 1
	}
	return 0
}

// All yields the elements in order, but not those that the loop adds.
func (s *ListState[V]) All() iter.Seq[V] {
	return func(yield func(V) bool) {
		end := s.end()
		eachItem(&s.life, s.items, 0, func(rank int64) int64 { return rank + 1 }, func(rank int64, value V) bool { return rank < end && yield(value) })
	}
}

// Get returns a copy of the list.
func (s *ListState[V]) Get() []V { return slices.Collect(s.All()) }

// Clear empties the list.
func (s *ListState[V]) Clear() { s.items.Of(s.life.task.CurrentKey()).Clear() }
