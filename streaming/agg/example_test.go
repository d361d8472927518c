package agg_test

import (
	"fmt"

	"github.com/featurepipe/featurepipe/streaming/agg"
)

// An aggregate of your own: the mean price of a unit, over orders of many units.
func ExampleAggregate() {
	type order struct{ Units, Cents int64 }
	type totals struct{ Units, Cents int64 }

	unitPrice := agg.Aggregate[order, totals, float64]{
		Add: func(acc *totals, o order, _ int64) {
			acc.Units += o.Units
			acc.Cents += o.Cents
		},
		Merge: func(into, from *totals) {
			into.Units += from.Units
			into.Cents += from.Cents
		},
		Result: func(acc *totals) (float64, bool) {
			if acc.Units == 0 {
				return 0, false
			}
			return float64(acc.Cents) / float64(acc.Units), true
		},
	}

	var morning, evening, day totals
	fmt.Println(unitPrice.Result(&day))
	unitPrice.Add(&morning, order{Units: 3, Cents: 300}, 1_700_000_000_000)
	unitPrice.Add(&evening, order{Units: 1, Cents: 200}, 1_700_040_000_000)
	unitPrice.Merge(&day, &morning)
	unitPrice.Merge(&day, &evening)
	fmt.Println(unitPrice.Result(&day))
	// Output:
	// 0 false
	// 125 true
}
