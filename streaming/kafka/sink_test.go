package kafka_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// An output drives a sink as a job does.
type output struct {
	*topic
	sink    kafka.Sink[event]
	lineage string
}

func newOutput(tp *topic) *output {
	return &output{tp, kafka.Sink[event]{Config: tp.Config, Topic: tp.name}, rand.Text()}
}

func (o *output) task(index, count int) connector.Task {
	return connector.Task{Job: "job", Operator: "out", Lineage: o.lineage, Index: index, Count: count}
}

func (o *output) writer(index, count int) connector.Writer[event] {
	o.t.Helper()
	w, err := o.sink.Open(patient(o.t), o.task(index, count))
	require.NoError(o.t, err)
	o.t.Cleanup(func() { require.NoError(o.t, w.Close()) })
	return w
}

// prepare writes the events numbered [from, to), and returns their token.
func (o *output) prepare(w connector.Writer[event], from, to int) []byte {
	o.t.Helper()
	for _, n := range numbers(from, to) {
		require.NoError(o.t, w.Write(event{N: n}, time.Now().UnixMilli()))
	}
	token, err := w.Prepare()
	require.NoError(o.t, err)
	return token
}

func (o *output) commit(tokens ...[]byte) {
	o.t.Helper()
	for _, token := range tokens {
		require.NoError(o.t, o.sink.Commit(patient(o.t), token))
	}
}

// seen returns the numbers of the committed events, in order within each partition.
func (o *output) seen() (ns []int) {
	o.t.Helper()
	for _, record := range testservers.Committed(o.t, o.Brokers, o.name) {
		var e event
		require.NoError(o.t, json.Unmarshal(record.Value, &e))
		ns = append(ns, e.N)
	}
	return ns
}

func sorted(ns []int) []int { return slices.Sorted(slices.Values(ns)) }

func TestTheSourceReadsWhatTheSinkWrote(t *testing.T) {
	type sale struct {
		CustomerID int64
		Shop       string `json:"store"`
	}
	tp := newTopic(t, 7)
	sink := kafka.Sink[sale]{Config: tp.Config, Topic: tp.name, Key: kafka.Key(func(s sale) int64 { return s.CustomerID }, kafka.Decimal[int64]{})}
	w, err := sink.Open(patient(t), newOutput(tp).task(0, 1))
	require.NoError(t, err)
	defer w.Close()
	newest := time.Now().UnixMilli()
	var sales []sale
	for id := range int64(200) {
		sales = append(sales, sale{id, "é"})
		require.NoError(t, w.Write(sales[id], newest-id))
	}
	token, err := w.Prepare()
	require.NoError(t, err)
	require.NoError(t, sink.Commit(patient(t), token))

	java := kgo.StickyKeyPartitioner(nil).ForTopic(tp.name)
	records := testservers.Committed(t, tp.Brokers, tp.name)
	require.Len(t, records, len(sales))
	for _, record := range records {
		id := newest - record.Timestamp.UnixMilli()
		require.Equal(t, fmt.Sprint(id), string(record.Key))
		require.Equal(t, fmt.Sprintf(`{"customer_id":%d,"store":"é"}`, id), string(record.Value))
		require.Equal(t, java.Partition(record, 7), int(record.Partition))
	}
	read, bad := testservers.ReadAll(t, kafka.Source[sale]{Config: tp.Config, Topics: tp.Topics, StopAtEnd: true})
	require.Empty(t, bad)
	require.ElementsMatch(t, sales, read)
}

// large is enough events to make a writer send before it prepares.
const large = 100_000

func TestCloseDiscardsOnlyWhatIsNotPrepared(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	w, err := o.sink.Open(patient(t), o.task(0, 1))
	require.NoError(t, err)
	token := o.prepare(w, 0, 3)
	for range large {
		require.NoError(t, w.Write(event{N: -1}, 0))
	}
	require.NoError(t, w.Close())
	o.commit(token)
	require.Equal(t, numbers(0, 3), o.seen())
}

func TestAtLeastOnceNeedsNoCheckpoint(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	o.sink.AtLeastOnce = true
	_, cursors := o.open(nil)
	w := o.writer(0, 1)
	for n, eventTime := range []int64{-1, math.MinInt64, math.MaxInt64} { // times that Kafka cannot hold
		require.NoError(t, w.Write(event{N: n}, eventTime))
		require.NoError(t, w.Flush())
		require.Equal(t, []int{n}, cursors[0].until(int64(n+1)))
	}
	require.Nil(t, o.prepare(w, 3, large))
	require.Equal(t, numbers(0, large), o.seen())
}

func TestNewPartitionsAreWritten(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	o.sink.Key = kafka.Key(func(e event) int { return e.N }, kafka.Decimal[int]{})
	w := o.writer(0, 1)
	testservers.AddPartitions(t, o.Brokers, o.name, 1)
	o.commit(o.prepare(w, 0, 20), o.prepare(w, 20, 40))
	records := testservers.Committed(t, o.Brokers, o.name)
	require.Len(t, records, 40)
	require.Equal(t, int32(1), records[39].Partition)
}

