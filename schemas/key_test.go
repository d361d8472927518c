package schemas

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func keyCodec[K any](t testing.TB) *KeyCodec[K] {
	t.Helper()
	c, err := NewKeyCodec[K]()
	require.NoError(t, err)
	return c
}

// keyRequireGolden checks that key, and each list of untyped values, encodes as given.
func keyRequireGolden[K any](t *testing.T, key K, encoded, shown string, untyped ...[]any) {
	t.Helper()
	c := keyCodec[K](t)
	out, ok := c.Append([]byte{0xaa}, key)
	require.True(t, ok)
	require.Equal(t, "aa"+encoded, hex.EncodeToString(out))
	data := out[1:]
	got, err := c.Decode(data)
	require.NoError(t, err)
	require.Equal(t, key, got)
	require.Equal(t, shown, c.Parts().Format(data))
	if len(c.Parts()) == 1 {
		untyped = append(untyped, []any{key})
	}
	for _, values := range untyped {
		same, ok, err := c.Parts().Append([]byte{0xaa}, values)
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, out, same, "%v", values)
	}
	for n := range data {
		_, err := c.Decode(data[:n])
		require.Error(t, err)
	}
	_, err = c.Decode(append(data, 0))
	require.Error(t, err)
}

// These bytes are in users' checkpoints and decide their key groups: they may never change.
func TestKeyGolden(t *testing.T) {
	type userID int64
	type name string
	keyRequireGolden(t, int64(17850), "f49602", "17850",
		[]any{"17850"}, []any{"17850.0"}, []any{name("17850.00")}, []any{uint16(17850)}, []any{new(Some(17850))})
	keyRequireGolden(t, int32(17850), "f49602", "17850")
	keyRequireGolden(t, userID(17850), "f49602", "17850")
	keyRequireGolden(t, Some[int64](17850), "f49602", "17850")
	keyRequireGolden(t, Some[int16](17850), "f49602", "17850")
	keyRequireGolden(t, new(int64(17850)), "f49602", "17850")
	keyRequireGolden(t, 0, "00", "0")
	keyRequireGolden(t, int8(-1), "01", "-1", []any{"-1.0"})
	keyRequireGolden(t, int64(math.MinInt64), "ffffffffffffffffff01", "-9223372036854775808")
	keyRequireGolden(t, uint8(200), "c801", "200", []any{200}, []any{"200"})
	keyRequireGolden(t, uint64(math.MaxUint64), "ffffffffffffffffff01", "18446744073709551615", []any{"18446744073709551615"})
	keyRequireGolden(t, "", "00", `""`)
	keyRequireGolden(t, name("42"), "023432", `"42"`, []any{42}, []any{new(uint8(42))})
	keyRequireGolden(t, Some("4.0"), "03342e30", `"4.0"`)
	keyRequireGolden(t, "é\xff", "03c3a9ff", `"é\xff"`)
	keyRequireGolden(t, true, "02", "1", []any{1})
	keyRequireGolden(t, false, "00", "0")
	keyRequireGolden(t, time.UnixMilli(17850).UTC(), "f49602", "17850", []any{17850})
	keyRequireGolden(t, time.Time{}, "ffdfe6a2e2a01c", "-62135596800000")
	keyRequireGolden(t, [2]byte{0xab, 1}, "0461623031", `"ab01"`, []any{"ab01"})
	const uuid = "ab000000-0100-0200-0300-0400000000ff"
	keyRequireGolden(t, [16]byte{0: 0xab, 4: 1, 6: 2, 8: 3, 10: 4, 15: 0xff}, "24"+hex.EncodeToString([]byte(uuid)), `"`+uuid+`"`, []any{uuid})
	keyRequireGolden(t, struct{}{}, "", "()", nil)
	keyRequireGolden(t, keyStock{"a", Some[int32](7)}, "01610e", `("a", 7)`, []any{"a", "7"})
}

type keyStock struct {
	Shop   string `json:"store"`
	itemID Optional[int32]
}

func TestKeyParts(t *testing.T) {
	text, err := json.Marshal(keyCodec[keyStock](t).Parts())
	require.NoError(t, err)
	require.JSONEq(t, `[{"name":"store","type":"string"},{"name":"item_id","type":"int64"}]`, string(text))
	require.Equal(t, KeyParts{{Type: "uint64"}}, keyCodec[*uint16](t).Parts())
	require.Equal(t, "0x0561", keyCodec[string](t).Parts().Format([]byte{5, 'a'}))
}

func keyRequireNull[K any](t *testing.T, key K, values ...any) {
	t.Helper()
	c := keyCodec[K](t)
	out, ok := c.Append([]byte("head"), key)
	require.False(t, ok)
	require.Equal(t, "head", string(out))
	out, ok, err := c.Parts().Append([]byte("head"), values)
	require.NoError(t, err)
	require.False(t, ok)
	require.Equal(t, "head", string(out))
}

func TestKeyNulls(t *testing.T) {
	keyRequireNull(t, Optional[int64]{Value: 5}, Optional[int64]{Value: 5})
	keyRequireNull(t, (*int64)(nil), (*int64)(nil))
	keyRequireNull(t, Optional[string]{}, nil)
	keyRequireNull(t, keyStock{Shop: "a"}, "a", nil)
}

