package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type event struct {
	User, Item int64
	Price      float64
	At, Sent   time.Time
}

// A feed is an endless source that gives each key one event, and then picks keys at
// random. It goes only as far as it is allowed.
type feed struct {
	keys    int64
	allowed atomic.Int64
	// The view counts the events that it has had, and the longest that one took to reach it.
	seen, slowest atomic.Int64
}

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func (*feed) Bounded() bool { return false }

func (f *feed) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[event], error) {
	at := saved["feed"]
	return connector.Splits[event]{{Name: "feed", Start: at, Backlog: at.Offset, Next: func(ctx context.Context, chunk *connector.Chunk[event]) error {
		for at.Offset >= f.allowed.Load() && ctx.Err() == nil {
			time.Sleep(100 * time.Microsecond)
		}
		for now, end := time.Now(), min(f.allowed.Load(), at.Offset+1024); at.Offset < end; at.Offset++ {
			random := scramble(uint64(at.Offset))
			e := event{at.Offset, int64(random >> 32), float64(random%20_000) / 100, start.Add(time.Duration(at.Offset) * time.Millisecond), now}
			if at.Offset >= f.keys {
				e.User = int64(random % uint64(f.keys))
			}
			chunk.Records = append(chunk.Records, connector.Record[event]{Value: e, Offset: at.Offset})
		}
		chunk.End = at
		return ctx.Err()
	}}}, nil
}

func scramble(n uint64) uint64 {
	for range 2 {
		n = (n ^ n>>31) * 0x9e3779b97f4a7c15
	}
	return n ^ n>>29
}

func (f *feed) job() *streaming.Job {
	const day, week = features.Day, 7 * features.Day
	job := streaming.NewJob("checkpoints")
	events := streaming.From(job, "events", f, func(e event) time.Time { return e.At }, 0)
	user := features.NewView("user", streaming.KeyBy(events, func(e event) int64 { return e.User }))
	features.Count(user, "events").Over(time.Hour, day, week)
	features.Sum(user, "spend", func(e event) float64 { return e.Price }).Over(day, week)
	features.Last(user, "item", func(e event) int64 { return e.Item }).Over(week)

	timed := agg.Count[event]()
	count := timed.Add
	timed.Add = func(n *int64, e event, at int64) {
		if count(n, e, at); at == 0 { // It is only being tried, for the sample.
			return
		}
		took := int64(time.Since(e.Sent))
		for slowest := f.slowest.Load(); took > slowest && !f.slowest.CompareAndSwap(slowest, took); {
			slowest = f.slowest.Load()
		}
		f.seen.Add(1)
	}
	features.Aggregate(user, "timed", timed).Over(features.Lifetime)
	return job
}

func (f *feed) awaitSeen(ctx context.Context, events int64) error {
	for f.seen.Load() < events && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return context.Cause(ctx)
}
