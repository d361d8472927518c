package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// They share no prefix, which Pebble would store only once.
const gone, stays = "forget-me-please", "keep-this-one"

func (s search) query() string { return s.Query }

func remember[K any](op *streaming.Op[K, search]) func(search) error {
	seen := streaming.List[string](op, "seen")
	timers := op.Timers("later", streaming.EventTime, func(time.Time) error { return nil })
	return func(s search) error {
		seen.Add(slices.Repeat([]string{s.Query}, 600)...) // several pages
		timers.Add(s.TS.Add(time.Hour))
		return nil
	}
}

var erasable = withJobs(NewJob("searches", search.at, time.Second, func(events streaming.DataStream[search]) {
	features.Count(features.NewView("query", streaming.KeyBy(events, search.query), "query"), "n").Over(features.Lifetime)
	pairs := streaming.KeyBy(events, func(s search) userQuery { return userQuery{s.User, s.Query} })
	features.Count(features.NewView("pair", pairs), "n").Over(features.Lifetime)
	users := streaming.KeyBy(events, func(s search) schemas.Optional[uint64] { return s.User })
	features.Count(features.NewView("user", users, "user"), "n").Over(features.Lifetime)

	hours := window.Sessions(streaming.KeyBy(events, search.query), time.Hour).Trigger(window.Every[search](streaming.EventTime, time.Hour))
	window.Aggregate(hours, "sessions", agg.Count[search]())
	streaming.Process(streaming.KeyBy(events, func(s search) string { return s.Query }).Named("query"), "named", remember[string])
	streaming.KeyBy(events, func(s search) string { return fmt.Sprint(s.User) }).Deduplicate("nameless", time.Hour)
}))

// featureless has no job's code.
var featureless = withJobs()

// newestHolds reports whether text is in any file or note of the newest checkpoint.
func newestHolds(t *testing.T, data, text string) bool {
	storage, err := checkpoint.Open(t.Context(), vfs.Default, data, "")
	require.NoError(t, err)
	m, err := storage.Newest()
	require.NoError(t, err)
	tombstones, err := os.ReadFile(filepath.Join(storage.Location(), "erased"))
	require.True(t, err == nil || os.IsNotExist(err))
	all := [][]byte{tombstones}
	for _, file := range m.Files {
		content, err := os.ReadFile(filepath.Join(storage.Location(), "files", file.Hash))
		require.NoError(t, err)
		all = append(all, content)
	}
	for _, content := range m.SmallFiles {
		all = append(all, content)
	}
	for _, parts := range m.Notes {
		for _, part := range parts {
			var note struct {
				Records [][]byte
				Keys    []byte
			}
			if json.Valid(part) {
				require.NoError(t, json.Unmarshal(part, &note))
			}
			all = append(append(all, note.Records...), note.Keys, part)
		}
	}
	return bytes.Contains(bytes.Join(all, nil), []byte(text))
}

// redisRows lists the keys in Redis that have some text.
func redisRows(t *testing.T, url, text string) []string {
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	defer func() { require.NoError(t, client.Close()) }()
	keys, err := client.Keys(t.Context(), "*"+text+"*").Result()
	require.NoError(t, err)
	slices.Sort(keys)
	return keys
}

func awaitQueries(t *testing.T, query string, n int, store ...string) {
	t.Helper()
	require.Eventually(t, func() bool {
		c := erasable.start(t, append([]string{"get", "--view", "query", query}, store...)...)
		return c.wait() == 0 && strings.Contains(c.stdout.String(), fmt.Sprintf(`"n":%d`, n))
	}, patience, poll)
}

