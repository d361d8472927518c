package agg

import (
	"cmp"

	"github.com/featurepipe/featurepipe/schemas"
)

// Min keeps the least value. Strings compare by their bytes, and -0 is less than 0.
func Min[In any, V cmp.Ordered](value func(In) V) Aggregate[In, schemas.Optional[V], V] {
	return extreme("min", value)
}

// Max keeps the greatest value. Strings compare by their bytes, and -0 is less than 0.
func Max[In any, V cmp.Ordered](value func(In) V) Aggregate[In, schemas.Optional[V], V] {
	return extreme("max", value)
}

func extreme[In any, V cmp.Ordered](kind string, value func(In) V) Aggregate[In, schemas.Optional[V], V] {
	greatest := kind == "max"
	keep := func(acc *schemas.Optional[V], v V) {
		switch {
		case !acc.Valid:
			*acc = schemas.Some(v)
		case greatest:
			acc.Value = max(acc.Value, v)
		default:
			acc.Value = min(acc.Value, v)
		}
	}
	return Aggregate[In, schemas.Optional[V], V]{
		Add: func(acc *schemas.Optional[V], in In, _ int64) {
			if v := value(in); !isNaN(v) {
				keep(acc, v)
			}
		},
		Merge: func(into, from *schemas.Optional[V]) {
			if from.Valid {
				keep(into, from.Value)
			}
		},
		Result: func(acc *schemas.Optional[V]) (V, bool) { return acc.Value, acc.Valid },
		spec:   specOf[V](kind),
	}
}
