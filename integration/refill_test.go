package integration

import (
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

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
	job.signal(syscall.SIGSTOP)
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
