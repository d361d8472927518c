package agg

import "math"

// Count counts events.
func Count[In any]() Aggregate[In, int64, int64] {
	return Aggregate[In, int64, int64]{
		Add:    func(acc *int64, _ In, _ int64) { *acc++ },
		Merge:  func(into, from *int64) { *into += *from },
		Result: func(acc *int64) (int64, bool) { return *acc, true },
		spec:   specOf[int64]("count"),
	}
}

// Sum adds values up.
//
// An integer sum is exact, or null if the total does not fit in N. A float sum carries
// about 32 digits, so large values that cancel leave the small ones intact. It is infinite
// once a value is or the running total overflows, and null if that happens with both signs.
func Sum[In any, N Summable](value func(In) N) Aggregate[In, Total[N], N] {
	return Aggregate[In, Total[N], N]{
		Add: func(acc *Total[N], in In, _ int64) {
			if v := value(in); !isNaN(v) {
				acc.add(v)
			}
		},
		Merge:  (*Total[N]).merge,
		Result: (*Total[N]).result,
		spec:   specOf[N]("sum"),
	}
}

// Total is the partial result of [Sum].
type Total[N Summable] struct {
	Sum N
	// Carry is what Sum has lost: the rounding error of floats, or the net number of
	// times that integers have wrapped around.
	Carry N
}

// isFloat is a constant in each instantiation, so branching on it costs nothing.
func isFloat[N Number]() bool { return N(1)/2 != 0 }

func (t *Total[N]) add(v N) {
	sum := t.Sum + v
	switch {
	case isFloat[N]():
		// Knuth's two-sum: the exact error of the addition.
		kept := sum - t.Sum
		t.Carry += (t.Sum - (sum - kept)) + (v - kept)
	case (sum < t.Sum) == (v < 0):
	case v < 0:
		t.Carry--
	default:
		t.Carry++
	}
	t.Sum = sum
}

func (t *Total[N]) merge(from *Total[N]) {
	t.Carry += from.Carry
	t.add(from.Sum)
}

func (t *Total[N]) result() (N, bool) {
	switch {
	case isNaN(t.Sum), !isFloat[N]() && t.Carry != 0:
		return 0, false
	case isNaN(t.Carry): // an infinity has no rounding error
		return t.Sum, true
	}
	return t.Sum + t.Carry, true
}

// Mean averages values. It adds them as [Sum] adds floats, so integers cannot overflow it.
func Mean[In any, N Number](value func(In) N) Aggregate[In, Average, float64] {
	return Aggregate[In, Average, float64]{
		Add: func(acc *Average, in In, _ int64) {
			v := value(in)
			if isNaN(v) {
				return
			}
			if !isFloat[N]() && math.Abs(float64(v)) >= 1<<53 {
				// A float64 holds 53 of the 64 bits, so the low 11 go in apart.
				low := N(uint64(v) % (1 << 11))
				acc.Total.add(float64(low))
				v -= low
			}
			acc.Total.add(float64(v))
			acc.Count++
		},
		Merge: func(into, from *Average) {
			into.Total.merge(&from.Total)
			into.Count += from.Count
		},
		Result: func(acc *Average) (float64, bool) {
			if sum, ok := acc.Total.result(); ok && acc.Count > 0 {
				return sum / float64(acc.Count), true
			}
			return 0, false
		},
		spec: specOf[N]("mean"),
	}
}

// Average is the partial result of [Mean].
type Average struct {
	Count int64
	Total Total[float64]
}
