package streaming_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// A tick is a record whose time is in seconds after the start of 2020.
type tick struct {
	Key    string
	Second int
}

var (
	origin = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	quiet  = slog.New(slog.DiscardHandler)
)

func second(n int) time.Time    { return origin.Add(time.Duration(n) * time.Second) }
func secondOf(at time.Time) int { return int(at.Sub(origin) / time.Second) }

func (t tick) key() string     { return t.Key }
func (t tick) time() time.Time { return second(t.Second) }

// ticks returns one for each second in [from, to).
func ticks(key string, from, to int) (all []tick) {
	for n := from; n < to; n++ {
		all = append(all, tick{key, n})
	}
	return all
}

func manualTicks(t *testing.T) (*streamingtest.Harness, *streamingtest.Input[tick], streaming.Keyed[string, tick]) {
	h := streamingtest.New(t)
	in := streamingtest.NewInput(h, tick.time, streamingtest.Manual)
	return h, in, streaming.KeyBy(in.Stream(), tick.key)
}

// A counted is the number of a key's ticks in the window that starts at a second.
type counted struct {
	Key          string
	Start, Count int
}

func countEvery(seconds int, s streaming.DataStream[tick]) streaming.DataStream[counted] {
	counts := window.Aggregate(window.Tumbling(streaming.KeyBy(s, tick.key), time.Duration(seconds)*time.Second), "count", agg.Count[tick]())
	return streaming.Map(counts, func(r window.Result[string, int64]) counted { return counted{r.Key, secondOf(r.Start), int(r.Value)} })
}

type collector[T any] struct {
	mu      sync.Mutex
	records []T
}

func collect[T any](s streaming.DataStream[T]) *collector[T] {
	c := new(collector[T])
	s.To("out", streaming.SinkFunc(func(record T) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.records = append(c.records, record)
		return nil
	}))
	return c
}

func (c *collector[T]) all() []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.records)
}

func (c *collector[T]) await(t *testing.T, want ...T) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.ElementsMatch(t, want, c.all()) }, time.Minute, time.Millisecond)
}

// start runs a job until stop is called, or the test ends.
func start(t *testing.T, job *streaming.Job, config streaming.Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	config.Logger = quiet
	go func() { done <- job.Run(ctx, config) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func run(t *testing.T, job *streaming.Job, config streaming.Config) {
	t.Helper()
	config.Logger = quiet
	require.NoError(t, job.Run(t.Context(), config))
}

func awaitRecords(t *testing.T, job *streaming.Job, count int64) {
	t.Helper()
	require.Eventually(t, func() bool { return job.Stats().Records == count }, time.Minute, time.Millisecond)
}
