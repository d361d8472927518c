package streaming

import (
	"context"
	"io"
	"math"
	"sync"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Slice returns a bounded source of the given values. A job that resumes on a
// longer slice reads only the values that were added.
func Slice[T any](values ...T) connector.Source[T] { return sliceSource[T](values) }

type sliceSource[T any] []T

func (sliceSource[T]) Bounded() bool { return true }

func (s sliceSource[T]) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	const name, chunkSize = "slice", 1024
	at := saved[name]
	return connector.Splits[T]{{
		Name: name, Start: at, Backlog: math.MaxInt64,
		Next: func(_ context.Context, chunk *connector.Chunk[T]) error {
			for ; at.Offset < int64(len(s)) && len(chunk.Records) < chunkSize; at.Offset++ {
				chunk.Records = append(chunk.Records, connector.Record[T]{Value: s[at.Offset], Offset: at.Offset})
			}
			if chunk.End = at; len(chunk.Records) == 0 {
				return io.EOF
			}
			return nil
		},
	}}, nil
}

// SinkFunc returns a sink that calls write for each record, one call at a time.
// After a restart it sees again what came after the last checkpoint.
func SinkFunc[T any](write func(T) error) connector.Sink[T] { return &funcSink[T]{write: write} }

type funcSink[T any] struct {
	mu    sync.Mutex
	write func(T) error
}

func (s *funcSink[T]) Open(context.Context, connector.Task) (connector.Writer[T], error) {
	return s, nil
}

func (s *funcSink[T]) Write(value T, _ int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.write(value)
}

func (*funcSink[T]) Flush() error             { return nil }
func (*funcSink[T]) Prepare() ([]byte, error) { return nil, nil }
func (*funcSink[T]) Close() error             { return nil }
