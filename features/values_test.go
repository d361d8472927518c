package features_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

func TestAnEventCountsOnlyAfterItsTime(t *testing.T) {
	first := at("10:00:00")
	store := compute(t, "", countEvents(hour), event{User: 1, At: first})
	require.Equal(t, []any{int64(1)}, lookup(t, store, first.Add(time.Millisecond), 1).Values)
	for _, when := range []time.Time{first.Add(-time.Millisecond), first} {
		_, err := tryLookup(store, when, 1)
		require.ErrorIs(t, err, features.ErrPast)
		require.ErrorContains(t, err, "backfill")
	}
	require.Equal(t, []any{int64(0)}, lookup(t, store, first, 2).Values)
	_, err := tryLookup(store, at("09:59:00"), 2)
	require.ErrorContains(t, err, "before the watermark")
}

func TestAQuietKeyFallsWithNoWrite(t *testing.T) {
	store := compute(t, "", countEvents(hour), event{User: 1, At: at("10:36:00")}, event{User: 1, At: at("11:35:09")})
	for when, want := range map[string]int64{"11:35:10": 2, "11:40:00": 1, "12:40:00": 0} {
		require.Equal(t, []any{want}, lookup(t, store, at(when), 1).Values, when)
	}
}

func TestTheNewestWinsInEveryOrder(t *testing.T) {
	define := func(v *features.View[event]) {
		features.Last(v, "item", event.item).Over(hour)
		features.Aggregate(v, "by_sequence", agg.LastBy(event.item, func(e event) int64 { return int64(e.Price) })).Over(hour)
		features.Count(v, "events").Over(hour)
	}
	a, b, c := event{Item: 9, At: at("09:59:59")}, event{Item: 2, Price: 2, At: at("10:00:00")}, event{Item: 3, Price: 1, At: at("10:00:00")}
	for _, order := range [][]event{{a, b, c}, {a, c, b}, {b, a, c}, {b, c, a}, {c, a, b}, {c, b, a}} {
		require.Equal(t, []any{int64(3), int64(2), int64(3)}, lookup(t, compute(t, "", define, order...), now, 0).Values)
	}
}

func TestALargeValueLeavesNoTrace(t *testing.T) {
	store := compute(t, "", func(v *features.View[event]) {
		features.Sum(v, "spend", event.price).Over(hour)
		features.Last(v, "price", event.price).Over(hour)
	},
		event{Price: 1e16, At: at("10:00:00")}, event{Price: 0.25, At: at("10:30:00")}, event{Price: 1, At: at("10:31:00")},
		event{Price: math.NaN(), At: at("10:45:00")})
	require.Equal(t, []any{1.25, 1.0}, lookup(t, store, at("11:05:00"), 0).Values)
}

func TestLookupsChangeNothing(t *testing.T) {
	log := testsource.NewLog[event](1)
	job := userJob(log, func(v *features.View[event]) {
		features.LastN(v, "items", 2, event.item).Over(features.Lifetime, 9000*features.Day)
	})
	store := features.Embedded(job)
	start(t, job, streaming.Config{})
	log.Append(0, event{Item: 1, At: at("10:00:00")}, event{Item: 2, At: at("10:00:00").Add(features.Day)})
	await(t, store, 0, []int64{2, 1}, []int64{2, 1})
	for range 1000 {
		values := lookup(t, store, now, 0).Values
		require.Equal(t, []any{[]int64{2, 1}, []int64{2, 1}}, values)
		values[0].([]int64)[0] = 7
	}
}

