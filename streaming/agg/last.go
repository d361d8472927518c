package agg

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/featurepipe/featurepipe/schemas"
)

// Event is a value with its place in order: by Time, then Sequence, then Value.
type Event[V Scalar] struct {
	Time     int64
	Sequence int64
	Value    V
}

// set copies field by field: a whole copy of an event that was only just written stalls the CPU.
func (e *Event[V]) set(to *Event[V]) { e.Time, e.Sequence, e.Value = to.Time, to.Sequence, to.Value }

func (e *Event[V]) after(other *Event[V]) bool {
	if e.Time != other.Time {
		return e.Time > other.Time
	}
	return e.winsTie(other)
}

func (e *Event[V]) winsTie(other *Event[V]) bool {
	if e.Sequence != other.Sequence {
		return e.Sequence > other.Sequence
	}
	// Reflection, because no operator orders bools, or puts 0 above -0.
	switch a, b := reflect.ValueOf(e.Value), reflect.ValueOf(other.Value); {
	case a.CanInt():
		return a.Int() > b.Int()
	case a.CanUint():
		return a.Uint() > b.Uint()
	case a.CanFloat():
		x, y := a.Float(), b.Float()
		return x > y || x == y && !math.Signbit(x) && math.Signbit(y)
	case a.Kind() == reflect.Bool:
		return a.Bool() && !b.Bool()
	default:
		return a.String() > b.String()
	}
}

// Last keeps the value of the newest event. Among equal times the greater value is the later.
func Last[In any, V Scalar](value func(In) V) Aggregate[In, schemas.Optional[Event[V]], V] {
	return LastBy(value, nil)
}

// LastBy is [Last], but among equal times the greater sequence is the later, and only
// then the greater value.
func LastBy[In any, V Scalar](value func(In) V, sequence func(In) int64) Aggregate[In, schemas.Optional[Event[V]], V] {
	return Aggregate[In, schemas.Optional[Event[V]], V]{
		Add: func(acc *schemas.Optional[Event[V]], in In, eventTime int64) {
			e := Event[V]{Time: eventTime, Value: value(in)}
			if sequence != nil {
				e.Sequence = sequence(in)
			}
			if !isNaN(e.Value) && (!acc.Valid || e.after(&acc.Value)) {
				acc.Value.set(&e)
				acc.Valid = true
			}
		},
		Merge: func(into, from *schemas.Optional[Event[V]]) {
			if from.Valid && (!into.Valid || from.Value.after(&into.Value)) {
				*into = *from
			}
		},
		Result: func(acc *schemas.Optional[Event[V]]) (V, bool) { return acc.Value.Value, acc.Valid },
		spec:   specOf[V]("last"),
	}
}

// LastN keeps the values of the n newest events, newest first, in the order of [Last].
// It panics if n is less than 1.
func LastN[In any, V Scalar](n int, value func(In) V) Aggregate[In, Recent[V], []V] {
	return LastNBy(n, value, nil)
}

// LastNBy is [LastN] in the order of [LastBy].
func LastNBy[In any, V Scalar](n int, value func(In) V, sequence func(In) int64) Aggregate[In, Recent[V], []V] {
	if n < 1 {
		panic(fmt.Sprintf("agg.LastN: n is %d, but must be at least 1", n))
	}
	spec := specOf[V]("last_n")
	spec.N = n
	return Aggregate[In, Recent[V], []V]{
		Add: func(acc *Recent[V], in In, eventTime int64) {
			e := Event[V]{Time: eventTime, Value: value(in)}
			if sequence != nil {
				e.Sequence = sequence(in)
			}
			if !isNaN(e.Value) {
				acc.add(&e, n)
			}
		},
		Merge:  func(into, from *Recent[V]) { into.merge(from.Events, n) },
		Result: (*Recent[V]).result,
		spec:   spec,
	}
}

// Recent is the partial result of [LastN].
type Recent[V Scalar] struct {
	Events []Event[V] // newest first
}

func (r *Recent[V]) add(e *Event[V], n int) {
	i := 0
	for i < len(r.Events) && r.Events[i].after(e) {
		i++
	}
	if i >= n {
		return
	}
	if len(r.Events) < n {
		r.Events = append(r.Events, Event[V]{})
	}
	copy(r.Events[i+1:], r.Events[i:])
	r.Events[i].set(e)
}

// merge works in place: it counts the survivors on each side, then fills from the oldest.
func (r *Recent[V]) merge(from []Event[V], n int) {
	own := r.Events
	i, j := len(own), len(from)
	ownIsOldest := func() bool { return j == 0 || i > 0 && from[j-1].after(&own[i-1]) }
	for i+j > n {
		if ownIsOldest() {
			i--
		} else {
			j--
		}
	}
	r.Events = slices.Grow(own[:i], j)[:i+j]
	for j > 0 {
		if ownIsOldest() {
			i--
			r.Events[i+j] = own[i]
		} else {
			j--
			r.Events[i+j] = from[j]
		}
	}
}

func (r *Recent[V]) result() ([]V, bool) {
	if len(r.Events) == 0 {
		return nil, false
	}
	values := make([]V, len(r.Events))
	for i, e := range r.Events {
		values[i] = e.Value
	}
	return values, true
}
