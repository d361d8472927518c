package streaming

import (
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// ValueState holds one value for each key.
type ValueState[V any] struct {
	task  *engine.Task
	table *state.Table[V]
}

// Value declares a [ValueState]. V is any ordinary Go type, and needs no codec.
func Value[V, K, Out any](op *Op[K, Out], name string) *ValueState[V] {
	return &ValueState[V]{op.task, engine.NewTable[V](op.task, name)}
}

// Get returns the current key's value, which is zero if it has none.
func (s *ValueState[V]) Get() V {
	value, _ := s.Lookup()
	return value
}

// Lookup is Get that also reports whether there is a value. If you change a map or
// slice within the value, Set it again.
func (s *ValueState[V]) Lookup() (value V, ok bool) {
	if stored := s.table.Get(s.task.CurrentKey()); stored != nil {
		return *stored, true
	}
	return value, false
}

// Set replaces the value. State owns it from then on: emit a copy of a map or slice in it.
func (s *ValueState[V]) Set(value V) { *s.table.Update(s.task.CurrentKey()) = value }

// Clear removes the value.
func (s *ValueState[V]) Clear() { s.table.Delete(s.task.CurrentKey()) }
