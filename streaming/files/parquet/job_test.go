package parquet_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/files/parquet"
)

// These tests run a real job from a watched directory to both kinds of sink.

const records, keys = 6000, 7

// A numbered record tells how many its key has had, so the output also shows the job's state.
type numbered struct{ ID, Count int64 }

func timeOf(n numbered) time.Time { return time.Unix(1767225600+n.ID*60, 0) }

// The points at which a fault can strike.
var points = []string{"written", "prepared", "checkpointed", "committed"}

// A faulty sink asks fault what to do at each point.
type faulty struct {
	connector.Sink[numbered]
	connector.Writer[numbered]
	fault func(point string) error
}

func (f faulty) Open(ctx context.Context, task connector.Task) (_ connector.Writer[numbered], err error) {
	f.Writer, err = f.Sink.Open(ctx, task)
	return f, err
}

func (f faulty) Write(n numbered, at int64) error {
	return errors.Join(f.Writer.Write(n, at), f.fault("written"))
}

func (f faulty) Prepare() (token []byte, err error) {
	if token, err = f.Writer.Prepare(); token != nil {
		err = f.fault("prepared")
	}
	return token, err
}

func (f faulty) Commit(ctx context.Context, token []byte) error {
	if err := f.fault("checkpointed"); err != nil {
		return err
	}
	return errors.Join(f.Sink.(connector.Committer).Commit(ctx, token), f.fault("committed"))
}

// run runs the job in dir until it has passed on the record with the given id, or fails.
func run(ctx context.Context, dir string, parallelism int, last int64, fault func(string) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	job := streaming.NewJob("numbers")
	source := files.Watch[numbered](filepath.Join(dir, "in"), files.Poll(time.Millisecond))
	byKey := streaming.KeyBy(streaming.From(job, "in", source, timeOf, 0), func(n numbered) int64 { return n.ID % keys })
	counted := streaming.Process(byKey, "count", func(op *streaming.Op[int64, numbered]) func(numbered) error {
		count := streaming.Value[int64](op, "count")
		return func(n numbered) error {
			if n.ID == last {
				stop()
			}
			if n.ID < records {
				count.Set(count.Get() + 1)
				op.Emit(numbered{n.ID, count.Get()})
			}
			return nil
		}
	})
	output := files.Output{Dir: filepath.Join(dir, "out"), Partition: files.Daily, MaxFileSize: 4000}
	counted.To("jsonl", faulty{Sink: files.Sink(files.JSONLines[numbered](), output), fault: fault})
	counted.To("parquet", faulty{Sink: files.Sink(parquet.Encoding[numbered](), output), fault: fault})
	return job.Run(ctx, streaming.Config{
		Data: filepath.Join(dir, "data"), Parallelism: parallelism, Memory: 64 << 20, Restarts: -1,
		CheckpointInterval: time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	})
}

// faultAt makes a run fail the nth time that it reaches a point, once it has begun to write.
func faultAt(point string, n int, fail func() error) func(string) error {
	var mu sync.Mutex
	begun := false
	return func(reached string) error {
		mu.Lock()
		defer mu.Unlock()
		if begun = begun || reached == "written"; begun && reached == point {
			if n--; n == 0 {
				return fail()
			}
		}
		return nil
	}
}

// output reads the visible files of one kind, and checks that each is in its partition.
func output(t *testing.T, dir, extension string) (all []numbered) {
	paths, err := filepath.Glob(filepath.Join(dir, "out", "dt=*", "*"+extension))
	require.NoError(t, err)
	decoder, err := schemas.NewJSONDecoder[numbered]()
	require.NoError(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		before := len(all)
		if extension == ".jsonl" {
			for line := range strings.Lines(string(data)) {
				all = append(all, numbered{})
				require.NoError(t, decoder.Decode([]byte(line), &all[len(all)-1]))
			}
		} else {
			for rows := array.NewTableReader(readTable(t, data), 0); rows.Next(); {
				ids, counts := rows.RecordBatch().Column(0).(*array.Int64), rows.RecordBatch().Column(1).(*array.Int64)
				for i := range ids.Len() {
					all = append(all, numbered{ids.Value(i), counts.Value(i)})
				}
			}
		}
		require.Greater(t, len(all), before, "%s is empty", path)
		for _, n := range all[before:] {
			require.Equal(t, timeOf(n).UTC().Format(files.Daily), filepath.Base(filepath.Dir(path)))
		}
	}
	return all
}

// exactlyOnce feeds the job in steps. Each step has a run that attempt makes fail at some point.
func exactlyOnce(t *testing.T, attempt func(dir string, parallelism int, point string, n int) error) {
	const steps = 16
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "in"), 0o755))
	input, err := os.Create(filepath.Join(dir, "in", "a.jsonl"))
	require.NoError(t, err)
	feed := func(from, to int) {
		for id := from; id < to; id++ {
			_, err := fmt.Fprintf(input, `{"id":%d,"count":0}`+"\n", id)
			require.NoError(t, err)
		}
	}
	requireOnce := func(extension string) int {
		seen := map[int64]bool{}
		for _, n := range output(t, dir, extension) {
			require.False(t, seen[n.ID], "%d is there twice", n.ID)
			require.Equal(t, n.ID/keys+1, n.Count)
			seen[n.ID] = true
		}
		return len(seen)
	}
	for step := range steps {
		feed(step*records/steps, (step+1)*records/steps)
		point, n := points[step%len(points)], 1+random.IntN(2) // each sink reaches each point
		if point == "written" {
			n = 1 + random.IntN(2*records/steps)
		}
		require.NoError(t, attempt(dir, 1+random.IntN(4), point, n))
		requireOnce(".jsonl")
		requireOnce(".parquet")
	}
	t.Logf("%d records were committed by the runs that failed", requireOnce(".jsonl"))
	feed(records, records+1)
	require.NoError(t, input.Close())
	require.NoError(t, run(t.Context(), dir, 2, records, func(string) error { return nil }))
	require.Equal(t, records, requireOnce(".jsonl"))
	require.Equal(t, records, requireOnce(".parquet"))
	leftovers, err := os.ReadDir(filepath.Join(dir, "out", ".in-progress"))
	require.NoError(t, err)
	require.Empty(t, leftovers)
}

func TestExactlyOnceThroughFailures(t *testing.T) {
	injected := errors.New("injected")
	exactlyOnce(t, func(dir string, parallelism int, point string, n int) error {
		if err := run(t.Context(), dir, parallelism, -1, faultAt(point, n, func() error { return injected })); !errors.Is(err, injected) {
			return fmt.Errorf("the run ended with: %v", err)
		}
		return nil
	})
}

func TestExactlyOnceThroughKills(t *testing.T) {
	const variable = "FEATUREPIPE_TEST_KILL"
	if settings := strings.SplitN(os.Getenv(variable), " ", 4); len(settings) == 4 {
		parallelism, _ := strconv.Atoi(settings[0])
		point := settings[1]
		n, _ := strconv.Atoi(settings[2])
		kill := func() error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) }
		t.Fatal(run(t.Context(), settings[3], parallelism, -1, faultAt(point, n, kill)))
	}
	exactlyOnce(t, func(dir string, parallelism int, point string, n int) error {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		child.Env = append(os.Environ(), fmt.Sprintf("%s=%d %s %d %s", variable, parallelism, point, n, dir))
		if out, err := child.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
			return fmt.Errorf("the child ended with %v: %s", err, out)
		}
		return nil
	})
}
