package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

func TestViewsCountForAnHour(t *testing.T) {
	h := streamingtest.New(t)
	events := streamingtest.NewInput(h, shop.Event.Time, shop.Disorder)
	rankings := streamingtest.Collect(h, hotItems(events.Stream()))

	at := func(minute int) time.Time { return time.Date(2026, 1, 1, 12, minute, 0, 0, time.UTC) }
	send := func(minute int, behavior string, items ...int64) {
		for _, item := range items {
			events.Send(shop.Event{ItemID: schemas.Some(item), Behavior: behavior, TS: at(minute)})
		}
	}
	type top = []window.Entry[int64, int64]
	hourTo := func(minute int, entries top) Ranking {
		return Ranking{Window: window.Window{Start: at(minute - 60), End: at(minute)}, Top: entries}
	}

	send(1, "pv", 1, 1, 1, 1, 2, 2, 2, 3, 3, 4)
	send(2, "buy", 4, 4, 4, 4, 4)
	require.Empty(t, rankings.Take())
	send(6, "pv", 4, 4, 4, 4)
	require.Equal(t, []Ranking{hourTo(5, top{{Key: 1, Value: 4}, {Key: 2, Value: 3}, {Key: 3, Value: 2}})}, rankings.Take())

	h.Drain()
	var want []Ranking
	for minute := 10; minute <= 60; minute += 5 {
		want = append(want, hourTo(minute, top{{Key: 4, Value: 5}, {Key: 1, Value: 4}, {Key: 2, Value: 3}}))
	}
	require.Equal(t, append(want, hourTo(65, top{{Key: 4, Value: 4}})), rankings.Take())
}
