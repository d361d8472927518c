package integration

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// A slowSink takes at most 10,000 events a second.
type slowSink struct{ written atomic.Int64 }

func (s *slowSink) Open(context.Context, connector.Task) (connector.Writer[shop.Event], error) {
	return s, nil
}

func (s *slowSink) Write(shop.Event, int64) error {
	if s.written.Add(1)%10 == 0 {
		time.Sleep(time.Millisecond)
	}
	return nil
}

func (*slowSink) Flush() error             { return nil }
func (*slowSink) Prepare() ([]byte, error) { return nil, nil }
func (*slowSink) Close() error             { return nil }

// No built-in job has a sink, so this is the shop job with one, within the test's process.
func TestCheckpointsCompleteUnderBackpressure(t *testing.T) {
	t.Parallel()
	const backlog, checkpoints = 40_000, 5
	topic, data, sink := newTopic(t, 2), t.TempDir(), new(slowSink)
	load := newLoad(random(t), topic)
	keepBacklog := func() {
		for len(load.sent) < int(sink.written.Load())+backlog {
			require.NoError(t, load.send(2000))
		}
	}

	job := streaming.NewJob("shop")
	source := kafka.Source[shop.Event]{Config: kafka.Config{Brokers: topic.brokers}, Topics: []string{topic.name}}
	events := streaming.From(job, "events", source, shop.Event.Time, shop.Disorder)
	shop.Define(events)
	// Behind a shuffle, barriers have to get through full queues. One key makes one task the bottleneck.
	together := streaming.KeyBy(events, func(shop.Event) schemas.Optional[int64] { return schemas.Optional[int64]{Valid: true} })
	streaming.Process(together, "pass", func(op *streaming.Op[schemas.Optional[int64], shop.Event]) func(shop.Event) error {
		return func(e shop.Event) error {
			op.Emit(e)
			return nil
		}
	}).To("slow", sink)

	keepBacklog()
	ctx, stop := context.WithCancel(t.Context())
	var running errgroup.Group
	running.Go(func() error {
		return job.Run(ctx, streaming.Config{
			Data: data, Parallelism: 2, CheckpointInterval: 10 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
	})
	finish := func() {
		stop()
		require.NoError(t, running.Wait())
	}
	defer finish()

	// Those that complete before the queues are full do not count.
	before := 0
	eventually(t, func() error {
		keepBacklog()
		completed := job.Stats().Checkpoints
		if sink.written.Load() < 2000 {
			before = completed
		}
		if completed-before < checkpoints {
			return fmt.Errorf("%d checkpoints have completed under backpressure", completed-before)
		}
		return nil
	})
	finish()
	require.Zero(t, job.Stats().Restarts)
	require.Less(t, job.Stats().Records, int64(len(load.sent)), "the sink holds the source back")

	// The real program takes the rest of the backlog from where that job stopped.
	successor := topic.run("--data", data, "--drop-unclaimed-state")
	dial(successor).await(load.sent)
	require.Contains(t, successor.stop(), fmt.Sprintf("read %s events", humanize.Comma(int64(len(load.sent))-sink.written.Load())))
}
