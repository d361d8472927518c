package features_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// squares is an aggregate of a user's own.
var squares = agg.Aggregate[event, int64, int64]{
	Add:    func(sum *int64, e event, _ int64) { *sum += e.Item * e.Item },
	Merge:  func(into, from *int64) { *into += *from },
	Result: func(sum *int64) (int64, bool) { return *sum, true },
}

func defineAll(lifetime bool) func(*features.View[event]) {
	return func(v *features.View[event]) {
		buys := v.Where(event.isBuy)
		features.Count(v, "events").Over(time.Minute, hour, features.Day, 2*features.Day)
		features.Count(buys, "buys").Over(hour, features.Day)
		features.Count(v, "exact").Over(90 * time.Minute).Hop(time.Millisecond)
		features.Sum(buys, "spend", event.price).Over(hour, features.Day)
		features.Sum(buys.Where(func(e event) bool { return e.Item%2 == 0 }), "even_items", event.item).Over(features.Day)
		features.Mean(v, "price", event.price).Over(features.Day)
		features.Min(v, "least", event.price).Over(6 * hour)
		features.Max(v, "kind", event.kind).Over(hour)
		features.Last(v, "item", event.item).Over(features.Day)
		features.LastN(v, "items", 3, event.item).Over(features.Day)
		features.Aggregate(v, "squares", squares).Over(features.Day)
		if lifetime {
			features.Count(v, "ever").Over(features.Lifetime)
		}
	}
}

// bruteForce is defineAll, straight from the definition of a feature's value.
func bruteForce(events []event, t time.Time, lifetime bool) []any {
	within := func(window, hop time.Duration, keep func(event) bool) (selected []event) {
		for _, e := range events {
			if !e.At.Before(t.Add(-window).Truncate(hop)) && e.At.Before(t) && keep(e) {
				selected = append(selected, e)
			}
		}
		return selected
	}
	all := func(event) bool { return true }
	priced := func(e event) bool { return !math.IsNaN(e.Price) }
	count := func(events []event) int64 { return int64(len(events)) }
	total := func(events []event, value func(event) float64) (sum float64) {
		for _, e := range events {
			if x := value(e); !math.IsNaN(x) {
				sum += x
			}
		}
		return sum
	}
	orNull := func(events []event, value func([]event) any) any {
		if len(events) == 0 {
			return nil
		}
		return value(events)
	}
	const day, five = features.Day, 5 * time.Minute
	latest := within(day, hour, all)
	slices.SortFunc(latest, func(a, b event) int { return cmp.Or(b.At.Compare(a.At), cmp.Compare(b.Item, a.Item)) })
	values := []any{
		count(within(time.Minute, time.Second, all)), count(within(hour, five, all)), count(latest), count(within(2*day, hour, all)),
		count(within(hour, five, event.isBuy)), count(within(day, hour, event.isBuy)),
		count(within(90*time.Minute, time.Millisecond, all)),
		total(within(hour, five, event.isBuy), event.price), total(within(day, hour, event.isBuy), event.price),
		int64(total(within(day, hour, event.isBuy), func(e event) float64 { return float64(e.Item * (1 - e.Item%2)) })),
		orNull(within(day, hour, priced), func(es []event) any { return total(es, event.price) / float64(len(es)) }),
		orNull(within(6*hour, five, priced), func(es []event) any {
			return slices.MinFunc(es, func(a, b event) int { return cmp.Compare(a.Price, b.Price) }).Price
		}),
		orNull(within(hour, five, all), func(es []event) any {
			return slices.MaxFunc(es, func(a, b event) int { return cmp.Compare(a.Kind, b.Kind) }).Kind
		}),
		orNull(latest, func(es []event) any { return es[0].Item }),
		orNull(latest, func(es []event) any {
			var items []int64
			for _, e := range es[:min(3, len(es))] {
				items = append(items, e.Item)
			}
			return items
		}),
		int64(total(latest, func(e event) float64 { return float64(e.Item * e.Item) })),
	}
	if lifetime {
		values = append(values, count(events))
	}
	return values
}