func TestCompositeKeysAreDistinct(t *testing.T) {
	type pair struct{ A, B *string }
	keyRequireNull(t, pair{new("u1"), nil}, "u1", nil)
	c, seen := keyCodec[pair](t), map[string]bool{}
	for _, parts := range [][2]string{{"u1", ""}, {"u1", "null"}, {"a:b", "c"}, {"a", "b:c"}, {"", "u1"}} {
		out, ok := c.Append(nil, pair{&parts[0], &parts[1]})
		require.True(t, ok)
		require.False(t, seen[string(out)], parts)
		seen[string(out)] = true
	}
}

func TestNoKeyIsAPrefixOfAnother(t *testing.T) {
	type key struct {
		A string
		B int64
		C uint32
		D string
	}
	c, random := keyCodec[key](t), rand.New(rand.NewPCG(1, 2))
	text := func() string {
		return strings.Repeat(string(rune(random.IntN(2))), random.IntN(2)*(1+127*random.IntN(2)))
	}
	encoded := map[key][]byte{}
	for range 1000 {
		k := key{text(), (random.Int64N(3) - 1) << (6 * random.IntN(3)), random.Uint32N(3) << 6, text()}
		encoded[k], _ = c.Append(nil, k)
		untyped, _, err := c.Parts().Append(nil, []any{k.A, k.B, k.C, k.D})
		require.NoError(t, err)
		require.Equal(t, encoded[k], untyped)
	}
	for a, x := range encoded {
		for b, y := range encoded {
			if a != b && bytes.HasPrefix(y, x) {
				t.Fatalf("%#v is a prefix of %#v", a, b)
			}
		}
	}
}

func TestKeyTypesAreRefusedByName(t *testing.T) {
	_, err := NewKeyCodec[float64]()
	require.ErrorContains(t, err, "float64 cannot be a key")
	_, err = NewKeyCodec[struct{ Price Optional[float32] }]()
	require.ErrorContains(t, err, "field Price has type schemas.Optional[float32]")
	_, err = NewKeyCodec[struct{ Stock keyStock }]()
	require.ErrorContains(t, err, "field Stock")
	_, err = NewKeyCodec[[]byte]()
	require.ErrorContains(t, err, "[]uint8 cannot be a key")
	_, err = NewKeyCodec[any]()
	require.ErrorContains(t, err, "cannot be a key")
}

func TestKeyValuesAreRefusedByName(t *testing.T) {
	parts := KeyParts{{"shop", "string"}, {"item", "int64"}, {"hash", "uint64"}}
	for message, values := range map[string][]any{
		"(shop string, item int64, hash uint64) takes 3 values, not 1":      {"a"},
		"key part shop has type string and cannot take a bool":              {true, 1, 1},
		"key part item has type int64 and cannot take a float64":            {nil, 1.5, 1},
		`key part item must be a whole number in the range of int64, not "`: {"a", "", 1},
		`int64, not "1.50"`:                {"a", "1.50", 1},
		`int64, not "0x10"`:                {"a", "0x10", 1},
		`int64, not "9223372036854775808"`: {"a", uint64(1 << 63), 1},
		`hash must be a whole number in the range of uint64, not "-1"`: {"a", 1, -1},
	} {
		out, ok, err := parts.Append([]byte("head"), values)
		require.ErrorContains(t, err, message)
		require.False(t, ok)
		require.Equal(t, "head", string(out))
	}
	_, _, err := KeyParts{{"price", "decimal"}}.Append(nil, []any{1})
	require.ErrorContains(t, err, `key part price has the unknown type "decimal"`)
}

func TestKeyDecodeChecksRange(t *testing.T) {
	data, _, err := keyCodec[keyStock](t).Parts().Append(nil, []any{"a", int64(1 << 31)})
	require.NoError(t, err)
	_, err = keyCodec[keyStock](t).Decode(data)
	require.ErrorContains(t, err, "key part item_id does not fit in int32")
	_, err = keyCodec[bool](t).Decode([]byte{4})
	require.ErrorContains(t, err, "does not fit in bool")
	_, err = keyCodec[[2]byte](t).Decode([]byte("\x02ab"))
	require.ErrorContains(t, err, "does not fit in [2]uint8")
}

func TestKeyAppendDoesNotAllocate(t *testing.T) {
	type key struct {
		ID   [16]byte
		Hash [64]byte
		N    *int
		Shop string
		Day  time.Time
	}
	c, buffer := keyCodec[key](t), make([]byte, 0, 256)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		n := 7
		if _, ok := c.Append(buffer, key{N: &n, Shop: "a"}); !ok {
			t.Fail()
		}
	}))
}

func keyBenchmark[K any](b *testing.B, name string, key K) {
	c, buffer := keyCodec[K](b), make([]byte, 0, 64)
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			c.Append(buffer, key)
		}
	})
}

func BenchmarkKeyAppend(b *testing.B) {
	keyBenchmark(b, "int64", int64(987_654))
	keyBenchmark(b, "optional", Some[int64](987_654))
	keyBenchmark(b, "string", "customer-17850")
	keyBenchmark(b, "composite", keyStock{"london", Some[int32](987_654)})
	keyBenchmark(b, "uuid", [16]byte{1})
}
