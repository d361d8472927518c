package columnar_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/internal/objects"
)

var schema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64},
	{Name: "tags", Type: arrow.ListOf(arrow.PrimitiveTypes.Int32)},
	{Name: "kind", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "nothing", Type: arrow.Null, Nullable: true},
}, nil)

func batchOf(from, to int) arrow.RecordBatch {
	b := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for id := from; id < to; id++ {
		b.Field(0).(*array.Int64Builder).Append(int64(id))
		tags := b.Field(1).(*array.ListBuilder)
		tags.Append(true)
		tags.ValueBuilder().(*array.Int32Builder).AppendValues([]int32{int32(id), 1, 2}[:id%4], nil)
		b.Field(2).(*array.StringBuilder).AppendValues([]string{fmt.Sprint("k", id%5)}, []bool{id%7 > 0})
		b.Field(3).AppendNull()
	}
	return b.NewRecordBatch()
}

type batchWriter interface {
	Write(arrow.RecordBatch) error
	Close() error
}

var formats = map[string]func(io.Writer) (batchWriter, error){
	"parquet": func(w io.Writer) (batchWriter, error) {
		properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Snappy), parquet.WithDataPageSize(1<<10), parquet.WithBatchSize(32))
		return pqarrow.NewFileWriter(schema, w, properties, pqarrow.DefaultWriterProps())
	},
	"file": func(w io.Writer) (batchWriter, error) {
		return ipc.NewFileWriter(w, ipc.WithSchema(schema), ipc.WithLZ4())
	},
	"stream": func(w io.Writer) (batchWriter, error) { return ipc.NewWriter(w, ipc.WithSchema(schema)), nil },
}

// encode writes a row group or batch up to each of ends.
func encode(t *testing.T, format string, ends ...int) []byte {
	var out bytes.Buffer
	writer, err := formats[format](&out)
	require.NoError(t, err)
	from := 0
	for _, end := range ends {
		require.NoError(t, writer.Write(batchOf(from, end)))
		from = end
	}
	require.NoError(t, writer.Close())
	return out.Bytes()
}

func save(t *testing.T, dir string, content []byte) string {
	path := filepath.Join(dir, "data")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func lines(batch arrow.RecordBatch, columns ...int) (all []string) {
	for row := range int(batch.NumRows()) {
		var line strings.Builder
		for _, column := range columns {
			line.WriteString(batch.ColumnName(column) + "=" + batch.Column(column).ValueStr(row) + " ")
		}
		all = append(all, line.String())
	}
	return all
}

func read(t *testing.T, path string, s columnar.Selection, use func(arrow.RecordBatch)) error {
	file, err := columnar.Open(t.Context(), path)
	if err != nil {
		return err
	}
	defer file.Close()
	for file.Select(s); ; file.Rest() {
		batch, err := file.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		use(batch)
	}
}

func TestChosenColumnsFromAnyRow(t *testing.T) {
	want := lines(batchOf(0, 900), 2, 1)
	for format := range formats {
		path := save(t, t.TempDir(), encode(t, format, 400, 400, 401, 900))
		for _, from := range []int64{0, 1, 64, 399, 400, 401, 777, 899, 900, 901} {
			got := []string{}
			s := columnar.Selection{Columns: []int{2, 1}, From: from, BatchRows: 64, Dictionaries: from%2 == 0}
			require.NoError(t, read(t, path, s, func(batch arrow.RecordBatch) {
				require.True(t, batch.NumRows() >= 1 && batch.NumRows() <= 64)
				got = append(got, lines(batch, 0, 1)...)
			}))
			require.Equal(t, want[min(from, 900):], got, "%s from %d", format, from)
		}
	}
}

func TestRetainedBatchesStayIntact(t *testing.T) {
	for format := range formats {
		var kept []arrow.RecordBatch
		path := save(t, t.TempDir(), encode(t, format, 300, 600))
		require.NoError(t, read(t, path, columnar.Selection{BatchRows: 50, Dictionaries: true}, func(batch arrow.RecordBatch) {
			batch.Retain()
			kept = append(kept, batch)
		}))
		var got []string
		for _, batch := range kept {
			got = append(got, lines(batch, 0, 1, 2)...)
		}
		require.Equal(t, lines(batchOf(0, 600), 0, 1, 2), got, format)
	}
}

func TestFileWithoutRows(t *testing.T) {
	for format := range formats {
		require.NoError(t, read(t, save(t, t.TempDir(), encode(t, format)), columnar.Selection{}, func(arrow.RecordBatch) { t.Error(format) }))
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	dir := t.TempDir()
	for format := range formats {
		whole := encode(t, format, 3, 6)
		for size := range whole {
			path := save(t, dir, whole[:size])
			err := read(t, path, columnar.Selection{}, func(arrow.RecordBatch) {})
			require.ErrorIs(t, err, columnar.ErrUnreadable, "%s cut to %d", format, size)
			require.ErrorContains(t, err, path)
		}
	}
}

func TestDamageToParquetNeverLosesRowsSilently(t *testing.T) {
	dir, whole, random := t.TempDir(), encode(t, "parquet", 100, 200), rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		damaged, at, rows := bytes.Clone(whole), random.IntN(len(whole)), int64(0)
		damaged[at] ^= 1 << random.IntN(8)
		if err := read(t, save(t, dir, damaged), columnar.Selection{}, func(b arrow.RecordBatch) { rows += b.NumRows() }); err != nil {
			require.ErrorIs(t, err, columnar.ErrUnreadable, "byte %d", at)
		} else {
			require.EqualValues(t, 200, rows, "byte %d", at)
		}
	}
}

func TestDamagedCountInASchemaIsRefused(t *testing.T) {
	dir := t.TempDir()
	for _, format := range []string{"file", "stream"} {
		whole := encode(t, format)
		for at := 3; at < len(whole); at += 4 { // the high byte of every count
			damaged := bytes.Clone(whole)
			damaged[at] = 0x7f
			if err := read(t, save(t, dir, damaged), columnar.Selection{}, func(arrow.RecordBatch) {}); err != nil {
				require.ErrorIs(t, err, columnar.ErrUnreadable, "%s, byte %d", format, at)
			}
		}
	}
}

func TestJSONInParquetIsText(t *testing.T) {
	typ, err := extensions.NewJSONType(arrow.BinaryTypes.String)
	require.NoError(t, err)
	want, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(`["[1]", null]`))
	require.NoError(t, err)
	var out bytes.Buffer
	table := array.NewTableFromSlice(arrow.NewSchema([]arrow.Field{{Name: "j", Type: typ, Nullable: true}}, nil), [][]arrow.Array{{want}})
	require.NoError(t, pqarrow.WriteTable(table, &out, 10, nil, pqarrow.DefaultWriterProps()))
	var equal bool
	require.NoError(t, read(t, save(t, t.TempDir(), out.Bytes()), columnar.Selection{}, func(b arrow.RecordBatch) { equal = array.Equal(want, b.Column(0)) }))
	require.True(t, equal)
}

