package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

func TestSavepointAsksTheJobOrReadsItsCheckpoint(t *testing.T) {
	topic, data := newTopic(t), t.TempDir()
	t.Chdir(t.TempDir())
	job := prog.start(t, topic.run(data, "--checkpoint-interval", "1h", "--token", "sesame")...)
	server := []string{"savepoint", "--server", job.addr(t), "--stop", "--to", "second"}

	topic.send(event(1, "a"))
	awaitCount(t, 1, "--data", data)
	require.Regexp(t, `^/.*/first\n$`, prog.ok(t, "savepoint", "--data", data, "--to", "first"))
	require.Contains(t, prog.fails(t, 1, "savepoint", "--data", data, "--stop", "--to", "first"), "is not empty")
	require.Contains(t, prog.fails(t, 1, server...), "token")
	topic.send(event(1, "b"))
	awaitCount(t, 2, "--data", data)
	prog.ok(t, append(server, "--token", "sesame")...)
	require.Zero(t, job.wait())
	prog.ok(t, "savepoint", "--data", data, "--to", "third")

	for path, count := range map[string]int{"first": 1, "second": 2, "third": 2} {
		require.Contains(t, prog.ok(t, "inspect", path, "--key", "1", "--state", "user"), fmt.Sprintf(`{"user":{"n_1h":%d,`, count))
	}
	require.Contains(t, prog.fails(t, 1, "savepoint", "--data", t.TempDir(), "--to", "fourth"), "has no checkpoint")
	require.Contains(t, prog.fails(t, 1, "savepoint", "--server", featureserve.start(t, "--data", data).addr(t), "--to", "fourth"), "only serves features")

	topic.send(event(1, "c"))
	resumed := prog.start(t, topic.run(data, "--from", "second")...)
	resumed.stderr.await(t, "resuming from the job's own checkpoint")
	awaitCount(t, 3, "--data", data)
}

func TestARollbackReachesRedisAndKafka(t *testing.T) {
	input, url, data, path := newTopic(t), testservers.Redis(t), t.TempDir(), t.TempDir()
	output := testservers.Topic(t, input.brokers, 1)
	// The second release leaves out a user who was born after the savepoint.
	build := func(without uint64) entry {
		return withJobs(NewJob("searches", search.at, time.Second, func(events streaming.DataStream[search]) {
			events = events.Filter(func(s search) bool { return s.Query != fmt.Sprint("by ", without) })
			events.To("out", kafka.Sink[search]{Config: kafka.Config{Brokers: input.brokers}, Topic: output})
			user := features.NewView("user", streaming.KeyBy(events, func(s search) userQuery { return userQuery{User: s.User} }))
			features.Count(user, "n").Over(features.Lifetime)
		}))
	}
	store, err := features.OpenRedis(t.Context(), url)
	require.NoError(t, err)
	defer func() { require.NoError(t, store.Close()) }()
	counts := func() (string, error) {
		results, err := store.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "user", Keys: []features.Key{{1, ""}, {2, ""}}}}})
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%v %v %v", results[0].Rows[0].Values, results[0].Rows[1].Values, results[0].Rows[1].Statuses), nil
	}
	await := func(want string) {
		require.Eventually(t, func() bool { got, _ := counts(); return got == want }, patience, poll)
	}

	job := build(0).start(t, input.run(data, "--redis", url)...)
	input.send(event(1, "by 1"))
	await("[1] [0] [key not found]")
	prog.ok(t, "savepoint", "--data", data, "--to", path)
	input.send(event(1, "by 1"))
	input.send(event(2, "by 2"))
	const before, after = "[2] [1] [present]", "[2] [0] [key not found]"
	await(before)
	require.Zero(t, job.stop())

	require.Contains(t, build(2).fails(t, 1, input.run(data, "--redis", url, "--from", path)...), "--rollback")
	job = build(2).start(t, input.run(data, "--redis", url, "--from", path, "--rollback", "--parallelism", "3")...)
	for got, deadline := before, time.Now().Add(patience); got != after; {
		got, err = counts()
		require.NoError(t, err)
		require.Contains(t, []string{before, after}, got)
		require.True(t, time.Now().Before(deadline), "%s", &job.stderr)
	}
	input.send(event(1, "by 1"))
	await("[3] [0] [key not found]")
	require.Zero(t, job.stop())
	require.Len(t, testservers.Committed(t, input.brokers, output), 3+2)
}

