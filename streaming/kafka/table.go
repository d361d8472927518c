package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Table is the format of a topic that logs a table: a message is an upsert of its
// key, and a tombstone is a delete. In a [Sink] it writes the keys too.
type Table[K, V any] struct {
	Key Format[K]
	// Value is [JSON] by default.
	Value Format[V]
}

var errNoKeyFormat = errors.New("a Table needs a Key format, such as kafka.Text or kafka.Decimal")

func (t Table[K, V]) value() Format[V] {
	if t.Value == nil {
		return JSON[V]{}
	}
	return t.Value
}

// NewDecoder implements [Format].
func (t Table[K, V]) NewDecoder(topic string) (Decoder[connector.Change[K, V]], error) {
	if t.Key == nil {
		return nil, errNoKeyFormat
	}
	decodeKey, err := t.Key.NewDecoder(topic)
	if err != nil {
		return nil, err
	}
	decodeValue, err := t.value().NewDecoder(topic)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, key, value []byte, into *connector.Change[K, V]) error {
		*into = connector.Change[K, V]{Deleted: value == nil}
		if key == nil {
			return errors.New("the message has no key, which a table needs")
		}
		if err := decodeKey(ctx, nil, key, &into.Key); err != nil {
			return fmt.Errorf("key %.40q: %w", key, err)
		}
		if into.Deleted {
			return nil
		}
		if err := decodeValue(ctx, key, value, &into.Value); err != nil {
			return fmt.Errorf("the value of key %.40q: %w", key, err)
		}
		return nil
	}, nil
}

// NewEncoder implements [Encoding].
func (t Table[K, V]) NewEncoder(ctx context.Context, subject string) (Encoder[connector.Change[K, V]], error) {
	format, err := asEncoding(t.value())
	if err != nil {
		return nil, err
	}
	encode, err := format.NewEncoder(ctx, subject)
	if err != nil {
		return nil, err
	}
	return func(dst []byte, change *connector.Change[K, V]) ([]byte, error) {
		if change.Deleted {
			return dst, connector.ErrTombstone
		}
		return encode(dst, &change.Value)
	}, nil
}

// A keyed encoding of values brings that of their keys.
type keyed[T any] interface{ Keys() (Encoding[T], error) }

// Keys returns the encoding of the keys, which a [Sink] uses by itself.
func (t Table[K, V]) Keys() (Encoding[connector.Change[K, V]], error) {
	if t.Key == nil {
		return nil, connector.Permanent(errNoKeyFormat)
	}
	format, err := asEncoding(t.Key)
	return Key(func(change connector.Change[K, V]) K { return change.Key }, format), err
}

func asEncoding[T any](format Format[T]) (Encoding[T], error) {
	if encoding, ok := format.(Encoding[T]); ok {
		return encoding, nil
	}
	return nil, connector.Permanent(fmt.Errorf("the format %T cannot write, because it is not a kafka.Encoding", format))
}
