package backfill_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/backfill"
	"github.com/featurepipe/featurepipe/bench/workload"
	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// A click with a price also sets its item's price.
type click struct {
	User, Item, Place int64
	Price             float64
	At, Seen          time.Time
}

func (c click) time() time.Time { return c.At }
func (c click) user() int64     { return c.User }
func (c click) item() int64     { return c.Item }
func (c click) price() float64  { return c.Price }

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const disorder = 10 * time.Minute

// randomClicks are in order of arrival, over two days.
func randomClicks(r *rand.Rand, count int) []click {
	popular, clicks := rand.NewZipf(r, 1.3, 1, 19), make([]click, count)
	grain := []time.Duration{time.Millisecond, time.Minute}[r.IntN(2)]
	for i := range clicks {
		seen := start.Add(48 * time.Hour / time.Duration(count) * time.Duration(i)).Truncate(time.Millisecond)
		// Quarters add up exactly.
		clicks[i] = click{int64(popular.Uint64()), r.Int64N(10), r.Int64N(1000), float64(r.IntN(400)) / 4,
			seen.Add(-time.Duration(r.Int64N(int64(disorder / 2)))).Truncate(grain), seen}
	}
	return clicks
}

func everyAggregate(v *features.View[click]) {
	const hour, day = time.Hour, features.Day
	features.Count(v, "clicks").Over(time.Minute, hour, 6*hour, day, features.Lifetime)
	features.Count(v, "exact").Over(3*hour, 10*hour).Hop(time.Millisecond)
	features.Sum(v, "spend", click.price).Over(hour, day)
	features.Sum(v, "places", func(c click) uint64 { return uint64(c.Place) }).Over(day)
	features.Mean(v.Where(func(c click) bool { return c.Item < 3 }), "price", click.price).Over(day)
	features.Min(v, "least", func(c click) float32 { return float32(c.Price) }).Over(6 * hour)
	features.Max(v, "name", func(c click) string { return fmt.Sprint("item ", c.Item) }).Over(hour)
	features.Last(v, "dear", func(c click) bool { return c.Price > 50 }).Over(day)
	features.LastN(v, "items", 3, func(c click) uint8 { return uint8(c.Item) }).Over(day)
	features.Aggregate(v, "placed", agg.LastBy(click.item, func(c click) int64 { return c.Place })).Over(hour)
	features.Aggregate(v, "squares", agg.Aggregate[click, int64, int64]{
		Add:    func(sum *int64, c click, _ int64) { *sum += c.Item * c.Item },
		Merge:  func(into, from *int64) { *into += *from },
		Result: func(sum *int64) (int64, bool) { return *sum, true },
	}).Over(day)
}

func plainJob(clicks streaming.DataStream[click]) {
	everyAggregate(features.NewView("user", streaming.KeyBy(clicks, click.user)))
}

// deepJob prices each click as of its time, and has features of those and of their sessions.
func deepJob(clicks streaming.DataStream[click]) {
	// A table's rows of one time are ordered by position, which shuffling would change.
	highest := window.Aggregate(window.Tumbling(streaming.KeyBy(clicks, click.item), 30*time.Minute), "prices", agg.Max(click.price))
	type price = window.Result[int64, float64]
	priced := join.AsOf(streaming.KeyBy(clicks, click.item), streaming.AsTable(highest, func(p price) int64 { return p.Key }, nil), "priced",
		func(c click, p schemas.Optional[price]) click {
			c.Price = p.Value.Value
			return c
		})
	plainJob(priced)
	type session = window.Result[int64, float64]
	sessions := streaming.KeyBy(window.Aggregate(window.Sessions(streaming.KeyBy(priced, click.user), 20*time.Minute), "sessions", agg.Sum(click.price)),
		func(s session) int64 { return s.Key })
	visits := features.NewView("visits", sessions, "user_id")
	features.Count(visits, "sessions").Over(features.Day)
	features.Max(visits, "best", func(s session) float64 { return s.Value }).Over(features.Day)
	features.Field(features.Latest("visit", sessions, 2*time.Hour, "user_id"), "value", func(s session) float64 { return s.Value })
}

func jobOf(define func(streaming.DataStream[click]), clicks []click) *streaming.Job {
	job := streaming.NewJob("clicks")
	define(streaming.From(job, "clicks", streaming.Slice(clicks...), click.time, disorder))
	return job
}

const users = 21

func trainingSet(t *testing.T, job *streaming.Job, r backfill.Request) (rows []map[string]any) {
	r.Output = filepath.Join(t.TempDir(), "out.jsonl")
	_, err := backfill.Run(t.Context(), job, r)
	require.NoError(t, err)
	file, err := os.Open(r.Output)
	require.NoError(t, err)
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var row map[string]any
		require.NoError(t, json.Unmarshal(lines.Bytes(), &row))
		rows = append(rows, row)
	}
	return rows
}

// spineAt asks for every user at each time.
func spineAt(t *testing.T, times []time.Time) backfill.Request {
	spine := []string{"user_id,ts"}
	for _, at := range times {
		for user := range users {
			spine = append(spine, fmt.Sprint(user, ",", at.UnixMilli()))
		}
	}
	return request(t, spine...)
}

