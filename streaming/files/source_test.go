package files_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

type sale struct {
	ID    int64
	Note  string
	Price schemas.Optional[float64] `json:",omitempty"`
}

// A job keeps positions between runs, as the engine does.
type job map[string]connector.Position

// run reads at most limit records, and stops in the middle of a chunk if need be.
func (j job) run(t testing.TB, limit int, paths ...string) (records []connector.Record[sale], err error) {
	reader, err := files.Source[sale](paths...).Open(t.Context(), j)
	if err != nil {
		return nil, err
	}
	defer func() { require.NoError(t, reader.Close()) }()
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	for _, split := range splits {
		j[split.Name] = split.Start
		for {
			var chunk connector.Chunk[sale]
			if err := split.Next(t.Context(), &chunk); err == io.EOF {
				require.Empty(t, chunk.Records)
				break
			} else if err != nil {
				return records, err
			}
			for _, record := range chunk.Records {
				if len(records) == limit {
					return records, nil
				}
				require.GreaterOrEqual(t, record.Offset, j[split.Name].Offset)
				records = append(records, record)
				j[split.Name] = connector.Position{Offset: record.Offset + 1, Mark: j[split.Name].Mark}
			}
			if len(records) == limit {
				return records, nil
			}
			require.GreaterOrEqual(t, chunk.End.Offset, j[split.Name].Offset)
			j[split.Name] = chunk.End
		}
	}
	return records, nil
}

// read runs to the end, and returns "line:id" or "line:bad" for each record.
func (j job) read(t *testing.T, paths ...string) string {
	t.Helper()
	records, err := j.run(t, -1, paths...)
	require.NoError(t, err)
	var seen []string
	for _, record := range records {
		if record.Bad != nil {
			seen = append(seen, fmt.Sprintf("%d:bad", record.Offset))
		} else {
			seen = append(seen, fmt.Sprintf("%d:%d", record.Offset, record.Value.ID))
		}
	}
	return strings.Join(seen, " ")
}

func (j job) refuses(t *testing.T, path string, causes ...string) {
	t.Helper()
	_, err := j.run(t, -1, path)
	for _, cause := range append(causes, path) {
		require.ErrorContains(t, err, cause)
	}
	require.True(t, connector.IsPermanent(err), err)
}

// add appends to a file, compressing as its name says.
func add(t testing.TB, path, content string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	require.NoError(t, err)
	var w io.WriteCloser = file
	switch filepath.Ext(path) {
	case ".gz":
		w = gzip.NewWriter(file)
	case ".zst":
		w, err = zstd.NewWriter(file, zstd.WithWindowSize(1<<16), zstd.WithEncoderLevel(zstd.SpeedFastest))
		require.NoError(t, err)
	}
	_, err = io.WriteString(w, content)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	if w != file {
		require.NoError(t, file.Close())
	}
	return path
}

func temp(t testing.TB, name, content string) string {
	return add(t, filepath.Join(t.TempDir(), name), content)
}

func jsonSales(from, to int) string {
	var lines strings.Builder
	for id := from; id <= to; id++ {
		fmt.Fprintf(&lines, `{"id":%d,"note":"n"}`+"\n", id)
	}
	return lines.String()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const table = "id,note,price\n1,café,2.5\n2,\"a,\n\"\"b\"\"\",\n"
	const lines = `{"id":1,"note":"café","price":2.5}` + "\n" + `{"id":2,"note":"a,\n\"b\""}` + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(table)
	require.NoError(t, err)
	for name, content := range map[string]string{
		"clean.csv": table, "a.csv.gz": table, "a.csv.zst": table, "UPPER.CSV": table,
		"clean.jsonl": lines, "a.ndjson.gz": lines, "a.json.zst": lines,
		"windows.jsonl":  "\ufeff" + strings.ReplaceAll(lines, "\n", "\r\n\r\n"),
		"windows.csv":    "\ufeff\"id\"" + strings.ReplaceAll(table[2:], "\n", "\r\n"),
		"utf16.csv":      utf16,
		"mac.csv":        strings.ReplaceAll(table, "\n", "\r"),
		"unended.csv":    strings.TrimSpace(table),
		"title.csv":      "Sales, \"March\"\n\n,,\n" + table + ",,\n \n",
		"hint.csv":       "sep=,\n" + table,
		"tabs.tsv":       "id\tnote\tprice\n1\tcafé\t2.5\n2\t\"a,\n\"\"b\"\"\"\t\n",
		"semicolons.csv": "Price; Extra ; NOTE;I D\n2,5;x;café;1\n;y;\"a,\n\"\"b\"\"\";2,0\n",
		"padded.csv":     "id, note, price\n1, café, 2.5\n2, \"a,\n\"\"b\"\"\", \n",
		"joined.csv":     strings.Replace(table, "2.5\n", "2.5\n\ufeffid,note,price\n", 1),
	} {
		t.Run(name, func(t *testing.T) {
			path, j := temp(t, name, content), job{}
			records, err := j.run(t, -1, path)
			require.NoError(t, err)
			var got []sale
			for _, record := range records {
				require.Nil(t, record.Bad)
				got = append(got, record.Value)
			}
			require.Equal(t, []sale{{1, "café", schemas.Some(2.5)}, {ID: 2, Note: "a,\n\"b\""}}, got)
			require.Empty(t, j.read(t, path))
		})
	}
}

