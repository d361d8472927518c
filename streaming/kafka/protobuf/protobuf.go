// Package protobuf is the Protocol Buffers format for Kafka.
package protobuf

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/registry"
)

// Format reads and writes generated messages. M is a pointer, such as *shoppb.Order.
type Format[M proto.Message] struct {
	// Registry, if set, selects Confluent's wire format: a schema's id, the indexes
	// of the message type in that schema, and then the message.
	Registry *registry.Client
}

func messageType[M proto.Message]() protoreflect.MessageType {
	var none M
	return none.ProtoReflect().Type()
}

// NewDecoder implements [kafka.Format].
func (f Format[M]) NewDecoder(string) (kafka.Decoder[M], error) {
	t := messageType[M]()
	decode := func(data []byte, into *M) error {
		*into = t.New().Interface().(M) // the job may still hold the previous one
		return proto.UnmarshalOptions{Merge: true}.Unmarshal(data, *into)
	}
	if f.Registry == nil {
		return kafka.DecodeValues(decode), nil
	}
	// Any message would decode as any other, so a topic with several types needs this check.
	// The package is left out of it, since copies of a .proto file often differ there.
	want := localName(t.Descriptor())
	return registry.NewDecoder(f.Registry, registry.KindProtobuf, func(schema registry.Schema) (func([]byte, *M) error, error) {
		names, err := messageNames(schema.Text)
		return func(data []byte, into *M) error {
			indexes, body, err := cutIndexes(data)
			if err != nil {
				return err
			}
			if name, ok := names[string(indexes)]; !ok {
				return errors.New("the message indexes name no type in the schema")
			} else if name != want {
				return fmt.Errorf("the message is of type %s, not %s", name, want)
			}
			return decode(body, into)
		}, err
	})
}

// NewEncoder implements [kafka.Encoding].
func (f Format[M]) NewEncoder(ctx context.Context, subject string) (kafka.Encoder[M], error) {
	var prefix []byte
	encode := func(dst []byte, message *M) ([]byte, error) {
		// Equal keys must have equal bytes, to reach one partition.
		return proto.MarshalOptions{Deterministic: true}.MarshalAppend(append(dst, prefix...), *message)
	}
	if f.Registry == nil {
		return encode, nil
	}
	descriptor := messageType[M]().Descriptor()
	schema, err := schemaOf(descriptor.ParentFile())
	if err != nil {
		return nil, connector.Permanent(err)
	}
	names, err := messageNames(schema.Text)
	if err != nil {
		return nil, connector.Permanent(err)
	}
	for indexes, name := range names {
		if name == localName(descriptor) && (prefix == nil || len(indexes) < len(prefix)) {
			prefix = []byte(indexes)
		}
	}
	return registry.NewEncoder(ctx, f.Registry, subject, schema, encode)
}

// localName is a message's name within its package.
func localName(message protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(message.FullName()), string(message.ParentFile().Package())+".")
}

func schemaOf(file protoreflect.FileDescriptor) (registry.Schema, error) {
	text, err := (&protoprint.Printer{Compact: true}).PrintProtoToString(file)
	if err != nil {
		return registry.Schema{}, fmt.Errorf("%s: %w", file.Path(), err)
	}
	schema := registry.Schema{Kind: registry.KindProtobuf, Text: text, Name: file.Path()}
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !strings.HasPrefix(imported.Path(), "google/protobuf/") { // registries have those
			dependency, err := schemaOf(imported.FileDescriptor)
			if err != nil {
				return registry.Schema{}, err
			}
			schema.Imports = append(schema.Imports, dependency)
		}
	}
	return schema, nil
}

// shortIndexes stands for a file's first message.
const shortIndexes = "\x00"

// messageNames returns the local names of a file's messages, by their encoded indexes.
func messageNames(text string) (map[string]string, error) {
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse("schema", strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	file, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	var visit func(messages []*descriptorpb.DescriptorProto, scope string, path []byte, depth int64)
	visit = func(messages []*descriptorpb.DescriptorProto, scope string, path []byte, depth int64) {
		var index int64
		for _, message := range messages {
			if message.GetOptions().GetMapEntry() {
				continue // the text has no such message
			}
			name, path := scope+message.GetName(), binary.AppendVarint(path, index)
			names[string(append(binary.AppendVarint(nil, depth), path...))] = name
			if depth == 1 && index == 0 {
				names[shortIndexes] = name
			}
			visit(message.NestedType, name+".", path, depth+1)
			index++
		}
	}
	visit(file.FileDescriptorProto().MessageType, "", nil, 1)
	return names, nil
}

// cutIndexes splits off a count and as many indexes, which are all varints.
func cutIndexes(data []byte) (indexes, rest []byte, err error) {
	count, size := binary.Varint(data)
	end := size
	for ; count > 0 && size > 0; count-- {
		_, size = binary.Varint(data[end:])
		end += size
	}
	if size <= 0 || count < 0 {
		return nil, nil, errors.New("the message indexes are malformed")
	}
	return data[:end], data[end:], nil
}
