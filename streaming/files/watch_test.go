package files_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

const soon, settled = 2 * time.Second, 25 * time.Second

// logged collects warnings until the test ends.
func logged(t *testing.T) *strings.Builder {
	log, before := new(strings.Builder), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

// stored returns content as a file of that name holds it.
func stored(t *testing.T, name, content string) string {
	data, err := os.ReadFile(temp(t, name, content))
	require.NoError(t, err)
	return string(data)
}

func appendBytes(t *testing.T, path, data string) {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	require.NoError(t, err)
	_, err = file.WriteString(data)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

// Writers stop at any byte, files trade names, and the job lags and restarts at any record.
func TestWatchReadsEachRecordOnce(t *testing.T) {
	logged(t)
	for seed := range uint64(40) {
		watching(t, func(j *watchJob) {
			random := rand.New(rand.NewPCG(seed, 1))
			table := seed%2 == 1
			extension := []string{".jsonl", ".csv"}[seed%2] + []string{"", "", "", ".gz", ".zst"}[seed%5]
			end := []string{"\n", "\r\n", "\n\n"}[seed%3]
			var want []sale
			var names, unwritten [3]string
			for i := range names {
				content, row := "", `{"id":%d,"note":"%s"}`+end
				if table {
					content, row = "id,note"+end, "%d,%s"+end
				}
				for range 1 + random.IntN(300) {
					s := sale{ID: int64(len(want)), Note: strings.Repeat("n", 1+random.IntN(60))}
					cell := s.Note
					if table && s.ID%3 == 0 {
						s.Note += "\nm"
						cell = `"` + s.Note + `"`
					}
					want, content = append(want, s), content+fmt.Sprintf(row, s.ID, cell)
				}
				if !table && i == 0 {
					content = strings.TrimSpace(content)
				}
				names[i] = fmt.Sprint([]string{"", "", "."}[i], i, extension)
				unwritten[i] = stored(j.T, "a"+extension, content)
				appendBytes(j.T, j.path(names[i]), "")
			}
			for step := 0; unwritten != [3]string{}; step++ {
				i := random.IntN(len(names))
				size := min(len(unwritten[i]), random.IntN([]int{4, 40, len(unwritten[i])/2 + 400}[random.IntN(3)]))
				appendBytes(j.T, j.path(names[i]), unwritten[i][:size])
				unwritten[i] = unwritten[i][size:]
				switch random.IntN(10) {
				case 0:
					j.rename(names[i], fmt.Sprint("moved", step, extension))
					names[i] = fmt.Sprint("moved", step, extension)
				case 1:
					j.rename(names[0], "swap")
					j.rename(names[1], names[0])
					j.rename("swap", names[1])
					names[0], names[1] = names[1], names[0]
				case 2:
					j.restart()
				case 3:
					j.checkpoint()
				case 4:
					if extension != ".csv" {
						time.Sleep(settled)
					}
				}
				// A CSV file must not settle, or a cut row would count.
				if extension == ".csv" && step%16 == 0 {
					for _, name := range names {
						require.NoError(j, os.Chtimes(j.path(name), time.Time{}, time.Now().Add(time.Hour)))
					}
				}
				time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				j.take(random.IntN(40))
				require.NoError(j, j.failure(), "seed %d", seed)
			}
			j.rename(names[2], "last"+extension)
			j.after(settled)
			j.restart()
			j.reads(settled)
			slices.SortFunc(j.taken, func(a, b sale) int { return int(a.ID - b.ID) })
			require.Equal(j, want, j.taken, "seed %d", seed)
			require.Zero(j, j.open(), "seed %d", seed)
		})
	}
}

func TestWatchWaitsForHalfLines(t *testing.T) {
	log := logged(t)
	watching(t, func(j *watchJob) {
		j.add("a.jsonl", `{"id":1,"note":"n"}`)
		j.add("b.jsonl", jsonSales(2, 2)+`{"id":3,`)
		j.add("header.csv", "id,no")
		j.add("cell.csv", "id,note,price\n4,n,2")
		j.add("unended.csv", "id,note\n5,n\n6,n")
		j.add("block.csv", "id,note\n7,"+strings.Repeat("n", 4096-len("id,note\n7,")))
		j.reads(soon, 1, 2, 5)
		j.add("cell.csv", ".5\n")
		j.reads(soon, 4)
		require.Equal(j, 2.5, j.taken[3].Price.Value)
		j.reads(settled, 6)
		j.restart()
		j.reads(settled)

		j.add("a.jsonl", "\n"+jsonSales(8, 8))
		j.add("b.jsonl", `"note":"n"}`)
		j.add("header.csv", "te\n9,n\n")
		j.add("block.csv", "n\n")
		j.reads(soon, 3, 7, 8, 9)
	})
	require.Regexp(t, `b\.jsonl.*no newline`, log.String())
	require.Regexp(t, `block\.csv.*no newline`, log.String())
}

func TestWatchFollowsContent(t *testing.T) {
	log := logged(t)
	watching(t, func(j *watchJob) {
		j.add("a.jsonl.part", jsonSales(1, 2))
		j.add("_temporary/b.csv", "id,note\n3,n\n")
		j.reads(settled)
		j.rename("a.jsonl.part", "a.jsonl")
		j.rename("_temporary", "day=1")
		j.reads(soon, 1, 2, 3)

		// A name is used again after deletion, by replacement, and by rotation.
		j.remove("day=1/b.csv")
		j.add("day=1/b.csv", "id,note\n4,n\n")
		j.reads(soon, 4)
		j.add(".b.csv", "id,note\n5,n\n")
		j.rename(".b.csv", "day=1/b.csv")
		j.add("a.jsonl", jsonSales(6, 6))
		j.rename("a.jsonl", "a.1.jsonl")
		j.add("a.jsonl", jsonSales(7, 7))
		j.reads(soon, 5, 6, 7)
		j.restart()
		j.reads(settled)

		// Links are one file, and so is a file that was compressed or is copied in again.
		require.NoError(j, os.Symlink("a.jsonl", j.path("current.jsonl")))
		j.remove("a.1.jsonl")
		j.add("a.1.jsonl.gz", jsonSales(1, 2)+jsonSales(6, 6))
		j.add("c.jsonl", jsonSales(8, 10))
		j.reads(settled, 8, 9, 10)
		j.remove("c.jsonl")
		j.add("c.jsonl", jsonSales(8, 8))
		j.reads(soon)
		j.add("c.jsonl", jsonSales(9, 11))
		j.reads(soon, 11)

		j.add("copy.jsonl", jsonSales(8, 11))
		j.reads(soon, 8, 9, 10, 11)
		require.NoError(j, os.RemoveAll(j.path("day=1")))
		j.restart()
		j.reads(settled)
	})
	require.Regexp(t, `a\.jsonl\.part: unknown type`, log.String())
}

func TestWatchStopsAtAWrongFileOnceItHasSettled(t *testing.T) {
	for cause, write := range map[string]func(*watchJob){
		`lacks "note"`:      func(j *watchJob) { j.add("b.csv", "id,text\n1,a\n") },
		"JSON array":        func(j *watchJob) { j.add("b.json", `[{"id":1,"note":"n"}]`) },
		"cannot decompress": func(j *watchJob) { appendBytes(j.T, j.path("b.jsonl.gz"), jsonSales(1, 5)) },
		"replaced or edited": func(j *watchJob) {
			j.remove("a.jsonl")
			j.add("a.jsonl", jsonSales(1, 1)+jsonSales(3, 5))
		},
	} {
		watching(t, func(j *watchJob) {
			j.add("a.jsonl", jsonSales(1, 3))
			j.reads(soon, 1, 2, 3)
			write(j)
			j.reads(soon)
			require.Empty(j, j.after(settled))
			require.ErrorContains(j, j.failure(), cause)
			require.ErrorContains(j, j.failure(), j.dir)
			require.True(j, connector.IsPermanent(j.failure()))
		})
	}
	for cause, source := range map[string]connector.Source[sale]{
		"no such file":     files.Watch[sale](filepath.Join(t.TempDir(), "missing")),
		"not a directory":  files.Watch[sale](temp(t, "a.csv", "")),
		"must be positive": files.Watch[sale](t.TempDir(), files.Poll(0)),
	} {
		_, err := source.Open(t.Context(), nil)
		require.ErrorContains(t, err, cause)
	}
}

func TestWatchSplitsLastWhileFilesMayGrow(t *testing.T) {
	watching(t, func(j *watchJob) {
		j.add("old.jsonl", jsonSales(1, 1))
		require.NoError(j, os.Chtimes(j.path("old.jsonl"), time.Time{}, time.Now().Add(-time.Hour)))
		j.add("new.jsonl", jsonSales(2, 3)+"{")
		j.reads(soon, 1, 2, 3)
		require.Equal(j, 1, j.rounds)
		require.Equal(j, 1, j.open())

		// A restart spends no split on the old file, and knows when it has caught up with the new.
		j.add("new.jsonl", jsonSales(4, 5)[1:])
		j.restart()
		j.reads(soon, 4, 5)
		require.Len(j, j.all(), 1)
		require.Equal(j, j.all()[0].Backlog, j.all()[0].position.Offset)
		j.reads(settled)
		require.Zero(j, j.open())
	})
}

func TestWatchKeepsQueuedRecordsOfAnEndedSplit(t *testing.T) {
	watching(t, func(j *watchJob) {
		j.add("a.jsonl", jsonSales(1, 2))
		require.NoError(j, os.Chtimes(j.path("a.jsonl"), time.Time{}, time.Now().Add(-time.Hour)))
		time.Sleep(soon)
		j.take(1)
		j.add("a.jsonl", jsonSales(3, 3))
		time.Sleep(soon)
		j.restart()
		j.reads(soon, 2, 3)
	})
}

func TestWatchRestartsJustAfterALineGotItsNewline(t *testing.T) {
	watching(t, func(j *watchJob) {
		j.add("a.jsonl", `{"id":1,"note":"n"}`)
		j.reads(soon, 1)
		j.add("a.jsonl", "\n"+jsonSales(2, 3))
		time.Sleep(soon)
		j.take(1)
		j.restart()
		j.reads(soon, 3)
	})
}

func TestSourceCanBecomeAWatch(t *testing.T) {
	watching(t, func(j *watchJob) {
		j.stop()
		j.add("a.jsonl", jsonSales(1, 2))
		require.Equal(j, "1:1 2:2", j.saved.read(j.T, j.dir))
		j.add("a.jsonl", jsonSales(3, 3))
		j.restart()
		j.reads(soon, 3)
	})
}
