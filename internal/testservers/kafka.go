package testservers

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patience is how long a server may take on a loaded machine.
const patience = time.Minute

// Kafka returns the brokers of a cluster. A real one is shared by all tests, so
// take topics from [Topic] and derive group names from them.
func Kafka(t testing.TB) []string {
	t.Helper()
	if Real() {
		return strings.Split(setting(t, envKafka), ",")
	}
	return FakeKafka(t).ListenAddrs()
}

// FakeKafka returns a fake cluster of three brokers even when [Real], for tests
// that inject faults.
func FakeKafka(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(options...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// KafkaClient returns a client that produces to the partition that each record
// names. It is not the product's client, so each checks the other.
func KafkaClient(t testing.TB, brokers []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}, options...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Topic creates a topic with a new name.
func Topic(t testing.TB, brokers []string, partitions int) string {
	t.Helper()
	client := KafkaClient(t, brokers)
	defer client.Close()
	name := newTopicName()
	CreateTopic(t, client, name, partitions, nil)
	return name
}

func newTopicName() string { return "test-" + strings.ToLower(rand.Text()[:12]) }

// CreateTopic creates a topic with the given settings, and waits until it works.
func CreateTopic(t testing.TB, client *kgo.Client, name string, partitions int, settings map[string]string) {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: 1}
	for key, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	awaitEnds(t, client, name, partitions)
}

// AddPartitions gives a topic n more partitions, and waits until they work.
func AddPartitions(t testing.TB, brokers []string, topic string, n int) {
	t.Helper()
	client := KafkaClient(t, brokers)
	defer client.Close()
	total := partitionCount(t, client, topic) + n

	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: int32(total)}}
	response, err := request.RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	awaitEnds(t, client, topic, total)
}

func partitionCount(t testing.TB, client *kgo.Client, topic string) int {
	t.Helper()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(t.Context(), client)
	require.NoError(t, err)
	return len(response.Topics[0].Partitions)
}

// awaitEnds returns where the partitions end. It waits for their leaders, because a
// real broker accepts a topic before it serves it.
func awaitEnds(t testing.TB, client *kgo.Client, topic string, partitions int) []int64 {
	t.Helper()
	ends := make([]int64, partitions)
	wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for id := range int32(partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = id, -1
		wanted.Partitions = append(wanted.Partitions, partition)
	}
	eventually(t, func() error {
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = append(request.Topics, wanted)
		response, err := request.RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				err = errors.Join(err, kerr.ErrorForCode(partition.ErrorCode))
				ends[partition.Partition] = partition.Offset
			}
		}
		return err
	})
	return ends
}

// Produce appends values to a partition, in order. A nil value is a tombstone.
func Produce(t testing.TB, brokers []string, topic string, partition int, values ...[]byte) {
	t.Helper()
	client := KafkaClient(t, brokers)
	defer client.Close()
	produce(t, client, topic, partition, values)
}

func produce(t testing.TB, client *kgo.Client, topic string, partition int, values [][]byte) {
	t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: value}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, client.ProduceSync(ctx, records...).FirstErr())
}

func eventually(t testing.TB, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Committed returns what a consumer of committed records sees in a topic, by
// partition. It waits for open transactions to end, and fails if they do not.
func Committed(t testing.TB, brokers []string, topic string) (records []*kgo.Record) {
	t.Helper()
	client := KafkaClient(t, brokers, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	ends := awaitEnds(t, client, topic, partitionCount(t, client, topic))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for slices.Max(ends) > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "waiting for the offsets %v", ends)
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= ends[record.Partition] {
				ends[record.Partition] = 0
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	return records
}
