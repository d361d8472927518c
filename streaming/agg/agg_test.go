package agg_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

type event[V any] struct {
	time, sequence int64
	value          V
}

func value[V any](e event[V]) V        { return e.value }
func sequence[V any](e event[V]) int64 { return e.sequence }

var (
	nan, inf = math.NaN(), math.Inf(1)
	minus0   = math.Copysign(0, -1)
)

func codec[T any](t *testing.T) *schemas.Codec[T] {
	c, err := schemas.NewCodec[T]()
	require.NoError(t, err)
	return c
}

func atOneTime[V any](values ...V) (events []event[V]) {
	for _, v := range values {
		events = append(events, event[V]{value: v})
	}
	return events
}

// fold adds, stores and merges the events in a random order and grouping.
func fold[V, Acc, Out any](t *testing.T, random *rand.Rand, a agg.Aggregate[event[V], Acc, Out], events []event[V]) (Out, bool) {
	c := codec[Acc](t)
	partials := make([]Acc, 1+random.IntN(5))
	for _, i := range random.Perm(len(events)) {
		acc := &partials[random.IntN(len(partials))]
		a.Add(acc, events[i], events[i].time)
		if random.IntN(4) == 0 {
			_, err := c.Decode(c.Append(nil, acc), acc)
			require.NoError(t, err)
		}
	}
	all, merged := partials, map[int][]byte{}
	for len(partials) > 1 {
		last := len(partials) - 1
		merged[last] = c.Append(nil, &partials[last])
		a.Merge(&partials[random.IntN(last)], &partials[last])
		partials = partials[:last]
	}
	for i, before := range merged {
		require.Equal(t, before, c.Append(nil, &all[i]), "a partial result changed after it was merged")
	}
	return a.Result(&partials[0])
}

// requireResult compares text, which tells -0 from 0. A want of nil is null.
func requireResult[V, Acc, Out any](t *testing.T, a agg.Aggregate[event[V], Acc, Out], events []event[V], want any) {
	t.Helper()
	for seed := range uint64(20) {
		var got any
		if out, ok := fold(t, rand.New(rand.NewPCG(seed, 0)), a, events); ok {
			got = out
		}
		require.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "%s of %v, seed %d", a.Spec().Kind, events, seed)
	}
}

// forRandomEvents calls check with lists of events full of ties.
func forRandomEvents[V any](draw func(*rand.Rand) V, check func(*rand.Rand, []event[V])) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		events := make([]event[V], 1+random.IntN(20))
		for i := range events {
			events[i] = event[V]{random.Int64N(4) - 2, random.Int64N(3) - 1, draw(random)}
		}
		check(random, events)
	}
}

func oneOf[V any](values ...V) func(*rand.Rand) V {
	return func(random *rand.Rand) V { return values[random.IntN(len(values))] }
}

func TestEmptyAndNaNAreAlike(t *testing.T) {
	for _, events := range [][]event[float64]{nil, atOneTime(nan, nan)} {
		requireResult(t, agg.Count[event[float64]](), events, len(events))
		requireResult(t, agg.Sum(value[float64]), events, 0)
		requireResult(t, agg.Mean(value[float64]), events, nil)
		requireResult(t, agg.Min(value[float64]), events, nil)
		requireResult(t, agg.Max(value[float64]), events, nil)
		requireResult(t, agg.Last(value[float64]), events, nil)
		requireResult(t, agg.LastN(2, value[float64]), events, nil)
	}
	events := []event[float64]{{time: 1, value: 2}, {time: 2, value: 4}, {time: 3, value: nan}}
	requireResult(t, agg.Sum(value[float64]), events, 6)
	requireResult(t, agg.Mean(value[float64]), events, 3)
	requireResult(t, agg.Min(value[float64]), events, 2)
	requireResult(t, agg.Max(value[float64]), events, 4)
	requireResult(t, agg.Last(value[float64]), events, 4)
	requireResult(t, agg.LastN(3, value[float64]), events, []int{4, 2})
}

func TestFloatSumEdges(t *testing.T) {
	sum, mean := agg.Sum(value[float64]), agg.Mean(value[float64])
	requireResult(t, sum, atOneTime(1e16, 1, -1e16), 1)
	requireResult(t, mean, atOneTime(1e16, 1, -1e16, 1), 0.5)
	requireResult(t, sum, atOneTime(minus0, minus0), 0)
	requireResult(t, sum, atOneTime(1, inf, 2, inf), inf)
	requireResult(t, mean, atOneTime(1, -inf), -inf)
	requireResult(t, sum, atOneTime(inf, 1, -inf), nil)
	requireResult(t, mean, atOneTime(inf, 1, -inf), nil)
	requireResult(t, sum, atOneTime(math.MaxFloat64, math.MaxFloat64), inf)
}

