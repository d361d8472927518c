// Package avro is the Apache Avro format for Kafka.
package avro

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/twmb/avro"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/registry"
)

// Format reads and writes ordinary Go values. A struct's fields have the names
// that they have in JSON, and are required or not by the same rules.
type Format[T any] struct {
	// Registry, if set, selects Confluent's wire format, in which each message names
	// the schema that it was written with.
	Registry *registry.Client
	// Schema, if set, replaces the one derived from T. Messages are written with it.
	// With a Registry it is also the reader's schema, whose defaults and aliases apply.
	Schema string
}

func (f Format[T]) schema() (*avro.Schema, error) {
	if f.Schema != "" {
		return avro.Parse(f.Schema)
	}
	node, err := derive(reflect.TypeFor[T](), "record", nil)
	if err != nil {
		return nil, err
	}
	return node.Schema()
}

// NewDecoder implements [kafka.Format].
func (f Format[T]) NewDecoder(string) (kafka.Decoder[T], error) {
	var own *avro.Schema
	if f.Schema != "" || f.Registry == nil {
		var err error
		if own, err = f.schema(); err != nil {
			return nil, err
		}
		// A schema that does not fit T is a mistake in the job, not in a message.
		decode, err := newDecode[T](own, own)
		if err != nil {
			return nil, err
		} else if f.Registry == nil {
			return kafka.DecodeValues(decode), nil
		}
	}
	return registry.NewDecoder(f.Registry, registry.KindAvro, func(schema registry.Schema) (func([]byte, *T) error, error) {
		writer, err := parse(new(avro.SchemaCache), schema)
		if err != nil {
			return nil, err
		} else if own == nil {
			return newDecode[T](writer, writer)
		}
		resolved, err := avro.Resolve(writer, own)
		if err != nil {
			return nil, err
		}
		return newDecode[T](resolved, own)
	})
}

func parse(cache *avro.SchemaCache, schema registry.Schema) (*avro.Schema, error) {
	for _, imported := range schema.Imports {
		if _, err := parse(cache, imported); err != nil {
			return nil, fmt.Errorf("%s: %w", imported.Name, err)
		}
	}
	return cache.Parse(schema.Text)
}

// newDecode reads with one schema, which yields values in the shape of another.
func newDecode[T any](schema, shape *avro.Schema) (func([]byte, *T) error, error) {
	m, err := reading.bind(shape.Root().ExpandReferences(), reflect.TypeFor[T](), true)
	if err != nil {
		return nil, err
	}
	scratch, options := reflect.New(m.typ), []avro.Opt{avro.SkipUnknown()}
	return func(data []byte, into *T) error {
		*into = *new(T)
		rest, err := schema.Decode(data, scratch.Interface(), options...)
		if err == nil && len(rest) > 0 {
			err = errors.New("there are bytes left after the Avro value")
		}
		if err == nil {
			err = m.copy(scratch.Elem(), reflect.ValueOf(into).Elem())
		}
		if err != nil {
			scratch.Elem().SetZero() // so that nothing of this message turns up in the next
		}
		return err
	}, nil
}

// NewEncoder implements [kafka.Encoding].
func (f Format[T]) NewEncoder(ctx context.Context, subject string) (kafka.Encoder[T], error) {
	schema, err := f.schema()
	if err != nil {
		return nil, connector.Permanent(err)
	}
	m, err := writing.bind(schema.Root().ExpandReferences(), reflect.TypeFor[T](), true)
	if err != nil {
		return nil, connector.Permanent(err)
	}
	scratch := reflect.New(m.typ)
	encode := func(dst []byte, value *T) ([]byte, error) {
		if err := m.copy(scratch.Elem(), reflect.ValueOf(value).Elem()); err != nil {
			return dst, err
		}
		return schema.AppendEncode(dst, scratch.Interface())
	}
	if f.Registry == nil {
		return encode, nil
	}
	return registry.NewEncoder(ctx, f.Registry, subject, registry.Schema{Kind: registry.KindAvro, Text: schema.String()}, encode)
}
