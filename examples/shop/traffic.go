package shop

import (
	"context"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	users, items = 1_000, 500

	// The history is longer than the longest window, so no feature starts out warming.
	historyEvents = 100_000
	historyStep   = 8 * features.Day / historyEvents
	liveStep      = 2 * time.Millisecond

	chunkEvents = 1_000
	splitName   = "traffic"
)

// traffic is an endless source of invented events: a history, as fast as it is
// read, and then events as they happen. Each event follows from its offset and
// the moment of the first start, so a restart replays the same ones.
type traffic struct{}

func (traffic) Bounded() bool { return false }

func (traffic) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[Event], error) {
	position, resumed := saved[splitName]
	if !resumed {
		position.Mark = time.Now().UTC().Format(time.RFC3339Nano)
	}
	start, err := time.Parse(time.RFC3339Nano, position.Mark)
	return &generator{start: start, position: position}, err
}

type generator struct {
	start      time.Time // of the live events
	position   connector.Position
	discovered atomic.Bool
}

func (g *generator) Discover(context.Context) ([]connector.Split[Event], error) {
	if g.discovered.Swap(true) {
		return nil, io.EOF
	}
	backlog := historyEvents + int64(time.Since(g.start)/liveStep)
	return []connector.Split[Event]{{Name: splitName, Start: g.position, Backlog: backlog, Next: g.next}}, nil
}

func (*generator) Commit(context.Context, map[string]connector.Position) error { return nil }
func (*generator) Close() error                                                { return nil }

func (g *generator) next(ctx context.Context, chunk *connector.Chunk[Event]) error {
	at := &g.position.Offset
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Until(g.timeOf(*at))):
	}
	for now := time.Now(); len(chunk.Records) < chunkEvents && !g.timeOf(*at).After(now); *at++ {
		chunk.Records = append(chunk.Records, connector.Record[Event]{Value: g.event(*at), Offset: *at})
	}
	chunk.End, chunk.CaughtUp = g.position, len(chunk.Records) < chunkEvents
	return nil
}

func (g *generator) timeOf(offset int64) time.Time {
	step := liveStep
	if offset < historyEvents {
		step = historyStep
	}
	return g.start.Add(time.Duration(offset-historyEvents) * step)
}

func (g *generator) event(offset int64) Event {
	random := rand.New(rand.NewPCG(uint64(offset), uint64(offset)))
	// Cubing makes the low ids the busy ones.
	skewed := func(n float64) int64 { x := random.Float64(); return 1 + int64(n*x*x*x) }
	user, item := skewed(users), skewed(items)
	behavior := "pv"
	switch percent := random.IntN(100); {
	case percent < 3:
		behavior = "buy"
	case percent < 6:
		behavior = "fav"
	case percent < 13:
		behavior = "cart"
	}
	return Event{
		UserID:   schemas.Some(user),
		ItemID:   schemas.Some(item),
		Behavior: behavior,
		Price:    schemas.Some(float64(499+item*37%90*100) / 100),
		TS:       g.timeOf(offset),
	}
}
