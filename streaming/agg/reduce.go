package agg

import "github.com/featurepipe/featurepipe/schemas"

// Reduce combines values two at a time, and is null with none. The function must
// not change its arguments. In windows and features, which merge partial results,
// it should be associative and commutative.
func Reduce[V any](reduce func(a, b V) V) Aggregate[V, schemas.Optional[V], V] {
	add := func(acc *schemas.Optional[V], value V, _ int64) {
		if acc.Valid {
			value = reduce(acc.Value, value)
		}
		*acc = schemas.Some(value)
	}
	return Aggregate[V, schemas.Optional[V], V]{
		Add: add,
		Merge: func(into, from *schemas.Optional[V]) {
			if from.Valid {
				add(into, from.Value, 0)
			}
		},
		Result: func(acc *schemas.Optional[V]) (V, bool) { return acc.Value, acc.Valid },
	}
}
