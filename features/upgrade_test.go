package features_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// plan gives the action for each feature.
func plan(t *testing.T, job *streaming.Job, config streaming.Config) map[string]string {
	changes, err := job.Plan(t.Context(), config)
	require.NoError(t, err)
	actions := map[string]string{}
	for _, c := range changes {
		if c.Kind == "feature" {
			actions[strings.TrimPrefix(c.Name, "user__")] = string(c.Action)
		}
	}
	return actions
}

func TestAPlanNamesWhatHappensToEachFeature(t *testing.T) {
	data, events := t.TempDir(), []event{{At: at("01:00:00")}, {At: at("10:00:00")}}
	compute(t, data, func(v *features.View[event]) {
		for _, name := range []string{"same", "gone", "bumped", "finer", "other", "wider"} {
			features.Count(v, name).Over(hour)
		}
	}, events...)
	require.Equal(t, map[string]string{
		"same_1h": "kept", "gone_1h": "removed", "new_1h": "added", "bumped_1h": "needs history", "finer_1h": "needs history",
		"other_1h": "refused", "wider_1h": "kept", "wider_2h": "added",
	}, plan(t, userJob(streaming.Slice[event](), func(v *features.View[event]) {
		features.Count(v, "same").Over(hour)
		features.Count(v, "new").Over(hour)
		features.Count(v, "bumped").Over(hour).Version(2)
		features.Count(v, "finer").Over(hour).Hop(time.Second)
		features.Sum(v, "other", event.item).Over(hour)
		features.Count(v, "wider").Over(hour, 2*hour)
	}), streaming.Config{Data: data}))
}

func TestChangedBehaviourIsRefused(t *testing.T) {
	type code struct {
		before func(event) bool
		key    func(event) int64
		where  func(event) bool
		value  func(event) float64
	}
	jobOf := func(c code, events []event) *streaming.Job {
		job := streaming.NewJob("test")
		in := streaming.From(job, "events", streaming.Slice(events...), event.time, 0).Rebalance().Filter(c.before)
		v := features.NewView("user", streaming.KeyBy(in, c.key))
		features.Count(v, "events").Over(hour)
		features.Sum(v.Where(c.where), "spend", c.value).Over(hour, features.Day)
		return job
	}
	// Purchases are one in a thousand.
	events := make([]event, 20_000)
	for i := range events {
		if events[i] = (event{int64(i % 7), "view", int64(i % 5), float64(i % 100), at("10:00:00")}); i%1000 == 99 {
			events[i].Kind = "buy"
		}
	}
	old := code{func(event) bool { return true }, event.user, event.isBuy, event.price}
	for name, test := range map[string]struct {
		change        func(*code)
		events, spend string
	}{
		"written another way": {func(c *code) { c.where = func(e event) bool { return strings.HasPrefix(e.Kind, "b") } }, "kept", "kept"},
		"a narrower filter":   {func(c *code) { c.where = func(e event) bool { return e.isBuy() && e.Price < 50 } }, "kept", "refused"},
		"a wider filter":      {func(c *code) { c.where = func(e event) bool { return e.isBuy() || e.Item == 1 } }, "kept", "refused"},
		"another value":       {func(c *code) { c.value = func(e event) float64 { return e.Price * 100 } }, "kept", "refused"},
		"a filter upstream":   {func(c *code) { c.before = func(e event) bool { return e.isBuy() || e.User != 3 } }, "refused", "kept"},
		"another key":         {func(c *code) { c.key = event.item }, "refused", "refused"},
		"a panic":             {func(c *code) { c.value = func(event) float64 { panic("new") } }, "refused", "refused"},
	} {
		config, changed := streaming.Config{Data: t.TempDir(), Logger: quiet}, old
		require.NoError(t, jobOf(old, events).Run(t.Context(), config))
		test.change(&changed)
		require.Equal(t, map[string]string{"events_1h": test.events, "spend_1h": test.spend, "spend_24h": test.spend}, plan(t, jobOf(changed, nil), config), name)
		if name != "another value" {
			continue
		}
		require.ErrorContains(t, jobOf(changed, events).Run(t.Context(), config), "--keep-state user__spend")
		config.KeepState = []string{"user__spnd"}
		require.ErrorContains(t, jobOf(changed, events).Run(t.Context(), config), "no such feature")
		config.KeepState = []string{"user__spend"}
		require.NoError(t, jobOf(changed, events).Run(t.Context(), config))
		config.KeepState = nil
		require.NoError(t, jobOf(changed, events).Run(t.Context(), config), "the new behaviour is now the known one")
		require.Error(t, jobOf(old, events).Run(t.Context(), config))
	}
}