func TestCompositeAndNullKeys(t *testing.T) {
	type visit struct {
		User string
		Shop *string
	}
	visits := []visit{{"u1", nil}, {"u1", new("")}, {"u1", new("null")}, {"u1", new("null")}, {"a:b", new("c")}, {"a", new("b:c")}, {"a", new("b:c")}}
	job := streaming.NewJob("test")
	events := streaming.From(job, "visits", streaming.Slice(visits...), func(visit) time.Time { return at("10:00:00") }, 0)
	features.Count(features.NewView("user", streaming.KeyBy(events, func(v visit) visit { return v })), "visits").Over(features.Lifetime)
	store := features.Embedded(job)
	require.NoError(t, job.Run(t.Context(), streaming.Config{Logger: quiet}))
	require.EqualValues(t, 1, job.Stats().NullKeys)

	type row struct {
		Visits       schemas.Optional[int]
		VisitsStatus features.Status
	}
	rows, err := features.Get[row](t.Context(), store, "user", features.Key{"u1", nil}, features.Key{"u1", ""}, features.Key{"u1", "null"},
		features.Key{"a:b", "c"}, features.Key{"a", "b:c"}, features.Key{"a", "b"})
	require.NoError(t, err)
	require.Equal(t, []row{
		{schemas.Optional[int]{}, features.KeyNotFound}, {schemas.Some(1), features.Present}, {schemas.Some(2), features.Present},
		{schemas.Some(1), features.Present}, {schemas.Some(2), features.Present}, {schemas.Some(0), features.KeyNotFound},
	}, rows)

	views, err := store.Catalogue(t.Context())
	require.NoError(t, err)
	require.Equal(t, []features.Column{{Name: "user", Type: "string"}, {Name: "shop", Type: "string"}}, views[0].Key)
	_, err = features.Get[struct{ Visits int }](t.Context(), store, "user", features.Key{"u1", nil})
	require.ErrorContains(t, err, "a null needs a pointer")
	_, err = features.Get[struct{ Visit int }](t.Context(), store, "user", features.Key{"u1", ""})
	require.ErrorIs(t, err, features.ErrUnknown)
	_, err = features.Get[row](t.Context(), store, "user", "u1")
	require.ErrorIs(t, err, features.ErrInvalid)
}

func TestStatusesAndCatalogue(t *testing.T) {
	store := compute(t, "", func(v *features.View[event]) {
		features.Count(v, "events").Over(90*time.Second, hour, features.Day)
		features.Mean(v.Where(event.isBuy), "price", event.price).Over(hour).Hop(time.Minute)
	}, event{User: 1, At: at("08:00:00")}, event{User: 1, At: at("10:00:00")})

	known, unknown := lookup(t, store, now, 1), lookup(t, store, now, 2)
	require.Equal(t, []any{int64(1), int64(1), int64(2), nil}, known.Values)
	require.Equal(t, []features.Status{features.Present, features.Present, features.Warming, features.Null}, known.Statuses)
	require.Equal(t, []any{int64(0), int64(0), int64(0), nil}, unknown.Values)
	require.Equal(t, features.KeyNotFound, unknown.Statuses[3])

	views, err := store.Catalogue(t.Context())
	require.NoError(t, err)
	since := at("08:00:00")
	require.Equal(t, []features.ViewInfo{{Name: "user", Job: "test", Key: []features.Column{{Name: "user_id", Type: "int64"}}, Features: []features.FeatureInfo{
		{Name: "events_90s", Aggregate: "count", Type: "int64", Window: 90 * time.Second, Hop: time.Second, Version: 1, Since: since},
		{Name: "events_1h", Aggregate: "count", Type: "int64", Window: hour, Hop: 5 * time.Minute, Version: 1, Since: since},
		{Name: "events_24h", Aggregate: "count", Type: "int64", Window: features.Day, Hop: hour, Version: 1, Since: since},
		{Name: "price_1h", Aggregate: "mean", Type: "float64", Window: hour, Hop: time.Minute, Version: 1, Since: since},
	}}}, views)
}

func TestOnlyWhatNoWindowCoversIsTooLate(t *testing.T) {
	data := t.TempDir()
	store := compute(t, data, countEvents(hour),
		event{At: at("12:00:10")}, event{At: at("11:00:00")}, event{Item: 7, At: at("10:59:59")}, event{At: at("12:00:11")})
	require.Equal(t, []any{int64(3)}, lookup(t, store, now, 0).Values)

	content, err := os.ReadFile(filepath.Join(data, "dead-letters", "00000001.jsonl"))
	require.NoError(t, err)
	var letter struct {
		Cause, Operator, Source, Record string
		Offset                          int
	}
	require.NoError(t, json.Unmarshal(content, &letter))
	require.Equal(t, []any{"late", "view user", "events", 2}, []any{letter.Cause, letter.Operator, letter.Source, letter.Offset})
	decoder, err := schemas.NewJSONDecoder[event]()
	require.NoError(t, err)
	var replayed event
	require.NoError(t, decoder.Decode([]byte(letter.Record), &replayed))
	require.Equal(t, event{Item: 7, At: at("10:59:59")}, replayed)
}

// A clock that runs fast is no dead letter, but it must not expire other keys' tiles.
func TestAnEventSlightlyAheadOfTheClock(t *testing.T) {
	log, present := testsource.NewLog[event](1), time.Now()
	job := userJob(log, countEvents(10*time.Minute))
	store := features.Embedded(job)
	start(t, job, streaming.Config{Parallelism: 1})
	log.Append(0, event{User: 1, At: present.Add(-time.Minute)}, event{User: 2, At: present.Add(50 * time.Minute)}, event{User: 1, At: present})
	await(t, store, 1, int64(2))
	await(t, store, 2, int64(1))
}

