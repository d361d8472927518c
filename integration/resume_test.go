package integration

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/bench/workload"
)

func TestStartAtLatestAppliesOnlyOnce(t *testing.T) {
	t.Parallel()
	topic, data := newTopic(t, 2), t.TempDir()
	events := traffic(random(t), 2000, 40)[1000:]
	run := func() *process { return topic.run("--data", data, "--start", "latest") }

	topic.send(0, events[:200])
	job := run()
	topic.awaitCommitted() // The job has chosen where to start.
	topic.send(0, events[200:400])
	dial(job).await(events[200:400])
	require.Contains(t, job.stop(), "read 200 events")

	topic.addPartition()
	topic.send(0, events[400:600])
	topic.send(1, events[600:800]) // It was empty.
	topic.send(2, events[800:])
	job = run()
	dial(job).await(events[200:])
	require.Contains(t, job.stop(), "read 600 events")
	topic.awaitCommitted()

	want := oracle(events[200:], atEnd)
	require.NoError(t, want.check(get(t, want, "--data", data, "--at", fmt.Sprint(end.UnixMilli()))))
}

func TestSecondProcessIsRefused(t *testing.T) {
	t.Parallel()
	topic, data := newTopic(t, 1), t.TempDir()
	events := traffic(random(t), 1000, 40)
	topic.spread(events[:500])
	first := topic.run("--data", data)
	server := dial(first)
	server.await(events[:500])

	second := topic.run("--data", data)
	require.Equal(t, 1, second.wait())
	require.Contains(t, second.log(), data)
	require.Contains(t, second.log(), "in use by another job")

	// The first keeps its state, and the socket on which get finds it.
	topic.spread(events[500:])
	server.await(events)
	want := oracle(events, atEnd)
	require.NoError(t, want.check(get(t, want, "--data", data, "--at", fmt.Sprint(end.UnixMilli()))))
	require.Contains(t, first.stop(), "read 1,000 events")
}

func TestRunningAgainOnFilesReadsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	data, input := t.TempDir(), t.TempDir()
	events := traffic(random(t), 900, 40)
	written := 0
	for _, step := range []struct {
		file  string
		count int
	}{{"a.jsonl", 400}, {"a.jsonl", 0}, {"a.jsonl", 200}, {"b.jsonl", 300}, {"b.jsonl", 0}} {
		file, err := os.OpenFile(filepath.Join(input, step.file), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		require.NoError(t, err)
		for _, event := range events[written : written+step.count] {
			_, err := file.Write(append(encode(t, event), '\n'))
			require.NoError(t, err)
		}
		require.NoError(t, file.Close())
		written += step.count

		summary := featurepipe(t, "run", "--job", "shop", "--mode", "stream", "--data", data, "--input", input)
		require.Contains(t, summary, fmt.Sprintf("read %d events", step.count))

		// For finished files, now is just after their last event.
		newest := slices.MaxFunc(events[:written], func(a, b workload.Event) int { return cmp.Compare(a.TS, b.TS) })
		want := oracle(events[:written], func(key) time.Time { return time.UnixMilli(newest.TS + 1) })
		require.NoError(t, want.check(get(t, want, "--data", data)))
	}
}
