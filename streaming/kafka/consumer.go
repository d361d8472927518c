package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Each partition has queuedPages waiting and one being decoded. One page of
// each adds up to pageBudget, as far as the limits on a page's size allow.
const (
	queuedPages = 2
	pageBudget  = 16 << 20
	minPageSize = 16 << 10
	maxPageSize = 512 << 10
)

// A consumer finds partitions and gives each to the fetcher of its leader. A
// fetcher gives back any partition that it has trouble with, and the consumer
// checks its position again before it goes to whichever broker then leads it.
type consumer struct {
	config  Config
	topics  []string
	bounded bool

	life    context.Context // ends with the reason why reading stopped
	end     context.CancelCauseFunc
	running sync.WaitGroup

	found    *inbox[*partition]
	returned *inbox[setback]
	pageSize atomic.Int64

	// The rest belongs to begin, and then to supervise.
	cluster    *cluster
	partitions map[partitionID]*partition
	unassigned map[partitionID]*partition
	fetchers   map[string]*fetcher
}

// A setback is a partition that a fetcher gave back, and why.
type setback struct {
	partition *partition
	err       error
}

func newConsumer(ctx context.Context, config Config, topics []string, bounded bool) *consumer {
	c := &consumer{
		config: config, topics: topics, bounded: bounded,
		found: newInbox[*partition](), returned: newInbox[setback](), cluster: newCluster(config),
		partitions: map[partitionID]*partition{}, unassigned: map[partitionID]*partition{}, fetchers: map[string]*fetcher{},
	}
	c.life, c.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return c
}

func (c *consumer) close() {
	c.end(errors.New("kafka: the reader is closed"))
	c.running.Wait()
	c.cluster.close()
}

// begin starts every partition or none, so that no saved position is dropped.
func (c *consumer) begin(ctx context.Context, where layout, starts map[partitionID]connector.Position) error {
	topicIDs := map[string]string{}
	for id, at := range where {
		topicIDs[id.topic] = at.topicID
	}
	var missing error
	for id, start := range starts {
		if err := checkTopic(id, start, topicIDs[id.topic]); err != nil {
			return err
		}
		if _, ok := where[id]; !ok {
			missing = fmt.Errorf("partition %v, saved at offset %d, is not in the cluster's metadata", id, start.Offset)
		}
	}
	for id := range where {
		before := partitionID{id.topic, max(id.index-1, 0)}
		if _, ok := where[before]; !ok {
			missing = fmt.Errorf("partition %v is not in the cluster's metadata", before)
		}
	}
	if missing != nil {
		return missing
	}
	c.found.put() // the first discovery never waits
	return c.assign(ctx, where, starts)
}

// assign gives partitions to fetchers, all or none. Those that are new begin at
// their place in starts, or else at their oldest record.
func (c *consumer) assign(ctx context.Context, where layout, starts map[partitionID]connector.Position) error {
	extents, err := c.cluster.extents(ctx, where)
	if err != nil {
		return err
	}
	var added []*partition
	for id, at := range where {
		p, held := c.partitions[id], extents[id]
		if p == nil {
			start, ok := starts[id]
			if !ok {
				start.Offset = held.first
			}
			p = c.newPartition(id, connector.Position{Offset: start.Offset, Mark: at.topicID}, held.stable)
			added = append(added, p)
		}
		if err := checkOffset(id, p.next.Load(), held); err != nil {
			return err
		}
	}

	for _, p := range added {
		c.partitions[p.partitionID] = p
	}
	pageSize := min(max(pageBudget/max(len(c.partitions), 1), minPageSize), maxPageSize)
	c.pageSize.Store(int64(pageSize))
	for leader, led := range where.byLeader() {
		var partitions []*partition
		for id, at := range led {
			p := c.partitions[id]
			p.epoch.Store(at.epoch)
			p.fetchSize, p.served, p.watched = pageSize/4, false, false
			delete(c.unassigned, id)
			partitions = append(partitions, p)
		}
		c.fetcher(leader).assigned.put(partitions...)
	}
	if len(added) > 0 {
		c.found.put(added...)
	}
	return nil
}

func (c *consumer) newPartition(id partitionID, start connector.Position, stable int64) *partition {
	p := &partition{partitionID: id, start: start, backlog: stable, stop: math.MaxInt64, pages: make(chan *page, queuedPages+1)}
	if c.bounded {
		p.stop = stable
	}
	p.next.Store(start.Offset)
	if p.caughtUp = start.Offset >= stable; p.caughtUp {
		p.pages <- &page{data: []byte{}, next: start.Offset, caughtUp: true}
	}
	return p
}

func (c *consumer) fetcher(address string) *fetcher {
	if c.fetchers[address] == nil {
		c.fetchers[address] = newFetcher(c, address)
		c.running.Go(c.fetchers[address].run)
	}
	return c.fetchers[address]
}

// supervise looks at the cluster at each interval, and sooner after trouble.
func (c *consumer) supervise(interval time.Duration) {
	var pause backoff
	var trouble error
	for {
		if trouble == nil {
			select {
			case <-c.life.Done():
			case <-time.After(interval):
			case <-c.returned.ready:
			}
		}
		recovered := trouble == nil
		for _, s := range c.returned.take() {
			recovered = recovered && s.partition.served
			c.unassigned[s.partition.partitionID] = s.partition
			if !fatal(trouble) {
				trouble = s.err
			}
		}
		if fatal(trouble) {
			c.end(fmt.Errorf("kafka: %w", trouble))
		}
		if c.life.Err() != nil {
			return
		}
		if recovered {
			pause = backoff{} // new trouble, such as the next step of a rolling restart
		}
		if trouble != nil {
			slog.Warn("kafka: trouble reading; trying again", "topics", c.topics, "waiting_partitions", len(c.unassigned), "error", trouble)
			if pause.wait(c.life) != nil {
				return
			}
		}
		trouble = c.refresh()
	}
}

// fatal reports whether an error is one that waiting does not cure, as it does an outage.
func fatal(err error) bool {
	return connector.IsPermanent(err) || errors.Is(err, sarama.ErrTopicAuthorizationFailed) || errors.As(err, new(sarama.PacketDecodingError))
}

// refresh assigns the partitions that are new or were given back.
func (c *consumer) refresh() error {
	where, trouble := c.cluster.locate(c.life, c.topics)
	pending := layout{}
	for id, at := range where {
		p := c.partitions[id]
		if p != nil {
			if err := checkTopic(id, p.position(), at.topicID); err != nil {
				return err
			}
			p.epoch.Store(at.epoch) // a deposed leader that still answers will now refuse
		}
		if c.unassigned[id] != nil || p == nil && !c.bounded {
			pending[id] = at
		}
	}
	for _, led := range pending.byLeader() { // apart, so that one broker's outage spares the rest
		trouble = errors.Join(trouble, c.assign(c.life, led, nil))
	}
	if trouble == nil {
		for id := range c.unassigned {
			return fmt.Errorf("partition %v is not in the cluster's metadata", id)
		}
	}
	return trouble
}
