package schemas_test

import (
	"encoding/json"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func toJSON[T any](t *testing.T, value T) string {
	t.Helper()
	e, err := schemas.NewJSONEncoder[T]()
	require.NoError(t, err)
	data, err := e.Append(nil, &value)
	require.NoError(t, err)
	require.True(t, json.Valid(data), string(data))
	require.NotContains(t, string(data), "\n")
	return string(data)
}

func TestJSONEncoderIsReadBack(t *testing.T) {
	type Inner struct{ ShopID int8 }
	type record struct {
		Inner
		Small  int16
		Medium int32
		Least  int64
		Most   uint64
		Ratio  float32
		Tiny   float64
		OK     bool
		Text   string `json:"the text"`
		At     time.Time
		Count  *uint8
		Price  schemas.Optional[float64]
		Raw    []byte
		Nested map[string][]Inner
		Addr   netip.Addr
	}
	for _, want := range []record{{}, {
		Inner{-3}, -300, -70000, math.MinInt64, math.MaxUint64, 0.1, 5e-324, true, "é\n\r\t\x1f\x00\"\\<", time.Unix(1767225601, 7).UTC(),
		new(uint8(200)), schemas.Some(1e300), []byte{0xff}, map[string][]Inner{"a": {{1}}}, netip.MustParseAddr("::1"),
	}} {
		got, err := fromJSON[record](t, toJSON(t, want))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestJSONEncoderText(t *testing.T) {
	event := jsonEvent{
		UserID: schemas.Some[int64](7), Behavior: "a\xff", Price: schemas.Some(math.NaN()),
		At: time.Date(2026, 1, 2, 4, 0, 0, 5e8, time.FixedZone("", 3600)),
	}
	text := toJSON(t, event)
	require.Equal(t, `{"user_id":7,"item_id":null,"behavior":"a�","price":"NaN","ts":"2026-01-02T03:00:00.5Z"}`, text)
	back, err := fromJSON[jsonEvent](t, text)
	require.NoError(t, err)
	require.True(t, math.IsNaN(back.Price.Value))

	require.Equal(t, `{"a":"Infinity","b":"-Infinity"}`, toJSON(t, struct{ A, B float64 }{math.Inf(1), math.Inf(-1)}))
	require.Equal(t, `"word"`, toJSON(t, "word"))
	_, err = schemas.NewJSONEncoder[struct{ Done chan int }]()
	require.ErrorContains(t, err, "Done")
}

func BenchmarkJSONEncoder(b *testing.B) {
	var event jsonEvent
	require.NoError(b, newJSONDecoder[jsonEvent](b).Decode([]byte(jsonLine), &event))
	e, err := schemas.NewJSONEncoder[jsonEvent]()
	require.NoError(b, err)
	var line []byte
	b.ReportAllocs()
	for b.Loop() {
		line, err = e.Append(line[:0], &event)
	}
	require.NoError(b, err)
}
