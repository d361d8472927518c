package streaming_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A tally counts the ticks of some keys, of which each round has one.
type tally struct {
	*streaming.Job
	*collector[tick]
}

const tallyKeys = 10

func rounds(from, to int) (all []tick) {
	for round := from; round < to; round++ {
		for key := range tallyKeys {
			all = append(all, tick{fmt.Sprint(key), round + 1}) // Its second is also its key's count.
		}
	}
	return all
}

// newTally also writes its counts to files, if it is given a directory.
func newTally(source connector.Source[tick], output ...string) tally {
	job := streaming.NewJob("test")
	counts := runningCount(streaming.From(job, "in", source, tick.time, 0), "count")
	for _, dir := range output {
		counts.To("files", files.Sink(files.JSONLines[tick](), files.Output{Dir: dir}))
	}
	return tally{job, collect(counts)}
}

func tryTally(t *testing.T, config streaming.Config, until int, output ...string) ([]tick, error) {
	job := newTally(streaming.Slice(rounds(0, until)...), output...)
	if config.Logger == nil {
		config.Logger = quiet
	}
	err := job.Run(t.Context(), config)
	return job.all(), err
}

// requireTally runs a job up to one round, and checks that it went on from another.
func requireTally(t *testing.T, config streaming.Config, from, until int, output ...string) {
	t.Helper()
	counts, err := tryTally(t, config, until, output...)
	require.NoError(t, err)
	require.ElementsMatch(t, rounds(from, until), counts)
}

func committedTicks(t *testing.T, dir string) (all []tick) {
	parts, err := filepath.Glob(filepath.Join(dir, "part-*"))
	require.NoError(t, err)
	for _, part := range parts {
		text, err := os.ReadFile(part)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			all = append(all, tick{})
			require.NoError(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
		}
	}
	return all
}

func filesIn(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		found[path] = string(content)
		return err
	}))
	return found
}

func savepointAfter(t *testing.T, data string, until int, output ...string) string {
	path := t.TempDir()
	_, err := tryTally(t, streaming.Config{Data: data}, until, output...)
	require.NoError(t, err)
	require.NoError(t, streaming.ExportCheckpoint(t.Context(), data, path))
	return path
}

// inBackground returns what waits for Run's error.
func inBackground(t *testing.T, job *streaming.Job, config streaming.Config) (wait func() error) {
	done := make(chan error, 1)
	config.Logger = quiet
	go func() { done <- job.Run(t.Context(), config) }()
	wait = sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() { _ = wait() })
	return wait
}

func TestSavepointsCarryAJobThroughAnyParallelism(t *testing.T) {
	log, from := testsource.NewLog[tick](1), ""
	for step, parallelism := range []int{1, 3, 2} {
		job, path := newTally(log), filepath.Join(t.TempDir(), "new")
		require.ErrorIs(t, job.Savepoint(t.Context(), path), streaming.ErrNotRunning)
		wait := inBackground(t, job.Job, streaming.Config{Data: t.TempDir(), From: from, Parallelism: parallelism})
		log.Append(0, rounds(30*step, 30*step+30)...)
		job.await(t, rounds(30*step, 30*step+30)...)
		require.NoError(t, job.StopWithSavepoint(t.Context(), path))
		require.NoError(t, wait())
		from = filepath.Join(t.TempDir(), "moved")
		require.NoError(t, os.Rename(path, from))
	}
}

func TestSavepointsUnderLoadLoseAndRepeatNothing(t *testing.T) {
	const total = 3000
	log, output := testsource.NewLog[tick](1), t.TempDir()
	job, config := newTally(log, output), streaming.Config{Data: t.TempDir(), CheckpointInterval: 5 * time.Millisecond, RetainedCheckpoints: 1}
	wait := inBackground(t, job.Job, config)
	log.Append(0, rounds(0, 1)...)
	job.await(t, rounds(0, 1)...)
	running, stopped := t.TempDir(), t.TempDir()
	log.Append(0, rounds(1, total/2)...)
	require.NoError(t, job.Savepoint(t.Context(), running))
	log.Append(0, rounds(total/2, total)...)
	require.NoError(t, job.StopWithSavepoint(t.Context(), stopped))
	require.NoError(t, wait())
	log.Close()

	bySecond := func(a, b tick) int { return (a.Second-b.Second)*tallyKeys + strings.Compare(a.Key, b.Key) }
	run(t, newTally(log, output).Job, streaming.Config{From: stopped})
	require.Equal(t, rounds(0, total), slices.SortedFunc(slices.Values(committedTicks(t, output)), bySecond))

	rest := newTally(log)
	run(t, rest.Job, streaming.Config{From: running})
	counts := rest.all()
	require.Equal(t, rounds(0, total)[total*tallyKeys-len(counts):], slices.SortedFunc(slices.Values(counts), bySecond))
}