func TestFloatSumsEqualExactArithmetic(t *testing.T) {
	draw := func(random *rand.Rand) float64 { return random.NormFloat64() * 100 }
	forRandomEvents(draw, func(random *rand.Rand, events []event[float64]) {
		exact := new(big.Rat)
		for _, e := range events {
			exact.Add(exact, new(big.Rat).SetFloat64(e.value))
		}
		want, _ := exact.Float64()
		for range 3 {
			huge := random.Float64() * 1e18
			events = append(events, atOneTime(huge, -huge)...)
		}
		sum, _ := fold(t, random, agg.Sum(value[float64]), events)
		require.InEpsilon(t, want, sum, 1e-12, events)
		mean, _ := fold(t, random, agg.Mean(value[float64]), events)
		require.InEpsilon(t, want/float64(len(events)), mean, 1e-12, events)
	})
}

func checkIntegerSums[N int64 | uint64](t *testing.T, fits func(*big.Int) bool, values ...N) {
	outcomes := map[bool]bool{}
	forRandomEvents(oneOf(values...), func(_ *rand.Rand, events []event[N]) {
		exact := new(big.Int)
		for _, e := range events {
			n, _ := new(big.Int).SetString(fmt.Sprint(e.value), 10)
			exact.Add(exact, n)
		}
		var want any
		if outcomes[fits(exact)] = true; fits(exact) {
			want = exact
		}
		requireResult(t, agg.Sum(value[N]), events, want)
		total, _ := exact.Float64()
		requireResult(t, agg.Mean(value[N]), events, total/float64(len(events)))
	})
	require.Len(t, outcomes, 2, "some sums must fit and some not")
}

func TestIntegerSumsEqualExactArithmetic(t *testing.T) {
	checkIntegerSums[int64](t, (*big.Int).IsInt64, math.MaxInt64, math.MinInt64, -math.MaxInt64, 1<<53+1, 1, -1, 0)
	checkIntegerSums[uint64](t, (*big.Int).IsUint64, math.MaxUint64, 1<<63, 1<<53+1, 0, 1, 2, 3, 4, 5)
	requireResult(t, agg.Mean(value[int64]), atOneTime[int64](math.MaxInt64, 1-math.MaxInt64), 0.5)
	requireResult(t, agg.Mean(value[int8]), atOneTime[int8](127, 127, 124), 126)
}

// checkOrder tests the aggregates that compare values, which must be given in ascending order.
func checkOrder[V agg.Scalar](t *testing.T, ascending ...V) {
	rank := func(v V) int {
		return slices.IndexFunc(ascending, func(w V) bool { return fmt.Sprint(v) == fmt.Sprint(w) })
	}
	newestFirst := func(events []event[V], useSequence int64) (values []V) {
		for _, e := range slices.SortedFunc(slices.Values(events), func(b, a event[V]) int {
			return cmp.Or(int(a.time-b.time), int((a.sequence-b.sequence)*useSequence), rank(a.value)-rank(b.value))
		}) {
			values = append(values, e.value)
		}
		return values
	}
	forRandomEvents(oneOf(ascending...), func(random *rand.Rand, events []event[V]) {
		n := 1 + random.IntN(12)
		plain, sequenced := newestFirst(events, 0), newestFirst(events, 1)
		requireResult(t, agg.Last(value[V]), events, plain[0])
		requireResult(t, agg.LastN(n, value[V]), events, plain[:min(n, len(events))])
		requireResult(t, agg.LastBy(value[V], sequence), events, sequenced[0])
		requireResult(t, agg.LastNBy(n, value[V], sequence), events, sequenced[:min(n, len(events))])
	})
}

func TestLastEqualsSorting(t *testing.T) {
	checkOrder(t, -inf, -1.5, minus0, 0, 2)
	checkOrder[int32](t, math.MinInt32, -1, 0, 7)
	checkOrder[uint64](t, 0, 7, math.MaxUint64)
	checkOrder(t, "", "B", "a", "ab", "é")
	checkOrder(t, false, true)
}

func checkExtremes[V cmp.Ordered](t *testing.T, ascending ...V) {
	for low := range ascending {
		for high := low; high < len(ascending); high++ {
			events := atOneTime(ascending[low : high+1]...)
			requireResult(t, agg.Min(value[V]), events, ascending[low])
			requireResult(t, agg.Max(value[V]), events, ascending[high])
		}
	}
}

func TestMinAndMax(t *testing.T) {
	checkExtremes(t, -inf, -1.5, minus0, 0, 2, inf)
	checkExtremes[int64](t, math.MinInt64, -1, 0, 7, math.MaxInt64)
	checkExtremes(t, "", "B", "a", "ab", "é")
}

func TestLastN(t *testing.T) {
	a := agg.LastN(2, value[string])
	var acc agg.Recent[string]
	a.Add(&acc, event[string]{value: "a"}, 1)
	first, _ := a.Result(&acc)
	first[0] = "changed"
	second, _ := a.Result(&acc)
	require.Equal(t, []string{"a"}, second)
	require.PanicsWithValue(t, "agg.LastN: n is 0, but must be at least 1", func() { agg.LastN(0, value[string]) })
}

