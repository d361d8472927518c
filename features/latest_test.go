package features_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

func TestLatestValuesLiveForTheirTTL(t *testing.T) {
	h := streamingtest.New(t)
	in := streamingtest.NewInput(h, event.time, time.Minute)
	view := features.Latest("user", streaming.KeyBy(in.Stream(), event.user), hour)
	features.Field(view, "item", event.item)
	features.Field(view, "price", event.price)
	store := features.Embedded(h.Job)

	in.Send(event{Item: 9, Price: 9, At: at("10:00:00")})
	h.Restart(2)
	in.Send(event{Item: 2, Price: math.NaN(), At: at("10:00:00")}, event{Item: 5, Price: 5, At: at("09:59:30")})
	h.Wait(hour)
	row := lookup(t, store, now, 0)
	require.Equal(t, []any{int64(2), nil}, row.Values, "all of the record that came last, among the newest")
	require.Equal(t, []features.Status{features.Present, features.Null}, row.Statuses)
	h.Wait(time.Millisecond)
	row = lookup(t, store, now, 0)
	require.Equal(t, []any{nil, nil}, row.Values)
	require.Equal(t, features.KeyNotFound, row.Statuses[0])
}

func TestATableIsServedWithoutItsCode(t *testing.T) {
	job, url := streaming.NewJob("test"), testservers.Redis(t)
	rows := streaming.Slice(
		event{User: 1, Kind: "new", At: at("11:00:00")}, event{User: 1, Kind: "old", At: at("08:00:00")},
		event{User: 2, At: at("11:00:00")}, event{User: 2, Kind: "deleted since", At: at("10:00:00")},
		event{User: 3, Kind: "z", At: at("10:00:00")}, event{User: 3, Kind: "a", At: at("10:00:00")})
	table := streaming.FromRows(job, "users", rows, event.user, func(e event) bool { return e.Kind == "" }, event.time)
	features.Field(features.FromTable("user", table, features.Lifetime), "kind", event.kind)
	features.PublishTo(job, url)
	require.NoError(t, job.Run(t.Context(), streaming.Config{Logger: quiet}))

	type user struct {
		Kind       *string
		KindStatus features.Status
	}
	users, err := features.Get[user](t.Context(), openRedis(t, url), "user", 1, 2, 3)
	require.NoError(t, err)
	require.Equal(t, []user{{new("new"), features.Present}, {nil, features.KeyNotFound}, {new("a"), features.Present}}, users)
}
