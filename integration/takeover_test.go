package integration

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

func TestAPausedProcessWakesAfterItsSuccessor(t *testing.T) {
	r, topic, checkpoints, redis := random(t), newTopic(t, 3), testservers.S3(t), testservers.Redis(t)
	run := func(checkpointInterval string) *process { // as on another machine
		return topic.run("--data", t.TempDir(), "--checkpoints", checkpoints, "--redis", redis, "--checkpoint-interval", checkpointInterval)
	}
	job := run("10ms")
	load, server := newLoad(r, topic), featureserve(t, "--redis", redis)
	stopWatching := server.watch(load.keys, noCountFalls())

	// The first to be paused is busy with checkpoints. The second takes none, so only Redis can stop it.
	for _, successorsInterval := range []string{"1h", "50ms"} {
		old := job
		load.during(func() {
			load.awaitProgress(server)
			pause(r, 200*time.Millisecond)
			old.freeze()
			job = run(successorsInterval)
			job.address()
			load.awaitProgress(dial(job))
		})
		server.await(load.sent)

		// The old process has older values of most keys, and a backlog to publish.
		want := oracle(load.sent, atEnd)
		stopComparing := server.watch(want, want.check)
		old.signal(syscall.SIGCONT)
		require.Equal(t, 1, old.wait())
		require.Regexp(t, "a newer process .*, so this one stops", old.log())
		require.NoError(t, server.serves(want))
		stopComparing()
	}

	// The successor goes on, and its checkpoints are whole.
	load.during(func() { load.awaitProgress(server) })
	topic.awaitCommitted()
	job.stop()
	featurepipe(t, "inspect", "--verify", checkpoints)
	job = run("1h")
	dial(job).await(load.sent)
	server.await(load.sent)
	require.Contains(t, job.stop(), "read 0 events")
	require.Positive(t, stopWatching())
}
