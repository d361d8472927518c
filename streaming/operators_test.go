package streaming_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

func TestConnectedStreamsShareStateAndTheSlowerWatermark(t *testing.T) {
	h, orders, keyed := manualTicks(t)
	payments := streamingtest.NewInput(h, tick.time, streamingtest.Manual)
	unpaid := streamingtest.Collect(h, streaming.CoProcess(keyed, streaming.KeyBy(payments.Stream(), tick.key), "op",
		func(op *streaming.Op[string, string]) (func(tick) error, func(tick) error) {
			due := op.Timer("due", streaming.EventTime, func() error {
				op.Emit(op.Key())
				return nil
			})
			return func(order tick) error {
					due.Set(order.time().Add(10 * time.Second))
					return nil
				}, func(payment tick) error {
					if due.Clear(); payment.Second < 0 {
						op.SetAside(payment, errors.New("before the shop opened"))
					}
					return nil
				}
		}))
	orders.Send(tick{"a", 1}, tick{"b", 2}, tick{"c", 20})
	orders.Watermark(second(40))
	payments.Send(tick{"a", 5}, tick{"z", -1})
	require.Empty(t, unpaid.Take())
	payments.Watermark(second(15))
	require.Equal(t, []string{"b"}, unpaid.Take())
	payments.Idle()
	require.Equal(t, []string{"c"}, unpaid.Take())
	require.Equal(t, "input 2:1: before the shop opened", h.Job.Stats().FirstDeadLetter)
}

func TestDeduplicate(t *testing.T) {
	h, in, keyed := manualTicks(t)
	out := streamingtest.Collect(h, keyed.Deduplicate("unique", 10*time.Second))
	in.Send(tick{"a", 5}, tick{"b", 5}, tick{"a", 3}, tick{"a", 14})
	h.Restart(1)
	in.Send(tick{"b", 14}, tick{"a", 15}, tick{"a", 24})
	require.Equal(t, []tick{{"a", 5}, {"b", 5}, {"a", 15}}, out.Take())
}

func TestInTimeOrder(t *testing.T) {
	r, job, input := rand.New(rand.NewPCG(1, 0)), streaming.NewJob("test"), ticks("", 0, 5000)
	for i := range input {
		input[i] = tick{fmt.Sprint(r.IntN(4)), i - r.IntN(1000)}
	}
	in := streaming.From(job, "in", streaming.Slice(append(input, tick{"late", 0})...), tick.time, 1000*time.Second)
	out := collect(streaming.Process(streaming.KeyBy(in.Rebalance(), tick.key).InTimeOrder("sort"), "check", func(op *streaming.Op[string, tick]) func(tick) error {
		last := streaming.Value[time.Time](op, "last")
		return func(t tick) error {
			if t.time().Before(last.Get()) || !op.Time().Equal(t.time()) || !t.time().After(op.Watermark()) {
				return fmt.Errorf("%v came after %v, at %v", t, last.Get(), op.Watermark())
			}
			last.Set(t.time())
			op.Emit(t)
			return nil
		}
	}))
	run(t, job, streaming.Config{Parallelism: 1, Drain: true, Memory: 64 << 10, Restarts: -1})
	require.ElementsMatch(t, input, out.all())
	require.Equal(t, map[string]int64{"late": 1}, job.Stats().DeadLetters)
}

func TestPartition(t *testing.T) {
	job := streaming.NewJob("test")
	parted := from(job, ticks("", 0, 6)...).Partition(func(t tick, tasks int) int { return t.Second * tasks / 6 })
	out := collect(streaming.Transform(parted, "where", func(op *streaming.Context[string]) func(tick) error {
		return func(t tick) error {
			index, count := op.Task()
			op.Emit(fmt.Sprintf("%d: %d/%d", t.Second, index, count))
			return nil
		}
	}))
	run(t, job, streaming.Config{Parallelism: 3})
	require.ElementsMatch(t, []string{"0: 0/3", "1: 0/3", "2: 1/3", "3: 1/3", "4: 2/3", "5: 2/3"}, out.all())
}

func TestAsyncIsBoundedOrderedAndNeverLate(t *testing.T) {
	const limit = 8
	job, input := streaming.NewJob("test"), ticks("a", 0, 3000)
	var running, most atomic.Int64
	full := make(chan struct{})
	slow := streaming.Async(from(job, input...), "slow", streaming.AsyncOptions{Concurrency: limit}, func(_ context.Context, t tick) (tick, error) {
		now := running.Add(1)
		defer running.Add(-1)
		if now > limit {
			most.Store(now)
		}
		if t.Second == limit-1 {
			close(full)
		}
		<-full // The first calls end only once all of them have begun.
		return t, nil
	})
	again := streaming.Async(slow, "again", streaming.AsyncOptions{}, func(_ context.Context, t tick) (tick, error) { return t, nil })
	var order []tick
	again.To("order", streaming.SinkFunc(func(t tick) error {
		order = append(order, t)
		return nil
	}))
	out := collect(countEvery(1, again))
	run(t, job, streaming.Config{Drain: true, CheckpointInterval: time.Millisecond})
	require.Equal(t, input, order)
	require.Len(t, out.all(), len(input))
	require.Zero(t, most.Load())
}
