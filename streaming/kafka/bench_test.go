package kafka_test

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

type purchase struct {
	Time     int64   `json:"ts"`
	User     int64   `json:"user_id"`
	Item     int64   `json:"item_id"`
	Kind     string  `json:"kind"`
	Price    float64 `json:"price"`
	Quantity int     `json:"quantity"`
}

// BenchmarkRead opens a source and decodes a backlog of 111-byte messages. It
// also reports the heap that the source holds when nobody reads from it.
func BenchmarkRead(b *testing.B) {
	const messages = 2_000_000
	for _, test := range []struct {
		partitions int
		codec      string
	}{{1, "none"}, {8, "none"}, {8, "zstd"}, {400, "none"}} {
		b.Run(fmt.Sprintf("partitions=%d/%s", test.partitions, test.codec), func(b *testing.B) {
			tp := newTopic(b, test.partitions)
			codec := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "zstd": kgo.ZstdCompression()}[test.codec]
			client := testservers.KafkaClient(b, tp.Brokers, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(16<<10))
			var values [][]byte
			for i := range 1000 {
				values = append(values, fmt.Appendf(nil, `{"ts":%d,"user_id":%d,"item_id":%d,"kind":"purchased_goods","price":%d.99,"quantity":%d}`,
					1_700_000_000_000+i, 1_000_000_000+i*7919, 100_000+i*31, 100+i%900, i%9))
			}
			for i := range messages / len(values) {
				tp.send(client, tp.records(i%test.partitions, values)...)
			}
			source := kafka.Source[purchase]{Config: tp.Config, Topics: tp.Topics, StopAtEnd: true}
			for b.Loop() {
				require.Equal(b, messages, drain(b, source))
			}
			b.ReportMetric(float64(b.N*messages)/b.Elapsed().Seconds(), "messages/s")
			b.ReportMetric(stalledHeap(b, source)/(1<<20), "stalled-MiB")
		})
	}
}

func drain(b *testing.B, source kafka.Source[purchase]) (total int) {
	reader, err := source.Open(b.Context(), nil)
	require.NoError(b, err)
	defer reader.Close()
	splits, err := reader.Discover(b.Context())
	require.NoError(b, err)
	counts := make([]int, len(splits))
	var group errgroup.Group
	for i, split := range splits {
		group.Go(func() error {
			var chunk connector.Chunk[purchase]
			for {
				chunk.Records = chunk.Records[:0]
				if err := split.Next(b.Context(), &chunk); err == io.EOF {
					return nil
				} else if err != nil {
					return err
				}
				for _, record := range chunk.Records {
					if record.Bad != nil {
						return record.Bad.Err
					}
				}
				counts[i] += len(chunk.Records)
			}
		})
	}
	require.NoError(b, group.Wait())
	for _, count := range counts {
		total += count
	}
	return total
}

func stalledHeap(b *testing.B, source kafka.Source[purchase]) float64 {
	heap := func() float64 {
		runtime.GC()
		runtime.GC() // pools take two
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	reader, err := source.Open(b.Context(), nil)
	require.NoError(b, err)
	defer reader.Close()
	time.Sleep(time.Second)
	return heap() - before
}

// BenchmarkLatency times a message from the start of its produce request to its chunk.
func BenchmarkLatency(b *testing.B) {
	tp := newTopic(b, 8)
	_, cursors := tp.open(nil)
	var took []time.Duration
	for i := 0; b.Loop(); i++ {
		began := time.Now()
		tp.send(tp.client, tp.records(i%8, events(0, 1))...)
		cursors[i%8].until(int64(i/8 + 1))
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkWrite encodes and writes 111-byte messages with keys from one task, and
// commits each million.
func BenchmarkWrite(b *testing.B) {
	const messages = 1_000_000
	for _, test := range []struct {
		partitions  int
		atLeastOnce bool
	}{{8, false}, {8, true}, {400, false}} {
		b.Run(fmt.Sprintf("partitions=%d/atLeastOnce=%v", test.partitions, test.atLeastOnce), func(b *testing.B) {
			tp := newTopic(b, test.partitions)
			sink := kafka.Sink[purchase]{
				Config: tp.Config, Topic: tp.name, AtLeastOnce: test.atLeastOnce,
				Key: kafka.Key(func(p purchase) int64 { return p.User }, kafka.Decimal[int64]{}),
			}
			w, err := sink.Open(b.Context(), newOutput(tp).task(0, 1))
			require.NoError(b, err)
			defer w.Close()
			now := time.Now().UnixMilli()
			b.ReportAllocs()
			for b.Loop() {
				for i := range int64(messages) {
					if err := w.Write(purchase{now + i/1000, 1_000_000_000 + i*7919, 100_000 + i*31%900_000, "purchased_goods", float64(10099+i%900*100) / 100, int(i % 9)}, now); err != nil {
						b.Fatal(err)
					}
				}
				token, err := w.Prepare()
				require.NoError(b, err)
				if token != nil {
					require.NoError(b, sink.Commit(b.Context(), token))
				}
			}
			b.ReportMetric(float64(b.N*messages)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
