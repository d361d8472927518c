package testservers_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

func TestEachRedisIsEmptyAndNeverEvicts(t *testing.T) {
	for range 2 {
		options, err := redis.ParseURL(testservers.Redis(t))
		require.NoError(t, err)
		client := redis.NewClient(options)
		require.Equal(t, int64(1), client.Incr(t.Context(), "n").Val())
		require.Contains(t, client.Info(t.Context(), "memory").Val(), "maxmemory_policy:noeviction\r\n")
		require.NoError(t, client.Close())
	}
}

func TestProduceReachesAnAddedPartition(t *testing.T) {
	brokers := testservers.Kafka(t)
	topic := testservers.Topic(t, brokers, 2)
	testservers.AddPartitions(t, brokers, topic, 1)
	testservers.Produce(t, brokers, topic, 2, []byte("hello"))

	records := testservers.KafkaClient(t, brokers, kgo.ConsumeTopics(topic)).PollFetches(t.Context()).Records()
	require.Len(t, records, 1)
	require.Equal(t, int32(2), records[0].Partition)
	require.Equal(t, "hello", string(records[0].Value))
}
