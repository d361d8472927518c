package integration

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

func TestRestartedRedisIsRefilled(t *testing.T) {
	t.Parallel()
	topic, data, store := newTopic(t, 2), t.TempDir(), testservers.NewRedisServer(t)
	events := traffic(random(t), 3000, 200)
	early := events[:2000]
	run := func() *process {
		return topic.run("--data", data, "--redis", store.URL, "--checkpoint-interval", "50ms")
	}
	topic.spread(early)
	job, server := run(), featureserve(t, "--redis", store.URL)
	server.await(early)
	old := store.Dump()

	// Without Redis, the job goes on counting and taking checkpoints.
	want := oracle(events, atEnd)
	store.Kill()
	stopWatching := server.watch(want, want.check)
	topic.spread(events[len(early):])
	topic.awaitCommitted()
	require.ErrorIs(t, server.serves(want), features.ErrUnavailable)

	// While the job stands still, nothing can hide the gap.
	job.freeze()
	store.Start(testservers.RedisDump{})
	eventually(t, func() error {
		if err := server.serves(want); !errors.Is(err, features.ErrUnavailable) || !strings.Contains(err.Error(), "not complete") {
			return fmt.Errorf("an empty Redis is not reported as incomplete: %w", err)
		}
		return nil
	})
	job.signal(syscall.SIGCONT)
	server.await(events)
	stopWatching()

	// Only the job can tell that a dump is old. No event comes to prompt it.
	restoreDump := func() {
		store.Kill()
		store.Start(old)
		server.await(early)
	}
	job.freeze()
	restoreDump()
	job.signal(syscall.SIGCONT)
	server.await(events)

	job.stop()
	restoreDump()
	job = run()
	server.await(events)
	job.stop()
}

func TestFlushedRedisIsRefilled(t *testing.T) {
	t.Parallel()
	r, topic, url := random(t), newTopic(t, 2), testservers.Redis(t)
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	flush := func() { require.NoError(t, client.FlushAll(t.Context()).Err()) }

	// So many keys that a refill takes several writes.
	events := traffic(r, 10_000, 2000)
	early, later := events[:9000], events[9000:]
	topic.spread(early)
	job := topic.run("--data", t.TempDir(), "--redis", url)
	server := featureserve(t, "--redis", url)
	server.await(early)

	want := oracle(early, atEnd)
	stopWatching := server.watch(want, want.check)

	// While the job stands still, nothing can hide the gap.
	job.freeze()
	flush()
	require.ErrorIs(t, server.serves(want), features.ErrUnavailable)
	job.signal(syscall.SIGCONT)
	server.await(early)

	for range 3 {
		flush()
		// The second flush comes once the refill has begun.
		eventually(t, func() error { return client.RandomKey(t.Context()).Err() })
		pause(r, 10*time.Millisecond)
		flush()
		server.await(early)
	}
	stopWatching()

	flush()
	topic.spread(later)
	server.await(events)
	job.stop()
}
