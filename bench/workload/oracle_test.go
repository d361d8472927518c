package workload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRowsAtTheEdgesOfWindows(t *testing.T) {
	at := time.Date(2026, 1, 10, 12, 7, 0, 0, time.UTC)
	ago := func(d time.Duration) int64 { return at.Add(-d).UnixMilli() }
	const hour, day, week = 62 * time.Minute, 24*time.Hour + 7*time.Minute, 168*time.Hour + 7*time.Minute // with their hops
	events := []Event{
		{1, 9, "buy", 500, ago(week) - 1},
		{1, 9, "buy", 50, ago(week)},
		{1, 9, "pv", 99, ago(day) - 1},
		{1, 9, "buy", 7, ago(day)},
		{1, 9, "pv", 10, ago(hour) - 1},
		{1, 9, "pv", 20, ago(hour)},
		{1, 4, "cart", 1, ago(time.Minute)},
		{1, 3, "fav", 1, ago(time.Minute)},
		{1, 9, "buy", 900, ago(0)},
	}
	require.Equal(t, Row{
		"views_1h": 1., "views_24h": 2., "views_7d": 3., "carts_24h": 1., "buys_7d": 2.,
		"spend_24h": 7., "spend_7d": 57., "avg_price_24h": 15., "max_price_7d": 50., "last_item_7d": 4.,
	}, userRow(events, at))
	require.Equal(t, Row{"views_1h": 1., "views_24h": 2., "buys_24h": 1., "buys_7d": 2.}, itemRow(events, at))
}

func TestCheckAllowsOnlyRounding(t *testing.T) {
	require.NoError(t, Row{"spend_7d": 0.3, "max_price_7d": nil}.Check(Row{"spend_7d": 0.30000000000000004, "max_price_7d": nil}))
	require.Error(t, Row{"spend_7d": 0.3}.Check(Row{"spend_7d": 0.3001}))
	require.Error(t, Row{"spend_7d": 0.}.Check(Row{"spend_7d": nil}))
	require.Error(t, Row{"max_price_7d": nil}.Check(Row{}))
	require.Error(t, Row{"last_item_7d": 4e9}.Check(Row{"last_item_7d": 4e9 + 1}))
}