func sessionJob(events []event, keep func(event) bool, define func(*features.View[window.Result[int64, int64]])) *streaming.Job {
	job := streaming.NewJob("test")
	in := streaming.From(job, "events", streaming.Slice(events...), event.time, 5*time.Second).Filter(keep)
	sessions := window.Aggregate(window.Sessions(streaming.KeyBy(in, event.user), 10*time.Minute), "sessions", agg.Count[event]())
	define(features.NewView("user", streaming.KeyBy(sessions, func(s window.Result[int64, int64]) int64 { return s.Key })))
	return job
}

func everything(event) bool { return true }

func countSessions(v *features.View[window.Result[int64, int64]]) {
	features.Count(v, "sessions").Over(features.Day)
}

func TestAChangedFilterBeforeAnOperatorIsRefused(t *testing.T) {
	config, events := streaming.Config{Data: t.TempDir(), Logger: quiet}, []event{{Kind: "view", At: at("10:00:00")}}
	require.NoError(t, sessionJob(events, everything, countSessions).Run(t.Context(), config))
	require.ErrorContains(t, sessionJob(events, event.isBuy, countSessions).Run(t.Context(), config), `state "sessions": a filter or key before it has changed`)
	config.KeepState = []string{"sessions"}
	require.NoError(t, sessionJob(events, event.isBuy, countSessions).Run(t.Context(), config))
}

func TestTwoVersionsAreServedSideBySide(t *testing.T) {
	data, events := t.TempDir(), []event{{Price: 1, At: at("10:00:00")}, {Price: 2, At: at("10:10:00")}}
	first := func(v *features.View[event]) { features.Sum(v, "spend", event.price).Over(hour) }
	second := func(v *features.View[event]) {
		features.Sum(v, "spend", func(e event) float64 { return e.Price * 100 }).Over(hour).Version(2)
	}
	get := func(store features.Store, names ...string) features.Result {
		results, err := store.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "user", Features: names, Keys: []features.Key{{0}}}}})
		require.NoError(t, err)
		return results[0]
	}
	compute(t, data, first, events[0])
	both := compute(t, data, func(v *features.View[event]) { second(v); first(v) }, events...)
	require.Equal(t, []string{"spend_1h_v2", "spend_1h"}, get(both).Features)
	require.Equal(t, []any{3.0, 3.0, 200.0}, get(both, "spend_1h", "spend_1h_v1", "spend_1h_v2").Rows[0].Values)
	require.Equal(t, []any{200.0, 200.0}, get(compute(t, data, second, events...), "spend_1h", "spend_1h_v2").Rows[0].Values)
}

// slightlyDisordered keeps within the disorder of userJob, with many events in that span.
func slightlyDisordered(r *rand.Rand, count int) []event {
	events, now := randomEvents(r, count, 30), at("00:00:00")
	for i := range events {
		now = now.Add([]time.Duration{100 * time.Millisecond, 100 * time.Millisecond, 8 * time.Minute}[i/20%3])
		events[i].At = now.Add(-time.Duration(r.IntN(5000)) * time.Millisecond)
	}
	return events
}

// export is a copy of some events that tells nothing of their positions in the job's input.
func export(events []event) connector.Source[event] {
	log := testsource.NewLog[event](1)
	log.Append(0, events...)
	return log
}

