package parquet_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/files/parquet"
)

type (
	Origin struct{ ShopID int16 }
	Extra  struct{ Coupon string }
	line   struct {
		ItemID int32
		Price  schemas.Optional[float32]
	}
	order struct {
		Origin
		*Extra
		ID      uint64
		Paid    bool
		Note    string `json:"text,omitempty"`
		Raw     []byte
		At      time.Time
		Shipped *time.Time
		Best    *line
		Lines   []line
		Grid    [2][]*int8
		Tags    map[string][]float64
		Addr    netip.Addr
		Skipped chan int `json:"-"`
	}
)

func readTable(t *testing.T, data []byte) arrow.Table {
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(t, err)
	return table
}

func TestTypes(t *testing.T) {
	at := time.Date(2026, 1, 2, 4, 0, 0, 1500, time.FixedZone("", 3600))
	full := order{
		Origin{-7}, &Extra{"c"}, math.MaxUint64, true, "é\xff", []byte{0xff}, at, &at, &line{ItemID: 1},
		[]line{{2, schemas.Some[float32](0.5)}, {ItemID: 3}}, [2][]*int8{{nil, new(int8(-1))}},
		map[string][]float64{"a": {1.5}}, netip.MustParseAddr("::1"), nil,
	}
	var file bytes.Buffer
	encoder, err := parquet.Encoding[order]().NewEncoder(&file)
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, encoder.Encode(&order{}))
		require.NoError(t, encoder.Encode(&full))
		require.Positive(t, encoder.Held())
		require.NoError(t, encoder.Flush())
	}
	require.NoError(t, encoder.Close())

	table := readTable(t, file.Bytes())
	var nullable []string
	for _, f := range table.Schema().Fields() {
		if f.Nullable {
			nullable = append(nullable, f.Name)
		}
	}
	require.Equal(t, []string{"coupon", "shipped", "best"}, nullable)
	require.Equal(t, "timestamp[us, tz=UTC]", table.Schema().Field(6).Type.String())

	var got bytes.Buffer
	for rows := array.NewTableReader(table, 0); rows.Next(); {
		require.NoError(t, array.RecordToJSON(rows.RecordBatch(), &got))
	}
	want := []string{
		`{"shop_id":0,"coupon":null,"id":0,"paid":false,"text":"","raw":"","at":"0001-01-01T00:00:00Z","shipped":null,"best":null,
		"lines":[],"grid":[[],[]],"tags":[],"addr":""}`,
		`{"shop_id":-7,"coupon":"c","id":18446744073709551615,"paid":true,"text":"é\ufffd","raw":"/w==","at":"2026-01-02T03:00:00.000001Z",
		"shipped":"2026-01-02T03:00:00.000001Z","best":{"item_id":1,"price":null},"lines":[{"item_id":2,"price":0.5},{"item_id":3,"price":null}],
		"grid":[[null,-1],[]],"tags":[{"key":"a","value":[1.5]}],"addr":"::1"}`,
	}
	require.EqualValues(t, 4, table.NumRows())
	for i, rows := 0, json.NewDecoder(&got); i < 4; i++ {
		var row json.RawMessage
		require.NoError(t, rows.Decode(&row))
		require.JSONEq(t, want[i%2], string(row))
	}
}

func TestOnlyFloatsLackARange(t *testing.T) {
	var data bytes.Buffer
	encoder, err := parquet.Encoding[struct{ Lines []line }]().NewEncoder(&data)
	require.NoError(t, err)
	require.NoError(t, encoder.Encode(&struct{ Lines []line }{[]line{{1, schemas.Some[float32](2)}}}))
	require.NoError(t, encoder.Close())
	reader, err := file.NewParquetReader(bytes.NewReader(data.Bytes()))
	require.NoError(t, err)
	for i, want := range []bool{true, false} {
		column, err := reader.MetaData().RowGroup(0).ColumnChunk(i)
		require.NoError(t, err)
		got, err := column.StatsSet()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func refuses[T any](t *testing.T, cause string) {
	t.Helper()
	_, err := parquet.Encoding[T]().NewEncoder(io.Discard)
	require.ErrorContains(t, err, cause)
}

func TestUnsupportedTypesAreNamed(t *testing.T) {
	type node struct{ Children []node }
	refuses[int](t, "must be a struct")
	refuses[node](t, "field Children: parquet_test.node contains itself")
	refuses[struct{ A struct{ B []any } }](t, "field A: field B: there is no Parquet type for interface {}")
	refuses[struct{ A *complex64 }](t, "field A: there is no Parquet type for complex64")
	refuses[struct{ A struct{} }](t, "field A: there is no Parquet type")
	refuses[struct{ A map[line]int }](t, "field A: the keys")
	refuses[struct{ UserID, UserId int }](t, `two fields are named "user_id"`)
}

// A fullDisk takes so many bytes.
type fullDisk int

var errFull = errors.New("no space left")

func (d *fullDisk) Write(data []byte) (int, error) {
	if *d -= fullDisk(len(data)); *d < 0 {
		return 0, errFull
	}
	return len(data), nil
}

func TestFailedWritesAreReported(t *testing.T) {
	write := func(w io.Writer) error {
		encoder, err := parquet.Encoding[line]().NewEncoder(w)
		require.NoError(t, err)
		require.NoError(t, encoder.Encode(&line{}))
		return encoder.Close()
	}
	var whole bytes.Buffer
	require.NoError(t, write(&whole))
	for space := len("PAR1"); space < whole.Len(); space++ {
		require.ErrorContains(t, write(new(fullDisk(space))), errFull.Error(), "after %d bytes", space)
	}
}

type event struct {
	UserID, ItemID schemas.Optional[int64]
	Behavior       string
	Price          schemas.Optional[float64]
	At             time.Time `json:"ts"`
}

// BenchmarkSink includes a checkpoint, with its fsync and renames, every million records.
func BenchmarkSink(b *testing.B) {
	const count = 1_000_000
	for name, encoding := range map[string]files.Encoding[event]{"jsonl": files.JSONLines[event](), "parquet": parquet.Encoding[event]()} {
		b.Run(name, func(b *testing.B) {
			sink := files.Sink(encoding, files.Output{Dir: b.TempDir(), Partition: files.Daily})
			writer, err := sink.Open(b.Context(), connector.Task{Count: 1})
			require.NoError(b, err)
			random := rand.New(rand.NewPCG(1, 1))
			b.ReportAllocs()
			for b.Loop() {
				for at := int64(1767225600000); at < 1767225600000+count && err == nil; at++ {
					err = writer.Write(event{
						schemas.Some(random.Int64N(1e6)), schemas.Some(random.Int64N(1e5)), "view",
						schemas.Some(float64(random.IntN(20000)) / 100), time.UnixMilli(at),
					}, at)
				}
				require.NoError(b, err)
				token, err := writer.Prepare()
				require.NoError(b, err)
				require.NoError(b, sink.(connector.Committer).Commit(b.Context(), token))
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "records/s")
		})
	}
}
