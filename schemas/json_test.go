package schemas_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

type jsonEvent struct {
	UserID, ItemID schemas.Optional[int64]
	Behavior       string
	Price          schemas.Optional[float64]
	At             time.Time `json:"ts"`
}

const jsonLine = `{"user_id":4145347450,"item_id":2318564687,"category_id":310,"behavior":"pv","price":51.44,"ts":1767225601493}`

func newJSONDecoder[T any](t testing.TB) *schemas.JSONDecoder[T] {
	d, err := schemas.NewJSONDecoder[T]()
	require.NoError(t, err)
	return d
}

func fromJSON[T any](t *testing.T, text string) (value T, err error) {
	err = newJSONDecoder[T](t).Decode([]byte(text), &value)
	return value, err
}

func jsonReads[V any](t *testing.T, cases map[string]V) {
	t.Helper()
	for text, want := range cases {
		got, err := fromJSON[struct{ V V }](t, `{"v":`+text+`}`)
		require.NoError(t, err, text)
		require.Equal(t, want, got.V, text)
	}
}

func jsonRefuses[V any](t *testing.T, cause string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		_, err := fromJSON[struct{ V V }](t, `{"v":`+text+`}`)
		require.ErrorContains(t, err, `field "v"`, text)
		require.ErrorContains(t, err, cause, text)
		require.Less(t, len(err.Error()), 200)
	}
}

func TestJSONScalars(t *testing.T) {
	jsonReads(t, map[string]int64{
		`17850.0`: 17850, `1e3`: 1000, `"42"`: 42, `-0`: 0, `1500e-2`: 15, `9007199254740993.0`: 1<<53 + 1,
		`9223372036854775807`: math.MaxInt64, `-9223372036854775808`: math.MinInt64,
	})
	jsonReads(t, map[string]uint64{`18446744073709551615`: math.MaxUint64})
	jsonReads(t, map[string]int8{`-128`: -128})
	jsonReads(t, map[string]float32{`0.1`: 0.1, `"2"`: 2})
	jsonReads(t, map[string]bool{`true`: true, `0`: false, `"TRUE"`: true})
	jsonReads(t, map[string]string{
		`17850.0`: "17850", `17850`: "17850", `1.785e4`: "17850", `1.50`: "1.50", `0`: "0", `"17850.0"`: "17850.0",
		`"a\n\u00e9"`: "a\né", `""`: "", `123456789012345678901234567890.0`: "123456789012345678901234567890",
	})
	jsonReads(t, map[string]*int{`null`: nil, `NaN`: nil, `3`: new(3)})
	jsonReads(t, map[string][]int{`null`: nil, `[1, 2]`: {1, 2}})
	jsonReads(t, map[string]netip.Addr{`"127.0.0.1"`: netip.MustParseAddr("127.0.0.1")})

	jsonRefuses[int64](t, "not a whole number", `1.5`, `1e-30`, `9007199254740993.0000000000001`)
	jsonRefuses[int64](t, "out of range", `9223372036854775808`, `-9223372036854775809`, `1e30`, strings.Repeat("9", 500))
	jsonRefuses[int64](t, "not a number", `""`, `"x"`, `true`, `"."`, `"1e"`, `"1234567:9"`, `"123/56789"`)
	jsonRefuses[uint8](t, "out of range", `256`, `-1`)
	jsonRefuses[float64](t, "out of range", `1e999`, `"Inf"`)
	jsonRefuses[string](t, "object or array", `{}`, `[1]`)
	jsonRefuses[string](t, "UTF-8", "\"caf\xe9\"")
	jsonRefuses[string](t, "is null", `null`)

	for _, text := range []string{`{"v":NaN}`, `{"v":"nan"}`} {
		got, err := fromJSON[struct{ V float64 }](t, text)
		require.NoError(t, err)
		require.True(t, math.IsNaN(got.V))
	}
}