func TestEraseFromARunningJob(t *testing.T) {
	topic, url, data, before, sampleDir := newTopic(t), testservers.Redis(t), t.TempDir(), t.TempDir(), t.TempDir()
	run := topic.run(data, "--redis", url, "--checkpoint-interval", "1h", "--restarts", "0")
	job := erasable.start(t, append(run, "--sample-dir", sampleDir, "--sample-rate", "1")...)
	topic.send(event(1, gone))
	topic.send(event(2, gone))
	topic.send(event(1, stays))
	awaitQueries(t, gone, 2, "--data", data)
	awaitQueries(t, stays, 1, "--data", data)
	sampled := func() (keys []any) {
		for s, err := range samples.Read(sampleDir) {
			require.NoError(t, err)
			keys = append(keys, s.Key[0].Value)
		}
		return keys
	}
	require.Eventually(t, func() bool {
		return len(redisRows(t, url, gone)) == 3 && len(redisRows(t, url, stays)) == 2 && slices.Contains(sampled(), any(stays))
	}, patience, poll)
	awaitQueries(t, stays, 1, "--redis", url)
	kept := redisRows(t, url, stays)
	prog.ok(t, "savepoint", "--data", data, "--to", before)
	require.True(t, newestHolds(t, data, gone))

	require.Contains(t, prog.fails(t, 1, "erase", "--data", data, "--entity", "querry", gone), `["query" "user"]`)
	require.Contains(t, prog.fails(t, 1, "erase", "--data", data, "--entity", "user", "me"), "whole number")
	require.Contains(t, prog.fails(t, 1, "erase", "--data", data, "--view", "pair", gone), "composite key")
	store, err := features.OpenRedis(t.Context(), url)
	require.NoError(t, err)
	defer func() { require.NoError(t, store.Close()) }()
	erase := prog.start(t, "erase", "--server", job.addr(t), "--view", "query", gone)
	for deadline := time.Now().Add(patience); erase.stdout.String() == ""; {
		results, err := store.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "query", Keys: []features.Key{{stays}}}}})
		require.NoError(t, err)
		require.EqualValues(t, 1, results[0].Rows[0].Values[0])
		require.True(t, time.Now().Before(deadline), "%s", &erase.stderr)
	}
	require.Zero(t, erase.wait())
	report := erase.stdout.String()
	require.Contains(t, report, "in named, sessions, view pair, view query\n")
	require.Contains(t, report, "other columns: view user\n")
	require.Contains(t, report, "Keyed.Named): nameless\n")
	require.False(t, newestHolds(t, data, gone))
	require.True(t, newestHolds(t, data, stays))
	require.Empty(t, redisRows(t, url, gone))
	require.NotContains(t, sampled(), gone)
	require.Contains(t, sampled(), stays)

	topic.send(event(1, gone))
	topic.send(event(1, stays))
	awaitQueries(t, stays, 2, "--redis", url)
	require.Zero(t, job.stop())
	require.Contains(t, job.stdout.String(), "erased keys skipped: 4\n")
	require.Equal(t, kept, redisRows(t, url, stays), "the generation is the same")
	require.Empty(t, redisRows(t, url, gone))
	require.False(t, newestHolds(t, data, gone))

	job = erasable.start(t, append(run, "--from", before, "--rollback")...)
	job.stderr.await(t, "msg=started")
	topic.send(event(1, stays))
	awaitQueries(t, stays, 3, "--redis", url)
	require.Zero(t, job.stop())
	require.Empty(t, redisRows(t, url, gone))
	require.False(t, newestHolds(t, data, gone))
}

func TestEraseFromAStoppedJob(t *testing.T) {
	url, data, before, after := testservers.Redis(t), t.TempDir(), t.TempDir(), t.TempDir()
	run := func(data string, flags ...string) string {
		return erasable.ok(t, append([]string{"run", "--data", data, "--input", inputFile(t, event(1, gone), event(1, stays), event(77, "other"))}, flags...)...)
	}
	require.Contains(t, prog.fails(t, 1, "erase", "--data", data, "--entity", "query", gone), "no checkpoint")
	run(data, "--redis", url)
	prog.ok(t, "savepoint", "--data", data, "--to", before)
	state, kept := prog.ok(t, "inspect", data, "--key", stays), redisRows(t, url, stays)
	for _, table := range []string{"named/seen/pages", "named/later", "sessions/"} {
		require.Contains(t, prog.ok(t, "inspect", data, "--key", gone), table)
	}

	require.Contains(t, featureless.ok(t, "erase", "--data", data, "--entity", "query", gone), "Redis keeps its rows")
	require.False(t, newestHolds(t, data, gone))
	require.Equal(t, "{}\n", prog.ok(t, "inspect", data, "--key", gone))
	require.Equal(t, state, prog.ok(t, "inspect", data, "--key", stays))
	require.Len(t, redisRows(t, url, gone), 2)
	require.Contains(t, run(data, "--redis", url, "--from", before), "erased keys skipped: 4\n")
	require.Empty(t, redisRows(t, url, gone))
	require.Equal(t, kept, redisRows(t, url, stays), "the generation is the same")

	require.Len(t, redisRows(t, url, "other"), 2)
	require.Contains(t, featureless.ok(t, "erase", "--data", data, "--redis", url, "--view", "user", "77.0"), "2 rows of state, in view pair, view user\n")
	require.Len(t, redisRows(t, url, "other"), 1)

	// Damage sends the job back to a checkpoint from before an erasure.
	featureless.ok(t, "erase", "--data", data, "--entity", "query", "other")
	manifests, err := filepath.Glob(filepath.Join(data, "checkpoints", "*.manifest"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(slices.Max(manifests), 10))
	run(data)
	require.Equal(t, "{}\n", prog.ok(t, "inspect", data, "--key", "other"))
	awaitQueries(t, stays, 3, "--data", data)

	// In a new directory, only a later savepoint knows.
	prog.ok(t, "savepoint", "--data", data, "--to", after)
	for path, holds := range map[string]bool{before: true, after: false} {
		fresh := t.TempDir()
		run(fresh, "--from", path)
		require.Equal(t, holds, newestHolds(t, fresh, gone))
	}
}

func TestEraseHoldsThroughAFill(t *testing.T) {
	data, history := t.TempDir(), inputFile(t, event(1, gone), event(1, stays))
	build := func(names ...string) entry {
		return withJobs(NewJob("searches", search.at, time.Second, func(events streaming.DataStream[search]) {
			view := features.NewView("query", streaming.KeyBy(events, search.query).Named("query"))
			for _, name := range names {
				features.Count(view, name).Over(features.Lifetime)
			}
		}))
	}
	build("first").ok(t, "run", "--data", data, "--input", history)
	prog.ok(t, "erase", "--data", data, "--entity", "query", gone)
	build("first", "n").ok(t, "run", "--data", data, "--input", history, "--fill", history)
	awaitQueries(t, stays, 1, "--data", data)
	require.False(t, newestHolds(t, data, gone))
}
