package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

func TestBrokerRestartUnderLoad(t *testing.T) {
	t.Parallel()
	broker, redis := testservers.NewBroker(t), testservers.Redis(t)
	topic := newTopicOn(t, []string{broker.Address}, 3)
	job := topic.run("--data", t.TempDir(), "--redis", redis, "--checkpoint-interval", "200ms")
	load, server := newLoad(random(t), topic), featureserve(t, "--redis", redis)
	stopWatching := server.watch(load.keys, noCountFalls())

	load.during(func() {
		load.awaitProgress(server)
		broker.Kill()
		_, _, err := server.lookup(load.keys, end)
		require.NoError(t, err, "lookups need no broker")
		broker.Start()
		load.awaitProgress(server)
	})
	topic.awaitCommitted()
	server.await(load.sent)
	require.Positive(t, stopWatching())
	job.stop()
}
