package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	// bufferSize is how much a writer gathers before it sends.
	bufferSize = 2 << 20
	// maxMessageSize is far above what brokers allow by default.
	maxMessageSize = 64 << 20
	// maxTimestamp is in the year 2262, beyond which sarama overflows.
	maxTimestamp = math.MaxInt64 / int64(time.Millisecond)
	abortTimeout = 5 * time.Second
)

// A buffer holds encoded messages.
type buffer struct {
	data     []byte
	messages []outgoing
	size     int
}

type outgoing struct {
	sarama.Record
	timestamp int64
	partition int32
}

// size includes the most that a record's framing takes.
func (m *outgoing) size() int { return len(m.Key) + len(m.Value) + 32 }

func (b *buffer) reset() {
	clear(b.messages)
	b.data, b.messages, b.size = b.data[:0], b.messages[:0], 0
}

// A writer is one task of a [Sink]. It fills one buffer while it sends another.
type writer[T any] struct {
	ctx    context.Context
	cancel context.CancelFunc

	encodeKey, encodeValue Encoder[T]
	value                  T // kept here, like key and probe, so that Write allocates nothing
	key                    sarama.ByteEncoder
	probe                  sarama.ProducerMessage
	partitioner            sarama.Partitioner
	partitions             int32
	// turn is the partition of the messages without a key, for a whole buffer.
	turn int32

	filling, spare *buffer
	// While sending is set, the spare buffer and the producer are in use.
	sending  chan error
	producer *producer
	wrote    bool // since the last checkpoint
}

func newWriter[T any](ctx context.Context, s Sink[T], task connector.Task) (w *writer[T], err error) {
	w = &writer[T]{
		partitioner: sarama.NewMurmur2Partitioner(s.Topic), turn: int32(task.Index),
		filling: &buffer{data: []byte{}}, spare: &buffer{data: []byte{}},
		producer: &producer{cluster: newCluster(s.Config), topic: s.Topic},
	}
	w.probe.Key = &w.key
	w.ctx, w.cancel = context.WithCancel(ctx)
	if err := w.open(s, task); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *writer[T]) open(s Sink[T], task connector.Task) (err error) {
	p := w.producer
	if err := retry(w.ctx, patience, hopeless, func() error { return p.locate(w.ctx) }); err != nil {
		return err
	}
	w.partitions = int32(len(p.lanes))
	if !s.AtLeastOnce {
		p.pool = &pool{cluster: p.cluster, topic: s.Topic, task: task, timeout: s.TransactionTimeout, taken: map[string]transaction{}}
		if err := p.pool.open(w.ctx); err != nil {
			return err
		}
	}
	if table, ok := s.Format.(keyed[T]); ok {
		if s.Key, err = table.Keys(); err != nil {
			return err
		}
	}
	if s.Key != nil {
		if w.encodeKey, err = s.Key.NewEncoder(w.ctx, s.Topic+"-key"); err != nil {
			return err
		}
	}
	w.encodeValue, err = s.Format.NewEncoder(w.ctx, s.Topic+"-value")
	return err
}

func (w *writer[T]) Write(value T, eventTime int64) (err error) {
	w.value = value
	m := outgoing{timestamp: eventTime, partition: w.turn % w.partitions}
	if eventTime < 0 || eventTime > maxTimestamp {
		m.timestamp = time.Now().UnixMilli()
	}
	if m.Key, err = w.encode(w.encodeKey); err != nil {
		return connector.Permanent(fmt.Errorf("kafka: encoding a key: %w", err))
	}
	if m.Value, err = w.encode(w.encodeValue); err != nil {
		return connector.Permanent(fmt.Errorf("kafka: encoding a value: %w", err))
	}
	if m.Key != nil {
		w.key = m.Key
		m.partition, _ = w.partitioner.Partition(&w.probe, w.partitions) // bytes always encode
	}
	b := w.filling
	b.messages = append(b.messages, m)
	if b.size += m.size(); b.size >= bufferSize {
		return w.send()
	}
	return nil
}

// encode returns nil for a null.
func (w *writer[T]) encode(encode Encoder[T]) ([]byte, error) {
	if encode == nil {
		return nil, nil
	}
	start := len(w.filling.data)
	data, err := encode(w.filling.data, &w.value)
	switch {
	case errors.Is(err, connector.ErrTombstone):
		return nil, nil
	case err != nil:
		return nil, err
	case len(data)-start > maxMessageSize:
		return nil, fmt.Errorf("it takes %d bytes, and the limit is %d MiB", len(data)-start, maxMessageSize>>20)
	}
	w.filling.data = data
	return data[start:], nil
}

// send starts sending what is buffered, once the previous buffer has arrived.
func (w *writer[T]) send() error {
	if err := w.wait(); err != nil || w.filling.size == 0 {
		return err
	}
	full, done := w.filling, make(chan error, 1)
	w.spare.reset()
	w.filling, w.spare, w.sending, w.wrote = w.spare, full, done, true
	w.turn = (w.turn + 1) % w.partitions
	go func() { done <- w.producer.send(w.ctx, full) }()
	return nil
}

func (w *writer[T]) wait() error {
	if w.sending == nil {
		return nil
	}
	err := <-w.sending
	if w.sending = nil; err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

// Flush leaves a transaction's messages in the buffer, since nobody sees them yet.
func (w *writer[T]) Flush() error {
	if w.producer.pool != nil || w.filling.size == 0 {
		return nil
	}
	return w.send()
}

func (w *writer[T]) Prepare() ([]byte, error) {
	if err := errors.Join(w.send(), w.wait()); err != nil {
		return nil, err
	}
	p := w.producer
	if w.wrote {
		_ = p.locate(w.ctx) // only to find new partitions, which can wait
		w.partitions = int32(len(p.lanes))
		w.wrote = false
	}
	if p.pool == nil {
		return nil, nil
	}
	if err := p.pool.review(w.ctx); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	prepared := p.current
	if p.current = nil; prepared == nil {
		return nil, nil
	}
	return json.Marshal(prepared)
}

func (w *writer[T]) Close() error {
	w.cancel()
	_ = w.wait() // it is discarded
	p := w.producer
	defer p.cluster.close()
	if p.current == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), abortTimeout)
	defer cancel()
	if err := p.pool.abort(ctx, p.current.ID); err != nil {
		return fmt.Errorf("kafka: aborting: %w", err)
	}
	return nil
}