func TestSIGTERMLeavesACheckpointOnS3(t *testing.T) {
	topic, data, location := newTopic(t), t.TempDir(), testservers.S3(t)+"/searches"
	process, log := startProgram(t, topic.run(data, "--checkpoints", location, "--checkpoint-interval", "1h")...)
	log.await(t, "msg=started")
	for count := 1; count <= 2; count++ {
		topic.send(event(1, "a"))
		awaitCount(t, count, "--data", data)
	}
	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.NoError(t, process.Wait(), "%s", log)

	awaitCount(t, 2, "--server", featureserve.start(t, "--data", data).addr(t))
	require.NoError(t, os.RemoveAll(filepath.Join(data, "checkpoints-cache")))
	awaitCount(t, 2, "--data", data)
	require.Contains(t, prog.ok(t, "inspect", location, "--verify", "--key", "1"), `"n_1h":2`)
}

func TestInspect(t *testing.T) {
	stateful := withJobs(NewJob("stateful", search.at, time.Second, func(events streaming.DataStream[search]) {
		byQuery := streaming.KeyBy(events, func(s search) string { return s.Query })
		features.Count(features.NewView("query", byQuery), "n").Over(features.Lifetime)
		streaming.Process(byQuery, "op", func(op *streaming.Op[string, string]) func(search) error {
			spent, timer := streaming.Value[float64](op, "spent"), op.Timer("hour", streaming.EventTime, func() error { return nil })
			return func(s search) error {
				spent.Set(spent.Get() + s.Cost)
				timer.Extend(s.TS.Add(time.Hour))
				return nil
			}
		})
	}))
	line := func(query string) string {
		return fmt.Sprintf(`{"user":1,"query":%q,"cost":1.5,"ts":"2026-01-01T10:00:00Z"}`, query)
	}
	data, path := t.TempDir(), t.TempDir()
	stateful.ok(t, "run", "--data", data, "--input", inputFile(t, line("a")))
	stateful.ok(t, "run", "--data", data, "--input", inputFile(t, line("ab"), line("a")))
	prog.ok(t, "savepoint", "--data", data, "--to", path)

	for _, where := range []string{data, filepath.Join(data, "checkpoints"), path} {
		text := prog.ok(t, "inspect", where, "--verify")
		require.Regexp(t, `(?s)^job +stateful\n.*format +1\nchecksums +all match\n.*tuesday.jsonl.*\nop/spent +2 .*\nquery +n +count +int64`, text)
		var found contents
		require.NoError(t, json.Unmarshal([]byte(prog.ok(t, "inspect", where, "--json")), &found))
		require.Len(t, found.Positions, 2)
		require.Equal(t, []listedView{{"query", []listedFeature{{"n", "count", "int64", found.Views[0].Features[0].Version}}}}, found.Views)

		var key struct {
			Spent  struct{ Value float64 } `json:"op/spent"`
			Timers []string                `json:"op/hour/timers"`
			Query  map[string]int
		}
		require.NoError(t, json.Unmarshal([]byte(prog.ok(t, "inspect", where, "--key", "a")), &key))
		require.Equal(t, []any{3.0, []string{"2026-01-01T11:00:00Z"}, map[string]int{"n": 2}}, []any{key.Spent.Value, key.Timers, key.Query})
		require.Equal(t, "{}\n", prog.ok(t, "inspect", where, "--key", "b"))
		require.Contains(t, prog.fails(t, 1, "inspect", where, "--key", "a", "--state", "spent"), "op/spent")
	}
	require.Equal(t, `{"query":{"n":1}}`+"\n", prog.ok(t, "inspect", data, "--checkpoint", "1", "--key", "a", "--state", "query"))
	require.Contains(t, prog.fails(t, 1, "inspect", data, "--checkpoint", "9"), "only [1 2]")
	require.Contains(t, prog.fails(t, 1, "inspect", t.TempDir()), "holds no checkpoint")

	for where, pattern := range map[string]string{data: "checkpoints/files/*", path: "*.rows"} {
		files, err := filepath.Glob(filepath.Join(where, pattern))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(files[0], []byte("spoilt"), 0o600))
		require.NoError(t, os.Remove(files[1]))
		report := prog.fails(t, 1, "inspect", where, "--verify")
		require.True(t, strings.Contains(report, files[0]+" is damaged") && strings.Contains(report, files[1]+" is missing"), report)
	}
}
