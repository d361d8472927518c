package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// These tests inject faults or watch requests, so they always use the fake cluster.

func TestLeaderChanges(t *testing.T) {
	cluster := testservers.FakeKafka(t)
	tp := newTopicOn(t, cluster.ListenAddrs(), 4)
	_, cursors := tp.open(nil)
	for round := range 4 {
		for partition, c := range cursors {
			require.NoError(t, cluster.MoveTopicPartition(tp.name, int32(partition), int32(round+partition)%3))
			tp.write(partition, 10*round, 10*round+10)
			require.Equal(t, numbers(10*round, 10*round+10), c.until(int64(10*round+10)))
		}
	}
}

func TestReadingOutlastsAStoppedCluster(t *testing.T) {
	data := kfake.DataDir(t.TempDir())
	cluster := testservers.FakeKafka(t, kfake.NumBrokers(1), data)
	tp := newTopicOn(t, cluster.ListenAddrs(), 1)
	tp.write(0, 0, 3)
	_, cursors := tp.open(nil)
	require.Equal(t, numbers(0, 3), cursors[0].until(3))

	tp.client.Close()
	cluster.Close()
	listener, err := net.Listen("tcp", tp.Brokers[0])
	require.NoError(t, err)
	for range 5 { // attempts that find the broker still down
		socket, err := listener.Accept()
		require.NoError(t, err)
		require.NoError(t, socket.Close())
	}
	testservers.FakeKafka(t, kfake.NumBrokers(1), data, kfake.ListenFn(func(_, _ string) (net.Listener, error) { return listener, nil }))
	tp.write(0, 3, 6)
	require.Equal(t, numbers(3, 6), cursors[0].until(6))
}

func TestATroubledPartitionSparesTheOthers(t *testing.T) {
	cluster := testservers.FakeKafka(t, kfake.NumBrokers(1))
	tp := newTopicOn(t, cluster.ListenAddrs(), 2)
	fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: tp.name, Partitions: []int32{0}, Err: kerr.OffsetOutOfRange, Count: -1})
	_, cursors := tp.open(nil)
	require.NoError(t, cursors[0].step()) // to make room, without which it is not fetched again
	require.NoError(t, fault.Wait(patient(t), 3))
	tp.write(0, 0, 3)
	tp.write(1, 0, 3)
	require.Equal(t, numbers(0, 3), cursors[1].until(3))
	fault.Remove()
	require.Equal(t, numbers(0, 3), cursors[0].until(3))
}

func TestAForbiddenTopicFailsTheRead(t *testing.T) {
	cluster := testservers.FakeKafka(t)
	tp := newTopicOn(t, cluster.ListenAddrs(), 1)
	_, cursors := tp.open(nil)
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	_, err := cursors[0].rest()
	require.ErrorContains(t, err, tp.split(0))
	require.ErrorContains(t, err, "not authorized")
}

// hidePartition leaves a partition out of the next answers about metadata.
func hidePartition(cluster *kfake.Cluster, tp *topic, hidden int32, answers int) (done <-chan struct{}) {
	ask := kmsg.NewPtrMetadataRequest()
	ask.Topics = []kmsg.MetadataRequestTopic{{Topic: &tp.name}}
	metadata, err := ask.RequestWith(patient(tp.t), tp.client)
	require.NoError(tp.t, err)
	topic := &metadata.Topics[0]
	topic.Partitions = slices.DeleteFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == hidden })
	finished := make(chan struct{})
	cluster.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if answers--; answers > 0 {
			cluster.KeepControl()
		} else {
			cluster.DropControl()
			close(finished)
		}
		response := *metadata
		response.Version = request.GetVersion()
		return &response, nil, true
	})
	return finished
}

func TestAPartitionLeftOutOfMetadataKeepsItsOffset(t *testing.T) {
	for hidden := range int32(2) {
		t.Run(strconv.Itoa(int(hidden)), func(t *testing.T) {
			cluster := testservers.FakeKafka(t)
			tp := newTopicOn(t, cluster.ListenAddrs(), 2)
			tp.DiscoveryInterval = 5 * time.Millisecond
			tp.write(int(hidden), 0, 5)

			hidePartition(cluster, tp, hidden, 3)
			_, cursors := tp.open(positions{tp.split(0): {Offset: int64(3 - 3*hidden)}, tp.split(1): {Offset: int64(3 * hidden)}})
			require.Equal(t, numbers(3, 5), cursors[hidden].until(5))

			done := hidePartition(cluster, tp, hidden, 5)
			require.NoError(t, cluster.MoveTopicPartition(tp.name, hidden, (cluster.LeaderFor(tp.name, hidden)+1)%3))
			<-done
			tp.write(int(hidden), 5, 7)
			require.Equal(t, numbers(5, 7), cursors[hidden].until(7))
		})
	}
}

// The long poll is never answered here, so waiting for it would hang.
func TestAPartitionThatGainsRoomDoesNotWaitForThePoll(t *testing.T) {
	cluster := testservers.FakeKafka(t, kfake.NumBrokers(1), kfake.SleepOutOfOrder())
	tp := newTopicOn(t, cluster.ListenAddrs(), 2)
	written := tp.flood("")
	var polls atomic.Int32
	polling := make(chan struct{})
	cluster.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.FetchRequest).MaxWaitMillis < 100 {
			return nil, nil, false
		}
		cluster.KeepControl()
		if polls.Add(1) == 1 {
			close(polling)
		}
		cluster.SleepControl(func() { <-t.Context().Done() })
		return nil, errors.New("the test is over"), true
	})
	_, cursors := tp.open(nil)
	<-polling

	require.Len(t, cursors[0].until(int64(written)), written)
	tp.write(1, 0, 1)
	require.Equal(t, []int{0}, cursors[1].until(1))
	require.Equal(t, int32(1), polls.Load())
}

