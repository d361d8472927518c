package table

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/files"
)

var (
	int64s   = arrow.PrimitiveTypes.Int64
	uint64s  = arrow.PrimitiveTypes.Uint64
	float64s = arrow.PrimitiveTypes.Float64
	texts    = arrow.BinaryTypes.String
)

// batchOf takes the name, type and JSON values of each column.
func batchOf(t testing.TB, columns ...any) arrow.RecordBatch {
	var fields []arrow.Field
	var arrays []arrow.Array
	for i := 0; i < len(columns); i += 3 {
		typ := columns[i+1].(arrow.DataType)
		values, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(columns[i+2].(string)))
		require.NoError(t, err)
		fields, arrays = append(fields, arrow.Field{Name: columns[i].(string), Type: typ, Nullable: true}), append(arrays, values)
	}
	metadata := arrow.MetadataFrom(map[string]string{MetadataKey: `{"job":"shop"}`})
	return array.NewRecordBatch(arrow.NewSchema(fields, &metadata), arrays, int64(arrays[0].Len()))
}

func write(t testing.TB, path string, batches ...arrow.RecordBatch) string {
	w, err := Create(t.Context(), path, batches[0].Schema())
	require.NoError(t, err)
	defer w.Abort()
	for _, batch := range batches {
		require.NoError(t, w.Write(batch))
	}
	require.NoError(t, w.Commit())
	return path
}

func written(t *testing.T, name string, batches ...arrow.RecordBatch) string {
	data, err := os.ReadFile(write(t, filepath.Join(t.TempDir(), name), batches...))
	require.NoError(t, err)
	return string(data)
}

func everyKind(t *testing.T) arrow.RecordBatch {
	return batchOf(t,
		"id", int64s, `[9007199254740993, -9223372036854775808, null]`,
		"hash", uint64s, `[18446744073709551615, 0, null]`,
		"mean", float64s, `[2, "-Inf", null]`,
		"name", texts, `["a,\"b\"\n", "", null]`,
		"ok", arrow.FixedWidthTypes.Boolean, `[true, false, null]`,
		"at", arrow.FixedWidthTypes.Timestamp_us, `["2026-01-02T03:04:05.000001Z", "1969-12-31T23:59:59Z", null]`,
		"cost", &arrow.Decimal128Type{Precision: 30, Scale: 2}, `["12345678901234567890.12", "-0.01", null]`,
		"last", arrow.ListOfField(arrow.Field{Name: "element", Type: float64s, Nullable: true}), `[[0.1, "NaN", null], [], null]`,
		"place", arrow.StructOf(arrow.Field{Name: "x", Type: texts, Nullable: true}), `[{"x": "y"}, {"x": null}, null]`)
}

func TestTextOutput(t *testing.T) {
	require.Equal(t, `id,hash,mean,name,ok,at,cost,last,place
9007199254740993,18446744073709551615,2.0,"a,""b""
",true,2026-01-02T03:04:05.000001Z,12345678901234567890.12,"[0.1,""NaN"",null]","{""x"":""y""}"
-9223372036854775808,0,-Infinity,"",false,1969-12-31T23:59:59Z,-0.01,[],"{""x"":null}"
,,,,,,,,
`, written(t, "out.csv", everyKind(t)))
	require.Equal(t, `{"id":9007199254740993,"hash":18446744073709551615,"mean":2.0,"name":"a,\"b\"\n","ok":true,"at":"2026-01-02T03:04:05.000001Z","cost":12345678901234567890.12,"last":[0.1,"NaN",null],"place":{"x":"y"}}
{"id":-9223372036854775808,"hash":0,"mean":"-Infinity","name":"","ok":false,"at":"1969-12-31T23:59:59Z","cost":-0.01,"last":[],"place":{"x":null}}
{"id":null,"hash":null,"mean":null,"name":null,"ok":null,"at":null,"cost":null,"last":null,"place":null}
`, written(t, "out.jsonl", everyKind(t)))
}

func TestFormulasStayText(t *testing.T) {
	batch := batchOf(t, "=head", texts, `["=1+1", "+1 555", "-2+3", "@SUM(A1)", "\t=1", " =1", "a;=1", "-5", "-", "a=b"]`)
	for name, separator := range map[string]rune{"out.csv": ',', "out.tsv": '\t'} {
		text := written(t, name, batch)
		require.Contains(t, text, `"a;=1"`)
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma = separator
		rows, err := reader.ReadAll()
		require.NoError(t, err)
		require.Equal(t, [][]string{{"'=head"}, {"'=1+1"}, {"'+1 555"}, {"'-2+3"}, {"'@SUM(A1)"}, {"'\t=1"}, {"' =1"}, {"a;=1"}, {"-5"}, {"-"}, {"a=b"}}, rows)
	}
}

func TestFloatsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		for _, x := range []float64{math.Float64frombits(random.Uint64() &^ (1 << 52)), random.NormFloat64() * 1e15} {
			text := string(appendFloat(nil, x, 64))
			back, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			require.Equal(t, x, back)
			require.Zero(t, cellKind(text, false)&^floats, "%s would not be a float in a spine", text)
		}
	}
}

