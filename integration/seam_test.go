package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

func TestFromAnArchiveToKafka(t *testing.T) {
	t.Parallel()
	const rounds, perRound = 4, 1000
	r, topic, archive, first := random(t), newTopic(t, 3), t.TempDir(), t.TempDir()
	events := traffic(r, (rounds+1)*perRound, 100)
	past := events[:rounds*perRound]

	for round := range rounds {
		from, to := round*perRound, (round+1)*perRound
		job := topic.run("--data", first, "--archive", archive, "--checkpoint-interval", []string{"10ms", "1h"}[round%2])
		topic.spread(events[from : from+perRound/2])
		topic.spoil(r, events[from])
		dial(job).await(events[:from+perRound/2])
		topic.spread(events[from+perRound/2 : to])
		pause(r, 10*time.Millisecond)
		job.kill()
	}
	job := topic.run("--data", first, "--archive", archive)
	dial(job).await(past)
	job.stop()

	// Each round had one event from the future, which is archived and set aside again.
	data, redis := t.TempDir(), testservers.Redis(t)
	summary := featurepipe(t, "run", "--job", "shop", "--data", data, "--input", archive, "--redis", redis)
	require.Contains(t, summary, "read 4,004 events")
	require.Contains(t, summary, "dead letters: 4 future")
	require.NotContains(t, summary, "already counted")
	server := featureserve(t, "--redis", redis)
	server.await(past)

	// The events arrived after their end, so nothing was known then.
	spine, output := filepath.Join(t.TempDir(), "spine.csv"), filepath.Join(t.TempDir(), "training.csv")
	require.NoError(t, os.WriteFile(spine, fmt.Appendf(nil, "user_id,ts\n0,%d\n0,%d\n", end.UnixMilli(), end.Add(3*time.Hour).UnixMilli()), 0o600))
	featurepipe(t, "backfill", "--job", "shop", "--input", archive, "--arrival", "_arrival", "--features", "user__buys_7d", "--spine", spine, "--output", output)
	training, err := os.ReadFile(output)
	require.NoError(t, err)
	later := oracle(past, func(key) time.Time { return end.Add(3 * time.Hour) })
	require.Regexp(t, fmt.Sprintf(`^.*\n.*,0\n.*,%v\n$`, later[key{"user", 0}]["buys_7d"]), string(training))

	topic.addPartition()
	topic.spread(events[len(past):])
	job = topic.run("--data", data, "--redis", redis, "--start", "latest")
	server.await(events)
	require.Contains(t, job.stop(), "read 1,000 events")
}

func TestFromAnExportToKafka(t *testing.T) {
	t.Parallel()
	r, topic, data, redis := random(t), newTopic(t, 3), t.TempDir(), testservers.Redis(t)
	events := traffic(r, 5000, 100)
	past := events[:4000]

	export, text := filepath.Join(t.TempDir(), "export.csv"), []byte("ts,price,behavior,item_id,user_id\n")
	for _, i := range r.Perm(len(past)) {
		e := past[i]
		text = fmt.Appendf(text, "%s,%.2f,%s,%d,%d\n", time.UnixMilli(e.TS).In(time.FixedZone("", 7200)).Format(time.RFC3339), e.Price, e.Behavior, e.Item, e.User)
	}
	require.NoError(t, os.WriteFile(export, text, 0o600))
	featurepipe(t, "run", "--job", "shop", "--data", data, "--input", export, "--redis", redis)
	server := featureserve(t, "--redis", redis)
	server.await(past)

	// This run dies in the overlap. With no new event yet, lookups are for now all the same.
	topic.spread(events[1000:2500])
	job := topic.run("--data", data, "--redis", redis, "--checkpoint-interval", "10ms")
	topic.awaitCommitted()
	for _, store := range []reader{server, dial(job)} {
		eventually(t, func() error {
			before := time.Now().Truncate(time.Millisecond)
			_, times, err := store.lookup(oracle(past[:1], atEnd), time.Time{})
			if at := times[key{"user", past[0].User}]; err == nil && at.Before(before) {
				return fmt.Errorf("a lookup that names no time is for %v", at)
			}
			return err
		})
	}
	job.kill()

	topic.spread(events[2500:])
	job = topic.run("--data", data, "--redis", redis)
	server.await(events)
	dial(job).await(events)
	require.Contains(t, job.stop(), "skipped as already counted: 1,500")
	require.Contains(t, job.log(), "passed the end of the history")
}