func TestFilledFeaturesEqualBruteForce(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r, data, redisURL := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), testservers.Redis(t)
			events := slightlyDisordered(r, 2400)
			var stores []features.Store
			run := func(define func(*features.View[event]), read int, history connector.Source[event]) {
				job := userJob(streaming.Slice(events[:read]...), define)
				if features.PublishTo(job, redisURL); history != nil {
					features.FillFrom(job, userJob(history, define))
				}
				stores = []features.Store{features.Embedded(job), openRedis(t, redisURL, job)}
				require.NoError(t, job.Run(t.Context(), streaming.Config{
					Data: data, Batch: r.IntN(2) == 0, Parallelism: 1 + r.IntN(3), Memory: []int64{32 << 10, 1 << 30}[r.IntN(2)], Logger: quiet,
				}))
			}
			// The upgrade comes in a burst, so that events from before it are still to come.
			read := 1810 + r.IntN(10)
			run(func(v *features.View[event]) {
				features.Count(v, "events").Over(time.Minute, 12*hour) // which grows to two days
				features.Sum(v.Where(event.isBuy), "spend", event.price).Over(hour)
				features.Sum(v, "dropped", event.price).Over(hour)
			}, read, nil)
			if seed%3 == 0 { // It goes on for a while before it is filled.
				read += []int{3, 200}[seed%2]
				run(defineAll(true), read, nil)
			}
			history := slices.Clone(events[:[]int{read, read + 300}[seed/6]])
			source := streaming.Slice(history...) // the job's own input, whose positions tell what it has read
			if seed%2 == 0 {
				r.Shuffle(len(history), func(i, j int) { history[i], history[j] = history[j], history[i] })
				source = export(history)
			}
			run(defineAll(true), read+r.IntN(5), source)
			run(defineAll(true), len(events), source) // The same command again fills nothing.

			for _, store := range stores {
				for user := range int64(30) {
					row := lookup(t, store, now, user)
					own := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.User != user })
					require.Equal(t, bruteForce(own, row.Time, true), row.Values, "user %d in %T", user, store)
					require.NotContains(t, row.Statuses, features.Warming)
				}
			}
		})
	}
}

func TestFillingBehindSessions(t *testing.T) {
	events, config := slightlyDisordered(rand.New(rand.NewPCG(1, 0)), 1200), streaming.Config{Data: t.TempDir(), Logger: quiet}
	define := func(v *features.View[window.Result[int64, int64]]) {
		countSessions(v)
		features.Count(v, "again").Over(features.Day)
	}
	require.NoError(t, sessionJob(events[:1090], everything, countSessions).Run(t.Context(), config))
	job := sessionJob(events, everything, define)
	store := features.Embedded(job)
	features.FillFrom(job, sessionJob(events[:1090], everything, define))
	require.NoError(t, job.Run(t.Context(), config))
	require.Greater(t, lookup(t, store, now, 0).Values[0], int64(5))
	for user := range 30 {
		row := lookup(t, store, now, user)
		require.Equal(t, row.Values[0], row.Values[1], "user %d", user)
	}
}

func TestHistoryThatLeavesADoubtIsRefused(t *testing.T) {
	data, events := t.TempDir(), []event{{At: at("09:00:00")}, {At: at("10:00:00")}, {At: at("10:00:02")}}
	compute(t, data, countEvents(hour), events[:2]...)
	define := countEvents(hour, features.Lifetime)
	for _, history := range [][]event{nil, events[:1], events} {
		job := userJob(streaming.Slice(events...), define)
		features.FillFrom(job, userJob(export(history), define))
		require.ErrorContains(t, job.Run(t.Context(), streaming.Config{Data: data, Logger: quiet}), `"user__events" needs it to end with the job's newest event`)
	}
}

