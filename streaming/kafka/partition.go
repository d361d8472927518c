package kafka

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A partition is the queue of pages between a fetcher and a split.
type partition struct {
	partitionID
	start   connector.Position
	backlog int64
	stop    int64      // where a bounded read ends
	pages   chan *page // with a spare place for [partition.doubt]

	next   atomic.Int64 // the offset to fetch
	epoch  atomic.Int32 // of its leader
	waiter atomic.Pointer[fetcher]

	// The rest belongs to its fetcher, or to the consumer while it has none.
	caughtUp  bool
	fetchSize int
	served    bool // by its present fetcher
	// watched says that it has been in every fetch since its topic's id was checked.
	watched bool
}

func comparePartitions(a, b *partition) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
}

func (p *partition) finished() bool { return p.next.Load() >= p.stop }

// hasRoom reports whether a page can be queued. If not, f is woken when one can.
func (p *partition) hasRoom(f *fetcher) bool {
	if len(p.pages) >= queuedPages {
		p.waiter.Store(f)
	}
	return len(p.pages) < queuedPages // read again, in case room was made just now
}

func (p *partition) madeRoom() {
	if f := p.waiter.Swap(nil); f != nil {
		f.assigned.put()
	}
}

// accept queues what is new in a fetched block. There must be room.
func (p *partition) accept(block *sarama.FetchResponseBlock, pageSize int) {
	from := p.next.Load()
	page, used, fetched := readPage(block, from, p.stop, pageSize)
	page.caughtUp = page.next >= min(block.LastStableOffset, p.stop)

	// Compression and the producers' batch size decide how much to ask for to fill a page.
	if used < fetched {
		p.fetchSize = max(p.fetchSize*used/fetched, minFetchSize)
	} else if !page.caughtUp && used < pageSize/2 {
		p.fetchSize = min(2*p.fetchSize, responseSize)
	}

	if page.next == from && page.caughtUp == p.caughtUp {
		page.recycle()
		return
	}
	p.caughtUp = page.caughtUp
	p.next.Store(page.next)
	p.pages <- page
}

// doubt takes back the news that p is caught up. A partition that cannot be
// fetched would otherwise pass for idle, and its records would then be late.
func (p *partition) doubt() {
	if p.caughtUp {
		p.caughtUp = false
		p.pages <- &page{data: []byte{}, next: p.next.Load()}
	}
}

// checkTopic refuses a position that was taken in an earlier topic of the same name.
func checkTopic(id partitionID, at connector.Position, topicID string) error {
	if at.Mark == "" || topicID == "" || at.Mark == topicID {
		return nil
	}
	return connector.Permanent(fmt.Errorf(
		"partition %v: cannot continue at offset %d, because the topic was deleted and created again (its id was %s and is now %s)",
		id, at.Offset, at.Mark, topicID))
}

// checkOffset refuses an offset that the partition does not hold.
func checkOffset(id partitionID, offset int64, held extent) error {
	switch {
	case offset < held.first:
		return connector.Permanent(fmt.Errorf(
			"partition %v: cannot read from offset %d, because the records before offset %d have been deleted", id, offset, held.first))
	case offset > held.end:
		return connector.Permanent(fmt.Errorf(
			"partition %v: cannot read from offset %d, because the partition ends at offset %d", id, offset, held.end))
	}
	return nil
}

func (p *partition) position() connector.Position {
	return connector.Position{Offset: p.next.Load(), Mark: p.start.Mark}
}
