package streaming

import (
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// ValueState holds one value for each key.
type ValueState[V any] struct {
	life  lifetime
	table *state.Table[expiring[V]]
}

// Value declares a [ValueState], with or without a TTL. In this and all other
// state, V is any ordinary Go type, and needs no codec.
func Value[V, K, Out any](op *Op[K, Out], name string, ttl ...TTL) *ValueState[V] {
	return newValue[V](op.task, name, state.Holding[V]("a value"), ttl)
}

func newValue[V any](t *engine.Task, name string, contents state.Contents, ttl []TTL) *ValueState[V] {
	s := &ValueState[V]{newLifetime(t, ttl), engine.NewTable[expiring[V]](t, name, contents.In(expiringValue))}
	sweep(&s.life, name, s.table, func(key state.Key, e *expiring[V], dead func(int64) bool) {
		if dead(e.until) {
			s.table.Delete(key)
		}
	})
	return s
}

// Get returns the current key's value, which is zero if it has none.
func (s *ValueState[V]) Get() V {
	value, _ := s.Lookup()
	return value
}

// Lookup is Get that also reports whether there is a value. If you change a map or
// slice within the value, Set it again.
func (s *ValueState[V]) Lookup() (value V, ok bool) {
	if stored := s.read(); stored != nil {
		return *stored, true
	}
	return value, false
}

// Set replaces the value. State owns it from then on: emit only a copy of a map or slice in it.
func (s *ValueState[V]) Set(value V) { *s.change() = value }

// Clear removes the value.
func (s *ValueState[V]) Clear() { s.table.Delete(s.life.task.CurrentKey()) }

func (s *ValueState[V]) read() *V {
	e := s.table.Get(s.life.task.CurrentKey())
	if e == nil || !s.life.alive(e.until) {
		return nil
	} else if s.life.ttl.RefreshOnRead {
		s.change()
	}
	return &e.value
}

func (s *ValueState[V]) change() *V {
	e := s.table.Update(s.life.task.CurrentKey())
	if !s.life.alive(e.until) {
		*e = expiring[V]{}
	}
	s.life.renew(&e.until)
	return &e.value
}

// AggregatingState folds what is added for each key into one result.
type AggregatingState[In, Out any] struct {
	add   func(In)
	get   func() (Out, bool)
	clear func()
}

// Aggregating declares an [AggregatingState].
func Aggregating[In, Acc, Result, K, Out any](op *Op[K, Out], name string, aggregate agg.Aggregate[In, Acc, Result], ttl ...TTL) *AggregatingState[In, Result] {
	contents := state.Holding[Acc]("an aggregate")
	contents.Aggregate = engine.AggregateName(aggregate.Spec())
	return newAggregating(op.task, name, aggregate, contents, ttl)
}

func newAggregating[In, Acc, Result any](t *engine.Task, name string, aggregate agg.Aggregate[In, Acc, Result], contents state.Contents, ttl []TTL) *AggregatingState[In, Result] {
	accs := newValue[Acc](t, name, contents, ttl)
	return &AggregatingState[In, Result]{
		add: func(in In) { aggregate.Add(accs.change(), in, t.Meta.Time) },
		get: func() (Result, bool) {
			if acc := accs.read(); acc != nil {
				return aggregate.Result(acc)
			}
			return aggregate.Result(new(Acc))
		},
		clear: accs.Clear,
	}
}

// Reducing declares an [AggregatingState] that combines values two at a time.
func Reducing[V, K, Out any](op *Op[K, Out], name string, reduce func(a, b V) V, ttl ...TTL) *AggregatingState[V, V] {
	return newAggregating(op.task, name, agg.Reduce(reduce), state.Holding[V]("a reduced value").In("?"), ttl)
}

// Add folds a value into the current key's result.
func (s *AggregatingState[In, Out]) Add(in In) { s.add(in) }

// Get returns the result, or false if it is null.
func (s *AggregatingState[In, Out]) Get() (Out, bool) { return s.get() }

// Clear empties the aggregate.
func (s *AggregatingState[In, Out]) Clear() { s.clear() }
