package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

func TestTheLastFinishedSessionIsServedForADay(t *testing.T) {
	h := streamingtest.New(t)
	events := streamingtest.NewInput(h, shop.Event.Time, shop.Disorder)
	define(events.Stream())
	store := features.Embedded(h.Job)

	at := func(minute int) time.Time { return time.Date(2026, 1, 1, 12, minute, 0, 0, time.UTC) }
	visit := func(minutes ...int) {
		for _, minute := range minutes {
			events.Send(shop.Event{UserID: schemas.Some[int64](42), TS: at(minute)})
		}
	}
	type row struct {
		Events  *int64
		Seconds *float64
	}
	last := func() row {
		rows, err := features.Get[row](t.Context(), store, "last_session", 42)
		require.NoError(t, err)
		return rows[0]
	}

	visit(0, 10, 35)
	require.Zero(t, last(), "the first session is still open")
	visit(120, 121)
	require.Equal(t, row{new(int64(3)), new(35 * 60.0)}, last())

	end := at(121).Add(gap)
	events.Watermark(end)
	h.Wait(end.Sub(h.Now()) + features.Day - time.Minute)
	require.Equal(t, row{new(int64(2)), new(60.0)}, last())
	h.Wait(2 * time.Minute)
	require.Zero(t, last())
}