func TestFillingLeavesOutWhatTheJobHasYetToRead(t *testing.T) {
	// The last is far behind the watermark, so only its position shows that it is still to come.
	data, events := t.TempDir(), []event{{At: at("08:00:00")}, {At: at("10:00:00")}, {At: at("09:00:00")}}
	compute(t, data, countEvents(hour), events[:2]...)
	define := countEvents(hour, features.Lifetime)
	for _, test := range []struct {
		history connector.Source[event]
		read    int
		want    int64
	}{{export(events[1:2]), 2, 1}, {streaming.Slice(events...), 3, 3}} { // The first starts too late, and leaves it fillable.
		job := userJob(streaming.Slice(events[:test.read]...), define)
		store := features.Embedded(job)
		features.FillFrom(job, userJob(test.history, define))
		require.NoError(t, job.Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
		require.Equal(t, test.want, lookup(t, store, now, 0).Values[1])
	}
}

func TestSamplingSpoilsNoResult(t *testing.T) {
	job, seen := streaming.NewJob("test"), map[int64]bool{}
	events := streaming.From(job, "events", streaming.Slice(event{Item: 1, At: at("10:00:00")}, event{Item: 2, At: at("10:00:00")}), event.time, 0)
	countEvents(hour)(features.NewView("user", streaming.KeyBy(events.Filter(func(e event) bool {
		defer func() { seen[e.Item] = true }()
		return !seen[e.Item]
	}), event.user)))
	store := features.Embedded(job)
	require.NoError(t, job.Run(t.Context(), streaming.Config{Logger: quiet}))
	require.Equal(t, []any{int64(2)}, lookup(t, store, now, 0).Values)
}

func TestTilesFollowTheirType(t *testing.T) {
	type before struct{ Events int32 }
	type after struct {
		Events int64
		Spend  float64
	}
	data, redisURL, events := t.TempDir(), testservers.Redis(t), []event{{At: at("10:00:00")}, {At: at("10:20:00")}, {User: 1, At: at("10:30:00")}}
	old := userJob(streaming.Slice(events[:2]...), func(v *features.View[event]) {
		features.Aggregate(v, "n", agg.Aggregate[event, before, int64]{
			Add:    func(acc *before, _ event, _ int64) { acc.Events++ },
			Merge:  func(into, from *before) { into.Events += from.Events },
			Result: func(acc *before) (int64, bool) { return int64(acc.Events), true },
		}).Over(hour)
	})
	features.PublishTo(old, redisURL)
	require.NoError(t, old.Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
	job := userJob(streaming.Slice(events...), func(v *features.View[event]) {
		features.Aggregate(v, "n", agg.Aggregate[event, after, int64]{
			Add:    func(acc *after, e event, _ int64) { acc.Events, acc.Spend = acc.Events+1, acc.Spend+e.Price },
			Merge:  func(into, from *after) { into.Events, into.Spend = into.Events+from.Events, into.Spend+from.Spend },
			Result: func(acc *after) (int64, bool) { return acc.Events, true },
		}).Over(hour)
	})
	features.PublishTo(job, redisURL)
	stores, config := []features.Store{features.Embedded(job), openRedis(t, redisURL, job)}, streaming.Config{Data: data, Logger: quiet}
	require.Equal(t, map[string]string{"n_1h": "migrated"}, plan(t, job, config))
	require.NoError(t, job.Run(t.Context(), config))
	for _, store := range stores {
		require.Equal(t, []any{int64(2)}, lookup(t, store, now, 0).Values)
	}
}

func TestARemovedFeatureLeavesRedis(t *testing.T) {
	const secret = "a value that must go"
	data, w := t.TempDir(), newWorld(t)
	holds := func(define func(*features.View[event])) bool {
		job := userJob(streaming.Slice(event{Kind: secret, At: at("10:00:00")}), define)
		features.PublishTo(job, w.url)
		require.NoError(t, job.Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
		return slices.ContainsFunc(w.client.Keys(t.Context(), "fp:user:*").Val(), func(key string) bool {
			return strings.Contains(w.client.Get(t.Context(), key).Val(), secret)
		})
	}
	require.True(t, holds(func(v *features.View[event]) {
		countEvents(hour)(v)
		features.Last(v, "kind", event.kind).Over(hour)
	}))
	require.False(t, holds(countEvents(hour)))
}