func randomEvents(r *rand.Rand, count int, users uint64) []event {
	popular, events := rand.NewZipf(r, 1.2, 2, users-1), make([]event, count)
	step, grain := 4*features.Day/time.Duration(count), []time.Duration{time.Millisecond, 5 * time.Minute}[r.IntN(2)]
	for i := range events {
		// Quarters add up exactly, so the oracle needs no tolerance.
		events[i] = event{int64(popular.Uint64()), []string{"view", "buy", "cart"}[r.IntN(3)], r.Int64N(50), float64(r.IntN(4000)-500) / 4,
			at("00:00:00").Add(time.Duration(i) * step).Truncate(grain)}
		if r.IntN(20) == 0 {
			events[i].Price = math.NaN()
		}
	}
	reach := []int{1, 10, 300, count}[r.IntN(4)]
	for i := range events {
		j := min(i+r.IntN(reach), count-1)
		events[i], events[j] = events[j], events[i]
	}
	return events
}

func TestFeaturesEqualBruteForce(t *testing.T) {
	seeds := 40
	if testing.Short() {
		seeds = 8
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			const users = 120
			r, fs := rand.New(rand.NewPCG(uint64(seed), 0)), vfs.NewMem()
			events, lifetime, redisURL := randomEvents(r, 3000, users), seed%3 == 0, ""
			if seed%4 == 1 {
				redisURL = testservers.Redis(t)
			}
			var stores []features.Store

			// Each run sees more of the input, with other settings. It fails now and then.
			for _, length := range []int{r.IntN(1000), 1000 + r.IntN(1000), 2000 + r.IntN(1000), len(events)} {
				var seen atomic.Int64
				failAt := r.Int64N(1000)
				job := streaming.NewJob("test")
				byUser := streaming.KeyBy(streaming.From(job, "events", streaming.Slice(events[:length]...), event.time, 5*time.Second), event.user)
				defineAll(lifetime)(features.NewView("user", byUser))
				streaming.Process(byUser, "faults", func(*streaming.Op[int64, event]) func(event) error {
					return func(event) error {
						if seen.Add(1) == failAt {
							panic("injected")
						}
						return nil
					}
				})
				batchSize := []int{1, 7, 100, 1024}[r.IntN(4)]
				(*engine.Job)(job).Adjust(func(c *engine.Config) { c.FS, c.BatchSize, c.Backoff = fs, batchSize, 0 })
				if stores = []features.Store{features.Embedded(job)}; redisURL != "" {
					features.PublishTo(job, redisURL)
					stores = append(stores, openRedis(t, redisURL, job))
				}
				require.NoError(t, job.Run(t.Context(), streaming.Config{
					Data: "/", Batch: r.IntN(3) == 0, Parallelism: 1 + r.IntN(5), Memory: []int64{16 << 10, 128 << 10, 1 << 30}[r.IntN(3)],
					CheckpointInterval: []time.Duration{time.Millisecond, hour}[r.IntN(2)], Logger: quiet,
				}))
			}

			query, byUser := features.Query{View: "user"}, map[int][]event{}
			for user := range users + 1 {
				query.Keys = append(query.Keys, features.Key{user})
			}
			for _, e := range events {
				byUser[int(e.User)] = append(byUser[int(e.User)], e)
			}
			end := slices.MaxFunc(events, func(a, b event) int { return a.At.Compare(b.At) }).At.Add(time.Millisecond)
			for _, store := range stores {
				for _, when := range []time.Time{now, end.Add(time.Duration(r.Int64N(3600_000)) * time.Millisecond), end.Add(30 * hour)} {
					results, err := store.Lookup(t.Context(), features.Request{At: when, Queries: []features.Query{query}})
					require.NoError(t, err)
					for user, row := range results[0].Rows {
						require.Equal(t, cmp.Or(when, end), row.Time)
						require.Equal(t, bruteForce(byUser[user], row.Time, lifetime), row.Values, "user %d at %v in %T", user, row.Time, store)
					}
				}
			}
		})
	}
}