func TestTypedOutputKeepsTypesAndMetadata(t *testing.T) {
	want := everyKind(t)
	for _, name := range []string{"out.parquet", "out.feather"} {
		path := write(t, filepath.Join(t.TempDir(), name), want, want.NewSlice(0, 0), want.NewSlice(1, 3), want)
		file, err := columnar.Open(t.Context(), path)
		require.NoError(t, err)
		note, _ := file.Schema().Metadata().GetValue(MetadataKey)
		require.Equal(t, `{"job":"shop"}`, note)
		for _, from := range []int64{0, 1, 0} {
			got, err := file.Next()
			require.NoError(t, err)
			for i, column := range want.NewSlice(from, 3).Columns() {
				require.Equal(t, column.DataType().Fingerprint(), got.Column(i).DataType().Fingerprint())
				require.Equal(t, column.String(), got.Column(i).String())
			}
		}
		_, err = file.Next()
		require.Equal(t, io.EOF, err)
		file.Close()
	}
}

func TestOnlyCloseIntegersAreStoredAsDifferences(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "out.parquet"),
		batchOf(t, "n", int64s, "[0, 134217727, 0]"), batchOf(t, "n", int64s, "[0, 134217728, 0]"))
	reader, err := file.OpenParquetFile(path, false)
	require.NoError(t, err)
	for group, want := range []bool{true, false} {
		column, err := reader.MetaData().RowGroup(group).ColumnChunk(0)
		require.NoError(t, err)
		require.Equal(t, want, slices.Contains(column.Encodings(), parquet.Encodings.DeltaBinaryPacked))
	}
	require.NoError(t, reader.Close())
}

func TestEveryFormatKeepsOrder(t *testing.T) {
	var batches []arrow.RecordBatch
	var want strings.Builder
	for i := range 40 {
		batches = append(batches, batchOf(t,
			"n", int64s, fmt.Sprintf("[%d]", i),
			"kind", &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: texts}, fmt.Sprintf(`["k%d"]`, i),
			"view", arrow.BinaryTypes.StringView, `["v"]`))
		fmt.Fprintf(&want, `{"n":%d,"kind":"k%d","view":"v"}`+"\n", i, i)
	}
	for _, dir := range []string{t.TempDir(), testservers.S3(t)} {
		for _, name := range []string{"a.parquet", "a.arrow", "a.CSV", "a.tsv.gz", "a.ndjson.zst"} {
			path := write(t, objects.Join(dir, name), batches...)
			require.Equal(t, want.String(), mustRead(t, files.Options{}, nil, path).rows, path)
		}
	}
}

func TestOutputAppearsWholeOrNotAtAll(t *testing.T) {
	dir, batch := t.TempDir(), everyKind(t)
	path := write(t, filepath.Join(dir, "out.csv"), batch)
	before, err := os.ReadFile(path)
	require.NoError(t, err)

	w, err := Create(t.Context(), path, batch.Schema())
	require.NoError(t, err)
	require.NoError(t, w.Write(batch.NewSlice(0, 1)))
	require.Error(t, w.Write(batchOf(t, "other", int64s, "[1]")))
	require.Error(t, w.Commit())

	w, err = Create(t.Context(), filepath.Join(dir, "aborted.jsonl.gz"), batch.Schema())
	require.NoError(t, err)
	require.NoError(t, w.Write(batch))
	w.Abort()
	require.Error(t, w.Commit())

	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)
	note, err := os.ReadFile(filepath.Join(dir, "_out.csv.featurepipe.json"))
	require.NoError(t, err)
	require.Equal(t, `{"job":"shop"}`, string(bytes.TrimSpace(note)))
}

func TestOutputsThatAreRefused(t *testing.T) {
	for _, name := range []string{"out", "out.xlsx", "out.parquet.gz", "out.gz", "out.csv/"} {
		require.ErrorContains(t, CheckPath(name), "unknown type of output")
	}
	schema := arrow.NewSchema([]arrow.Field{{Name: "span", Type: arrow.FixedWidthTypes.MonthInterval}}, nil)
	_, err := Create(t.Context(), filepath.Join(t.TempDir(), "out.parquet"), schema)
	require.ErrorContains(t, err, `column "span" is of type month_interval`)
}

func BenchmarkWrite(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	var ids, counts, sums []string
	for range chunkRows {
		ids, counts = append(ids, fmt.Sprint(random.Uint32())), append(counts, fmt.Sprint(random.IntN(50)))
		sums = append(sums, fmt.Sprint(float64(random.IntN(20000))/100))
	}
	list := func(values []string) string { return "[" + strings.Join(values, ",") + "]" }
	batch := batchOf(b, "id", int64s, list(ids), "count", int64s, list(counts), "sum", float64s, list(sums))
	for _, name := range []string{"out.parquet", "out.arrow", "out.csv", "out.jsonl"} {
		b.Run(name, func(b *testing.B) {
			for path := filepath.Join(b.TempDir(), name); b.Loop(); {
				write(b, path, batch, batch, batch, batch)
			}
		})
	}
}
