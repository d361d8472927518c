// Package testsource gives tests an unbounded source that they fill by hand.
package testsource

import (
	"context"
	"io"
	"strconv"
	"sync"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Log is a replayable source with a fixed number of partitions, like a topic.
type Log[T any] struct {
	// ChunkSize is the most records in a chunk.
	ChunkSize int

	mu         sync.Mutex
	partitions [][]T
	closed     bool
	changed    chan struct{}
}

// NewLog returns a log of empty partitions.
func NewLog[T any](partitions int) *Log[T] {
	return &Log[T]{ChunkSize: 64, partitions: make([][]T, partitions), changed: make(chan struct{})}
}

// Append adds records to a partition.
func (l *Log[T]) Append(partition int, values ...T) {
	l.change(func() { l.partitions[partition] = append(l.partitions[partition], values...) })
}

// Close ends every partition after its last record, and so ends the job.
func (l *Log[T]) Close() { l.change(func() { l.closed = true }) }

func (l *Log[T]) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Log[T]) look(partition int) (values []T, closed bool, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.partitions[partition], l.closed, l.changed
}

// Bounded implements connector.Source.
func (l *Log[T]) Bounded() bool { return false }

// Open implements connector.Source.
func (l *Log[T]) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	var splits connector.Splits[T]
	for partition := range l.partitions {
		name := strconv.Itoa(partition)
		values, _, _ := l.look(partition)
		splits = append(splits, connector.Split[T]{Name: name, Start: saved[name], Backlog: int64(len(values)), Next: l.reader(partition, saved[name])})
	}
	return splits, nil
}

func (l *Log[T]) reader(partition int, at connector.Position) func(context.Context, *connector.Chunk[T]) error {
	caughtUp := false
	return func(ctx context.Context, chunk *connector.Chunk[T]) error {
		for {
			values, closed, changed := l.look(partition)
			for ; at.Offset < int64(len(values)) && len(chunk.Records) < l.ChunkSize; at.Offset++ {
				chunk.Records = append(chunk.Records, connector.Record[T]{Value: values[at.Offset], Offset: at.Offset})
			}
			if len(chunk.Records) > 0 || !caughtUp {
				caughtUp = at.Offset == int64(len(values))
				chunk.End, chunk.CaughtUp = at, caughtUp
				return nil
			} else if closed {
				return io.EOF
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}