func TestJSONFields(t *testing.T) {
	type base struct{ Shop, Note string }
	type Extra struct{ Rank *int }
	type order struct {
		base
		*Extra
		CustomerID int
		Note       string `json:",omitempty"`
		Skipped    int    `json:"-"`
		hidden     int
	}
	d := newJSONDecoder[order](t)
	for text, want := range map[string]order{
		`{"shop":"a","Customer ID":1,"skipped":2,"hidden":3,"more":[{}]}`: {base: base{Shop: "a"}, CustomerID: 1},
		`{"SHOP":"a","CustomerID":"x","customer_id":2,"customerId":3}`:    {base: base{Shop: "a"}, CustomerID: 2},
		`{"\u0073hop":"a","customer_id":1,"note":"n","rank":4}`:           {base: base{Shop: "a"}, CustomerID: 1, Note: "n", Extra: &Extra{new(4)}},
	} {
		got := order{Note: "stale", Skipped: 9, hidden: 9}
		data := []byte(text)
		require.NoError(t, d.Decode(data, &got))
		clear(data)
		require.Equal(t, want, got)
	}
	require.ErrorContains(t, d.Decode([]byte(`{"shop":"a"}`), new(order)), `"customer_id" is missing`)
	require.ErrorContains(t, d.Decode([]byte(`[1]`), new(order)), "not a JSON object")
}

func TestJSONRecordTypes(t *testing.T) {
	got, err := fromJSON[map[string]int](t, `{"a":1}`)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"a": 1}, got)
	_, err = fromJSON[*jsonEvent](t, `null`)
	require.ErrorContains(t, err, "null")

	_, err = schemas.NewJSONDecoder[struct{ F func() }]()
	require.ErrorContains(t, err, "field F")
	_, err = schemas.NewJSONDecoder[struct{ UserID, UserId int }]()
	require.ErrorContains(t, err, `two fields named "user_id"`)
	_, err = schemas.NewJSONDecoder[struct{ _ int }]()
	require.ErrorContains(t, err, "export")
}

// One decoder sees shuffled and damaged objects, so what it expects is often wrong.
func TestJSONAgreesWithStandardLibrary(t *testing.T) {
	type record struct {
		A *int64   `json:"a"`
		B *float64 `json:"b"`
		C *string  `json:"c"`
	}
	random := rand.New(rand.NewPCG(1, 2))
	values, syntax := newJSONDecoder[record](t), newJSONDecoder[struct{}](t)
	for range 20_000 {
		members := []string{
			fmt.Sprintf(`"a":%d`, int64(random.Uint64())>>random.IntN(64)),
			fmt.Sprintf(`"b" : %.*f`, random.IntN(12), random.NormFloat64()*1e5),
			fmt.Sprintf(` "c":%q`, []string{"pv", "é", "a\"\n", ""}[random.IntN(4)]),
			`"d":[1e3,{"a":null},true]`,
			fmt.Sprintf(`"k%d":0`, random.IntN(5000)),
		}
		random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		data := []byte("{" + strings.Join(members[random.IntN(6):], ",") + "}")
		var got, want record
		require.NoError(t, json.Unmarshal(data, &want))
		require.NoError(t, values.Decode(data, &got), "%s", data)
		require.Equal(t, want, got, "%s", data)

		const noise = "{}[]\",:.-+eE01 \\\x01"
		at := random.IntN(len(data) + 1)
		rest := string(data[min(len(data), at+random.IntN(3)):])
		data = append(append(data[:at], noise[random.IntN(len(noise))]), rest[:len(rest)*min(1, random.IntN(8))]...)
		valid := json.Unmarshal(data, new(struct{})) == nil
		require.Equal(t, valid, syntax.Decode(data, new(struct{})) == nil, "%s", data)
	}
}

func TestJSONDoesNotAllocate(t *testing.T) {
	d, event := newJSONDecoder[jsonEvent](t), new(jsonEvent)
	lines := [][]byte{[]byte(jsonLine), []byte(`{"ts": "2026-01-02T03:04:05.5+01:00", "behavior": "b\u0075y", "user_id": 7.0, "price": null}`)}
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, line := range lines {
			if err := d.Decode(line, event); err != nil {
				t.Error(err)
			}
		}
	}))
}

func BenchmarkJSONDecoder(b *testing.B) {
	d, event, line := newJSONDecoder[jsonEvent](b), new(jsonEvent), []byte(jsonLine)
	b.ReportAllocs()
	for b.Loop() {
		if err := d.Decode(line, event); err != nil {
			b.Fatal(err)
		}
	}
}
