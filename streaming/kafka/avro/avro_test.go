package avro_test

import (
	"crypto/rand"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	library "github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/avro"
	"github.com/featurepipe/featurepipe/streaming/kafka/registry"
)

type line struct {
	SKU   string
	Count schemas.Optional[int32]
}

type Audit struct{ Checked *bool }

type place struct{ Shop string }

type order struct {
	place
	*Audit
	OrderID uint64
	At      time.Time `json:"ts"`
	Price   schemas.Optional[float64]
	Gift    *line
	Lines   []line
	ByName  map[string]*line
	Raw     []byte
	Hash    [2]byte
	From    netip.Addr
	Took    time.Duration
	Size    struct{ W, H float32 }
	Note    string `json:",omitempty"`
	Skipped int    `json:"-"`
}

func TestStructsComeBackWhole(t *testing.T) {
	at, from := time.UnixMicro(1_767_225_601_493_007).UTC(), netip.MustParseAddr("127.0.0.1")
	full := func(sku string) order {
		return order{
			place: place{"é"}, Audit: &Audit{new(true)}, OrderID: 1 << 60, At: at, Price: schemas.Some(0.0), Gift: &line{SKU: sku},
			Lines: []line{{sku, schemas.Some[int32](2)}, {SKU: "b"}}, ByName: map[string]*line{sku: {SKU: sku}, "none": nil},
			Raw: []byte(sku), Hash: [2]byte{1, 2}, From: from, Took: time.Second + 1, Size: struct{ W, H float32 }{1, 2}, Note: "n",
		}
	}
	// One decoder reads them all, so whatever it shared between them would show.
	orders := []order{full("x"), full("y"), {Audit: &Audit{}, At: at, From: from, Raw: []byte{}, Lines: []line{{}}}, full("z")}
	for name, client := range map[string]*registry.Client{"plain": nil, "registry": {URL: testservers.FakeRegistry(t).URL()}} {
		t.Run(name, func(t *testing.T) {
			brokers := testservers.Kafka(t)
			config, topic, format := kafka.Config{Brokers: brokers}, testservers.Topic(t, brokers, 1), avro.Format[order]{Registry: client}
			testservers.WriteAll(t, kafka.Sink[order]{Config: config, Topic: topic, Format: format}, orders...)
			read, bad := testservers.ReadAll(t, kafka.Source[order]{Config: config, Topics: []string{topic}, StopAtEnd: true, Format: format})
			require.Empty(t, bad)
			require.Equal(t, orders, read)
		})
	}
}

type click struct {
	UserID int64
	Kind   string
	Price  schemas.Optional[float64]
	At     time.Time `json:"ts"`
}

func writes[T any](t *testing.T, value T, wantSchema, wantBytes string) {
	t.Helper()
	fake := testservers.FakeRegistry(t)
	encode, err := avro.Format[T]{Registry: &registry.Client{URL: fake.URL()}}.NewEncoder(t.Context(), "t-value")
	require.NoError(t, err)
	registered, _ := fake.GetSchema("t-value", 1)
	require.JSONEq(t, wantSchema, registered.Schema.Schema)
	got, err := encode(nil, &value)
	require.NoError(t, err)
	require.Equal(t, "\x00\x00\x00\x00\x01"+wantBytes, string(got))
}

func TestDerivedSchemas(t *testing.T) {
	writes(t, click{UserID: -2, Kind: "pv", At: time.UnixMicro(64)}, `{"type": "record", "name": "click", "fields": [
		{"name": "user_id", "type": "long"}, {"name": "kind", "type": "string"}, {"name": "price", "type": ["null", "double"], "default": null},
		{"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}}]}`, "\x03\x04pv\x00\x80\x01")
	writes(t, int64(1), `"long"`, "\x02")
	writes(t, "k", `"string"`, "\x02k")
	writes(t, connector.Change[int32, schemas.Optional[bool]]{}, `{"type": "record", "name": "Changeint32Optionalbool", "fields": [
		{"name": "key", "type": "int"}, {"name": "value", "type": ["null", "boolean"], "default": null}, {"name": "deleted", "type": "boolean"}]}`, "\x00\x00\x00")
}

type fields = map[string]any

// written is a message from another producer.
func written(t *testing.T, fake *srfake.Registry, schemaFields string, value fields) []byte {
	schema := `{"type": "record", "name": "com.shop.Event", "fields": [` + schemaFields + `]}`
	id := testservers.Register(t, fake, rand.Text(), sr.Schema{Schema: schema})
	message, err := library.MustParse(schema).AppendEncode([]byte(id), value)
	require.NoError(t, err)
	return message
}