func TestBadLinesCostOnlyThemselves(t *testing.T) {
	long := strings.Repeat("x", 16<<20)
	for name, c := range map[string]struct{ content, want, cause string }{
		"value.csv":      {"id,note\n1,\"a\nb\"\nx,\"c\nd\"\n3,e\n", "2:1 4:bad 6:3", `field "id": "x": not a number`},
		"width.csv":      {"id,note\n1\n2,a,b\n3,12\" ruler\n", "2:bad 3:bad 4:3", "1 cells"},
		"unclosed.csv":   {"id,note\n1,\"a\n2,b\n3,c\n", "2:bad 3:2 4:3", "not closed"},
		"reopened.csv":   {"id,note\n1,\"a\n2,b\n3,\"c\"\n", "2:bad 3:2 4:3", "not closed"},
		"long.csv":       {"id,note\n1,\"a\n2," + long + "\n3,c\n", "2:bad 3:bad 4:3", "16 MiB"},
		"long.jsonl":     {jsonSales(1, 1) + long + "x\n" + jsonSales(3, 3), "1:1 2:bad 3:3", "16 MiB"},
		"first.jsonl":    {"[INFO] start\n{\"id\":\n" + jsonSales(3, 3), "1:bad 2:bad 3:3", "invalid JSON"},
		"required.jsonl": {"{\"id\":1}\n" + jsonSales(2, 2), "1:bad 2:2", `"note" is missing`},
	} {
		t.Run(name, func(t *testing.T) {
			path := temp(t, name, c.content)
			require.Equal(t, c.want, job{}.read(t, path))
			records, err := job{}.run(t, -1, path)
			require.NoError(t, err)
			for _, record := range records {
				if record.Bad != nil {
					require.ErrorContains(t, record.Bad.Err, c.cause)
					require.NotEmpty(t, record.Bad.Raw)
					require.True(t, strings.Contains(c.content, "\n"+string(record.Bad.Raw)) || record.Offset == 1)
					break
				}
			}
		})
	}
}

func TestWrongFilesGetOneError(t *testing.T) {
	for name, c := range map[string]struct{ content, cause string }{
		"column.csv":  {"Report\nid;text\n1;a\n", `lacks "note"; its columns are "id", "text"`},
		"header.csv":  {"\"id,note\n", "no header"},
		"array.json":  {"[\n" + jsonSales(1, 1) + "]\n", "JSON array"},
		"flat.json":   {`[{"id":1,"note":"n"}]`, "JSON array"},
		"pretty.json": {"{\n  \"id\": 1,\n  \"note\": \"n\"\n}\n", "spread over lines"},
		"table.jsonl": {"id,note\n1,a\n", "not JSON Lines"},
		"binary.csv":  {"PK\x03\x04\x14\x00", "not text"},
		"sales.xlsx":  {"", "unknown type"},
	} {
		t.Run(name, func(t *testing.T) { job{}.refuses(t, temp(t, name, c.content), c.cause) })
	}
	for _, name := range []string{"cut.jsonl.gz", "cut.jsonl.zst"} {
		path := temp(t, name, jsonSales(1, 20_000))
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, damaged := range [][]byte{data[:len(data)-20], []byte(jsonSales(1, 1))} {
			require.NoError(t, os.WriteFile(path, damaged, 0o644))
			job{}.refuses(t, path, "cannot decompress")
		}
	}
}

func TestPaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	add(t, "in/a[1].jsonl", jsonSales(1, 1))
	add(t, "in/day=2/b.jsonl", jsonSales(2, 2))
	add(t, "in/empty.csv", "")
	for _, name := range []string{"in/_SUCCESS", "in/.a.jsonl", "in/_temporary/c.jsonl", "none/_SUCCESS"} {
		add(t, name, jsonSales(9, 9))
	}
	require.NoError(t, os.Symlink("..", "in/day=2/loop"))
	require.NoError(t, os.Symlink("in", "link"))

	j := job{}
	require.Equal(t, "1:1 1:2", j.read(t, "in", "in/a[1].jsonl", filepath.Join(dir, "in"), "in/*", "in/*/*.jsonl", "link"))
	require.Contains(t, j, filepath.Join(dir, "in/a[1].jsonl"))
	require.Empty(t, j.read(t, "link"))
	require.Equal(t, "1:9", job{}.read(t, "in/_temp*/*"))
	for _, path := range []string{"missing.csv", "in/*.tsv", "none"} {
		job{}.refuses(t, path, "matches no file")
	}
	job{}.refuses(t, "in/**/*.jsonl", "name the directory")
}

func TestWaitingFilesAreCheap(t *testing.T) {
	dir := t.TempDir()
	for i := range 200 {
		add(t, filepath.Join(dir, fmt.Sprint(i, []string{".jsonl", ".jsonl.gz"}[i%2])), jsonSales(1, 2000))
	}
	descriptors := func() int {
		entries, err := os.ReadDir("/dev/fd")
		require.NoError(t, err)
		return len(entries)
	}
	before := descriptors()
	reader, err := files.Source[sale](dir).Open(t.Context(), nil)
	require.NoError(t, err)
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	require.Len(t, splits, 200)
	for _, split := range splits {
		var chunk connector.Chunk[sale]
		require.NoError(t, split.Next(t.Context(), &chunk))
		require.Len(t, chunk.Records, 16)
		require.EqualValues(t, math.MaxInt64, split.Backlog)
	}
	require.LessOrEqual(t, descriptors(), before)
	_, err = reader.Discover(t.Context())
	require.Equal(t, io.EOF, err)
	require.NoError(t, reader.Close())
}

func BenchmarkSource(b *testing.B) {
	type event struct {
		UserID, ItemID schemas.Optional[int64]
		Behavior       string
		Price          schemas.Optional[float64]
		At             time.Time `json:"ts"`
	}
	const count = 100_000
	for name, form := range map[string][2]string{
		"events.csv":   {"user_id,item_id,category_id,behavior,price,ts\n", "%d,%d,310,pv,%.2f,%d\n"},
		"quoted.csv":   {"user_id,item_id,behavior,price,ts,n\n", `"%d","%d","pv","%.2f","2026-01-02 03:04:05","%d"` + "\n"},
		"events.jsonl": {"", `{"user_id":%d,"item_id":%d,"category_id":310,"behavior":"pv","price":%.2f,"ts":%d}` + "\n"},
	} {
		content := bytes.NewBufferString(form[0])
		for i := range count {
			fmt.Fprintf(content, form[1], 4145347450+i, 2318564687-i, float64(i%20000)/100, 1767225601493+i)
		}
		source := files.Source[event](temp(b, name, content.String()))
		b.Run(name, func(b *testing.B) {
			var chunk connector.Chunk[event]
			b.ReportAllocs()
			for b.Loop() {
				reader, err := source.Open(b.Context(), nil)
				require.NoError(b, err)
				splits, err := reader.Discover(b.Context())
				for err == nil {
					chunk.Records = chunk.Records[:0]
					err = splits[0].Next(b.Context(), &chunk)
				}
				require.Equal(b, io.EOF, err)
				require.NoError(b, reader.Close())
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/record")
		})
	}
}

func TestAFileThatIsRewrittenMidwayStopsTheReader(t *testing.T) {
	for _, content := range []string{"", jsonSales(2, 30_000)} {
		path := temp(t, "a.jsonl", jsonSales(1, 20_000))
		reader, err := files.Source[sale](path).Open(t.Context(), nil)
		require.NoError(t, err)
		splits, err := reader.Discover(t.Context())
		require.NoError(t, err)
		require.NoError(t, splits[0].Next(t.Context(), new(connector.Chunk[sale])))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		for err == nil {
			err = splits[0].Next(t.Context(), new(connector.Chunk[sale]))
		}
		require.ErrorContains(t, err, "changed while it was being read")
		require.NoError(t, reader.Close())
	}
}
