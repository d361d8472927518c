package kafka

import (
	"context"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Format turns messages into values.
type Format[T any] interface {
	// NewDecoder runs once for each partition.
	NewDecoder(topic string) (Decoder[T], error)
}

// A Decoder overwrites *into with what a message holds. It runs on one goroutine
// and must not keep key or value.
//
// A nil value is a tombstone: return [connector.ErrTombstone] to skip it, or
// make a value from its key. Any other error makes the message a dead letter,
// so a decoder that needs a service should wait for it until ctx ends.
type Decoder[T any] func(ctx context.Context, key, value []byte, into *T) error

// JSON is the [Format] of values that are JSON objects. It ignores keys and skips tombstones.
type JSON[T any] struct{}

// NewDecoder implements [Format].
func (JSON[T]) NewDecoder(string) (Decoder[T], error) {
	decoder, err := schemas.NewJSONDecoder[T]()
	if err != nil {
		return nil, err
	}
	return func(_ context.Context, _, value []byte, into *T) error {
		if value == nil {
			return connector.ErrTombstone
		}
		return decoder.Decode(value, into)
	}, nil
}
