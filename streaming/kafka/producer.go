package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// batchSize is safely below a broker's default max.message.bytes.
const batchSize = 512 << 10

// A producer sends buffers to the leaders of a topic's partitions, with one request
// in flight for each leader. One goroutine uses it at a time.
//
// It stands in for sarama's producers, which cannot leave a transaction open for
// another process to commit, and allocate for each record.
type producer struct {
	cluster *cluster
	topic   string
	lanes   []*lane // by partition
	queues  []*outgoing
	pool    *pool // nil without transactions
	current *transaction
}

// A lane is the way to one partition.
type lane struct {
	index     int32
	leader    string
	batchSize int
	queue     []*outgoing

	// These two belong to the current transaction.
	added    bool
	sequence int32

	records []*sarama.Record // of the batch in flight
}

// locate learns the partitions and their leaders.
func (p *producer) locate(ctx context.Context) error {
	where, err := p.cluster.locate(ctx, []string{p.topic})
	if err != nil {
		return err
	}
	for id, at := range where {
		for len(p.lanes) <= int(id.index) {
			p.lanes = append(p.lanes, &lane{index: int32(len(p.lanes)), batchSize: batchSize})
		}
		p.lanes[id.index].leader = at.leader
	}
	if len(p.lanes) == 0 {
		return fmt.Errorf("the partitions of topic %q: %w", p.topic, errLeftOut)
	}
	return nil
}

// send returns once all in-sync replicas have the buffer's messages.
func (p *producer) send(ctx context.Context, b *buffer) error {
	p.distribute(b.messages)
	err := p.enlist(ctx)
	for err == nil && slices.ContainsFunc(p.lanes, func(l *lane) bool { return len(l.queue) > 0 }) {
		err = retry(ctx, deliveryPatience, refused, func() error {
			err := p.sendBatches(ctx)
			if err != nil && !refused(err) {
				err = errors.Join(err, p.locate(ctx))
			}
			return err
		})
	}
	if fenced(err) && p.current != nil {
		return fmt.Errorf("the transaction of %s: %w", p.current.ID, errFenced)
	}
	return err
}

// distribute fills the lanes' queues. They share one slice, so that memory does
// not grow with the number of partitions.
func (p *producer) distribute(messages []outgoing) {
	counts := make([]int, len(p.lanes))
	for i := range messages {
		counts[messages[i].partition]++
	}
	p.queues = slices.Grow(p.queues[:0], len(messages))[:len(messages)]
	free := p.queues
	for i, l := range p.lanes {
		l.queue, free = free[:0], free[counts[i]:]
	}
	for i := range messages {
		l := p.lanes[messages[i].partition]
		l.queue = append(l.queue, &messages[i])
	}
}

// enlist adds the partitions that have messages to the transaction, which it begins if need be.
func (p *producer) enlist(ctx context.Context) (err error) {
	if p.pool == nil {
		return nil
	}
	if p.current == nil {
		if p.current, err = p.pool.begin(ctx); err != nil {
			return err
		}
		for _, l := range p.lanes {
			l.added, l.sequence = false, 0
		}
	}
	var added []int32
	for _, l := range p.lanes {
		if len(l.queue) > 0 && !l.added {
			l.added, added = true, append(added, l.index)
		}
	}
	if added == nil {
		return nil
	}
	return p.current.add(ctx, p.cluster, p.topic, added)
}

// sendBatches sends the next batch of each lane.
func (p *producer) sendBatches(ctx context.Context) error {
	led := map[string][]*lane{}
	for _, l := range p.lanes {
		if len(l.queue) > 0 {
			led[l.leader] = append(led[l.leader], l)
			p.cluster.conn(l.leader) // so that the goroutines below only read the cluster
		}
	}
	var requests sync.WaitGroup
	failures := make([]error, len(p.lanes))
	for leader, lanes := range led {
		requests.Go(func() { failures[lanes[0].index] = p.sendTo(ctx, leader, lanes) })
	}
	requests.Wait()
	return errors.Join(failures...)
}

func (p *producer) sendTo(ctx context.Context, leader string, lanes []*lane) error {
	if leader == "" {
		return fmt.Errorf("partition %v has no leader", partitionID{p.topic, lanes[0].index})
	}
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: int32(requestTimeout.Milliseconds())}
	if p.current != nil {
		request.TransactionalID = &p.current.ID
	}
	for _, l := range lanes {
		request.AddBatch(p.topic, l.index, l.batch(p.current))
	}
	response, err := ask(ctx, p.cluster, leader, (*sarama.Broker).Produce, request)
	if err != nil {
		return err
	}
	for _, l := range lanes {
		if failure := l.settle(response.GetBlock(p.topic, l.index)); failure != nil && !refused(err) {
			err = fmt.Errorf("partition %v: %w", partitionID{p.topic, l.index}, failure)
		}
	}
	return err
}

// batch is the same until it is settled, so that the broker recognises a repeat.
func (l *lane) batch(t *transaction) *sarama.RecordBatch {
	first, latest, size := l.queue[0].timestamp, int64(0), 0
	l.records = l.records[:0]
	for i, m := range l.queue {
		if size += m.size(); size > l.batchSize && i > 0 {
			break
		}
		m.OffsetDelta, m.TimestampDelta = int64(i), time.Duration(m.timestamp-first)*time.Millisecond
		l.records, latest = append(l.records, &m.Record), max(latest, m.timestamp)
	}
	batch := &sarama.RecordBatch{
		Version: 2, Codec: sarama.CompressionSnappy, Records: l.records, LastOffsetDelta: int32(len(l.records) - 1),
		FirstTimestamp: time.UnixMilli(first), MaxTimestamp: time.UnixMilli(latest),
		PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	if t != nil {
		batch.IsTransactional, batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = true, t.Producer, t.Epoch, l.sequence
	}
	return batch
}

// settle takes the broker's answer to the batch in flight.
func (l *lane) settle(answer *sarama.ProduceResponseBlock) error {
	if answer == nil {
		return errLeftOut
	}
	switch sent := l.queue[:len(l.records)]; answer.Err {
	case sarama.ErrNoError, sarama.ErrDuplicateSequenceNumber:
		l.queue, l.sequence = l.queue[len(sent):], (l.sequence+int32(len(sent)))&math.MaxInt32
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		if len(sent) == 1 {
			return connector.Permanent(fmt.Errorf("a message of %d bytes is above the topic's max.message.bytes", len(sent[0].Key)+len(sent[0].Value)))
		}
		l.batchSize /= 2
	case sarama.ErrInvalidTimestamp:
		return connector.Permanent(errors.New("an event time is further from now than the topic's message.timestamp.after.max.ms or message.timestamp.before.max.ms allows"))
	case sarama.ErrInvalidRecord:
		return connector.Permanent(fmt.Errorf("the broker refused a message, as it does one without a key in a compacted topic: %w", answer.Err))
	default:
		return answer.Err
	}
	return nil
}
