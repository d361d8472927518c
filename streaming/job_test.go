package streaming_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

func from(job *streaming.Job, input ...tick) streaming.DataStream[tick] {
	return streaming.From(job, "in", streaming.Slice(input...), tick.time, 0)
}

// runningCount emits each tick with the number of its key's ticks so far.
func runningCount(s streaming.DataStream[tick], id string) streaming.DataStream[tick] {
	return streaming.Process(streaming.KeyBy(s, tick.key), id, func(op *streaming.Op[string, tick]) func(tick) error {
		count := streaming.Value[int](op, "count")
		return func(tick) error {
			count.Set(count.Get() + 1)
			op.Emit(tick{op.Key(), count.Get()})
			return nil
		}
	})
}

func TestFailuresNameOperatorKeyAndRecord(t *testing.T) {
	boom := errors.New("boom")
	failOn := func(fail func() error) func(*streaming.Op[string, tick]) func(tick) error {
		return func(op *streaming.Op[string, tick]) func(tick) error {
			return func(t tick) error {
				if op.Emit(t); t.Second == 1 {
					return fail()
				}
				return nil
			}
		}
	}
	for want, define := range map[string]func(streaming.DataStream[tick]){
		`^operator "check", key "b", record slice:1 of source "in": boom$`: func(s streaming.DataStream[tick]) {
			streaming.Process(streaming.KeyBy(s, tick.key), "check", failOn(func() error { return boom })).Filter(func(tick) bool { return true })
		},
		`^operator "check", key "b", record slice:1 of source "in": panic: boom$`: func(s streaming.DataStream[tick]) {
			streaming.Process(streaming.KeyBy(s, tick.key), "check", failOn(func() error { panic(boom) }))
		},
		`^operator "Map at job_test.go:\d+", key "b", record slice:1 .*divide by zero`: func(s streaming.DataStream[tick]) {
			streaming.Map(streaming.Process(streaming.KeyBy(s, tick.key), "check", failOn(func() error { return nil })), func(t tick) int { return 1 / (t.Second - 1) })
		},
		`^operator "KeyBy at job_test.go:\d+", record slice:1 .*divide by zero`: func(s streaming.DataStream[tick]) {
			streaming.KeyBy(s, func(t tick) int { return 1 / (t.Second - 1) }).Deduplicate("unique", time.Hour)
		},
		`^operator "FlatMap at job_test.go:\d+", record slice:0 .*boom`: func(s streaming.DataStream[tick]) {
			streaming.FlatMap(s, func(tick, func(int)) error { return boom })
		},
		`^operator "out", record slice:0 .*boom`: func(s streaming.DataStream[tick]) {
			s.Rebalance().Filter(func(t tick) bool { return t.Second == 0 }).To("out", streaming.SinkFunc(func(tick) error { return boom }))
		},
		`^operator "lookup", record slice:0 .*deadline exceeded`: func(s streaming.DataStream[tick]) {
			streaming.Async(s, "lookup", streaming.AsyncOptions{Timeout: time.Millisecond}, func(ctx context.Context, _ tick) (int, error) {
				<-ctx.Done()
				return 0, ctx.Err()
			})
		},
	} {
		job := streaming.NewJob("test")
		define(from(job, tick{"a", 0}, tick{"b", 1}))
		err := job.Run(t.Context(), streaming.Config{Restarts: -1, Logger: quiet})
		require.Error(t, err, want)
		require.Regexp(t, want, err.Error())
	}
}

