package registry

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

var (
	header      sr.ConfluentHeader
	errNoHeader = errors.New("the message does not begin with a zero byte and a schema id, as those written with a schema registry do")
)

// NewDecoder is for authors of formats. It returns a decoder of messages that begin
// with a schema's id. Prepare runs once for each schema, and returns the function
// that reads what follows the id; its error makes dead letters of that schema's messages.
func NewDecoder[T any](c *Client, kind Kind, prepare func(Schema) (func([]byte, *T) error, error)) (kafka.Decoder[T], error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	type prepared struct {
		decode func([]byte, *T) error
		err    error
	}
	known := map[int]prepared{}
	return func(ctx context.Context, _, value []byte, into *T) error {
		if value == nil {
			return connector.ErrTombstone
		}
		id, body, err := header.DecodeID(value)
		if err != nil {
			return errNoHeader
		}
		p, ok := known[id]
		if !ok {
			schema, err := c.schema(ctx, id)
			if err != nil {
				return err
			}
			if schema.Kind == kind {
				p.decode, p.err = prepare(schema)
			} else {
				p.err = fmt.Errorf("it is %s, not %s", schema.Kind, kind)
			}
			known[id] = p
		}
		if p.err != nil {
			return fmt.Errorf("schema %d: %w", id, p.err)
		}
		return p.decode(body, into)
	}, nil
}

// NewEncoder is for authors of formats. It registers a schema, and returns an
// encoder that writes its id and then calls encode.
func NewEncoder[T any](ctx context.Context, c *Client, subject string, schema Schema, encode kafka.Encoder[T]) (kafka.Encoder[T], error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	registered, err := c.register(ctx, subject, schema)
	if err != nil {
		return nil, err
	}
	prefix, err := header.AppendEncode(nil, registered.ID, nil)
	return func(dst []byte, value *T) ([]byte, error) { return encode(append(dst, prefix...), value) }, err
}
