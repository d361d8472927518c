package protobuf_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/featurepipe/featurepipe/internal/testservers"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/protobuf"
	"github.com/featurepipe/featurepipe/streaming/kafka/registry"
)

func TestATableOfMessages(t *testing.T) {
	for name, client := range map[string]*registry.Client{"plain": nil, "registry": {URL: testservers.FakeRegistry(t).URL()}} {
		t.Run(name, func(t *testing.T) {
			brokers := testservers.Kafka(t)
			config, topic := kafka.Config{Brokers: brokers}, testservers.Topic(t, brokers, 1)
			type change = connector.Change[*wrapperspb.Int64Value, *pb.Feature]
			format := kafka.Table[*wrapperspb.Int64Value, *pb.Feature]{
				Key: protobuf.Format[*wrapperspb.Int64Value]{Registry: client}, Value: protobuf.Format[*pb.Feature]{Registry: client},
			}
			changes := []change{
				{Key: wrapperspb.Int64(7), Value: &pb.Feature{Name: "spend", Since: timestamppb.New(time.Unix(1e9, 5))}},
				{Key: wrapperspb.Int64(0), Value: &pb.Feature{}}, // no bytes at all, yet not null
				{Key: wrapperspb.Int64(7), Deleted: true},
			}
			testservers.WriteAll(t, kafka.Sink[change]{Config: config, Topic: topic, Format: format}, changes...)
			read, bad := testservers.ReadAll(t, kafka.Source[change]{Config: config, Topics: []string{topic}, StopAtEnd: true, Format: format})
			require.Empty(t, bad)
			require.Len(t, read, len(changes))
			for i, want := range changes {
				require.True(t, proto.Equal(want.Key, read[i].Key) && proto.Equal(want.Value, read[i].Value), "got %v", read[i])
				require.Equal(t, want.Deleted, read[i].Deleted)
			}
		})
	}
}

func writesIndexes[M proto.Message](t *testing.T, message M, want ...int) {
	t.Helper()
	client := &registry.Client{URL: testservers.FakeRegistry(t).URL()}
	encode, err := protobuf.Format[M]{Registry: client}.NewEncoder(t.Context(), "t-value")
	require.NoError(t, err)
	got, err := encode(nil, &message)
	require.NoError(t, err)
	expected, err := sr.Encode(message, new(sr.ConfluentHeader), 1, want, func(any) ([]byte, error) { return proto.Marshal(message) })
	require.NoError(t, err)
	require.Equal(t, expected, got)
}

func TestMessageIndexesAreWritten(t *testing.T) {
	writesIndexes(t, &pb.LookupRequest{}, 0)
	writesIndexes(t, &pb.Query{View: "user"}, 1)
	nested := &descriptorpb.DescriptorProto_ReservedRange{Start: proto.Int32(3)}
	writesIndexes(t, nested, nested.ProtoReflect().Descriptor().Parent().Index(), 1)
}

func TestMessageIndexesAreReadByTheWritersSchema(t *testing.T) {
	fake := testservers.FakeRegistry(t)
	id := testservers.Register(t, fake, "t-value", sr.Schema{Type: sr.TypeProtobuf, Schema: `
		syntax = "proto3";
		package elsewhere;
		message KeyPart { string name = 1; int64 added = 9; }
		message Other { map<string, string> labels = 2; message Inner {} }`})
	broken := testservers.Register(t, fake, "broken", sr.Schema{Type: sr.TypeProtobuf, Schema: `message {`})
	decode, err := protobuf.Format[*pb.KeyPart]{Registry: &registry.Client{URL: fake.URL()}}.NewDecoder("t")
	require.NoError(t, err)

	const body = "\x0a\x02id\x48\x01"
	var got *pb.KeyPart
	for _, indexes := range []string{"\x00", "\x02\x00"} {
		require.NoError(t, decode(t.Context(), nil, []byte(id+indexes+body), &got))
		require.Equal(t, "id", got.GetName())
	}
	for message, cause := range map[string]string{
		id + "\x02\x02" + body:     "of type Other, not KeyPart",
		id + "\x04\x02\x00" + body: "of type Other.Inner",
		id + "\x02\x04" + body:     "no type",
		id:                         "malformed",
		id + "\x01":                "malformed",
		id + "\xfe\xff\xff\x7f":    "malformed",
		id + "\x00\x0a\x09":        "invalid wire-format",
		broken + "\x00":            "syntax error",
	} {
		err := decode(t.Context(), nil, []byte(message), &got)
		require.ErrorContains(t, err, cause)
		require.False(t, connector.IsPermanent(err))
	}
}

// An importer stands in for a generated message whose file imports another.
type importer struct{}

func (importer) ProtoReflect() protoreflect.Message {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("importer.proto"), Dependency: []string{(*pb.Query)(nil).ProtoReflect().Descriptor().ParentFile().Path(), "google/protobuf/timestamp.proto"},
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Importer")}},
	}, protoregistry.GlobalFiles)
	if err != nil {
		panic(err)
	}
	return dynamicpb.NewMessage(file.Messages().Get(0))
}

func TestImportsAreRegistered(t *testing.T) {
	fake, path := testservers.FakeRegistry(t), (*pb.Query)(nil).ProtoReflect().Descriptor().ParentFile().Path()
	_, err := protobuf.Format[importer]{Registry: &registry.Client{URL: fake.URL()}}.NewEncoder(t.Context(), "t-value")
	require.NoError(t, err)
	registered, _ := fake.GetSchema("t-value", 1)
	require.Equal(t, []sr.SchemaReference{{Name: path, Subject: path, Version: 1}}, registered.References)
	imported, _ := fake.GetSchema(path, 1)
	require.Contains(t, imported.Schema.Schema, "message KeyPart {")
}

func TestMessagesAreMappedBeforeTheyAreKeyed(t *testing.T) {
	brokers := testservers.Kafka(t)
	config, topic, format := kafka.Config{Brokers: brokers}, testservers.Topic(t, brokers, 1), protobuf.Format[*pb.Feature]{}
	testservers.WriteAll(t, kafka.Sink[*pb.Feature]{Config: config, Topic: topic, Format: format},
		&pb.Feature{Name: "a", Version: 1}, &pb.Feature{Name: "a", Version: 2})

	type feature struct {
		Name    string
		Version int64
	}
	job := streaming.NewJob("test")
	messages := streaming.From(job, "in", kafka.Source[*pb.Feature]{Config: config, Topics: []string{topic}, StopAtEnd: true, Format: format},
		func(*pb.Feature) time.Time { return time.Now() }, 0)
	features := streaming.Map(messages, func(m *pb.Feature) feature { return feature{m.GetName(), m.GetVersion()} })
	var versions []int64
	streaming.Process(streaming.KeyBy(features, func(f feature) string { return f.Name }), "version", func(op *streaming.Op[string, int64]) func(feature) error {
		return func(f feature) error {
			op.Emit(f.Version)
			return nil
		}
	}).To("out", streaming.SinkFunc(func(version int64) error {
		versions = append(versions, version)
		return nil
	}))
	require.NoError(t, job.Run(t.Context(), streaming.Config{}))
	require.Equal(t, []int64{1, 2}, versions)
}
