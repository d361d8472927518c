package kafka_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

func TestBoundedReadEndsWhereTheTopicsEndedAtOpen(t *testing.T) {
	tp := newTopic(t, 2)
	other := newTopicOn(t, tp.Brokers, 1)
	tp.Topics, tp.StopAtEnd = append(tp.Topics, other.name), true
	tp.write(0, 0, 100_000)
	other.write(0, 0, 3)
	reader, cursors := tp.open(nil)
	tp.write(0, 100_000, 100_005)
	tp.write(1, 0, 5)

	require.True(t, tp.Bounded())
	got := map[string][]int{}
	for _, c := range cursors {
		got[c.Name] = c.numbers()
		require.Equal(t, int64(len(got[c.Name])), c.Backlog)
		require.Equal(t, c.Backlog, c.chunk.End.Offset)
	}
	require.Equal(t, map[string][]int{tp.split(0): numbers(0, 100_000), tp.split(1): nil, other.split(0): numbers(0, 3)}, got)
	_, err := reader.Discover(t.Context())
	require.Equal(t, io.EOF, err)
}

func TestCaughtUpOnlyAtTheEnd(t *testing.T) {
	tp := newTopic(t, 2)
	tp.write(0, 0, 50_000)
	_, cursors := tp.open(nil)

	require.Empty(t, cursors[1].until(0))
	for c := cursors[0]; c.chunk.End.Offset < 50_000; {
		require.NoError(t, c.step())
		require.Equal(t, c.chunk.End.Offset == 50_000, c.chunk.CaughtUp)
	}
	tp.write(1, 0, 2)
	require.Equal(t, numbers(0, 2), cursors[1].until(2))

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, cursors[1].Next(ctx, new(connector.Chunk[event])), context.Canceled)
}

func TestArrivalIsTheKafkaTimestamp(t *testing.T) {
	tp := newTopic(t, 1)
	tp.StopAtEnd = true
	stamped := tp.name + "-stamped"
	testservers.CreateTopic(t, tp.client, stamped, 1, map[string]string{"message.timestamp.type": "LogAppendTime"})
	tp.Topics = append(tp.Topics, stamped)
	began := time.Now().Add(-time.Minute)
	tp.send(tp.client,
		&kgo.Record{Topic: tp.name, Value: []byte("{}"), Timestamp: began},
		&kgo.Record{Topic: tp.name, Value: []byte("{}"), Timestamp: began.Add(-time.Second)},
		&kgo.Record{Topic: stamped, Value: []byte("{}"), Timestamp: began.Add(-time.Hour)})
	tp.send(tp.client, &kgo.Record{Topic: tp.name, Value: []byte("{}"), Timestamp: time.UnixMilli(-1)})

	_, cursors := tp.open(nil)
	var arrivals []int64
	for _, record := range cursors[0].all() {
		arrivals = append(arrivals, record.Arrival)
	}
	require.Equal(t, []int64{began.UnixMilli(), began.UnixMilli() - 1000, 0}, arrivals)
	if testservers.Real() { // the fake does not stamp records
		require.Greater(t, cursors[1].all()[0].Arrival, began.UnixMilli())
	}
}

func TestBadRecordsAndTombstones(t *testing.T) {
	tp := newTopic(t, 1)
	tp.StopAtEnd = true
	tp.send(tp.client, tp.records(0, [][]byte{{}, []byte(`{"n":1,"text":`), nil, []byte(`{"n":4,"text":""}`)})...)
	_, cursors := tp.open(nil)
	records := cursors[0].all()

	require.Len(t, records, 4)
	require.NotErrorIs(t, records[0].Bad.Err, connector.ErrTombstone)
	require.Equal(t, `{"n":1,"text":`, string(records[1].Bad.Raw))
	require.Zero(t, records[1].Value)
	require.ErrorIs(t, records[2].Bad.Err, connector.ErrTombstone)
	require.Equal(t, []int{4}, numbersOf(t, records[3:]))
}

// table is a format in which a tombstone deletes its key.
type table struct{}

func (table) NewDecoder(string) (kafka.Decoder[event], error) {
	return func(_ context.Context, key, value []byte, into *event) (err error) {
		into.Text = "upsert"
		if value == nil {
			into.Text = "delete"
		}
		into.N, err = strconv.Atoi(string(key))
		return err
	}, nil
}

func TestAFormatSeesKeysAndTombstones(t *testing.T) {
	tp := newTopic(t, 1)
	tp.StopAtEnd, tp.Format = true, table{}
	tp.send(tp.client, &kgo.Record{Topic: tp.name, Key: []byte("7"), Value: []byte("x")}, &kgo.Record{Topic: tp.name, Key: []byte("7")})
	_, cursors := tp.open(nil)
	records := cursors[0].all()
	require.Equal(t, []event{{7, "upsert"}, {7, "delete"}}, []event{records[0].Value, records[1].Value})
}

