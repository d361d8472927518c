package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/bench/workload"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

const day = 24 * time.Hour

// end follows every event. At a fixed time no event leaves a window, so counts only grow.
var end = time.Now().Truncate(time.Hour)

// traffic returns the events of nine days, ever denser so that the shortest window has
// its share. Many share a time, most are a little out of order, and a few by up to a day.
func traffic(r *rand.Rand, count int, users int64) []workload.Event {
	behaviors := []string{"pv", "pv", "pv", "cart", "fav", "buy"}
	events := make([]workload.Event, count)
	for i := range events {
		age := time.Duration(math.Pow(1-float64(i)/float64(count), 4) * float64(9*day))
		delay := 5 * time.Second
		if r.IntN(50) == 0 {
			delay = day
		}
		age += time.Second + time.Duration(r.Int64N(int64(delay)))
		events[i] = workload.Event{
			User:     r.Int64N(1 + r.Int64N(users)),
			Item:     r.Int64N(1 + r.Int64N(users/4)),
			Behavior: behaviors[r.IntN(len(behaviors))],
			Price:    float64(r.IntN(20_000)) / 100,
			TS:       end.Add(-age).Unix() * 1000,
		}
	}
	return events
}

func encode(t *testing.T, event workload.Event) []byte {
	text, err := json.Marshal(event)
	require.NoError(t, err)
	return text
}

// A topic remembers what was written to it.
type topic struct {
	t       *testing.T
	brokers []string
	name    string
	client  *kgo.Client
	ends    []int64 // by partition
}

func newTopic(t *testing.T, partitions int) *topic {
	return newTopicOn(t, testservers.Kafka(t), partitions)
}

func newTopicOn(t *testing.T, brokers []string, partitions int) *topic {
	client := testservers.KafkaClient(t, brokers, kgo.UnknownTopicRetries(-1)) // A restarting broker may not know it yet.
	return &topic{t, brokers, testservers.Topic(t, brokers, partitions), client, make([]int64, partitions)}
}

// run starts the shop job on the topic, with a group of the same name.
func (k *topic) run(args ...string) *process {
	k.t.Helper()
	return start(k.t, "featurepipe", slices.Concat([]string{
		"run", "--job", "shop", "--kafka", k.brokers[0], "--topic", k.name, "--group", k.name, "--grpc", "127.0.0.1:0",
	}, args)...)
}

func (k *topic) addPartition() {
	testservers.AddPartitions(k.t, k.brokers, k.name, 1)
	k.ends = append(k.ends, 0)
	k.client = testservers.KafkaClient(k.t, k.brokers) // The old one would refuse the new partition for a while.
}

// write appends values to a partition, and returns the offset of the first.
func (k *topic) write(partition int, values ...[]byte) int64 {
	k.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: k.name, Partition: int32(partition), Value: value}
	}
	require.NoError(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
	k.ends[partition] += int64(len(values))
	return records[0].Offset
}

func (k *topic) send(partition int, events []workload.Event) {
	k.t.Helper()
	values := make([][]byte, len(events))
	for i, event := range events {
		values[i] = encode(k.t, event)
	}
	k.write(partition, values...)
}

// spread sends events to the partitions in turn, a few at a time.
func (k *topic) spread(events []workload.Event) {
	k.t.Helper()
	turn := 0
	for batch := range slices.Chunk(events, 50) {
		k.send(turn%len(k.ends), batch)
		turn++
	}
}

// awaitCommitted waits until the group has no lag, which takes a checkpoint.
func (k *topic) awaitCommitted() {
	k.t.Helper()
	want, wanted := map[int32]int64{}, kmsg.OffsetFetchRequestTopic{Topic: k.name}
	for partition, offset := range k.ends {
		want[int32(partition)], wanted.Partitions = offset, append(wanted.Partitions, int32(partition))
	}
	eventually(k.t, func() error {
		request := kmsg.NewPtrOffsetFetchRequest()
		request.Group, request.Topics = k.name, []kmsg.OffsetFetchRequestTopic{wanted}
		response, err := request.RequestWith(k.t.Context(), k.client)
		if err != nil {
			return err
		}
		got := map[int32]int64{}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				got[partition.Partition] = partition.Offset
			}
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the group's offsets are %v, and the topic ends at %v", got, want)
		}
		return nil
	})
}
