package schemas

import (
	"encoding/json"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func shapeRequireJSON[T any](t *testing.T, v T, want string) {
	t.Helper()
	c := binCodec[T](t)
	value, rest, err := DecodeShape(c.Type(), append(c.Append(nil, &v), "tail"...))
	require.NoError(t, err)
	require.Equal(t, "tail", string(rest))
	got, err := json.Marshal(value)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func TestDecodeShape(t *testing.T) {
	type größe struct {
		Größe uint64 `featurepipe:"was=Size"`
		small int8   `featurepipe:"new"`
	}
	shapeRequireJSON(t, größe{math.MaxUint64, -3}, `{"Größe":18446744073709551615,"small":-3}`)
	shapeRequireJSON(t, []float32{0.1, float32(math.NaN()), float32(math.Inf(-1))}, `[0.1,"NaN","-Inf"]`)
	shapeRequireJSON(t, [][]byte{nil, {}, {1}}, `[null,"","AQ=="]`)
	shapeRequireJSON(t, [2]byte{1, 255}, `"Af8="`)
	shapeRequireJSON(t, map[int]*string{-1: nil, 2: new("a")}, `{"-1":null,"2":"a"}`)
	shapeRequireJSON(t, map[[1]bool]complex64{{true}: 1i}, `[{"key":[true],"value":[0,1]}]`)
	shapeRequireJSON(t, make([]struct{}, 2), `[{},{}]`)
	shapeRequireJSON(t, time.Unix(1, 2).In(time.FixedZone("", 3600)), `"1970-01-01T01:00:01.000000002+01:00"`)
	shapeRequireJSON(t, netip.MustParseAddr("1.2.3.4"), `"AQIDBA=="`)
	shapeRequireJSON(t, binTree{Kids: []binTree{{}}}, `{"Kids":[{"Kids":null,"next":null}],"next":null}`)
}

func TestDecodeShapeRefusesEveryTruncation(t *testing.T) {
	c := binCodec[binMixed](t)
	data := c.Append(nil, &binMixed{At: time.Unix(1e9, 5), Some: Some("x"), Tree: binTree{Kids: make([]binTree, 3)}})
	for n := range len(data) + 1 {
		_, _, err := DecodeShape(c.Type(), data[:n])
		require.Equal(t, n < len(data), err != nil, "%d of %d bytes", n, len(data))
	}
}

var shapeMistakes = map[string]string{
	"":                              "expected a name",
	"int":                           "there is no type int",
	"bool,":                         "it should end",
	"{A:bool":                       "expected ,",
	"{B:bool,A:bool}":               "out of order",
	"{A(:bool}":                     "expected a name",
	"map[bool":                      "expected ]",
	"^1":                            "expected a number",
	"?^2":                           "expected a number from 1 to 1",
	"{A:[1]^2}":                     "it contains itself",
	"[99999999999999999999]bool":    "expected a number",
	"[99999][99999]bool":            "too large",
	"[][99999]{}":                   "too large",
	strings.Repeat("?", 2000) + "b": "nested more than",
}

func TestInvalidShapesAreRefused(t *testing.T) {
	for shape, want := range shapeMistakes {
		_, _, err := DecodeShape(shape, nil)
		require.ErrorContains(t, err, want, shape)
	}
}

func FuzzParseShape(f *testing.F) {
	for shape := range shapeMistakes {
		f.Add(shape)
	}
	f.Add(binCodec[binMixed](f).Type())
	f.Add("{A(B):[0][]^3,C():map[{}]{}}")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseShape(text)
		if err != nil || s.parts > 1<<16 {
			return
		}
		require.Equal(t, text, s.text)
		zero := s.appendZero(nil)
		require.Equal(t, s.minSize == 0, len(zero) == 0)
		c, err := NewConverter(text, text)
		require.NoError(t, err)
		require.Empty(t, c.Changes())
		out, rest, err := c.Convert(nil, zero)
		require.NoError(t, err)
		require.Empty(t, rest)
		require.Equal(t, string(zero), string(out))
	})
}

func FuzzDecodeShape(f *testing.F) {
	c := binCodec[binMixed](f)
	f.Add(c.Type(), c.Append(nil, &binMixed{}))
	f.Add("map[float32]?time", []byte{2, 2, 0x7f, 0xf8, 1, 1, 2, 3})
	f.Add("{A:[]^2,B:[2]byte,C:map[int8]binary}", []byte{1, 1, 2, 2, 1, 0})
	f.Fuzz(func(t *testing.T, shape string, data []byte) {
		if value, rest, err := DecodeShape(shape, data); err == nil {
			require.True(t, strings.HasSuffix(string(data), string(rest)))
			_, err = json.Marshal(value)
			require.NoError(t, err)
		}
	})
}
