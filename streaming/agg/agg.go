// Package agg holds the mergeable aggregates that windows, state and features share.
//
// The result of a built-in depends neither on the order of its events nor on how its
// partial results were merged; for float sums and means, up to rounding. A NaN is null,
// and is ignored. With no events, a count or sum is 0 and any other result is null.
package agg

import (
	"cmp"
	"reflect"
)

// Aggregate folds events of type In into a partial result Acc, and that into an Out.
// The zero Acc is the empty aggregate, and [schemas.NewCodec] must be able to store it.
//
// To write your own, fill in the three functions. They are called from many goroutines,
// each with its own Acc, and events and partial results reach them in any order.
type Aggregate[In, Acc, Out any] struct {
	// Add counts one event, whose time is in epoch milliseconds.
	Add func(acc *Acc, in In, eventTime int64)
	// Merge adds the events of from to into. It never changes from or shares memory with it.
	Merge func(into, from *Acc)
	// Result returns the value, which shares no memory with acc, or false for null.
	Result func(acc *Acc) (Out, bool)

	spec Spec
}

// Spec describes a built-in. Its Kind is empty for any other aggregate.
func (a Aggregate[In, Acc, Out]) Spec() Spec { return a.spec }

// Spec is all that a program without the user's code needs to merge and read stored
// partial results: the constructor that Kind names, applied to the type that Value names,
// has an Acc with the same stored form.
type Spec struct {
	// Kind is count, sum, mean, min, max, last or last_n.
	Kind string `json:"kind"`
	// Value is int64, uint64 (for uint and uint64 alone), float64, string or bool.
	Value string `json:"value"`
	// N is the length of a last_n.
	N int `json:"n,omitempty"`
}

// Number is any integer or float type.
type Number interface {
	Summable | ~int8 | ~int16 | ~int32 | ~uint8 | ~uint16 | ~uint32 | ~float32
}

// Summable is a number wide enough to hold a total. Convert a narrower one, as in
// int64(order.Quantity).
type Summable interface {
	~int | ~int64 | ~uint | ~uint64 | ~float64
}

// Scalar is any number, string or bool type.
type Scalar interface{ cmp.Ordered | ~bool }

func specOf[V Scalar](kind string) Spec {
	spec := Spec{Kind: kind, Value: "int64"}
	switch reflect.TypeFor[V]().Kind() {
	case reflect.Uint, reflect.Uint64, reflect.Uintptr:
		spec.Value = "uint64"
	case reflect.Float32, reflect.Float64:
		spec.Value = "float64"
	case reflect.String:
		spec.Value = "string"
	case reflect.Bool:
		spec.Value = "bool"
	}
	return spec
}

func isNaN[V Scalar](v V) bool { return v != v }