func TestWritersSchemasEvolve(t *testing.T) {
	fake := testservers.FakeRegistry(t)
	decode, err := avro.Format[click]{Registry: &registry.Client{URL: fake.URL()}}.NewDecoder("t")
	require.NoError(t, err)
	at := time.UnixMilli(1_767_225_601_493).UTC()
	const ts = `{"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}}`
	const kind = `{"name": "kind", "type": "string"}`
	const nullableUser = ts + "," + kind + `, {"name": "user_id", "type": ["long", "null"]}`
	old := written(t, fake, `{"name": "userId", "type": "int"},`+kind+","+ts, fields{"userId": 1, "kind": "pv", "ts": at})

	var got click
	for message, want := range map[string]click{
		string(old): {UserID: 1, Kind: "pv", At: at},
		string(written(t, fake, nullableUser, fields{"user_id": 2, "kind": "", "ts": at})): {UserID: 2, At: at},
		string(written(t, fake, ts+`, {"name": "extra", "type": {"type": "array", "items": "string"}}, {"name": "price", "type": "float"},
			{"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["pv", "buy"]}}, {"name": "user_id", "type": ["int", "long"]}`,
			fields{"user_id": int64(3), "kind": "buy", "ts": at, "extra": []string{"x"}, "price": 1.5})): {3, "buy", schemas.Some(1.5), at},
	} {
		require.NoError(t, decode(t.Context(), nil, []byte(message), &got))
		require.Equal(t, want, got)
	}
	for cause, message := range map[string][]byte{
		`field "user_id": it is null`: written(t, fake, nullableUser, fields{"user_id": nil, "kind": "", "ts": at}),
		`lacks the field "user_id"`:   written(t, fake, ts+","+kind, fields{"kind": "", "ts": at}),
		"user_id":                     written(t, fake, ts+","+kind+`, {"name": "user_id", "type": "string"}`, fields{"user_id": "x", "kind": "", "ts": at}),
		"short buffer":                old[:8],
		"bytes left":                  append(old, 0),
	} {
		err := decode(t.Context(), nil, message, &got)
		require.ErrorContains(t, err, cause)
		require.False(t, connector.IsPermanent(err))
	}
}

func TestAReadersSchemaBringsDefaultsAndAliases(t *testing.T) {
	fake := testservers.FakeRegistry(t)
	decode, err := avro.Format[line]{Registry: &registry.Client{URL: fake.URL()}, Schema: `{"type": "record", "name": "Event", "fields": [
		{"name": "sku", "type": "string", "aliases": ["code"]}, {"name": "count", "type": "int", "default": 1}]}`}.NewDecoder("t")
	require.NoError(t, err)
	var got line
	require.NoError(t, decode(t.Context(), nil, written(t, fake, `{"name": "code", "type": "string"}`, fields{"code": "a"}), &got))
	require.Equal(t, line{"a", schemas.Some[int32](1)}, got)
}

func TestReferencesAreFollowed(t *testing.T) {
	fake := testservers.FakeRegistry(t)
	refer := func(names ...string) (references []sr.SchemaReference) {
		for _, name := range names {
			references = append(references, sr.SchemaReference{Name: name, Subject: name, Version: 1})
		}
		return references
	}
	testservers.Register(t, fake, "Place", sr.Schema{Schema: `{"type": "record", "name": "Place", "fields": [{"name": "shop", "type": "string"}]}`})
	testservers.Register(t, fake, "Stop", sr.Schema{Schema: `{"type": "record", "name": "Stop", "fields": [{"name": "at", "type": "Place"}]}`, References: refer("Place")})
	id := testservers.Register(t, fake, "t-value", sr.Schema{References: refer("Place", "Stop"),
		Schema: `{"type": "record", "name": "Trip", "fields": [{"name": "from", "type": "Place"}, {"name": "to", "type": "Stop"}]}`})
	type trip struct {
		From place
		To   struct{ At place }
	}
	decode, err := avro.Format[trip]{Registry: &registry.Client{URL: fake.URL()}}.NewDecoder("t")
	require.NoError(t, err)
	var got trip
	require.NoError(t, decode(t.Context(), nil, []byte(id+"\x02a\x02b"), &got))
	require.Equal(t, []string{"a", "b"}, []string{got.From.Shop, got.To.At.Shop})
}

func refuses[T any](t *testing.T, schema, cause string) {
	t.Helper()
	_, err := avro.Format[T]{Schema: schema}.NewEncoder(t.Context(), "t-value")
	require.ErrorContains(t, err, cause)
	require.True(t, connector.IsPermanent(err))
}

func TestWhatCannotBeWrittenIsRefused(t *testing.T) {
	type tree struct{ Children []tree }
	refuses[tree](t, "", "contains itself")
	refuses[struct{ ByID map[int]int }](t, "", `field "by_id"`)
	refuses[place](t, `"long"`, "does not fit")
	refuses[place](t, `{"type": "record", "name": "r", "fields": []}`, `lacks the field "shop"`)
	refuses[place](t, `{"type": "record", "name": "r", "fields": [{"name": "shop", "type": "string"}, {"name": "n", "type": "int"}]}`, `lacks the schema's field "n"`)

	encode, err := avro.Format[*int64]{Schema: `"long"`}.NewEncoder(t.Context(), "t-value")
	require.NoError(t, err)
	_, err = encode(nil, new(*int64))
	require.ErrorContains(t, err, "it is null")
}

func TestARecursiveTypeIsRefusedByItsSchema(t *testing.T) {
	type list struct{ Next *list }
	_, err := avro.Format[list]{Schema: `{"type": "record", "name": "List", "fields": [{"name": "next", "type": ["null", "List"]}]}`}.NewDecoder("t")
	require.ErrorContains(t, err, "does not fit")
}

func BenchmarkAvro(b *testing.B) {
	format := avro.Format[click]{Registry: &registry.Client{URL: testservers.FakeRegistry(b).URL()}}
	encode, err := format.NewEncoder(b.Context(), "t-value")
	require.NoError(b, err)
	decode, err := format.NewDecoder("t")
	require.NoError(b, err)
	value := click{4145347450, "buy", schemas.Some(51.44), time.Now()}
	message, err := encode(nil, &value)
	require.NoError(b, err)
	b.Run("encode", func(b *testing.B) {
		for b.ReportAllocs(); b.Loop(); {
			if message, err = encode(message[:0], &value); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("decode", func(b *testing.B) {
		for b.ReportAllocs(); b.Loop(); {
			if err := decode(b.Context(), nil, message, &value); err != nil {
				b.Fatal(err)
			}
		}
	})
}
