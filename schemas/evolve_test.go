package schemas

import (
	"net/netip"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func evolved[To, From any](t *testing.T, v From) (got To) {
	t.Helper()
	from, to := binCodec[From](t), binCodec[To](t)
	c, err := NewConverter(from.Type(), to.Type())
	require.NoError(t, err)
	out, rest, err := c.Convert([]byte("head"), append(from.Append(nil, &v), "tail"...))
	require.NoError(t, err)
	require.Equal(t, "headtail", string(out[:4])+string(rest))
	rest, err = to.Decode(out[4:], &got)
	require.NoError(t, err)
	require.Empty(t, rest)
	return got
}

func TestAddedFieldsAreZero(t *testing.T) {
	type grown struct {
		At      [2]time.Time
		Blob    binBlob // cannot unmarshal nothing
		Address netip.Addr
		C       complex64
		N       int
	}
	require.Equal(t, grown{N: 3}, evolved[grown](t, struct{ N int }{3}))
}

func TestRecursiveTypesEvolve(t *testing.T) {
	type before struct {
		Kids []before
		Gone string
		Z    int16
	}
	type after struct {
		Kids []*after
		A    float32 `featurepipe:"was=Z"`
	}
	got := evolved[after](t, before{[]before{{nil, "x", 1}, {[]before{{Z: 3}}, "y", 2}}, "z", 0})
	require.Equal(t, after{[]*after{{nil, 1}, {[]*after{{A: 3}}, 2}}, 0}, got)
}

func TestRenames(t *testing.T) {
	type first struct{ A, B int }
	type swapped struct {
		A int `featurepipe:"was=B"`
		B int `featurepipe:"was=A"`
	}
	type swappedAndGrown struct {
		A int `featurepipe:"was=B"`
		B int `featurepipe:"was=A"`
		C int
	}
	type renamed struct {
		B int
		Z int `featurepipe:"was=A"`
	}
	type replaced struct {
		B int
		Z int `featurepipe:"new"`
	}
	require.Equal(t, swapped{2, 1}, evolved[swapped](t, first{1, 2}))
	require.Equal(t, swappedAndGrown{2, 1, 0}, evolved[swappedAndGrown](t, swapped{2, 1}), "a tag works once")
	require.Equal(t, renamed{2, 1}, evolved[renamed](t, first{1, 2}))
	require.Equal(t, first{1, 2}, evolved[first](t, renamed{2, 1}), "a rollback")
	require.Equal(t, replaced{2, 0}, evolved[replaced](t, first{1, 2}))

	_, err := NewCodec[struct {
		A int `featurepipe:"was:B"`
	}]()
	require.ErrorContains(t, err, `.A: its featurepipe tag is "was:B", and must be`)
}

var evolveRefusals = [][3]string{
	{"int64", "string", "the value was int64, and cannot become string"},
	{"{A:[]{B:?int64}}", "{A:[]{B:int64}}", "field A[].B was ?int64, and cannot become int64"},
	{"{A:?{B:int64}}", "{A:?{B:int32}}", "field A.B was int64, and cannot become int32"},
	{"[]float64", "[]float32", "each element was float64, and cannot become float32"},
	{"[2]bool", "[3]bool", "the value was [2]bool, and cannot become [3]bool"},
	{"map[int64]bool", "map[float64]bool", "each key was int64, and cannot become float64"},
	{"bool", "?^1", "the value was bool, and cannot become ?^1"},
	{"{M:map[{A:bool,B:string}]bool}", "{M:map[{A:bool}]bool}", "field M[key].B, of type string, cannot be removed, since keys of the map could become equal"},
	{"{In:{Old:string}}", "{In:{New:string}}", "field In.Old is gone and New is new, both of type string: " +
		"tag New with `featurepipe:\"was=Old\"` to keep the values, or with `featurepipe:\"new\"` to drop them"},
}

func TestConverterNamesWhatItRefuses(t *testing.T) {
	for _, c := range evolveRefusals {
		_, err := NewConverter(c[0], c[1])
		require.EqualError(t, err, c[2])
	}
}

func TestWideningNeedsNoRewrite(t *testing.T) {
	c, err := NewConverter("{A:[]uint32,B:?float32}", "{A:[]int64,C(B):?float64}")
	require.NoError(t, err)
	require.False(t, c.Rewrites())
	require.Equal(t, []string{"field A[] widened from uint32 to int64", "field B renamed to C", "field C widened from float32 to float64"}, c.Changes())
}

func FuzzConvert(f *testing.F) {
	for _, c := range evolveRefusals {
		f.Add(c[0], c[1], []byte{1, 1})
	}
	f.Add("{A:[]^2,B:bytes,Z:int8}", "{A:[]?^3,B:[]float32,C(Z):int16,D:time}", []byte{2, 0, 0, 1, 2, 9, 4})
	f.Add("map[uint8]{A:binary}", "map[?uint64]{}", []byte{2, 2, 2, 7})
	f.Add("[]{}", "[]{A:[2]complex64}", []byte{3, 0, 0})
	f.Fuzz(func(t *testing.T, from, to string, data []byte) {
		c, err := NewConverter(from, to)
		if err != nil || evolveIsHuge(to) {
			return
		}
		out, rest, err := c.Convert(nil, data)
		_, wantRest, wantErr := DecodeShape(from, data)
		require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
		if err == nil {
			require.Len(t, rest, len(wantRest))
			_, rest, err = DecodeShape(to, out)
			require.NoError(t, err)
			require.Empty(t, rest)
		}
	})
}

// evolveIsHuge reports whether a shape may ask for arrays that are too slow to fill.
func evolveIsHuge(shape string) bool {
	digits := 0
	for _, length := range regexp.MustCompile(`\[\d+\]`).FindAllString(shape, -1) {
		digits += len(length) - 2
	}
	return digits > 4
}
