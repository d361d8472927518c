package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

type event struct {
	N    int    `json:"n"`
	Text string `json:"text"`
}

type positions = map[string]connector.Position

// events encodes the events numbered [from, to).
func events(from, to int) (values [][]byte) {
	for _, n := range numbers(from, to) {
		values = append(values, fmt.Appendf(nil, `{"n":%d,"text":""}`, n))
	}
	return values
}

func numbers(from, to int) (ns []int) {
	for n := from; n < to; n++ {
		ns = append(ns, n)
	}
	return ns
}

// A topic is a test's own topic, and a source that reads it.
type topic struct {
	t testing.TB
	kafka.Source[event]
	name   string
	client *kgo.Client
}

func newTopic(t testing.TB, partitions int) *topic {
	return newTopicOn(t, testservers.Kafka(t), partitions)
}

func newTopicOn(t testing.TB, brokers []string, partitions int) *topic {
	name := testservers.Topic(t, brokers, partitions)
	return &topic{t: t, name: name, client: testservers.KafkaClient(t, brokers), Source: kafka.Source[event]{
		Config: kafka.Config{Brokers: brokers}, Topics: []string{name},
	}}
}

func (tp *topic) split(partition int) string { return fmt.Sprintf("%s/%d", tp.name, partition) }

func (tp *topic) records(partition int, values [][]byte) (records []*kgo.Record) {
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: tp.name, Partition: int32(partition), Value: value})
	}
	return records
}

func (tp *topic) send(client *kgo.Client, records ...*kgo.Record) {
	tp.t.Helper()
	require.NoError(tp.t, client.ProduceSync(patient(tp.t), records...).FirstErr())
}

// write appends the events numbered [from, to).
func (tp *topic) write(partition, from, to int) {
	tp.t.Helper()
	testservers.Produce(tp.t, tp.Brokers, tp.name, partition, events(from, to)...)
}

// open returns the reader and its first splits.
func (tp *topic) open(saved positions) (connector.Reader[event], []*cursor) {
	tp.t.Helper()
	reader, err := tp.Open(patient(tp.t), saved)
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, reader.Close()) })
	return reader, discover(tp.t, reader)
}

// refusal returns the permanent error with which opening fails.
func (tp *topic) refusal(saved positions) error {
	tp.t.Helper()
	_, err := tp.Open(patient(tp.t), saved)
	require.True(tp.t, connector.IsPermanent(err), "got %v", err)
	return err
}

func discover(t testing.TB, reader connector.Reader[event]) (cursors []*cursor) {
	t.Helper()
	splits, err := reader.Discover(patient(t))
	require.NoError(t, err)
	for _, split := range splits {
		cursors = append(cursors, &cursor{t: t, ctx: patient(t), Split: split, chunk: connector.Chunk[event]{End: split.Start}})
	}
	return cursors
}

// patient turns a hang into a failure.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// A cursor reads a split as a job does, and checks the contract on the way.
type cursor struct {
	t   testing.TB
	ctx context.Context
	connector.Split[event]
	chunk connector.Chunk[event]
}

func (c *cursor) step() error {
	c.t.Helper()
	before := c.chunk
	c.chunk = connector.Chunk[event]{Records: before.Records[:0]}
	if err := c.Next(c.ctx, &c.chunk); err != nil {
		require.Empty(c.t, c.chunk.Records)
		c.chunk.End = before.End
		return err
	}
	require.LessOrEqual(c.t, len(c.chunk.Records), 4096)
	require.Equal(c.t, c.Start.Mark, c.chunk.End.Mark)
	floor := before.End.Offset
	for _, record := range c.chunk.Records {
		if record.Offset < floor {
			c.t.Fatalf("%s: offset %d is below %d", c.Name, record.Offset, floor)
		}
		floor = record.Offset + 1
	}
	require.GreaterOrEqual(c.t, c.chunk.End.Offset, floor)
	return nil
}

// until reads until the split is caught up at an offset, and returns the events' numbers.
func (c *cursor) until(offset int64) (ns []int) {
	c.t.Helper()
	for {
		require.NoError(c.t, c.step())
		ns = append(ns, numbersOf(c.t, c.chunk.Records)...)
		if c.chunk.CaughtUp && c.chunk.End.Offset >= offset {
			require.Equal(c.t, offset, c.chunk.End.Offset)
			return ns
		}
	}
}

// rest reads until the split ends or fails.
func (c *cursor) rest() (records []connector.Record[event], err error) {
	c.t.Helper()
	for err = c.step(); err == nil; err = c.step() {
		records = append(records, c.chunk.Records...)
	}
	return records, err
}

func (c *cursor) all() []connector.Record[event] {
	c.t.Helper()
	records, err := c.rest()
	require.True(c.t, errors.Is(err, io.EOF), "got %v", err)
	return records
}

func (c *cursor) numbers() []int {
	c.t.Helper()
	return numbersOf(c.t, c.all())
}

func numbersOf(t testing.TB, records []connector.Record[event]) (ns []int) {
	t.Helper()
	for _, record := range records {
		if record.Bad != nil {
			t.Fatalf("offset %d: %v", record.Offset, record.Bad.Err)
		}
		ns = append(ns, record.Value.N)
	}
	return ns
}

func savepoint(cursors []*cursor) positions {
	saved := positions{}
	for _, c := range cursors {
		saved[c.Name] = c.chunk.End
	}
	return saved
}
