package files_test

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/files/parquet"
)

// asParquet starts a row group every groupRows records.
func asParquet[T any](t testing.TB, groupRows int, records ...T) string {
	var out bytes.Buffer
	encoder, err := parquet.Encoding[T]().NewEncoder(&out)
	require.NoError(t, err)
	for i := range records {
		if require.NoError(t, encoder.Encode(&records[i])); (i+1)%groupRows == 0 {
			require.NoError(t, encoder.Flush())
		}
	}
	require.NoError(t, encoder.Close())
	return out.String()
}

func parquetSales(t testing.TB, from, to int) string {
	var sales []sale
	for id := from; id <= to; id++ {
		sales = append(sales, sale{ID: int64(id), Note: "n"})
	}
	return asParquet(t, 70, sales...)
}

func arrowSales(t testing.TB, from, to int) string {
	schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int32}, {Name: "note", Type: arrow.BinaryTypes.String}}, nil)
	var out bytes.Buffer
	writer := ipc.NewWriter(&out, ipc.WithSchema(schema))
	for id := from; id <= to; id++ {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader("["+jsonSales(id, id)+"]"))
		require.NoError(t, err)
		require.NoError(t, writer.Write(batch))
	}
	require.NoError(t, writer.Close())
	return out.String()
}

func put(t testing.TB, path, content string) string {
	writer, err := objects.Create(t.Context(), path)
	require.NoError(t, err)
	_, err = io.WriteString(writer, content)
	require.NoError(t, err)
	require.NoError(t, writer.Commit())
	return path
}

// eachChunk reads a source's files one after another.
func eachChunk[T any](t testing.TB, source connector.Source[T], use func([]connector.Record[T])) {
	reader, err := source.Open(t.Context(), nil)
	require.NoError(t, err)
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	var chunk connector.Chunk[T]
	for _, split := range splits {
		for err = nil; err == nil; use(chunk.Records) {
			chunk.Records = chunk.Records[:0]
			err = split.Next(t.Context(), &chunk)
		}
		require.Equal(t, io.EOF, err)
	}
	require.NoError(t, reader.Close())
}

func allRecords[T any](t testing.TB, source connector.Source[T]) (all []connector.Record[T]) {
	eachChunk(t, source, func(records []connector.Record[T]) { all = append(all, records...) })
	return all
}

func inBothPlaces(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("local", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("s3", func(t *testing.T) { test(t, testservers.S3(t)+"/in") })
}

func TestColumnarFilesAreReadOnce(t *testing.T) {
	for name, sales := range map[string]func(testing.TB, int, int) string{"a.snappy.parquet": parquetSales, "a.arrows": arrowSales} {
		inBothPlaces(t, func(t *testing.T, dir string) {
			content, j := sales(t, 1, 200), job{}
			path := put(t, dir+"/"+name, content)
			next := int64(1)
			for _, limit := range []int{1, 15, 54, 1, 100, -1, -1} {
				records, err := j.run(t, limit, dir)
				require.NoError(t, err)
				for _, record := range records {
					require.Equal(t, connector.Record[sale]{Offset: next, Value: sale{ID: next, Note: "n"}}, record)
					next++
				}
			}
			require.EqualValues(t, 201, next)

			require.NoError(t, objects.Delete(t.Context(), path))
			moved := put(t, dir+"/moved/"+name, content)
			put(t, dir+"/new-"+name, sales(t, 7, 8))
			require.Equal(t, "1:7 2:8", j.read(t, dir))
			put(t, dir+"/copy-"+name, sales(t, 7, 8))
			require.Equal(t, "1:7 2:8", j.read(t, dir))
			require.Empty(t, j.read(t, dir))

			j.refuses(t, put(t, moved, sales(t, 2, 201)), "replaced")
		})
	}
}

func TestFaultyColumnarFilesStopTheJob(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, dir string) {
		whole := parquetSales(t, 1, 9)
		job{}.refuses(t, put(t, dir+"/cut.parquet", whole[:len(whole)/2]), "cut off", "supply the whole file")
		job{}.refuses(t, put(t, dir+"/empty.parquet", ""), "empty")
		job{}.refuses(t, put(t, dir+"/text.parquet", "id,note\n"), "neither Parquet nor Arrow")
		job{}.refuses(t, put(t, dir+"/lacks.parquet", asParquet(t, 1, struct{ ID int }{})), `lacks "note"`)
		job{}.refuses(t, put(t, dir+"/type.parquet", asParquet(t, 1, struct{ ID, Note []int }{})), `column "id"`, "list<", "int64")
		job{}.refuses(t, dir+"/none/*.parquet", "matches no file")
	})
}