func TestMistakesAreNamedAtStart(t *testing.T) {
	declare := func(s streaming.DataStream[tick], declare func(*streaming.Op[string, int])) {
		streaming.Process(streaming.KeyBy(s, tick.key), "op", func(op *streaming.Op[string, int]) func(tick) error {
			declare(op)
			return nil
		})
	}
	for want, define := range map[string]func(streaming.DataStream[tick]){
		`the operator id "in" is used twice`: func(s streaming.DataStream[tick]) { runningCount(s, "in") },
		`KeyBy at job_test.go`:               func(s streaming.DataStream[tick]) { streaming.KeyBy(s, func(tick) float64 { return 0 }) },
		`the input of "Rebalance 1" cannot be stored`: func(s streaming.DataStream[tick]) {
			streaming.Map(s, func(tick) chan int { return nil }).Rebalance()
		},
		`operator "count": nothing feeds its input`: func(s streaming.DataStream[tick]) {
			runningCount(streaming.NewSideOutput[tick](s.Job()).Stream(), "count")
		},
		`state "op/f": `: func(s streaming.DataStream[tick]) {
			declare(s, func(op *streaming.Op[string, int]) { streaming.List[func()](op, "f", streaming.TTL{After: time.Hour}) })
		},
		`state "op/n" is declared twice`: func(s streaming.DataStream[tick]) {
			declare(s, func(op *streaming.Op[string, int]) { streaming.Value[int](op, "n"); streaming.Value[int](op, "n") })
		},
		`there is no current key`: func(s streaming.DataStream[tick]) {
			declare(s, func(op *streaming.Op[string, int]) { streaming.Value[int](op, "n").Get() })
		},
	} {
		job := streaming.NewJob("test")
		define(from(job))
		require.ErrorContains(t, job.Run(t.Context(), streaming.Config{Logger: quiet}), want)
	}
}

func TestResumingRefusesWhatWouldLoseState(t *testing.T) {
	data := t.TempDir()
	attempt := func(name string, drop bool, define func(streaming.DataStream[tick])) error {
		job := streaming.NewJob(name)
		define(from(job, tick{"a", 0}))
		return job.Run(t.Context(), streaming.Config{Data: data, DropUnclaimedState: drop, Logger: quiet})
	}
	original, renamed := func(s streaming.DataStream[tick]) { runningCount(s, "count") }, func(s streaming.DataStream[tick]) { runningCount(s, "tally") }
	require.NoError(t, attempt("test", false, original))
	require.ErrorContains(t, attempt("other", false, original), `holds the state of job "test"`)
	require.ErrorContains(t, attempt("test", false, renamed), `state "count/count": the job no longer declares it`)
	require.ErrorContains(t, attempt("test", false, func(s streaming.DataStream[tick]) {
		streaming.Process(streaming.KeyBy(s, func(t tick) int { return t.Second }), "count", func(op *streaming.Op[int, int]) func(tick) error {
			streaming.Value[int](op, "count")
			return nil
		})
	}), `state "count/count": its key was (string), and is now (int64)`)
	require.NoError(t, attempt("test", true, renamed))
	require.NoError(t, attempt("test", false, renamed))
}

func TestADataDirectoryHasOneJob(t *testing.T) {
	config, jobs := streaming.Config{Data: t.TempDir()}, [2]*streaming.Job{streaming.NewJob("test"), streaming.NewJob("test")}
	for _, job := range jobs {
		streaming.From(job, "in", testsource.NewLog[tick](1), tick.time, 0)
	}
	start(t, jobs[0], config)
	require.Eventually(t, func() bool { return jobs[0].Stats().Checkpoints > 0 }, time.Minute, time.Millisecond)
	require.ErrorContains(t, jobs[1].Run(t.Context(), config), "in use by another job")
}

func TestHooksAndRestarts(t *testing.T) {
	job, calls := streaming.NewJob("test"), []string(nil)
	streaming.Transform(from(job, tick{"a", 0}), "hooks", func(op *streaming.Context[int]) func(tick) error {
		op.OnOpen(func(context.Context) error {
			calls = append(calls, "open")
			op.OnClose(func() error {
				calls = append(calls, "close")
				return nil
			})
			return nil
		})
		return func(tick) error { return errors.New("always") }
	})
	(*engine.Job)(job).Adjust(func(c *engine.Config) { c.Backoff = 0 })
	require.ErrorContains(t, job.Run(t.Context(), streaming.Config{Logger: quiet}), "always")
	require.Equal(t, "open close open close open close", strings.Join(calls, " "))
	require.Equal(t, 2, job.Stats().Restarts)
}

// ledger is a sink that reveals its records only when they are committed.
type ledger struct {
	mu        sync.Mutex
	prepared  map[string][]tick
	committed []tick
}

type ledgerWriter struct {
	*ledger
	written []tick
}