// served runs a job, and returns the training set that its gRPC server gives for one time.
func served(t *testing.T, job *streaming.Job, config streaming.Config, at time.Time) []map[string]any {
	store := features.Embedded(job)
	config.Logger = quiet.Logger
	require.NoError(t, job.Run(t.Context(), config))
	server, err := serving.Listen("127.0.0.1:0", serving.Options{})
	require.NoError(t, err)
	go func() { _ = server.Serve(t.Context(), store) }()
	client, err := serving.Dial(server.Addr())
	require.NoError(t, err)
	defer client.Close()

	rows, keys := make([]map[string]any, users), make([]features.Key, users)
	for user := range users {
		rows[user], keys[user] = map[string]any{"user_id": user, "ts": at.UnixMilli()}, features.Key{user}
	}
	views, err := features.Describe(job)
	require.NoError(t, err)
	for _, view := range views {
		results, err := client.Lookup(t.Context(), features.Request{At: at, Queries: []features.Query{{View: view.Name, Keys: keys}}})
		require.NoError(t, err)
		for user, row := range results[0].Rows {
			for i, name := range results[0].Features {
				rows[user][view.Name+"__"+name] = row.Values[i]
			}
		}
	}
	text, err := json.Marshal(rows)
	require.NoError(t, err)
	rows = nil
	require.NoError(t, json.Unmarshal(text, &rows))
	return rows
}

func shuffled[T any](r *rand.Rand, values []T) []T {
	values = slices.Clone(values)
	r.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values
}

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			test(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func tightly(r *rand.Rand, request backfill.Request) backfill.Request {
	request.Memory, request.Parallelism = []int64{32 << 10, 1 << 30}[r.IntN(2)], 1+r.IntN(3)
	return request
}

func TestStreamBatchAndBackfillAgree(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		clicks := randomClicks(r, 3000)
		for _, define := range []func(streaming.DataStream[click]){plainJob, deepJob} {
			// Live, a session or a price is known only once the watermark has passed it. So the
			// clicks pause before each time that is asked for, and one click then moves it on.
			var times []time.Time
			var history []click
			for _, c := range clicks {
				if since := c.At.Sub(start) % (12 * time.Hour); since < 11*time.Hour {
					history = append(history, c)
				}
			}
			for i := range 4 {
				times = append(times, start.Add(time.Duration(i+1)*12*time.Hour-time.Duration(1+r.IntN(300_000))*time.Millisecond))
				history = append(history, click{User: users, At: times[i].Add(-time.Millisecond), Seen: times[i]})
			}
			slices.SortStableFunc(history, func(a, b click) int { return a.Seen.Compare(b.Seen) })

			offline := trainingSet(t, jobOf(define, shuffled(r, history)), tightly(r, spineAt(t, times)))
			for i, at := range times {
				before := slices.DeleteFunc(slices.Clone(history), func(c click) bool { return !c.At.Before(at) })
				want := offline[i*users : (i+1)*users]
				require.Equal(t, want, served(t, jobOf(define, before), streaming.Config{}, at), "stream at %v", at)
				require.Equal(t, want, served(t, jobOf(define, shuffled(r, before)), streaming.Config{Batch: true}, at), "batch at %v", at)
			}
		}
	})
}

// Many questions of one key slide its windows, which a single question never does.
func TestAnAnswerDoesNotDependOnOtherQuestions(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		clicks, asKnown := randomClicks(r, 3000), r.IntN(2) == 0
		var times []time.Time
		for range 200 {
			times = append(times, clicks[r.IntN(len(clicks))].At.Add(time.Duration(r.IntN(2))*time.Millisecond))
		}
		var events []string
		for i := range clicks {
			if r.IntN(50) == 0 {
				clicks[i].Seen = clicks[i].Seen.Add(time.Duration(r.IntN(30)) * time.Hour)
			}
			text, _ := json.Marshal(clicks[i])
			events = append(events, string(text))
		}
		job, request := streaming.NewJob("clicks"), tightly(r, spineAt(t, times))
		plainJob(streaming.From(job, "clicks", files.SourceWith[click](files.Options{Arrival: "seen"}, write(t, "clicks.jsonl", events...)), click.time, disorder))
		request.AsKnown = asKnown
		offline := trainingSet(t, job, request)

		for i, at := range times[:8] {
			known := slices.DeleteFunc(slices.Clone(clicks), func(c click) bool { return !c.At.Before(at) || asKnown && !c.Seen.Before(at) })
			require.Equal(t, served(t, jobOf(plainJob, known), streaming.Config{Batch: true}, at), offline[i*users:(i+1)*users], "at %v", at)
		}
	})
}

func TestTheShopEqualsItsOracle(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, workload.Generate(dir, workload.Size{Events: 700_000, Users: 100_000, Items: 20_000})) // over a page of rows
	job := streaming.NewJob("shop")
	shop.Define(streaming.From(job, "events", files.Source[shop.Event](filepath.Join(dir, "events.csv")), shop.Event.Time, shop.Disorder))
	r := backfill.Request{Spine: backfill.Spine{Paths: []string{filepath.Join(dir, "spine.csv")}}, Options: quiet}
	r.Memory = 16 << 20
	rows := trainingSet(t, job, r)
	require.Greater(t, len(rows), 1<<16)

	text, err := os.ReadFile(filepath.Join(dir, "events.jsonl"))
	require.NoError(t, err)
	var events []workload.Event
	for line := range bytes.Lines(text) {
		events = append(events, workload.Event{})
		require.NoError(t, json.Unmarshal(line, &events[len(events)-1]))
	}
	for _, view := range workload.Views {
		byKey := view.Group(events)
		for i := 0; i < len(rows); i += 97 {
			require.EqualValues(t, i, rows[i]["row_id"])
			got := workload.Row{}
			for column, value := range rows[i] {
				if name, ok := strings.CutPrefix(column, view.Name+"__"); ok {
					got[name] = value
				}
			}
			key, at := int64(rows[i][view.Name+"_id"].(float64)), time.UnixMilli(int64(rows[i]["ts"].(float64)))
			require.NoError(t, view.Row(byKey[key], at).Check(got), "row %d of view %s", i, view.Name)
		}
	}
}
