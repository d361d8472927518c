package kafka

import (
	"cmp"
	"encoding/binary"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// A page holds the committed messages that one fetch brought for one partition.
// They are copies, so that a stalled partition does not pin whole responses.
type page struct {
	messages []message
	data     []byte
	next     int64 // the offset after the page, past markers and aborted records
	caughtUp bool
}

type message struct {
	offset, timestamp int64
	key, value        span
}

// A span is a range of a page's data. A negative start is null.
type span struct{ start, end int32 }

// messageSize is the size of a [message].
const messageSize = 32

var pagePool = sync.Pool{New: func() any { return &page{data: []byte{}} }}

func (p *page) recycle() {
	if cap(p.data) <= 4*maxPageSize {
		p.messages, p.data = p.messages[:0], p.data[:0]
		pagePool.Put(p)
	}
}

func (p *page) bytes(s span) []byte {
	if s.start < 0 {
		return nil
	}
	return p.data[s.start:s.end:s.end]
}

func (p *page) store(b []byte) span {
	if b == nil {
		return span{start: -1}
	}
	start := len(p.data)
	p.data = append(p.data, b...)
	return span{int32(start), int32(len(p.data))}
}

// readPage copies the offsets [from, stop) out of a block, in whole batches until
// it has used size bytes. It also says how many bytes it used, of how many.
func readPage(block *sarama.FetchResponseBlock, from, stop int64, size int) (p *page, used, fetched int) {
	p = pagePool.Get().(*page)
	p.next = max(from, endOfEmptyBatches(block))
	add := func(offset, timestamp int64, key, value []byte) {
		if from <= offset && offset < stop {
			p.messages = append(p.messages, message{offset, max(timestamp, 0), p.store(key), p.store(value)})
		}
	}
	aborts := newAborts(block.AbortedTransactions)
	for _, records := range block.RecordsSet {
		fetched += weigh(records)
		if used >= size && p.next > from {
			continue
		}
		used = fetched
		switch batch := records.RecordBatch; {
		case batch == nil:
			p.next = max(p.next, readLegacy(records.MsgSet, add))
		case batch.PartialTrailingRecord:
			p.next = max(p.next, batch.FirstOffset)
		default:
			if !aborts.hides(batch) {
				readBatch(batch, add)
			}
			p.next = max(p.next, batch.LastOffset()+1)
		}
	}
	p.next = min(p.next, stop)
	return p, used, fetched
}

type addFunc func(offset, timestamp int64, key, value []byte)

func readBatch(batch *sarama.RecordBatch, add addFunc) {
	first, appended := batch.FirstTimestamp.UnixMilli(), batch.MaxTimestamp.UnixMilli()
	if batch.FirstTimestamp.IsZero() {
		first = -1 // as on the wire, where later records may still count from it
	}
	for _, record := range batch.Records {
		timestamp := first + int64(record.TimestampDelta/time.Millisecond)
		if batch.LogAppendTime {
			timestamp = appended
		}
		add(batch.FirstOffset+record.OffsetDelta, timestamp, record.Key, record.Value)
	}
}

// readLegacy reads messages that were written before Kafka 0.11, and returns the offset after them.
func readLegacy(set *sarama.MessageSet, add addFunc) (next int64) {
	for _, wrapper := range set.Messages {
		inner := wrapper.Messages()
		for _, m := range inner {
			timestamp := m.Msg.Timestamp
			if wrapper.Msg.LogAppendTime {
				timestamp = wrapper.Msg.Timestamp
			}
			// A wrapper has the offset of its last message; theirs may be relative.
			add(wrapper.Offset-inner[len(inner)-1].Offset+m.Offset, timestamp.UnixMilli(), m.Msg.Key, m.Msg.Value)
		}
		next = wrapper.Offset + 1
	}
	return next
}

// weigh returns the room that records take in a page.
func weigh(records *sarama.Records) (size int) {
	if records.RecordBatch != nil {
		for _, record := range records.RecordBatch.Records {
			size += messageSize + len(record.Key) + len(record.Value)
		}
		return size
	}
	readLegacy(records.MsgSet, func(_, _ int64, key, value []byte) { size += messageSize + len(key) + len(value) })
	return size
}

// endOfEmptyBatches returns the offset after a block that holds only batches
// emptied by compaction, or else zero. sarama drops such batches and keeps this
// offset private, yet without it they would be fetched for ever.
func endOfEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if len(block.RecordsSet) > 0 {
		return 0
	}
	next := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset")
	if next.IsNil() {
		return 0
	}
	return next.Elem().Int()
}

// aborts follows the aborted transactions through a block's batches.
type aborts struct {
	ahead    []*sarama.AbortedTransaction
	aborting map[int64]bool // by producer
}

func newAborts(transactions []*sarama.AbortedTransaction) aborts {
	slices.SortFunc(transactions, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return aborts{transactions, map[int64]bool{}}
}

// hides reports whether a batch is a marker or was aborted. It must see the batches in order.
func (a *aborts) hides(batch *sarama.RecordBatch) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset <= batch.LastOffset() {
		a.aborting[a.ahead[0].ProducerID] = true
		a.ahead = a.ahead[1:]
	}
	if !batch.Control {
		return batch.IsTransactional && a.aborting[batch.ProducerID]
	}
	// A marker's key is a 16-bit version and a 16-bit type.
	if key := batch.Records[0].Key; len(key) >= 4 && sarama.ControlRecordType(binary.BigEndian.Uint16(key[2:])) == sarama.ControlRecordAbort {
		delete(a.aborting, batch.ProducerID)
	}
	return true
}
