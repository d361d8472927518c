package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

// encodeBatch encodes a batch that spans the offsets [first, last], with a record at each that is kept.
func encodeBatch(first, last int64, kept ...int64) []byte {
	batch := kmsg.RecordBatch{FirstOffset: first, Magic: 2, LastOffsetDelta: int32(last - first), NumRecords: int32(len(kept))}
	for _, offset := range kept {
		record := kmsg.Record{OffsetDelta: int32(offset - first), Value: make([]byte, 20)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	batch.Length = int32(len(batch.AppendTo(nil)) - 12)
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

// fetchBlock passes encoded batches through sarama's decoder.
func fetchBlock(t *testing.T, batches []byte) *sarama.FetchResponseBlock {
	cluster := testservers.FakeKafka(t, kfake.NumBrokers(1))
	cluster.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		partition := kmsg.NewFetchResponseTopicPartition()
		partition.RecordBatches = batches
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{partition}}}
		return response, nil, true
	})
	c := &conn{address: cluster.ListenAddrs()[0]}
	defer c.close()
	response, err := call(t.Context(), c, (*sarama.Broker).Fetch, fetchRequest(nil, 0))
	require.NoError(t, err)
	return response.GetBlock("t", 0)
}

func offsetsOf(p *page) (offsets []int64) {
	for _, m := range p.messages {
		offsets = append(offsets, m.offset)
	}
	return offsets
}

func TestCompactedAndCutBatches(t *testing.T) {
	empty, sparse, full := encodeBatch(0, 9), encodeBatch(10, 19, 12, 15), encodeBatch(20, 21, 20, 21)
	for name, test := range map[string]struct {
		batches [][]byte
		size    int
		offsets []int64
		next    int64
	}{
		"nothing":              {nil, 1000, nil, 5},
		"only an empty batch":  {[][]byte{empty}, 1000, nil, 10},
		"empty, then cut":      {[][]byte{empty, sparse[:len(sparse)-1]}, 1000, nil, 10},
		"empty, then a header": {[][]byte{empty, sparse[:30]}, 1000, nil, 10},
		"sparse, then cut":     {[][]byte{empty, sparse, full[:len(full)-1]}, 1000, []int64{12, 15}, 20},
		"all":                  {[][]byte{empty, sparse, full}, 1000, []int64{12, 15, 20, 21}, 22},
		"more than a page":     {[][]byte{empty, sparse, full}, 1, []int64{12, 15}, 20},
	} {
		var encoded []byte
		for _, batch := range test.batches {
			encoded = append(encoded, batch...)
		}
		p, _, _ := readPage(fetchBlock(t, encoded), 5, 100, test.size)
		require.Equal(t, test.offsets, offsetsOf(p), name)
		require.Equal(t, test.next, p.next, name)
	}
}

func TestMessagesFromBeforeRecordBatches(t *testing.T) {
	at := func(offset int64, message sarama.Message) *sarama.MessageBlock {
		return &sarama.MessageBlock{Offset: offset, Msg: &message}
	}
	wrap := func(messages ...*sarama.MessageBlock) *sarama.MessageSet {
		return &sarama.MessageSet{Messages: messages}
	}
	stamped := sarama.Message{Version: 1, Timestamp: time.UnixMilli(7)}
	set := wrap(
		at(3, sarama.Message{}),
		at(5, sarama.Message{Set: wrap(at(4, sarama.Message{}), at(5, sarama.Message{}))}),
		at(8, sarama.Message{Version: 1, Set: wrap(at(0, stamped), at(2, stamped))}),
	)
	p, _, _ := readPage(&sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{MsgSet: set}}}, 0, 100, 1000)
	require.Equal(t, []int64{3, 4, 5, 6, 8}, offsetsOf(p))
	require.Equal(t, []int64{0, 7}, []int64{p.messages[0].timestamp, p.messages[4].timestamp})
	require.Equal(t, int64(9), p.next)
}
