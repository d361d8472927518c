package kafka_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

func TestStart(t *testing.T) {
	tp := newTopic(t, 2)
	tp.StopAtEnd, tp.Group = true, tp.name
	began := time.Now().Add(-time.Hour)
	records := append(tp.records(0, events(0, 5)), tp.records(1, events(0, 2))...)
	for i, record := range records {
		record.Timestamp = began.Add(time.Duration(i%5) * time.Second)
	}
	tp.send(tp.client, records...)
	reader, _ := tp.open(nil)
	require.NoError(t, reader.Commit(patient(t), positions{tp.split(0): {Offset: 4}, "dropped/0": {Offset: 9}}))

	for name, test := range map[string]struct {
		start kafka.Start
		want  [][]int
	}{
		"earliest":  {kafka.Earliest(), [][]int{{0, 1, 2, 3, 4}, {0, 1}}},
		"latest":    {kafka.Latest(), [][]int{nil, nil}},
		"since":     {kafka.Since(began.Add(3 * time.Second)), [][]int{{3, 4}, nil}},
		"committed": {kafka.Committed(), [][]int{{4}, {0, 1}}},
		"offsets":   {kafka.Offsets(map[string]int64{tp.split(0): 2}), [][]int{{2, 3, 4}, {0, 1}}},
	} {
		tp.Start = test.start
		_, cursors := tp.open(nil)
		require.Equal(t, test.want, [][]int{cursors[0].numbers(), cursors[1].numbers()}, name)

		_, cursors = tp.open(positions{tp.split(0): {Offset: 1}})
		require.Equal(t, [][]int{{1, 2, 3, 4}, {0, 1}}, [][]int{cursors[0].numbers(), cursors[1].numbers()}, "resuming after %s", name)
	}

	tp.Start = kafka.Offsets(map[string]int64{tp.split(2): 0})
	require.ErrorContains(t, tp.refusal(nil), tp.split(2))
	tp.Start = kafka.Offsets(map[string]int64{tp.split(1): 3})
	require.ErrorContains(t, tp.refusal(nil), tp.split(1)+": cannot read from offset 3, because the partition ends at offset 2")
}

func TestLatestThenRestoreMissesNothing(t *testing.T) {
	tp := newTopic(t, 2)
	tp.Start = kafka.Latest()
	tp.write(0, 0, 3)
	reader, cursors := tp.open(nil)
	saved := savepoint(cursors)
	require.NoError(t, reader.Close())

	testservers.AddPartitions(t, tp.Brokers, tp.name, 1)
	for partition := range 3 {
		tp.write(partition, 10, 12)
	}
	tp.StopAtEnd = true
	_, cursors = tp.open(saved)
	require.Len(t, cursors, 3)
	for _, c := range cursors {
		require.Equal(t, []int{10, 11}, c.numbers())
	}
}

func TestANewPartitionIsReadFromItsStart(t *testing.T) {
	tp := newTopic(t, 1)
	tp.Start, tp.DiscoveryInterval = kafka.Latest(), 100*time.Millisecond
	reader, _ := tp.open(nil)
	testservers.AddPartitions(t, tp.Brokers, tp.name, 1)
	tp.write(1, 0, 3)

	cursors := discover(t, reader)
	require.Len(t, cursors, 1)
	require.Equal(t, tp.split(1), cursors[0].Name)
	require.Equal(t, numbers(0, 3), cursors[0].until(3))
}

func TestCommitShowsInTheGroup(t *testing.T) {
	tp := newTopic(t, 1)
	tp.Group = tp.name
	tp.write(0, 0, 3)
	reader, cursors := tp.open(nil)
	cursors[0].until(3)
	require.NoError(t, reader.Commit(patient(t), savepoint(cursors)))

	tp.write(0, 3, 4)
	member := testservers.KafkaClient(t, tp.Brokers, kgo.ConsumerGroup(tp.Group), kgo.ConsumeTopics(tp.name))
	require.Equal(t, int64(3), member.PollFetches(patient(t)).Records()[0].Offset)
	require.ErrorContains(t, reader.Commit(patient(t), savepoint(cursors)), "other consumers are using it")
}

func (tp *topic) deleteBefore(offset int64) {
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: tp.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}}
	response, err := request.RequestWith(patient(tp.t), tp.client)
	require.NoError(tp.t, err)
	require.NoError(tp.t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}

func (tp *topic) recreate(partitions int) {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &tp.name}}
	response, err := request.RequestWith(patient(tp.t), tp.client)
	require.NoError(tp.t, err)
	require.NoError(tp.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	testservers.CreateTopic(tp.t, testservers.KafkaClient(tp.t, tp.Brokers), tp.name, partitions, nil)
}

// flood writes far more than a source reads ahead, and returns how many events that is.
func (tp *topic) flood(text string) int {
	values := make([][]byte, 5000)
	for i := range values {
		values[i] = []byte(`{"n":0,"text":"` + text + `"}` + strings.Repeat(" ", 2000))
	}
	testservers.Produce(tp.t, tp.Brokers, tp.name, 0, values...)
	return len(values)
}

func TestRetentionPastASavedOffsetIsRefused(t *testing.T) {
	tp := newTopic(t, 1)
	tp.write(0, 0, 10)
	tp.deleteBefore(7)
	require.ErrorContains(t, tp.refusal(positions{tp.split(0): {Offset: 6}}),
		tp.split(0)+": cannot read from offset 6, because the records before offset 7 have been deleted")

	for _, saved := range []positions{nil, {tp.split(0): {Offset: 7}}} {
		_, cursors := tp.open(saved)
		require.Equal(t, numbers(7, 10), cursors[0].until(10))
	}
}

func TestRetentionPastAStalledReaderIsRefused(t *testing.T) {
	tp := newTopic(t, 1)
	written := tp.flood("old")
	_, cursors := tp.open(nil)
	tp.deleteBefore(int64(written))

	_, err := cursors[0].rest()
	require.True(t, connector.IsPermanent(err), "got %v", err)
	require.Regexp(t, tp.split(0)+`: cannot read from offset \d+, because the records before offset 5000 have been deleted`, err)
}

func TestARecreatedTopicIsRefused(t *testing.T) {
	tp := newTopic(t, 2)
	tp.write(0, 0, 3)
	reader, cursors := tp.open(nil)
	cursors[0].until(3)
	saved := savepoint(cursors[:1])
	tp.recreate(1)
	tp.write(0, 0, 10)

	require.ErrorContains(t, tp.refusal(saved), tp.split(0)+": cannot continue at offset 3, because the topic was deleted and created again")
	require.ErrorContains(t, tp.refusal(savepoint(cursors)), "deleted and created again")
	_, err := reader.Discover(patient(t))
	require.True(t, connector.IsPermanent(err), "got %v", err)
}