func TestAFailedSavepointLeavesTheJobRunning(t *testing.T) {
	log, failing := testsource.NewLog[tick](1), new(atomic.Bool)
	job := newTally(log)
	(*engine.Job)(job.Job).Adjust(func(c *engine.Config) {
		c.FS = errorfs.Wrap(c.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpOpen && strings.Contains(op.Path, "checkpoints/files/") && failing.CompareAndSwap(true, false) {
				return errorfs.ErrInjected
			}
			return nil
		}))
	})
	inBackground(t, job.Job, streaming.Config{Data: t.TempDir(), Restarts: -1})
	log.Append(0, rounds(0, 1)...)
	job.await(t, rounds(0, 1)...)

	taken, path := t.TempDir(), t.TempDir()
	require.NoError(t, job.Savepoint(t.Context(), taken))
	require.ErrorContains(t, job.StopWithSavepoint(t.Context(), taken), "is not empty")
	failing.Store(true)
	require.ErrorIs(t, job.StopWithSavepoint(t.Context(), path), errorfs.ErrInjected)
	log.Append(0, rounds(1, 2)...)
	job.await(t, rounds(0, 2)...)
	require.NoError(t, job.Savepoint(t.Context(), path))
}

func TestACommandLineWithASavepointMayBeRepeated(t *testing.T) {
	original := t.TempDir()
	path := savepointAfter(t, original, 2)
	before, dirs := filesIn(t, path), []string{original, t.TempDir()}
	for _, data := range dirs {
		for round := 2; round < 7; round++ {
			requireTally(t, streaming.Config{Data: data, From: path, RetainedCheckpoints: 1}, round, round+1)
		}
	}
	require.Equal(t, before, filesIn(t, path))
	require.NoError(t, os.RemoveAll(path))
	requireTally(t, streaming.Config{Data: dirs[1], From: path}, 7, 8)
	_, err := tryTally(t, streaming.Config{From: path}, 8)
	require.ErrorIs(t, err, checkpoint.ErrNoSavepoint)
}

func TestGoingBackTakesARollback(t *testing.T) {
	data, output := t.TempDir(), t.TempDir()
	path := savepointAfter(t, data, 5, output)
	requireTally(t, streaming.Config{Data: data}, 5, 10, output)
	letters := filepath.Join(data, "dead-letters", "00000002.jsonl")
	require.NoError(t, os.WriteFile(letters, []byte("{}\n"), 0o600))
	before := filesIn(t, data)

	_, err := tryTally(t, streaming.Config{Data: data, From: path}, 10, output)
	require.ErrorContains(t, err, "--rollback")
	rollback := streaming.Config{Data: data, From: path, Rollback: true, Logger: quiet}
	for want, job := range map[string]*streaming.Job{"count/count": streaming.NewJob("test"), `job "test"`: streaming.NewJob("other")} {
		runningCount(from(job), "renamed")
		require.ErrorContains(t, job.Run(t.Context(), rollback), want)
	}
	require.Equal(t, before, filesIn(t, data))

	requireTally(t, rollback, 5, 7, output)
	requireTally(t, rollback, 5, 8, output)
	require.ElementsMatch(t, slices.Concat(rounds(0, 10), rounds(5, 7), rounds(5, 8)), committedTicks(t, output))
	require.FileExists(t, letters)
	ids, err := engine.Checkpoints(vfs.Default, data).IDs()
	require.NoError(t, err)
	require.Equal(t, []int64{4, 5, 6}, ids)
}