func TestBadRowOfParquetIsADeadLetter(t *testing.T) {
	type written struct {
		ID   float64
		Note *string `json:",omitempty"`
	}
	path := put(t, t.TempDir()+"/a.parquet", asParquet(t, 9, written{1.5, new("a")}, written{2, nil}, written{17850, new("c")}))
	records := allRecords(t, files.Source[sale](path))
	require.Len(t, records, 3)
	require.ErrorContains(t, records[0].Bad.Err, `field "id": "1.5": not a whole number`)
	require.ErrorContains(t, records[1].Bad.Err, `required field "note" is null`)
	require.JSONEq(t, `{"id":"2","note":null}`, string(records[1].Bad.Raw))
	require.Equal(t, connector.Record[sale]{Offset: 3, Value: sale{ID: 17850, Note: "c"}}, records[2])
}

func TestOptionsAndPartitionsOfParquet(t *testing.T) {
	type written struct {
		Number int64
		Seen   time.Time
	}
	inBothPlaces(t, func(t *testing.T, dir string) {
		put(t, dir+"/note=a%20b/part-0.parquet", asParquet(t, 9, written{4, time.UnixMilli(5000)}, written{5, time.UnixMilli(6000)}))
		put(t, dir+"/_SUCCESS", "")
		options := files.Options{Rename: map[string]string{"number": "id"}, Arrival: "seen"}
		require.Equal(t, []connector.Record[sale]{
			{Offset: 1, Arrival: 5000, Value: sale{ID: 4, Note: "a b"}}, {Offset: 2, Arrival: 6000, Value: sale{ID: 5, Note: "a b"}},
		}, allRecords(t, files.SourceWith[sale](options, dir)))
	})
}

type Origin struct {
	Country string
	Zip     int32
}

type everything struct {
	*Origin
	Small    int8
	Large    uint64
	Ratio    float32
	Flag     bool
	Text     schemas.Optional[string]
	Pointer  **int
	At       time.Time
	Wait     time.Duration
	Raw      []byte
	Digest   [3]byte
	Address  netip.Addr
	Pair     [2]uint16
	Lists    [][]schemas.Optional[int]
	Sales    []sale
	Best     *sale
	ByNumber map[int][]string
}

func TestWhatTheSinkWritesReadsBackEqual(t *testing.T) {
	full := everything{
		&Origin{"NZ", 6011}, -128, 1<<64 - 1, 1.1, true, schemas.Some(""), new(new(3)), time.UnixMicro(-1234567).UTC(), time.Minute,
		[]byte{0xff, 0}, [3]byte{1, 2, 3}, netip.MustParseAddr("127.0.0.1"), [2]uint16{1, 65535},
		[][]schemas.Optional[int]{{schemas.Some(1), {}}, nil}, []sale{{1, "é", schemas.Some(2.5)}, {}}, &sale{ID: 2},
		map[int][]string{1: {"a", ""}, 2: nil},
	}
	var written []everything
	for range 50 {
		written = append(written, full, everything{}, full)
	}
	records := allRecords(t, files.Source[everything](put(t, t.TempDir()+"/a.parquet", asParquet(t, 100, written...))))
	require.Len(t, records, len(written))
	for i, record := range records {
		require.Nil(t, record.Bad)
		require.Equal(t, written[i], record.Value)
	}
}