func (l *ledger) Open(context.Context, connector.Task) (connector.Writer[tick], error) {
	return &ledgerWriter{ledger: l}, nil
}

func (l *ledger) Commit(_ context.Context, token []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committed, l.prepared[string(token)] = append(l.committed, l.prepared[string(token)]...), nil
	return nil
}

func (w *ledgerWriter) Write(t tick, _ int64) error {
	w.written = append(w.written, t)
	return nil
}

func (w *ledgerWriter) Prepare() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	token := fmt.Sprint(len(w.prepared))
	w.prepared[token], w.written = w.written, nil
	return []byte(token), nil
}

func (*ledgerWriter) Flush() error { return nil }
func (*ledgerWriter) Close() error { return nil }

// Two shuffles deep, barriers must be aligned for each record to count once.
func TestExactlyOnceThroughFailures(t *testing.T) {
	for seed := range uint64(6) {
		r, job, sink := rand.New(rand.NewPCG(seed, 0)), streaming.NewJob("test"), &ledger{prepared: map[string][]tick{}}
		input := ticks("", 0, 20_000)
		for i := range input {
			input[i].Key = fmt.Sprint(r.IntN(500))
		}
		var seen, saves atomic.Int64
		regrouped := streaming.Map(runningCount(from(job, input...), "first"), func(t tick) tick {
			if n := seen.Add(1); n%4999 == 0 && n < 30_000 {
				panic("injected")
			}
			return tick{t.Key[:1], 0}
		})
		runningCount(regrouped.Rebalance(), "second").To("ledger", sink)
		fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".manifest.partial") && saves.Add(1)%3 == 0 {
				return syscall.ENOSPC
			}
			return nil
		}))
		(*engine.Job)(job).Adjust(func(c *engine.Config) { c.FS, c.Backoff, c.BatchSize = fs, 0, 1+r.IntN(200) })
		run(t, job, streaming.Config{Parallelism: 3, CheckpointInterval: time.Millisecond, Restarts: 100, Memory: 64 << 10 << (3 * (seed % 3))})

		want, counts := map[tick]int{}, map[string]int{}
		for _, t := range input {
			counts[t.Key[:1]]++
			want[tick{t.Key[:1], counts[t.Key[:1]]}]++
		}
		got := map[tick]int{}
		for _, t := range sink.committed {
			got[t]++
		}
		require.Equal(t, want, got, "seed %d", seed)
		require.EqualValues(t, len(input), job.Stats().Records)
	}
}

func TestOnlyTheCheckpointIsNeeded(t *testing.T) {
	log, data, job := testsource.NewLog[tick](1), t.TempDir(), streaming.NewJob("test")
	out := collect(runningCount(streaming.From(job, "in", log, tick.time, 0), "count"))
	stop := start(t, job, streaming.Config{Data: data})
	log.Append(0, tick{"a", 0})
	out.await(t, tick{"a", 1})
	stop()

	moved := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(moved, "checkpoints"), os.DirFS(filepath.Join(data, "checkpoints"))))
	log.Append(0, tick{"a", 1})
	start(t, job, streaming.Config{Data: moved})
	out.await(t, tick{"a", 1}, tick{"a", 2})
}

func TestAStalledSinkSlowsTheSourceAndTimesCheckpointsOut(t *testing.T) {
	job, read := streaming.NewJob("test"), new(atomic.Int64)
	in := from(job, ticks("a", 0, 100_000)...).Filter(func(tick) bool { return read.Add(1) > 0 })
	streaming.Transform(runningCount(in, "count"), "stall", func(op *streaming.Context[int]) func(tick) error {
		var ended <-chan struct{}
		op.OnOpen(func(ctx context.Context) error {
			ended = ctx.Done()
			return nil
		})
		return func(tick) error {
			<-ended
			return nil
		}
	})
	err := job.Run(t.Context(), streaming.Config{
		CheckpointInterval: time.Millisecond, CheckpointTimeout: 200 * time.Millisecond, TolerableFailures: 1, Restarts: -1, Logger: quiet,
	})
	require.ErrorContains(t, err, "(2 in a row): timed out after 200ms")
	require.Less(t, read.Load(), int64(1000))
}