// requireRebuilt checks that a server's aggregate reads what the user's stored.
func requireRebuilt[V, Acc, Out, W, ServerAcc, ServerOut any](t *testing.T, user agg.Aggregate[event[V], Acc, Out],
	server agg.Aggregate[event[W], ServerAcc, ServerOut], spec string, want ServerOut, values ...V,
) {
	t.Helper()
	text, err := json.Marshal(user.Spec())
	require.NoError(t, err)
	require.JSONEq(t, spec, string(text))
	require.Equal(t, user.Spec(), server.Spec())
	converter, err := schemas.NewConverter(codec[Acc](t).Type(), codec[ServerAcc](t).Type())
	require.NoError(t, err)
	require.False(t, converter.Rewrites())
	var stored Acc
	for i, e := range atOneTime(values...) {
		user.Add(&stored, e, int64(i))
	}
	var read ServerAcc
	rest, err := codec[ServerAcc](t).Decode(codec[Acc](t).Append(nil, &stored), &read)
	require.NoError(t, err)
	require.Empty(t, rest)
	got, ok := server.Result(&read)
	require.True(t, ok)
	require.Equal(t, want, got)
}

func TestServerRebuildsFromSpec(t *testing.T) {
	type (
		price float64
		shop  string
		flag  bool
	)
	requireRebuilt(t, agg.Count[event[shop]](), agg.Count[event[int64]](), `{"kind":"count","value":"int64"}`, 2, "a", "b")
	requireRebuilt(t, agg.Sum(value[time.Duration]), agg.Sum(value[int64]), `{"kind":"sum","value":"int64"}`, -1, 2, -3)
	requireRebuilt(t, agg.Sum(value[int]), agg.Sum(value[int64]), `{"kind":"sum","value":"int64"}`, -1, 2, -3)
	requireRebuilt(t, agg.Sum(value[uint]), agg.Sum(value[uint64]), `{"kind":"sum","value":"uint64"}`, 5, 2, 3)
	requireRebuilt(t, agg.Sum(value[price]), agg.Sum(value[float64]), `{"kind":"sum","value":"float64"}`, 1, 1e16, 1, -1e16)
	requireRebuilt(t, agg.Mean(value[uint16]), agg.Mean(value[int64]), `{"kind":"mean","value":"int64"}`, 65534.5, 65535, 65534)
	requireRebuilt(t, agg.Mean(value[float32]), agg.Mean(value[float64]), `{"kind":"mean","value":"float64"}`, 1.5, 1, 2)
	requireRebuilt(t, agg.Min(value[int32]), agg.Min(value[int64]), `{"kind":"min","value":"int64"}`, -3, 2, -3)
	requireRebuilt(t, agg.Max(value[uint16]), agg.Max(value[int64]), `{"kind":"max","value":"int64"}`, 65535, 65535, 1)
	requireRebuilt(t, agg.Max(value[float32]), agg.Max(value[float64]), `{"kind":"max","value":"float64"}`, float64(float32(0.1)), 0.1)
	requireRebuilt(t, agg.LastBy(value[flag], sequence), agg.Last(value[bool]), `{"kind":"last","value":"bool"}`, true, false, true)
	requireRebuilt(t, agg.LastN(2, value[uint8]), agg.LastN(2, value[int64]), `{"kind":"last_n","value":"int64","n":2}`, []int64{255, 2}, 1, 2, 255)
	requireRebuilt(t, agg.LastNBy(2, value[shop], sequence), agg.LastN(2, value[string]), `{"kind":"last_n","value":"string","n":2}`, []string{"a"}, "a")
	require.Zero(t, agg.Aggregate[int, int, int]{}.Spec())
}

// adder returns a function that adds e at the given time to one partial result.
func adder[V, Acc, Out any](a agg.Aggregate[event[V], Acc, Out], v V) func(int64) {
	acc := new(Acc)
	return func(time int64) { a.Add(acc, event[V]{value: v}, time) }
}

func adders() map[string]func(int64) {
	return map[string]func(int64){
		"count":       adder(agg.Count[event[int64]](), 1),
		"sum int64":   adder(agg.Sum(value[int64]), 1999),
		"sum float64": adder(agg.Sum(value[float64]), 19.99),
		"mean":        adder(agg.Mean(value[float64]), 19.99),
		"max":         adder(agg.Max(value[float64]), 19.99),
		"last int64":  adder(agg.Last(value[int64]), 1999),
		"last string": adder(agg.Last(value[string]), "shop"),
		"last 5":      adder(agg.LastN(5, value[float64]), 19.99),
	}
}

func TestAddDoesNotAllocate(t *testing.T) {
	for name, add := range adders() {
		require.Zero(t, testing.AllocsPerRun(10, func() {
			for i := range int64(10) {
				add(i / 2)
			}
		}), name)
	}
}

func BenchmarkAdd(b *testing.B) {
	for name, add := range adders() {
		now := int64(0)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				now++
				add(now)
			}
		})
	}
}
