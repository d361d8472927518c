package streaming_test

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

var restartKeys = flag.Int64("restart-keys", 100_000, "the keys of BenchmarkRestart, with about 100 bytes each")

// counting is the source of the numbers below it.
type counting int64

func (counting) Bounded() bool { return true }

func (end counting) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[int64], error) {
	at := saved["numbers"]
	return connector.Splits[int64]{{Name: "numbers", Start: at, Next: func(_ context.Context, chunk *connector.Chunk[int64]) error {
		for ; at.Offset < int64(end) && len(chunk.Records) < 1024; at.Offset++ {
			chunk.Records = append(chunk.Records, connector.Record[int64]{Value: at.Offset, Offset: at.Offset})
		}
		if chunk.End = at; len(chunk.Records) == 0 {
			return io.EOF
		}
		return nil
	}}}, nil
}

// BenchmarkRestart reports the time from Run until an event has been through state.
func BenchmarkRestart(b *testing.B) {
	config, end := streaming.Config{Data: b.TempDir(), Memory: 1 << 30, Logger: quiet}, *restartKeys
	runOnce := func() (flowed time.Time) {
		job := streaming.NewJob("test")
		numbers := streaming.From(job, "in", counting(end), func(int64) time.Time { return origin }, 0)
		streaming.Process(streaming.KeyBy(numbers, func(n int64) int64 { return n }), "fill", func(op *streaming.Op[int64, int]) func(int64) error {
			value := streaming.Value[[12]float64](op, "value")
			return func(n int64) error {
				numbers := value.Get()
				for i := range numbers {
					numbers[i] = rand.Float64()
				}
				if value.Set(numbers); n == end-1 {
					flowed = time.Now()
				}
				return nil
			}
		})
		require.NoError(b, job.Run(b.Context(), config))
		end++
		return flowed
	}
	runOnce()
	var total time.Duration
	for b.Loop() {
		began := time.Now()
		total += runOnce().Sub(began)
	}
	b.ReportMetric(total.Seconds()/float64(b.N), "s/restart")
}
