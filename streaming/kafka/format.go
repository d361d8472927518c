package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Format turns messages into values. The formats of this package and its
// sub-packages are each an [Encoding] too.
type Format[T any] interface {
	// NewDecoder runs once for each partition.
	NewDecoder(topic string) (Decoder[T], error)
}

// A Decoder overwrites *into with what a message holds. It runs on one goroutine
// and must not keep key or value.
//
// A nil value is a tombstone: return [connector.ErrTombstone] to skip it, or
// make a value from its key. After [ErrUnavailable] the message is tried again,
// and a [connector.Permanent] error ends the job. Any other error makes the
// message a dead letter.
type Decoder[T any] func(ctx context.Context, key, value []byte, into *T) error

// ErrUnavailable is wrapped by a [Decoder] that cannot reach a service it needs.
var ErrUnavailable = errors.New("unavailable")

// An Encoding turns values into the keys or the values of messages.
type Encoding[T any] interface {
	// NewEncoder runs once for each task. The subject is the topic's name followed
	// by "-key" or "-value", as schema registries have it.
	NewEncoder(ctx context.Context, subject string) (Encoder[T], error)
}

// An Encoder appends *value to dst, or returns [connector.ErrTombstone] to write
// a null. Any other error ends the job. It runs on one goroutine.
type Encoder[T any] func(dst []byte, value *T) ([]byte, error)

// DecodeValues returns a [Decoder] that ignores keys and skips tombstones.
func DecodeValues[T any](decode func(value []byte, into *T) error) Decoder[T] {
	return func(_ context.Context, _, value []byte, into *T) error {
		if value == nil {
			return connector.ErrTombstone
		}
		return decode(value, into)
	}
}

// JSON is the format of JSON values, with fields named by [schemas.ColumnName].
type JSON[T any] struct{}

// NewDecoder implements [Format].
func (JSON[T]) NewDecoder(string) (Decoder[T], error) {
	decoder, err := schemas.NewJSONDecoder[T]()
	if err != nil {
		return nil, err
	}
	return DecodeValues(decoder.Decode), nil
}

// NewEncoder implements [Encoding].
func (JSON[T]) NewEncoder(context.Context, string) (Encoder[T], error) {
	encoder, err := schemas.NewJSONEncoder[T]()
	if err != nil {
		return nil, connector.Permanent(err)
	}
	return encoder.Append, nil
}

// Text is the format of bare UTF-8 strings.
type Text[T ~string] struct{}

// NewDecoder implements [Format].
func (Text[T]) NewDecoder(string) (Decoder[T], error) {
	return DecodeValues(func(text []byte, into *T) error {
		if !utf8.Valid(text) {
			return errors.New("the text is not UTF-8")
		}
		*into = T(text)
		return nil
	}), nil
}

// NewEncoder implements [Encoding].
func (Text[T]) NewEncoder(context.Context, string) (Encoder[T], error) {
	return func(dst []byte, text *T) ([]byte, error) { return append(dst, *text...), nil }, nil
}

// Decimal is the format of integers that are written as text, such as 17850.
type Decimal[T integer] struct{}

type integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// NewDecoder implements [Format].
func (Decimal[T]) NewDecoder(string) (Decoder[T], error) {
	signed := ^T(0) < 0
	return DecodeValues(func(text []byte, into *T) error {
		var fits bool
		if signed {
			n, err := strconv.ParseInt(string(text), 10, 64)
			*into, fits = T(n), err == nil && int64(T(n)) == n
		} else {
			n, err := strconv.ParseUint(string(text), 10, 64)
			*into, fits = T(n), err == nil && uint64(T(n)) == n
		}
		if !fits {
			return fmt.Errorf("%.40q is not a decimal integer that fits in %T", text, *into)
		}
		return nil
	}), nil
}

// NewEncoder implements [Encoding].
func (Decimal[T]) NewEncoder(context.Context, string) (Encoder[T], error) {
	return func(dst []byte, n *T) ([]byte, error) {
		if *n < 0 {
			return strconv.AppendInt(dst, int64(*n), 10), nil
		}
		return strconv.AppendUint(dst, uint64(*n), 10), nil
	}, nil
}

// Key returns the encoding of a part of each record, for [Sink.Key].
func Key[T, K any](key func(T) K, format Encoding[K]) Encoding[T] { return part[T, K]{key, format} }

type part[T, P any] struct {
	of     func(T) P
	format Encoding[P]
}

func (p part[T, P]) NewEncoder(ctx context.Context, subject string) (Encoder[T], error) {
	encode, err := p.format.NewEncoder(ctx, subject)
	if err != nil {
		return nil, err
	}
	var part P
	return func(dst []byte, value *T) ([]byte, error) {
		part = p.of(*value)
		return encode(dst, &part)
	}, nil
}
