package schemas

import (
	"fmt"
	"math"
	"math/big"
	"math/rand"
	"reflect"
	"slices"
	"testing"
	"testing/quick"

	"github.com/stretchr/testify/require"
)

// evolveExtremes holds, for each number type, values that only a type as wide has room for.
var evolveExtremes = [][]any{
	{int8(math.MinInt8), int8(math.MaxInt8)}, {int16(math.MinInt16), int16(math.MaxInt16)},
	{int32(math.MinInt32), int32(math.MaxInt32)}, {int64(math.MinInt64), int64(math.MaxInt64)},
	{uint8(math.MaxUint8)}, {uint16(math.MaxUint16)}, {uint32(math.MaxUint32)}, {uint64(math.MaxUint64)},
	{float32(0.1)}, {0.1},
}

// evolveFits tries a number type's extremes in another type.
func evolveFits(extremes []any, to reflect.Type) bool {
	exact := func(v reflect.Value) *big.Float {
		switch {
		case v.CanInt():
			return new(big.Float).SetInt64(v.Int())
		case v.CanUint():
			return new(big.Float).SetUint64(v.Uint())
		}
		return big.NewFloat(v.Float())
	}
	return !slices.ContainsFunc(extremes, func(v any) bool {
		return exact(reflect.ValueOf(v)).Cmp(exact(reflect.ValueOf(v).Convert(to))) != 0
	})
}

// A typePairs makes random types, and notes whether one was made that must be refused.
type typePairs struct {
	*rand.Rand
	refused bool
}

func (g *typePairs) number() []any { return evolveExtremes[g.Intn(len(evolveExtremes))] }

func (g *typePairs) numbers() (from, to reflect.Type) {
	for {
		extremes := g.number()
		from, to = reflect.TypeOf(extremes[0]), reflect.TypeOf(g.number()[0])
		if fits := evolveFits(extremes, to); fits || g.Intn(20) == 0 {
			g.refused = g.refused || !fits
			return from, to
		}
	}
}

func (g *typePairs) pair(depth int) (from, to reflect.Type) {
	if depth == 0 {
		if g.Intn(3) > 0 {
			return g.numbers()
		}
		from = []reflect.Type{reflect.TypeFor[string](), reflect.TypeFor[bool](), reflect.TypeFor[complex128](), reflect.TypeFor[struct{}]()}[g.Intn(4)]
		return from, from
	}
	if g.Intn(2) == 0 {
		return g.structs(depth)
	}
	from, to = g.pair(depth - 1)
	switch choice := g.Intn(21); {
	case choice < 4:
		return reflect.SliceOf(from), reflect.SliceOf(to)
	case choice < 8:
		return reflect.ArrayOf(choice-4, from), reflect.ArrayOf(choice-4, to)
	case choice < 12:
		fromKey, toKey := g.numbers()
		return reflect.MapOf(fromKey, from), reflect.MapOf(toKey, to)
	case choice < 16 || from.Kind() == reflect.Pointer:
		return reflect.PointerTo(from), reflect.PointerTo(to)
	case choice < 20:
		return from, reflect.PointerTo(to)
	}
	g.refused = true
	return reflect.SliceOf(from), reflect.TypeFor[string]()
}

func (g *typePairs) structs(depth int) (from, to reflect.Type) {
	var old, now []reflect.StructField
	names := g.Perm(26)
	for i := range g.Intn(5) {
		name, other := string(rune('A'+names[2*i])), string(rune('A'+names[2*i+1]))
		refused := g.refused
		from, to := g.pair(g.Intn(depth))
		switch g.Intn(6) {
		case 0:
			old, g.refused = append(old, reflect.StructField{Name: name, Type: from}), refused
		case 1:
			now, g.refused = append(now, reflect.StructField{Name: name, Type: to, Tag: `featurepipe:"new"`}), refused
		case 2:
			old = append(old, reflect.StructField{Name: name, Type: from})
			now = append(now, reflect.StructField{Name: other, Type: to, Tag: reflect.StructTag(fmt.Sprintf(`featurepipe:"was=%s"`, name))})
		default:
			old, now = append(old, reflect.StructField{Name: name, Type: from}), append(now, reflect.StructField{Name: name, Type: to})
		}
	}
	g.Shuffle(len(now), func(i, j int) { now[i], now[j] = now[j], now[i] })
	return reflect.StructOf(old), reflect.StructOf(now)
}

// evolveOracle converts by reflection, and knows nothing of shapes or bytes.
func evolveOracle(v reflect.Value, to reflect.Type) reflect.Value {
	out := reflect.New(to).Elem()
	if kind := v.Kind(); (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && kind == to.Kind() && v.IsNil() {
		return out
	}
	switch to.Kind() {
	case reflect.Pointer:
		out.Set(evolveOracle(reflect.Indirect(v), to.Elem()).Addr())
	case reflect.Slice, reflect.Array:
		if to.Kind() == reflect.Slice {
			out.Set(reflect.MakeSlice(to, v.Len(), v.Len()))
		}
		for i := range v.Len() {
			out.Index(i).Set(evolveOracle(v.Index(i), to.Elem()))
		}
	case reflect.Map:
		out.Set(reflect.MakeMap(to))
		for key, elem := range v.Seq2() {
			out.SetMapIndex(evolveOracle(key, to.Key()), evolveOracle(elem, to.Elem()))
		}
	case reflect.Struct:
		for field, value := range out.Fields() {
			name := field.Name
			if tag := field.Tag.Get("featurepipe"); len(tag) > len("was=") {
				name = tag[len("was="):]
			}
			if old := v.FieldByName(name); old.IsValid() {
				value.Set(evolveOracle(old, field.Type))
			}
		}
	default:
		out.Set(v.Convert(to))
	}
	return out
}

func TestConverterAgreesWithReflection(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range int64(3000) {
		g := typePairs{Rand: rand.New(rand.NewSource(seed))}
		from, to := g.pair(g.Intn(5))
		about := fmt.Sprintf("seed %d: %v to %v", seed, from, to)
		c, err := NewConverter(binDescribe(from, nil), binDescribe(to, nil))
		if g.refused {
			require.Error(t, err, about)
			outcomes["refused"]++
			continue
		}
		require.NoError(t, err, about)
		outcomes[fmt.Sprint("rewrites: ", c.Rewrites())]++
		writer, err := binCompiler{}.plan(from, "")
		require.NoError(t, err)
		reader, err := binCompiler{}.plan(to, "")
		require.NoError(t, err)

		old, got := reflect.New(from), reflect.New(to)
		value, ok := quick.Value(from, g.Rand)
		require.True(t, ok)
		old.Elem().Set(value)
		stored := writer.append(nil, old.UnsafePointer(), 0)
		out, rest, err := c.Convert(nil, stored)
		require.NoError(t, err, about)
		require.Empty(t, rest, about)
		require.True(t, c.Rewrites() || slices.Equal(stored, out), about)
		r := binReader{src: out, unclaimed: len(out)}
		reader.decode(&r, got.UnsafePointer(), 0)
		require.NoError(t, r.err, about)
		require.Equal(t, len(out), r.pos, about)
		require.Equal(t, evolveOracle(value, to).Interface(), got.Elem().Interface(), about)
	}
	for _, outcome := range []string{"refused", "rewrites: true", "rewrites: false"} {
		require.Greater(t, outcomes[outcome], 200, outcome)
	}
}