func TestBatchesShrinkToSuitTheTopic(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	o.name += "-small"
	o.sink.Topic = o.name
	testservers.CreateTopic(t, o.client, o.name, 1, map[string]string{"max.message.bytes": "10000"})
	w := o.writer(0, 1)
	o.commit(o.prepare(w, 0, 10_000))
	require.Equal(t, numbers(0, 10_000), o.seen())

	var noise strings.Builder
	for range 1000 {
		noise.WriteString(rand.Text())
	}
	require.NoError(t, w.Write(event{Text: noise.String()}, 0))
	_, err := w.Prepare()
	require.ErrorContains(t, err, "max.message.bytes")
	require.True(t, connector.IsPermanent(err))
}

func TestSinkSettingsAreRefused(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	for cause, spoil := range map[string]func(*kafka.Sink[event]){
		"no topic given":             func(s *kafka.Sink[event]) { s.Topic = "" },
		"no such topic":              func(s *kafka.Sink[event]) { s.Topic += "-missing" },
		"no brokers":                 func(s *kafka.Sink[event]) { s.Brokers = nil },
		"must be between":            func(s *kafka.Sink[event]) { s.TransactionTimeout = -1 },
		"transaction.max.timeout.ms": func(s *kafka.Sink[event]) { s.TransactionTimeout = time.Hour },
	} {
		sink := o.sink
		spoil(&sink)
		_, err := sink.Open(patient(t), o.task(0, 1))
		require.ErrorContains(t, err, cause)
		require.True(t, connector.IsPermanent(err), cause)
	}
}

func TestTheSinkLogsIn(t *testing.T) {
	brokers, trust, name := testservers.SecureKafka(t)
	config := kafka.Config{Brokers: brokers, TLS: trust, SASL: kafka.SASL{Mechanism: kafka.ScramSHA512, User: testservers.KafkaUser, Password: testservers.KafkaPassword}}
	o := newOutput(&topic{t: t, name: name, Source: kafka.Source[event]{Config: config, Topics: []string{name}}})
	_, cursors := o.open(nil)
	o.commit(o.prepare(o.writer(0, 1), 0, 3))
	require.Equal(t, numbers(0, 3), cursors[0].until(4))
}

// The tests below inject faults or watch requests, so they always use the fake cluster.

func TestAQuietCheckpointAsksNothing(t *testing.T) {
	cluster := testservers.FakeKafka(t)
	o := newOutput(newTopicOn(t, cluster.ListenAddrs(), 1))
	w := o.writer(0, 1)
	o.commit(o.prepare(w, 0, 1))
	require.Nil(t, o.prepare(w, 0, 0))
	o.client.Close()
	cluster.Close()
	require.Nil(t, o.prepare(w, 0, 0))
}

func TestTheSinkOutlastsFaults(t *testing.T) {
	cluster := testservers.FakeKafka(t)
	o := newOutput(newTopicOn(t, cluster.ListenAddrs(), 4))
	o.sink.Key = kafka.Key(func(e event) int { return e.N }, kafka.Decimal[int]{})
	w := o.writer(0, 1)
	faults := []kfake.Fault{
		{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: 3}, // the batch is written all the same
		{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: 3},
		{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ConcurrentTransactions, Count: 3},
		{Keys: []kmsg.Key{kmsg.AddPartitionsToTxn}, Err: kerr.CoordinatorLoadInProgress, Count: 3},
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.NotCoordinator, Count: 3},
	}
	for round, fault := range faults {
		cluster.ShufflePartitionLeaders()
		injected := cluster.Fault(fault)
		o.commit(o.prepare(w, 100*round, 100*round+100))
		require.NoError(t, injected.Wait(patient(t), 3))
	}
	require.Equal(t, numbers(0, 100*len(faults)), sorted(o.seen()))
}

func TestTheSinkGivesUpWithItsContext(t *testing.T) {
	cluster := testservers.FakeKafka(t)
	o := newOutput(newTopicOn(t, cluster.ListenAddrs(), 1))
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	w, err := o.sink.Open(ctx, o.task(0, 1))
	require.NoError(t, err)
	hang(t, cluster, kmsg.Produce, cancel)
	require.NoError(t, w.Write(event{}, 0))
	_, err = w.Prepare()
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, w.Close())
}

func TestWriteDoesNotAllocate(t *testing.T) {
	o := newOutput(newTopic(t, 2))
	o.sink.Key = kafka.Key(func(e event) int { return e.N }, kafka.Decimal[int]{})
	w := o.writer(0, 1)
	require.Zero(t, testing.AllocsPerRun(10_000, func() {
		if err := w.Write(event{N: 123456, Text: "text"}, 0); err != nil {
			t.Error(err)
		}
	}))
}