func TestCompression(t *testing.T) {
	tp := newTopic(t, 1)
	tp.StopAtEnd = true
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		client := testservers.KafkaClient(t, tp.Brokers, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(16<<10))
		tp.send(client, tp.records(0, events(i*20_000, (i+1)*20_000))...)
	}
	_, cursors := tp.open(nil)
	require.Equal(t, numbers(0, len(codecs)*20_000), cursors[0].numbers())
}

func TestMessagesLargerThanAFetch(t *testing.T) {
	const size = 9 << 20
	tp := newTopic(t, 1)
	tp.name += "-large"
	tp.Topics, tp.StopAtEnd = []string{tp.name}, true
	testservers.CreateTopic(t, tp.client, tp.name, 4, map[string]string{"max.message.bytes": strconv.Itoa(2 * size)})
	client := testservers.KafkaClient(t, tp.Brokers, kgo.ProducerBatchMaxBytes(2*size), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for partition := range 4 {
		tp.write(partition, 0, 1)
		tp.send(client, tp.records(partition, [][]byte{fmt.Appendf(nil, `{"n":1,"text":"%s"}`, strings.Repeat("x", size))})...)
		tp.write(partition, 2, 3)
	}
	_, cursors := tp.open(nil)
	require.Len(t, cursors, 4)
	for _, c := range cursors {
		records := c.all()
		require.Equal(t, numbers(0, 3), numbersOf(t, records))
		require.Equal(t, size, len(records[1].Value.Text))
	}
}

// Partitions are read one at a time here, so all the others are stalled.
func TestManyPartitionsDoNotWaitForEachOther(t *testing.T) {
	const partitions, each = 200, 2000
	tp := newTopic(t, partitions)
	client := testservers.KafkaClient(t, tp.Brokers, kgo.ProducerBatchMaxBytes(8<<10))
	var records []*kgo.Record
	for partition := range partitions {
		records = append(records, tp.records(partition, events(partition, partition+each))...)
	}
	tp.send(client, records...)
	_, cursors := tp.open(nil)
	require.Len(t, cursors, partitions)
	for partition, c := range cursors {
		require.Equal(t, numbers(partition, partition+each), c.until(each))
	}
}

// Two producers commit and abort in turns that overlap, among plain writes, and
// the last transaction stays open. Reading is resumed from every offset.
func TestOnlyCommittedRecordsAreRead(t *testing.T) {
	tp := newTopic(t, 1)
	tp.StopAtEnd = true
	random := rand.New(rand.NewPCG(1, 2))
	type producer struct {
		client  *kgo.Client
		pending []*kgo.Record
	}
	var producers [2]producer
	for i := range producers {
		producers[i].client = testservers.KafkaClient(t, tp.Brokers, kgo.TransactionalID(tp.split(i)), kgo.TransactionTimeout(5*time.Minute))
	}
	committed, written, end := map[int64]int{}, 0, int64(0)
	write := func(client *kgo.Client) *kgo.Record {
		record := tp.records(0, events(written, written+1))[0]
		tp.send(client, record)
		committed[record.Offset] = written
		written, end = written+1, end+1
		return record
	}
	extend := func(p *producer) {
		if p.pending == nil {
			require.NoError(t, p.client.BeginTransaction())
		}
		p.pending = append(p.pending, write(p.client))
	}
	finish := func(p *producer, commit bool) {
		extend(p)
		require.NoError(t, p.client.EndTransaction(patient(t), kgo.TransactionEndTry(commit)))
		for _, record := range p.pending {
			if !commit {
				delete(committed, record.Offset)
			}
		}
		p.pending, end = nil, end+1 // the marker
	}
	want := func(from, to int64) (ns []int) {
		for offset := from; offset < to; offset++ {
			if n, ok := committed[offset]; ok {
				ns = append(ns, n)
			}
		}
		return ns
	}
	for range 30 {
		switch p := &producers[random.IntN(2)]; random.IntN(4) {
		case 0:
			write(tp.client)
		case 1:
			extend(p)
		default:
			finish(p, random.IntN(2) == 0)
		}
	}
	finish(&producers[0], true)
	finish(&producers[1], false)
	stable := end

	live := *tp
	live.StopAtEnd = false
	_, following := live.open(nil)
	require.Equal(t, want(0, stable), following[0].until(stable))

	extend(&producers[0])
	write(tp.client) // hidden behind the open transaction
	for from := range end + 1 {
		reader, cursors := tp.open(positions{tp.split(0): {Offset: from}})
		require.Equal(t, stable, cursors[0].Backlog)
		require.Equal(t, want(from, stable), cursors[0].numbers(), "from offset %d", from)
		require.Equal(t, max(from, stable), cursors[0].chunk.End.Offset)
		require.NoError(t, reader.Close())
	}

	live.Start = kafka.Latest()
	_, latest := live.open(nil)
	finish(&producers[0], true)
	require.Equal(t, want(stable, end), following[0].until(end))
	require.Equal(t, want(stable, end), latest[0].until(end))
}