func TestARestartDoesNotRollBackAgain(t *testing.T) {
	data, log := t.TempDir(), testsource.NewLog[tick](1)
	job, path := newTally(log), t.TempDir()
	wait := inBackground(t, job.Job, streaming.Config{Data: data})
	log.Append(0, rounds(0, 1)...)
	job.await(t, rounds(0, 1)...)
	require.NoError(t, job.StopWithSavepoint(t.Context(), path))
	require.NoError(t, wait())

	job = newTally(log)
	inBackground(t, job.Job, streaming.Config{Data: data, From: path, Rollback: true})
	log.Append(0, rounds(1, 2)...)
	job.await(t, rounds(1, 2)...)
	require.NoError(t, (*engine.Job)(job.Job).Between(t.Context(), func(r *engine.Run) error {
		defer r.Fail(errors.New("crash"))
		return r.Checkpoint()
	}))
	require.Eventually(t, func() bool { return job.Stats().Restarts == 1 }, time.Minute, time.Millisecond)
	log.Append(0, rounds(2, 3)...)
	job.await(t, rounds(1, 3)...)
}

func TestAPlanComparesWithItsSavepoint(t *testing.T) {
	path, other, absent := savepointAfter(t, t.TempDir(), 1), t.TempDir(), filepath.Join(t.TempDir(), "absent")
	renamed := streaming.NewJob("test")
	runningCount(from(renamed), "renamed")
	run(t, renamed, streaming.Config{Data: other})
	for _, data := range []string{"", absent, other} {
		changes, err := newTally(streaming.Slice[tick]()).Plan(t.Context(), streaming.Config{Data: data, From: path})
		require.NoError(t, err)
		require.Contains(t, changes, streaming.Change{Kind: "state", Name: "count/count", Action: "kept"})
	}
	require.NoDirExists(t, absent)
}

func TestCheckpointsOnS3OutlastTheDataDirectory(t *testing.T) {
	bucket := testservers.S3(t)
	config := streaming.Config{Data: t.TempDir(), Checkpoints: bucket + "/checkpoints"}
	requireTally(t, config, 0, 1)
	requireTally(t, streaming.Config{Data: config.Data}, 1, 2)
	_, err := tryTally(t, streaming.Config{Data: config.Data, Checkpoints: bucket + "/mistyped"}, 3)
	require.ErrorContains(t, err, "has none")

	config.Data = t.TempDir()
	job := newTally(streaming.Slice(append(rounds(0, 3), tick{"stray", 1 << 32})...))
	run(t, job.Job, config)
	require.ElementsMatch(t, rounds(2, 3), job.all())
	letters, err := objects.List(t.Context(), config.Checkpoints+"/dead-letters")
	require.NoError(t, err)
	require.Len(t, letters, 1)

	require.NoError(t, streaming.ExportCheckpoint(t.Context(), config.Data, bucket+"/saved"))
	job = newTally(streaming.Slice(slices.Concat(rounds(0, 3), []tick{{"stray", 1 << 32}}, rounds(3, 4))...))
	run(t, job.Job, streaming.Config{From: bucket + "/saved"})
	require.ElementsMatch(t, rounds(3, 4), job.all())
}

func TestAJobThatWasReplacedStops(t *testing.T) {
	for name, provoke := range map[string]func(*engine.Run){
		"at its next checkpoint": func(r *engine.Run) { _ = r.Checkpoint() },
		"at a restart":           func(r *engine.Run) { r.Fail(errors.New("crash")) },
	} {
		t.Run(name, func(t *testing.T) {
			log, location := testsource.NewLog[tick](1), testservers.S3(t)+"/"+rand.Text()
			var jobs []*engine.Job
			var waits []func() error
			for round := range 2 {
				job := newTally(log)
				waits = append(waits, inBackground(t, job.Job, streaming.Config{Data: t.TempDir(), Checkpoints: location, CheckpointInterval: time.Hour}))
				log.Append(0, rounds(round, round+1)...)
				jobs = append(jobs, (*engine.Job)(job.Job))
				require.Eventually(t, func() bool { // It has started, and the first job's first checkpoint is done.
					return jobs[round].Between(t.Context(), func(*engine.Run) error { return nil }) == nil && jobs[0].Stats().Checkpoints > 0
				}, time.Minute, time.Millisecond)
			}
			require.NoError(t, jobs[0].Between(t.Context(), func(r *engine.Run) error { provoke(r); return nil }))
			require.ErrorIs(t, waits[0](), checkpoint.ErrSuperseded)
			require.NoError(t, jobs[1].Between(context.Background(), (*engine.Run).Checkpoint))
		})
	}
}