func TestMistakesAreNamedAtStart(t *testing.T) {
	for want, define := range map[string]func(*features.View[event]){
		`view "user" has no features`:                     func(*features.View[event]) {},
		`feature "a" of view "user": it has no window`:    func(v *features.View[event]) { features.Count(v, "a") },
		`feature "a b" of view "user": a name is`:         func(v *features.View[event]) { features.Count(v, "a b").Over(hour) },
		`its window of 24ns is not`:                       func(v *features.View[event]) { features.Count(v, "a").Over(24) },
		`its hop of 2h0m0s must be`:                       func(v *features.View[event]) { features.Count(v, "a").Over(hour).Hop(2 * hour) },
		`the view already has a column "a_1h"`:            func(v *features.View[event]) { features.Count(v, "a").Over(hour, hour) },
		`the view already has a column "user_id"`:         func(v *features.View[event]) { features.Count(v, "user_id").Over(features.Lifetime) },
		`feature "a" of view "user" must keep at least 1`: func(v *features.View[event]) { features.LastN(v, "a", 0, event.item).Over(hour) },
		`feature "a" of view "user": it is declared twice`: func(v *features.View[event]) {
			features.Count(v, "a").Over(hour)
			features.Sum(v, "a", event.price).Over(2 * hour)
		},
		`its aggregate needs Add, Merge and Result`: func(v *features.View[event]) {
			features.Aggregate(v, "a", agg.Aggregate[event, int, int]{}).Over(hour)
		},
	} {
		require.ErrorContains(t, userJob(streaming.Slice[event](), define).Run(t.Context(), streaming.Config{}), want)
	}
}

func TestOneFeatureChangesWhileTheOthersKeepTheirState(t *testing.T) {
	data := t.TempDir()
	events := []event{{Price: 1, At: at("08:00:00")}, {Price: 2, At: at("10:00:00")}, {Price: 4, At: at("10:10:00")}, {Price: 8, At: at("10:20:00")}}
	compute(t, data, func(v *features.View[event]) {
		features.Sum(v, "dropped", event.price).Over(hour)
		features.Count(v, "kept").Over(hour)
		features.Sum(v, "changed", event.price).Over(hour)
	}, events[:2]...)

	define := func(version int) func(*features.View[event]) {
		return func(v *features.View[event]) {
			features.Sum(v, "added", event.price).Over(hour)
			features.Max(v, "changed", event.price).Over(hour).Version(version)
			features.Count(v, "kept").Over(hour, 2*hour)
		}
	}
	err := userJob(streaming.Slice(events...), define(1)).Run(t.Context(), streaming.Config{Data: data})
	require.ErrorContains(t, err, `feature "user__changed_1h": it was sum`)

	row := lookup(t, compute(t, data, define(2), events...), now, 0)
	require.Equal(t, []any{12.0, 8.0, int64(3), int64(3)}, row.Values)
	require.Equal(t, []features.Status{features.Warming, features.Warming, features.Present, features.Warming}, row.Statuses)
}

func TestAStrayOldDateStartsNoHistory(t *testing.T) {
	store := compute(t, "", countEvents(features.Day), event{At: at("10:00:00")}, event{At: at("10:00:00").AddDate(-10, 0, 0)})
	require.Equal(t, []features.Status{features.Warming}, lookup(t, store, now, 0).Statuses)
}

func TestAKeyWhosePartsChangedPlacesIsRefused(t *testing.T) {
	type userItem struct{ User, Item int64 }
	type itemUser struct{ Item, User int64 }
	config, jobs := streaming.Config{Data: t.TempDir(), Logger: quiet}, []*streaming.Job{streaming.NewJob("test"), streaming.NewJob("test")}
	from := func(job *streaming.Job) streaming.DataStream[event] {
		return streaming.From(job, "events", streaming.Slice[event](), event.time, 0)
	}
	countEvents(hour)(features.NewView("pair", streaming.KeyBy(from(jobs[0]), func(event) userItem { return userItem{} })))
	countEvents(hour)(features.NewView("pair", streaming.KeyBy(from(jobs[1]), func(event) itemUser { return itemUser{} })))
	require.NoError(t, jobs[0].Run(t.Context(), config))
	require.ErrorContains(t, jobs[1].Run(t.Context(), config), "its key was (user:int64,item:int64), and is now (item:int64,user:int64)")
}