func TestDurationsInParquet(t *testing.T) {
	of := func(typ arrow.DataType) arrow.RecordBatch {
		fields := []arrow.Field{{Name: "a", Type: typ, Nullable: true}, {Name: "b", Type: arrow.ListOf(typ), Nullable: true}}
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), strings.NewReader(`[{"a":5,"b":[6,null]},{}]`))
		require.NoError(t, err)
		return batch
	}
	// As pyarrow does, store integers, and name their type in the metadata.
	stored, want := of(arrow.PrimitiveTypes.Int64), of(arrow.FixedWidthTypes.Duration_ms)
	var out, message bytes.Buffer
	require.NoError(t, ipc.NewWriter(&message, ipc.WithSchema(want.Schema())).Close())
	writer, err := pqarrow.NewFileWriter(stored.Schema(), &out, nil, pqarrow.DefaultWriterProps())
	require.NoError(t, err)
	require.NoError(t, writer.Write(stored))
	require.NoError(t, writer.AppendKeyValueMetadata("ARROW:schema", base64.StdEncoding.EncodeToString(message.Bytes())))
	require.NoError(t, writer.Close())
	var got []string
	require.NoError(t, read(t, save(t, t.TempDir(), out.Bytes()), columnar.Selection{}, func(b arrow.RecordBatch) { got = lines(b, 0, 1) }))
	require.Equal(t, lines(want, 0, 1), got)
}

func TestReplacedFileIsNotCalledDamaged(t *testing.T) {
	dir := t.TempDir()
	file, err := columnar.Open(t.Context(), save(t, dir, encode(t, "parquet", 20000)))
	require.NoError(t, err)
	defer file.Close()
	save(t, dir, encode(t, "parquet", 5))
	_, err = file.Next()
	require.ErrorIs(t, err, objects.ErrChanged)
	require.NotErrorIs(t, err, columnar.ErrUnreadable)
}

func TestHugeRowGroupTakesLittleMemory(t *testing.T) {
	const rows = 1 << 20
	flat := arrow.NewSchema(schema.Fields()[:1], nil)
	ids := array.NewInt64Builder(memory.DefaultAllocator)
	for id := range int64(rows) {
		ids.Append(id)
	}
	var out bytes.Buffer
	table := array.NewTableFromSlice(flat, [][]arrow.Array{{ids.NewArray()}})
	require.NoError(t, pqarrow.WriteTable(table, &out, rows, parquet.NewWriterProperties(parquet.WithDictionaryDefault(false), parquet.WithDataPageSize(64<<10)), pqarrow.DefaultWriterProps()))
	file, err := columnar.Open(t.Context(), save(t, t.TempDir(), out.Bytes()))
	require.NoError(t, err)
	defer file.Close()
	for left := file.Rows(); left > 0; {
		batch, err := file.Next()
		require.NoError(t, err)
		require.Less(t, file.Held(), int64(out.Len()/8))
		left -= batch.NumRows()
	}
}