func TestATopicRecreatedBehindAStalledReaderIsRefused(t *testing.T) {
	cluster := testservers.FakeKafka(t, kfake.NumBrokers(1))
	tp := newTopicOn(t, cluster.ListenAddrs(), 1)
	tp.DiscoveryInterval = time.Hour
	tp.flood("old")
	fetches := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
	_, cursors := tp.open(nil)
	require.NoError(t, fetches.Wait(patient(t), 2)) // the queue is full, so no fetch sees the topic go
	tp.recreate(1)
	tp.flood("new")

	records, err := cursors[0].rest()
	require.ErrorContains(t, err, "deleted and created again")
	require.True(t, connector.IsPermanent(err))
	for _, record := range records {
		require.Equal(t, "old", record.Value.Text)
	}
}

// hang leaves the requests of one kind unanswered, until the function that it returns is called.
func hang(t *testing.T, cluster *kfake.Cluster, kind kmsg.Key, arrived func()) (release func()) {
	hanging, release := context.WithCancel(t.Context())
	cluster.ControlKey(kind.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if hanging.Err() == nil {
			arrived()
			cluster.SleepControl(func() { <-hanging.Done() })
		}
		return nil, nil, false
	})
	return release
}

func TestAPartitionThatCannotBeFetchedIsNotCaughtUp(t *testing.T) {
	for name, disturb := range map[string]func(*testing.T, *kfake.Cluster) (mend func()){
		"an error": func(_ *testing.T, cluster *kfake.Cluster) func() {
			return cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.NotLeaderForPartition, Count: -1}).Remove
		},
		"a broken connection": func(_ *testing.T, cluster *kfake.Cluster) func() {
			var mended atomic.Bool
			cluster.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				return nil, errors.New("hang up"), !mended.Load()
			})
			return func() { mended.Store(true) }
		},
		"silence": func(t *testing.T, cluster *kfake.Cluster) func() { return hang(t, cluster, kmsg.Fetch, func() {}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testservers.FakeKafka(t, kfake.NumBrokers(1))
			tp := newTopicOn(t, cluster.ListenAddrs(), 1)
			tp.write(0, 0, 3)
			_, cursors := tp.open(nil)
			c := cursors[0]
			c.until(3)

			mend := disturb(t, cluster)
			require.NoError(t, c.step())
			require.False(t, c.chunk.CaughtUp)
			require.Empty(t, c.chunk.Records)
			mend()
			require.Empty(t, c.until(3))
		})
	}
}

func TestCommitGivesUpWithItsContext(t *testing.T) {
	for _, kind := range []kmsg.Key{kmsg.ApiVersions, kmsg.FindCoordinator, kmsg.OffsetCommit} {
		t.Run(kind.Name(), func(t *testing.T) {
			cluster := testservers.FakeKafka(t)
			tp := newTopicOn(t, cluster.ListenAddrs(), 1)
			tp.Group, tp.StopAtEnd = "group", true
			reader, cursors := tp.open(nil)
			stuck, arrived := context.WithCancel(t.Context())
			hang(t, cluster, kind, arrived)
			first, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			outcome := make(chan error, 1)
			go func() { outcome <- reader.Commit(first, savepoint(cursors)) }()
			<-stuck.Done()

			require.ErrorIs(t, reader.Commit(stuck, savepoint(cursors)), context.Canceled)
			require.Empty(t, outcome, "the second call waited for the first")
			giveUp()
			require.ErrorIs(t, <-outcome, context.Canceled)
		})
	}
}

// A fickle format fails as it is told to.
type fickle func(event) error

func (f fickle) NewDecoder(topic string) (kafka.Decoder[event], error) {
	decode, err := kafka.JSON[event]{}.NewDecoder(topic)
	return func(ctx context.Context, key, value []byte, into *event) error {
		return errors.Join(decode(ctx, key, value, into), f(*into))
	}, err
}

func TestADecoderThatCannotDecodeYetLosesNothing(t *testing.T) {
	tp := newTopic(t, 1)
	tp.write(0, 0, 5)
	failure := fmt.Errorf("the service is %w", kafka.ErrUnavailable)
	tp.Format = fickle(func(e event) error {
		if e.N >= 2 {
			return failure
		}
		return nil
	})
	_, cursors := tp.open(nil)
	c := cursors[0]
	for _, want := range [][]int{{0, 1}, nil, nil} {
		require.NoError(t, c.step())
		require.Equal(t, want, numbersOf(t, c.chunk.Records))
		require.Equal(t, int64(2), c.chunk.End.Offset)
		require.False(t, c.chunk.CaughtUp)
	}
	failure = nil
	require.Equal(t, numbers(2, 5), c.until(5))

	failure = connector.Permanent(errors.New("wrong password"))
	tp.write(0, 5, 6)
	_, err := c.rest()
	require.ErrorContains(t, err, "offset 5: wrong password")
	require.True(t, connector.IsPermanent(err))
}
