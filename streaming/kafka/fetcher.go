package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

const (
	// responseSize is how much one fetch asks for. A broker sends a larger batch
	// whole if it is the first in the response.
	responseSize = 4 << 20
	minFetchSize = 1 << 10

	longWait  = 500 * time.Millisecond
	shortWait = 2 * time.Millisecond
	// overdue is when a silent broker counts as an outage, long before its connection times out.
	overdue = 4 * longWait
)

// A fetcher reads the partitions that one broker leads.
//
// While they are all caught up, it waits for news in a long poll. A poll cannot
// be amended, so when a partition that it lacks gains room, the fetcher abandons
// it and makes short fetches on a second connection until the first is free.
type fetcher struct {
	consumer *consumer
	// assigned brings partitions, and is also signalled when one gains room.
	assigned   *inbox[*partition]
	partitions []*partition // those that have waited longest come first

	direct, polling conn
	poll            chan fetched // the poll in flight, or nil
}

type fetched struct {
	response *sarama.FetchResponse
	err      error
}

func newFetcher(c *consumer, address string) *fetcher {
	closed := conn{config: c.config, address: address}
	return &fetcher{consumer: c, assigned: newInbox[*partition](), direct: closed, polling: closed}
}

func (f *fetcher) run() {
	ctx := f.consumer.life
	for ctx.Err() == nil {
		f.partitions = slices.DeleteFunc(append(f.partitions, f.assigned.take()...), (*partition).finished)
		asked := f.choose()
		if len(asked) == 0 {
			_, _ = receive(ctx, ctx, f.assigned.ready)
			continue
		}
		response, err := f.fetch(ctx, asked)
		if response != nil {
			err = f.deliver(ctx, asked, response)
		}
		if err != nil {
			f.giveBack(err, slices.Clone(f.partitions)...)
		}
	}
	if f.poll != nil {
		<-f.poll
	}
	f.polling.close()
	f.direct.close()
}

// choose returns the partitions with room: all that are caught up, and as many
// of the others as a response holds. They then go to the back of the line.
func (f *fetcher) choose() (asked []*partition) {
	size, passed := 0, f.partitions[:0]
	for _, p := range f.partitions {
		if !p.hasRoom(f) || !p.caughtUp && size >= responseSize {
			p.watched = false
			passed = append(passed, p)
			continue
		}
		asked = append(asked, p)
		if !p.caughtUp {
			size += p.fetchSize
		}
	}
	f.partitions = append(passed, asked...)
	return asked
}

// fetch returns neither a response nor an error if it abandons a poll.
func (f *fetcher) fetch(ctx context.Context, asked []*partition) (*sarama.FetchResponse, error) {
	select {
	case <-f.poll:
		f.poll = nil
	default:
	}
	conn, wait, abandon := &f.polling, longWait, f.assigned.ready
	if f.poll != nil || slices.ContainsFunc(asked, func(p *partition) bool { return !p.caughtUp }) {
		conn, wait, abandon = &f.direct, shortWait, nil
	}
	answer, request := make(chan fetched, 1), fetchRequest(asked, wait)
	go func() {
		response, err := call(ctx, conn, (*sarama.Broker).Fetch, request)
		answer <- fetched{response, err}
	}()
	for {
		select {
		case result := <-answer:
			return result.response, result.err
		case <-abandon:
			f.poll = answer
			return nil, nil
		case <-time.After(overdue):
			for _, p := range f.partitions {
				p.doubt()
			}
		}
	}
}

func fetchRequest(partitions []*partition, wait time.Duration) *sarama.FetchRequest {
	const noSession = -1
	request := &sarama.FetchRequest{
		Version: 12, Isolation: sarama.ReadCommitted, SessionEpoch: noSession,
		MaxWaitTime: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: 2 * responseSize,
	}
	for _, p := range partitions {
		request.AddBlock(p.topic, p.index, p.next.Load(), int32(p.fetchSize), p.epoch.Load())
	}
	return request
}

func (f *fetcher) deliver(ctx context.Context, asked []*partition, response *sarama.FetchResponse) error {
	if code := sarama.KError(response.ErrorCode); code != sarama.ErrNoError {
		return fmt.Errorf("broker %s: %w", f.direct.address, code)
	}
	// sarama fetches by name, so a topic that was recreated and refilled while a
	// partition sat out would otherwise pass for the old one.
	var where layout
	if slices.ContainsFunc(asked, func(p *partition) bool { return !p.watched }) {
		metadata, err := call(ctx, &f.direct, (*sarama.Broker).GetMetadata, sarama.NewMetadataRequest(protocol, f.consumer.topics))
		if err != nil {
			return err
		}
		where, _ = readLayout(metadata) // the partitions of a topic with an error are given back below
	}
	for _, p := range asked {
		block := response.GetBlock(p.topic, p.index)
		at, located := where[p.partitionID]
		switch recreated := checkTopic(p.partitionID, p.position(), at.topicID); {
		case recreated != nil:
			f.giveBack(recreated, p)
		case block == nil: // the broker is enforcing a quota
			p.watched = false
			p.doubt()
		case block.Err != sarama.ErrNoError:
			f.giveBack(fmt.Errorf("partition %v: %w", p, block.Err), p)
		case !p.watched && !located:
			f.giveBack(fmt.Errorf("partition %v: %w", p, errLeftOut), p)
		default:
			p.served, p.watched = true, true
			p.accept(block, int(f.consumer.pageSize.Load()))
		}
	}
	return nil
}

func (f *fetcher) giveBack(err error, partitions ...*partition) {
	f.partitions = slices.DeleteFunc(f.partitions, func(p *partition) bool { return slices.Contains(partitions, p) })
	for _, p := range partitions {
		p.doubt()
		f.consumer.returned.put(setback{p, err})
	}
}
