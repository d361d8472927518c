// Package formattest opens what earlier releases stored. Each directory of testdata has a
// checkpoint, a savepoint and a Redis dump of one format version, and must never change.
// When the version rises, -record adds the next.
package formattest

import (
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/window"
)

var record = flag.Bool("record", false, "write the fixtures of the current format version")

type order struct {
	User, Product string
	Price         float64
	Minute        int
}

func (o order) user() string    { return o.User }
func (o order) product() string { return o.Product }
func (o order) price() float64  { return o.Price }
func (o order) time() time.Time { return time.Date(2026, 1, 1, 10, o.Minute, 0, 0, time.UTC) }

// The fixtures have counted the first three.
var orders = []order{{"ada", "tea", 2.5, 0}, {"bob", "mug", 9, 5}, {"ada", "pot", 30, 20}, {"ada", "cup", 4, 25}}

func newJob(read int, said *[]string) *streaming.Job {
	job := streaming.NewJob("formats")
	users := streaming.KeyBy(streaming.From(job, "orders", streaming.Slice(orders[:read]...), order.time, time.Minute), order.user)
	v := features.NewView("user", users)
	features.Count(v, "orders").Over(time.Hour, features.Lifetime)
	features.Sum(v, "spend", order.price).Over(time.Hour)
	features.Mean(v, "mean", order.price).Over(time.Hour)
	features.Min(v, "least", order.price).Over(time.Hour)
	features.Max(v, "most", order.price).Over(time.Hour)
	features.Last(v, "product", order.product).Over(time.Hour)
	features.LastN(v, "products", 2, order.product).Over(time.Hour)

	sessions := streaming.Map(window.Aggregate(window.Sessions(users, time.Hour), "sessions", agg.Sum(order.price)),
		func(r window.Result[string, float64]) string { return fmt.Sprint(r.Key, " spent ", r.Value) })
	streaming.Process(users, "baskets", func(op *streaming.Op[string, string]) func(order) error {
		basket := streaming.List[string](op, "basket")
		idle := op.Timer("idle", streaming.EventTime, func() error {
			op.Emit(fmt.Sprint(op.Key(), " bought ", slices.Collect(basket.All())))
			return nil
		})
		return func(o order) error {
			basket.Add(o.Product)
			idle.Extend(o.time().Add(time.Hour))
			return nil
		}
	}).Union(sessions).To("said", streaming.SinkFunc(func(line string) error {
		*said = append(*said, line)
		return nil
	}))
	return job
}

func ada(t *testing.T, store features.Store) []any {
	results, err := store.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "user", Keys: []features.Key{{"ada"}}}}})
	require.NoError(t, err)
	return results[0].Rows[0].Values
}

func newRedis(t *testing.T) (url string, client *redis.Client) {
	url = testservers.Redis(t)
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client = redis.NewClient(options)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return url, client
}

// A dump has the set of views, and every other key with its value.
type dump struct {
	Views  []string
	Values [][2][]byte
}

var quiet = slog.New(slog.DiscardHandler)

func recordInto(t *testing.T, dir string) {
	require.NoDirExists(t, dir)
	job, data := newJob(3, new([]string)), t.TempDir()
	url, client := newRedis(t)
	features.PublishTo(job, url)
	require.NoError(t, job.Run(t.Context(), streaming.Config{Data: data, Parallelism: 2, RetainedCheckpoints: 1, Logger: quiet}))
	require.NoError(t, os.CopyFS(filepath.Join(dir, "data", "checkpoints"), os.DirFS(filepath.Join(data, "checkpoints"))))
	require.NoError(t, streaming.ExportCheckpoint(t.Context(), data, filepath.Join(dir, "savepoint")))

	stored := dump{Views: client.SMembers(t.Context(), "fp:views").Val()}
	for _, key := range client.Keys(t.Context(), "fp:user:*").Val() {
		stored.Values = append(stored.Values, [2][]byte{[]byte(key), []byte(client.Get(t.Context(), key).Val())})
	}
	text, err := json.Marshal(stored)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "redis.json"), text, 0o600))
}

func TestEveryFormatVersionOpens(t *testing.T) {
	if *record {
		recordInto(t, fmt.Sprint("testdata/v", checkpoint.FormatVersion))
	}
	for version := 1; version <= checkpoint.FormatVersion; version++ {
		dir := fmt.Sprint("testdata/v", version)
		for _, from := range []string{"", filepath.Join(dir, "savepoint")} {
			url, client := newRedis(t)
			text, err := os.ReadFile(filepath.Join(dir, "redis.json"))
			require.NoError(t, err)
			var stored dump
			require.NoError(t, json.Unmarshal(text, &stored))
			require.NoError(t, client.SAdd(t.Context(), "fp:views", stored.Views).Err())
			for _, pair := range stored.Values {
				require.NoError(t, client.Set(t.Context(), string(pair[0]), pair[1], 0).Err())
			}
			published, err := features.OpenRedis(t.Context(), url)
			require.NoError(t, err)
			require.Equal(t, []any{int64(2), int64(2), 32.5, 16.25, 2.5, 30.0, "pot", []string{"pot", "tea"}}, ada(t, published))

			config := streaming.Config{Data: t.TempDir(), From: from, Parallelism: 3, Drain: true, Logger: quiet}
			if from == "" {
				require.NoError(t, os.CopyFS(config.Data, os.DirFS(filepath.Join(dir, "data"))))
			}
			var said []string
			job := newJob(4, &said)
			features.PublishTo(job, url)
			embedded := features.Embedded(job)
			require.NoError(t, job.Run(t.Context(), config))
			require.EqualValues(t, 1, job.Stats().Records)
			for _, store := range []features.Store{embedded, published} {
				require.Equal(t, []any{int64(3), int64(3), 36.5, 36.5 / 3, 2.5, 30.0, "cup", []string{"cup", "pot"}}, ada(t, store))
			}
			require.ElementsMatch(t, []string{"ada spent 36.5", "bob spent 9", "ada bought [tea pot cup]", "bob bought [mug]"}, said)
			require.NoError(t, published.Close())
		}
	}
}
