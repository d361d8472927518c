package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A reader is an opened [Source]: a [consumer], and a decoder for each partition.
type reader[T any] struct {
	*consumer
	source     Source[T]
	group      *group
	discovered atomic.Bool
}

func newReader[T any](ctx context.Context, source Source[T]) *reader[T] {
	return &reader[T]{
		consumer: newConsumer(ctx, source.Config, source.Topics, source.StopAtEnd),
		source:   source,
		group:    &group{name: source.Group, busy: make(chan struct{}, 1), cluster: newCluster(source.Config)},
	}
}

func (r *reader[T]) open(ctx context.Context, saved map[string]connector.Position) error {
	resumed, first := r.own(saved), true
	for name := range saved {
		_, isPartition := parsePartitionID(name) // rather than a file of the job's history
		first = first && !isPartition
	}
	err := retry(ctx, patience, hopeless, func() error {
		where, err := r.cluster.locate(ctx, r.topics)
		if err != nil {
			return err
		}
		if !first {
			return r.begin(ctx, where, resumed)
		}
		offsets, err := r.source.Start.resolve(ctx, r.cluster, r.group, where)
		if err != nil {
			return err
		}
		starts := map[partitionID]connector.Position{}
		for id, offset := range offsets {
			starts[id] = connector.Position{Offset: offset}
		}
		return r.begin(ctx, where, starts)
	})
	// What has never worked is a mistake in the settings. What once did may come back.
	if first && (denied(err) || errors.Is(err, errNoTopic)) {
		return connector.Permanent(err)
	}
	if err == nil {
		r.running.Go(func() { r.supervise(r.source.DiscoveryInterval) })
	}
	return err
}

// own leaves out the positions of topics that the source no longer reads.
func (r *reader[T]) own(positions map[string]connector.Position) map[partitionID]connector.Position {
	own := map[partitionID]connector.Position{}
	for name, position := range positions {
		if id, ok := parsePartitionID(name); ok && slices.Contains(r.topics, id.topic) {
			own[id] = position
		}
	}
	return own
}

func (r *reader[T]) Discover(ctx context.Context) ([]connector.Split[T], error) {
	if r.discovered.Swap(true) && r.bounded {
		return nil, io.EOF
	}
	if _, err := receive(ctx, r.life, r.found.ready); err != nil {
		return nil, err
	}
	found := r.found.take()
	slices.SortFunc(found, comparePartitions)
	splits := make([]connector.Split[T], len(found))
	for i, p := range found {
		decode, err := r.source.Format.NewDecoder(p.topic)
		if err != nil {
			return nil, fmt.Errorf("kafka: topic %q: %w", p.topic, err)
		}
		s := &split[T]{partition: p, life: r.life, decode: decode, end: p.start}
		splits[i] = connector.Split[T]{Name: p.String(), Start: p.start, Backlog: p.backlog, Next: s.next}
	}
	return splits, nil
}

func (r *reader[T]) Commit(ctx context.Context, positions map[string]connector.Position) error {
	offsets := map[partitionID]int64{}
	for id, position := range r.own(positions) {
		offsets[id] = position.Offset
	}
	if r.group.name == "" || len(offsets) == 0 {
		return nil
	}
	if err := r.group.commit(ctx, offsets); err != nil {
		return fmt.Errorf("kafka: committing offsets: %w", err)
	}
	return nil
}

func (r *reader[T]) Close() error {
	r.close()
	r.group.cluster.close()
	return nil
}

// receive waits for a value, unless the caller gives up or the consumer's life ends.
func receive[V any](ctx, life context.Context, from <-chan V) (value V, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-life.Done():
		return value, context.Cause(life)
	}
}