func TestPathsOnS3(t *testing.T) {
	bucket := testservers.S3(t)
	for i, key := range []string{"a/1.jsonl", "a/b/2.jsonl", "a/_tmp/3.jsonl", "a/.4.jsonl", "ab/5 é+.jsonl", "[x]/6.jsonl"} {
		put(t, bucket+"/"+key, jsonSales(i+1, i+1))
	}
	for path, want := range map[string]string{
		"": "1:6 1:1 1:2 1:5", "/a": "1:1 1:2", "/a/": "1:1 1:2", "/a*": "1:1 1:2 1:5", "/a/*.jsonl": "1:1", "/*/*/2.jsonl": "1:2",
		"/a/_tmp": "1:3", "/a/.*": "1:4", "/ab/5 é+.jsonl": "1:5", "/[x]": "1:6",
	} {
		require.Equal(t, want, job{}.read(t, bucket+path, bucket+path), path)
	}
	job{}.refuses(t, bucket+"/b", "matches no file")
	job{}.refuses(t, bucket+"-other/a", "bucket does not exist")
}

func TestTextOnS3IsReadOnce(t *testing.T) {
	bucket := testservers.S3(t)
	for _, name := range []string{"a.jsonl", "a.jsonl.gz", "a.jsonl.zst"} {
		local, j := filepath.Join(t.TempDir(), name), job{}
		upload := func(more string) string {
			content, err := os.ReadFile(add(t, local, more))
			require.NoError(t, err)
			return put(t, bucket+"/"+name, string(content))
		}
		path := upload(jsonSales(1, 30000))
		records, err := j.run(t, 29999, path)
		require.NoError(t, err)
		for i, record := range records {
			require.EqualValues(t, i+1, record.Value.ID)
		}
		require.Equal(t, "30000:30000", j.read(t, path))
		require.Empty(t, j.read(t, path))
		require.Equal(t, "30001:7", j.read(t, upload(jsonSales(7, 7))))
		require.NoError(t, os.Remove(local))
		j.refuses(t, upload(jsonSales(5, 9)), "replaced")
	}
}

func TestManyColumnarFilesSideBySide(t *testing.T) {
	const count = 4000 // more than stay open
	dir, content := t.TempDir(), []byte(parquetSales(t, 1, 20))
	for i := range count {
		require.NoError(t, os.WriteFile(fmt.Sprintf("%s/%d.parquet", dir, i), content, 0o644))
	}
	reader, err := files.Source[sale](dir).Open(t.Context(), nil)
	require.NoError(t, err)
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	require.Len(t, splits, count)
	descriptors := func() int {
		open, err := os.ReadDir("/dev/fd")
		require.NoError(t, err)
		return len(open)
	}
	before, read := descriptors(), make([]int64, count)
	for range 2 {
		for i, split := range splits {
			var chunk connector.Chunk[sale]
			require.NoError(t, split.Next(t.Context(), &chunk))
			for _, record := range chunk.Records {
				read[i]++
				require.Equal(t, read[i], record.Value.ID)
			}
		}
		require.LessOrEqual(t, descriptors(), before)
	}
	require.Equal(t, slices.Repeat([]int64{20}, count), read)
	require.NoError(t, reader.Close())
}

func BenchmarkParquet(b *testing.B) {
	sales := make([]sale, 1<<19)
	for i := range sales {
		sales[i] = sale{int64(i) * 2654435761 % 1e6, []string{"pv", "cart", "buy"}[i%3], schemas.Optional[float64]{Value: float64(i % 999), Valid: i%50 > 0}}
	}
	source := files.Source[sale](put(b, b.TempDir()+"/a.parquet", asParquet(b, 1<<17, sales...)))
	b.ReportAllocs()
	for b.Loop() {
		eachChunk(b, source, func([]connector.Record[sale]) {})
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(sales)), "ns/record")
}
