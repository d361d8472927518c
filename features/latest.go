package features

import (
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A LatestView serves the fields of each key's newest record. Among records of the
// same time, the one that came last is the newest.
type LatestView[T any] struct {
	view *View[revision[T]]
	ttl  time.Duration
}

// A revision is a record, or its deletion, with its place in the order of arrival.
type revision[T any] struct {
	record   T
	deleted  bool
	sequence int64
}

// Latest publishes the results of any keyed stream, such as each user's last session.
// A key is not found once its record is older than ttl, which may be [Lifetime].
// Key columns are named as by [NewView].
func Latest[K, T any](name string, records streaming.Keyed[K, T], ttl time.Duration, keyColumns ...string) *LatestView[T] {
	return newLatest(name, engine.Keyed[K, T](records), ttl, keyColumns, func(record T) (T, bool) { return record, false })
}

// FromTable publishes the current rows of a table, as [Latest] does.
func FromTable[K, V any](name string, table streaming.Table[K, V], ttl time.Duration, keyColumns ...string) *LatestView[V] {
	return newLatest(name, engine.Keyed[K, connector.Change[K, V]](table), ttl, keyColumns,
		func(change connector.Change[K, V]) (V, bool) { return change.Value, change.Deleted })
}

func newLatest[K, In, T any](name string, keyed engine.Keyed[K, In], ttl time.Duration, keyColumns []string, unwrap func(In) (T, bool)) *LatestView[T] {
	view := newView(name, keyed, keyColumns, func(count func(revision[T]) error, epoch int64) func(In) error {
		// No attempt gets through a million records in a millisecond, so these only rise.
		sequence := epoch << 20
		return func(in In) error {
			record, deleted := unwrap(in)
			sequence++
			return count(revision[T]{record, deleted, sequence})
		}
	})
	return &LatestView[T]{view, ttl}
}

// Field declares one value of a [LatestView]. NaN is null.
func Field[T any, V agg.Scalar](v *LatestView[T], name string, value func(T) V) {
	OptionalField(v, name, func(record T) schemas.Optional[V] { return schemas.Some(value(record)) })
}

// OptionalField is [Field] for a value that may be null.
func OptionalField[T any, V agg.Scalar](v *LatestView[T], name string, value func(T) schemas.Optional[V]) {
	f := Aggregate(v.view, name, latest(value)).Over(v.ttl).Hop(time.Millisecond)
	f.isField = true
}

const fieldKind = "latest"

// A field is the partial result of a [Field].
type field[V any] struct {
	order schemas.Optional[[2]int64] // time, then sequence
	value schemas.Optional[V]
	gone  bool
}

func (f *field[V]) missing() bool { return f.gone || !f.order.Valid }

func latest[T any, V agg.Scalar](value func(T) schemas.Optional[V]) agg.Aggregate[revision[T], field[V], V] {
	merge := func(into, from *field[V]) {
		a, b := into.order.Value, from.order.Value
		if !into.order.Valid || from.order.Valid && (b[0] > a[0] || b[0] == a[0] && b[1] > a[1]) {
			*into = *from
		}
	}
	return agg.Aggregate[revision[T], field[V], V]{
		Add: func(acc *field[V], r revision[T], at int64) {
			next := field[V]{order: schemas.Some([2]int64{at, r.sequence}), gone: r.deleted}
			if !r.deleted {
				next.value = value(r.record)
			}
			merge(acc, &next)
		},
		Merge: merge,
		Result: func(acc *field[V]) (V, bool) {
			v := acc.value.Value
			return v, acc.value.Valid && v == v // NaN alone differs from itself.
		},
	}
}
