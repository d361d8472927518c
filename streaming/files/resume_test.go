package files_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A writer stops at any byte, the job stops at any record, and the file is sometimes renamed.
func TestEachRecordIsReadOnce(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		extension := []string{".jsonl", ".csv"}[seed%2] + []string{"", "", "", ".gz", ".zst"}[seed%5]
		end := []string{"\n", "\r\n", "\n\n"}[seed%3]
		content, row := "", `{"id":%d,"note":"%s"}`+end
		if seed%2 == 1 {
			content, row = "id,note"+end, `%d,"%s"`+end
		}
		written := len(content)
		var want, got []connector.Record[sale]
		for id := range int64(300) {
			note := strings.Repeat("n", 1+random.IntN(60))
			if seed%2 == 1 && id%3 == 0 {
				note += "\n" + note
			}
			want = append(want, connector.Record[sale]{Value: sale{ID: id, Note: note}, Offset: int64(strings.Count(content, "\n") + 1)})
			content += fmt.Sprintf(row, id, note)
		}

		dir, j := t.TempDir(), job{}
		path := add(t, filepath.Join(dir, "start"+extension), content[:written])
		for step, last := 0, false; !last; step++ {
			last = written == len(content)
			next := min(len(content), written+random.IntN([]int{4, 40, 4000}[random.IntN(3)]))
			if strings.HasSuffix(content[:next], ",") {
				next++ // such a row would be whole, with an empty note
			}
			add(t, path, content[written:next])
			written = next
			if random.IntN(4) == 0 {
				moved := filepath.Join(dir, fmt.Sprint(step, extension))
				require.NoError(t, os.Rename(path, moved))
				path = moved
			}
			limit := random.IntN(100)
			if last {
				limit = -1
			}
			records, err := j.run(t, limit, dir)
			require.NoError(t, err, "seed %d", seed)
			for _, record := range records {
				if record.Bad == nil {
					got = append(got, record)
				} else {
					require.ErrorContains(t, record.Bad.Err, "cut off", "seed %d", seed)
				}
			}
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

func TestLastLineWithoutNewline(t *testing.T) {
	path, j := temp(t, "a.jsonl", `{"id":1,"note":"n"}`), job{}
	require.Equal(t, "1:1", j.read(t, path))
	require.Empty(t, j.read(t, path))
	require.Equal(t, "1:2 2:bad", j.read(t, add(t, path, jsonSales(2, 2)+`{"id":3,`)))
	require.Empty(t, j.read(t, path))
	require.Equal(t, "2:3", j.read(t, add(t, path, `"note":"n"}`)))
	require.Equal(t, "3:bad", j.read(t, add(t, path, "\n{")))

	repaired := `{"id":1,"note":"n"}` + jsonSales(2, 4)
	require.NoError(t, os.WriteFile(path, []byte(repaired), 0o644))
	require.Equal(t, "3:4", j.read(t, path))

	path = temp(t, "a.csv", "id,note,price\n1,n,2")
	require.Equal(t, "2:1", j.read(t, path))
	records, err := j.run(t, -1, add(t, path, ".5\n2,n,3\n"))
	require.NoError(t, err)
	require.Len(t, records, 2)
	require.ErrorContains(t, records[0].Bad.Err, "already counted")
	require.EqualValues(t, 2, records[1].Value.ID)
}

func TestChangedFilesAreRefused(t *testing.T) {
	original := jsonSales(1, 1000)
	for name, changed := range map[string]string{
		"emptied":   "",
		"truncated": jsonSales(1, 900),
		"replaced":  jsonSales(2, 2000),
		"head":      strings.Replace(original, ":5,", ":6,", 1),
		"end":       strings.Replace(original, ":999,", ":111,", 1),
		"middle":    strings.Replace(original, jsonSales(500, 500), "", 1) + jsonSales(1001, 1100),
	} {
		for _, extension := range []string{".jsonl", ".jsonl.gz"} {
			path, j := temp(t, name+extension, original), job{}
			j.read(t, path)
			require.NoError(t, os.Remove(path))
			j.refuses(t, add(t, path, changed), "truncated, replaced or edited", "new file name")
		}
	}

	path, j := temp(t, "chunk.jsonl", original), job{}
	_, err := j.run(t, 900, path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, int64(len(jsonSales(1, 899)))))
	j.refuses(t, path, "truncated")

	job{path: {Offset: 5, Mark: `{"v":2}`}}.refuses(t, path, "newer version")
}

func TestMovedFilesAreNotCountedAgain(t *testing.T) {
	dir, j := t.TempDir(), job{}
	path := add(t, filepath.Join(dir, "a.jsonl"), jsonSales(1, 2))
	require.Equal(t, "1:1 2:2", j.read(t, dir))
	require.NoError(t, os.Remove(path))
	add(t, filepath.Join(dir, "b.jsonl"), jsonSales(1, 1)+jsonSales(7, 7))
	add(t, filepath.Join(dir, "done", "a.jsonl.gz"), jsonSales(1, 3))
	require.Equal(t, "1:1 2:7 3:3", j.read(t, dir))
}

func TestFileReplacedBetweenChunks(t *testing.T) {
	path := temp(t, "a.jsonl", jsonSales(1, 10_000))
	reader, err := files.Source[sale](path).Open(t.Context(), nil)
	require.NoError(t, err)
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	require.NoError(t, splits[0].Next(t.Context(), new(connector.Chunk[sale])))
	require.NoError(t, os.WriteFile(path, []byte(jsonSales(20_000, 30_000)), 0o644))
	for err == nil {
		err = splits[0].Next(t.Context(), new(connector.Chunk[sale]))
	}
	require.ErrorContains(t, err, "changed while it was being read")
	require.NoError(t, reader.Close())
}
