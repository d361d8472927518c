package features_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type event struct {
	User  int64
	Kind  string
	Item  int64
	Price float64
	At    time.Time
}

func (e event) user() int64     { return e.User }
func (e event) kind() string    { return e.Kind }
func (e event) item() int64     { return e.Item }
func (e event) price() float64  { return e.Price }
func (e event) time() time.Time { return e.At }
func (e event) isBuy() bool     { return e.Kind == "buy" }

const hour = time.Hour

var quiet = slog.New(slog.DiscardHandler)

// at reads a time of day on the first of January 2026.
func at(clock string) time.Time {
	t, err := time.Parse(time.DateTime, "2026-01-01 "+clock)
	if err != nil {
		panic(err)
	}
	return t
}

// userJob returns a job with one view, called user.
func userJob(source connector.Source[event], define func(*features.View[event])) *streaming.Job {
	job := streaming.NewJob("test")
	events := streaming.From(job, "events", source, event.time, 5*time.Second)
	define(features.NewView("user", streaming.KeyBy(events, event.user)))
	return job
}

func countEvents(windows ...time.Duration) func(*features.View[event]) {
	return func(v *features.View[event]) { features.Count(v, "events").Over(windows...) }
}

// compute runs a job over some events, and returns its store.
func compute(t *testing.T, data string, define func(*features.View[event]), events ...event) features.Store {
	job := userJob(streaming.Slice(events...), define)
	store := features.Embedded(job)
	require.NoError(t, job.Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
	return store
}

func tryLookup(store features.Store, when time.Time, key ...any) (features.Row, error) {
	results, err := store.Lookup(context.Background(), features.Request{At: when, Queries: []features.Query{{View: "user", Keys: []features.Key{key}}}})
	if err != nil {
		return features.Row{}, err
	}
	return results[0].Rows[0], nil
}

func lookup(t *testing.T, store features.Store, when time.Time, key ...any) features.Row {
	t.Helper()
	row, err := tryLookup(store, when, key...)
	require.NoError(t, err)
	return row
}

var now time.Time

// await waits until a key has the given values.
func await(t *testing.T, store features.Store, key any, values ...any) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		row, err := tryLookup(store, now, key)
		require.NoError(c, err)
		require.Equal(c, values, row.Values)
	}, time.Minute, 2*time.Millisecond)
}

// A running job is stopped with its test, if not before.
type running struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func start(t *testing.T, job *streaming.Job, config streaming.Config) *running {
	ctx, cancel := context.WithCancel(t.Context())
	r := &running{cancel: cancel, done: make(chan struct{})}
	config.Logger = quiet
	go func() {
		defer close(r.done)
		r.err = job.Run(ctx, config)
	}()
	t.Cleanup(func() { <-r.done })
	return r
}

func (r *running) wait() error {
	<-r.done
	return r.err
}

func (r *running) stop() error {
	r.cancel()
	return r.wait()
}

func openRedis(t *testing.T, url string, jobs ...*streaming.Job) *features.RedisStore {
	store, err := features.OpenRedis(t.Context(), url, jobs...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}
