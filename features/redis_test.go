package features_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A world is a log of events, and a Redis that jobs publish their lifetime counts to.
type world struct {
	t      *testing.T
	log    *testsource.Log[event]
	url    string
	client *redis.Client
	store  features.Store
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, log: testsource.NewLog[event](1), url: testservers.Redis(t)}
	options, err := redis.ParseURL(w.url)
	require.NoError(t, err)
	w.client, w.store = redis.NewClient(options), openRedis(t, w.url)
	t.Cleanup(func() { require.NoError(t, w.client.Close()) })
	return w
}

func (w *world) job(source connector.Source[event], define func(*features.View[event])) *streaming.Job {
	job := userJob(source, define)
	features.PublishTo(job, w.url)
	return job
}

func (w *world) start(config streaming.Config) *running {
	return start(w.t, w.job(w.log, countEvents(features.Lifetime)), config)
}

// click adds an event for each user in [from, to).
func (w *world) click(from, to int64) {
	for user := from; user < to; user++ {
		w.log.Append(0, event{User: user, At: at("10:00:00")})
	}
}

func (w *world) awaitAll(from, to, count int64) {
	w.t.Helper()
	for user := from; user < to; user++ {
		await(w.t, w.store, user, count)
	}
}

func (w *world) dump() map[string]string {
	values := map[string]string{}
	for _, key := range w.client.Keys(w.t.Context(), "fp:user:*").Val() {
		values[key] = w.client.Get(w.t.Context(), key).Val()
	}
	return values
}

func (w *world) awaitRows(count int) {
	w.t.Helper()
	const others = 3 // the writer, the layout and the head
	require.Eventually(w.t, func() bool { return len(w.dump()) == count+others }, time.Minute, 5*time.Millisecond)
}

func TestRedisIsFreshWithoutCheckpoints(t *testing.T) {
	w := newWorld(t)
	_, err := tryLookup(w.store, now, 1)
	require.ErrorIs(t, err, features.ErrUnavailable)
	w.start(streaming.Config{CheckpointInterval: hour})
	for count := range int64(20) {
		await(t, w.store, 1, count)
		w.click(1, 2)
	}
	_, err = w.store.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "usr"}}})
	require.ErrorIs(t, err, features.ErrUnknown)
}

func TestAnEmptiedRedisIsUnavailableUntilRefilled(t *testing.T) {
	w := newWorld(t)
	w.click(0, 1500)
	w.start(streaming.Config{Memory: 256 << 10, CheckpointInterval: 20 * time.Millisecond})
	w.awaitRows(1500)
	await(t, w.store, 1499, int64(1))
	require.NoError(t, w.client.FlushAll(t.Context()).Err())
	for user := int64(0); user < 1500; {
		row, err := tryLookup(w.store, now, user)
		if !errors.Is(err, features.ErrUnavailable) {
			require.NoError(t, err)
			require.Equal(t, []any{int64(1)}, row.Values)
			user++
		}
	}
}

func TestAStaleRedisIsRefilled(t *testing.T) {
	for _, when := range []string{"running", "stopped"} {
		t.Run(when, func(t *testing.T) {
			w, config := newWorld(t), streaming.Config{Data: t.TempDir()}
			job := w.start(config)
			w.click(0, 10)
			w.awaitAll(0, 10, 1)
			old := w.dump()
			w.click(0, 20)
			w.awaitAll(0, 10, 2)
			w.awaitAll(10, 20, 1)

			if when == "stopped" {
				require.NoError(t, job.stop())
			}
			_, err := w.client.TxPipelined(t.Context(), func(tx redis.Pipeliner) error {
				tx.FlushAll(t.Context())
				return tx.MSet(t.Context(), old).Err()
			})
			require.NoError(t, err)
			if when == "stopped" {
				job = w.start(config)
			}
			w.awaitAll(0, 10, 2)
			w.awaitAll(10, 20, 1)
			w.awaitRows(20)
			require.NoError(t, job.stop())
		})
	}
}

func TestAReplacedProcessStops(t *testing.T) {
	w := newWorld(t)
	old := w.start(streaming.Config{})
	w.click(0, 5)
	w.awaitAll(0, 5, 1)

	other := testsource.NewLog[event](1)
	other.Append(0, event{At: at("10:00:00")}, event{At: at("10:00:00")})
	start(t, w.job(other, countEvents(features.Lifetime)), streaming.Config{})
	require.ErrorContains(t, old.wait(), `a newer process now publishes view "user"`)
	await(t, w.store, 0, int64(2))
	w.awaitAll(1, 5, 0)
	w.awaitRows(1)
}

func TestGoingBackToACopyOfTheDataTakesEffect(t *testing.T) {
	w, data, backup := newWorld(t), t.TempDir(), filepath.Join(t.TempDir(), "copy")
	events := []event{{User: 1, At: at("10:00:00")}, {User: 1, At: at("10:00:01")}, {User: 2, At: at("10:00:02")}}
	run := func(data string, events []event) {
		require.NoError(t, w.job(streaming.Slice(events...), countEvents(hour)).Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
	}
	run(data, events[:1])
	require.NoError(t, os.CopyFS(backup, os.DirFS(data)))
	generation := w.client.Keys(t.Context(), "fp:user:*:*").Val()[0][:len("fp:user:ABCDEF")]
	run(data, events)
	require.Len(t, w.client.Keys(t.Context(), generation+"*").Val(), 2, "resuming refills nothing")
	run(backup, events[:1])
	require.Equal(t, []any{int64(1)}, lookup(t, w.store, now, 1).Values)
	require.Equal(t, []features.Status{features.KeyNotFound}, lookup(t, w.store, now, 2).Statuses)
}

func TestNoKeyGoesBackWhileAJobReplays(t *testing.T) {
	w := newWorld(t)
	var seen atomic.Int64
	midway, resume := make(chan struct{}), make(chan struct{})
	job := streaming.NewJob("test")
	events := streaming.Transform(streaming.From(job, "events", w.log, event.time, 0), "faults", func(c *streaming.Context[event]) func(event) error {
		return func(e event) error {
			switch seen.Add(1) {
			case 1001:
				panic("injected")
			case 1900: // The view has had most of the replay.
				close(midway)
				<-resume
			}
			c.Emit(e)
			return nil
		}
	})
	countEvents(features.Lifetime)(features.NewView("user", streaming.KeyBy(events, event.user)))
	features.PublishTo(job, w.url)
	embedded := features.Embedded(job)
	start(t, job, streaming.Config{CheckpointInterval: hour})
	require.Eventually(t, func() bool { return job.Stats().Checkpoints == 1 }, time.Minute, time.Millisecond)
	for range 1000 {
		w.click(0, 1)
	}
	await(t, w.store, 0, int64(1000))
	await(t, embedded, 0, int64(1000))

	w.click(0, 1)
	<-midway
	writes := func() string { return w.client.Get(t.Context(), "fp:user:writer").Val() }
	for range 2 {
		before := writes()
		require.Eventually(t, func() bool { return writes() != before }, time.Minute, time.Millisecond)
	}
	row, err := tryLookup(w.store, now, 0)
	_, embeddedErr := tryLookup(embedded, now, 0)
	close(resume)
	require.NoError(t, err)
	require.Equal(t, []any{int64(1000)}, row.Values)
	require.ErrorIs(t, embeddedErr, features.ErrUnavailable)
	await(t, w.store, 0, int64(1001))
	await(t, embedded, 0, int64(1001))
}

// fakeRedis can be made to fail. It evicts according to policy.
func fakeRedis(t *testing.T, policy string) (url string, down *atomic.Bool) {
	fake, down := miniredis.RunT(t), new(atomic.Bool)
	fake.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		if down.Load() && strings.HasPrefix(command, "EVAL") {
			peer.WriteError("OOM command not allowed")
			return true
		} else if command == "INFO" {
			peer.WriteBulk("# Memory\r\nmaxmemory_policy:" + policy + "\r\n")
		}
		return command == "INFO"
	})
	return "redis://" + fake.Addr(), down
}

func TestRowsThatRedisMissedAreWrittenLater(t *testing.T) {
	for _, memory := range []int64{16 << 10, 1 << 30} { // The first overflows the outbox.
		t.Run(fmt.Sprint("memory=", memory), func(t *testing.T) {
			t.Parallel()
			url, down := fakeRedis(t, "noeviction")
			w := &world{t: t, log: testsource.NewLog[event](1), url: url, store: openRedis(t, url)}
			config, job := streaming.Config{Data: t.TempDir(), Memory: memory, CheckpointInterval: 10 * time.Millisecond}, w.job(w.log, countEvents(features.Lifetime))
			first := start(t, job, config)
			await(t, w.store, 0, int64(0))
			down.Store(true)
			w.click(0, 900)
			require.Eventually(t, func() bool { return job.Stats().Records == 900 }, time.Minute, time.Millisecond, "checkpoints go on")
			require.NoError(t, first.stop())

			down.Store(false)
			config.Parallelism = 3
			second := w.start(config)
			w.awaitAll(0, 900, 1)
			down.Store(true)
			w.click(0, 900)
			down.Store(false)
			w.awaitAll(0, 900, 2)
			require.NoError(t, second.stop())
		})
	}
}

func TestQuietKeysExpireByEventTime(t *testing.T) {
	w, data := newWorld(t), t.TempDir()
	var events []event
	run := func(from, to int64, clock string) {
		for user := from; user < to; user++ {
			events = append(events, event{User: user, At: at(clock)})
		}
		require.NoError(t, w.job(streaming.Slice(events...), countEvents(hour)).Run(t.Context(), streaming.Config{Data: data, Logger: quiet}))
	}
	run(0, 700, "10:00:00")
	run(600, 800, "11:00:00")
	w.awaitRows(800)
	run(0, 1, "11:20:00")
	w.awaitRows(201)
	require.Equal(t, []features.Status{features.KeyNotFound}, lookup(t, w.store, now, 1).Statuses)
	require.Equal(t, []any{int64(1)}, lookup(t, w.store, now, 600).Values)
}

func TestCustomAggregatesNeedTheirCode(t *testing.T) {
	w := newWorld(t)
	job := w.job(streaming.Slice(event{Item: 3, Price: 1.5, Kind: "buy", At: at("10:00:00")}), defineAll(true))
	require.NoError(t, job.Run(t.Context(), streaming.Config{Logger: quiet}))
	_, err := tryLookup(w.store, now, 0)
	require.ErrorIs(t, err, features.ErrNeedsCode)
	require.ErrorContains(t, err, "squares_24h")

	type row struct {
		Spend float64 `json:"spend_1h"`
		Items []int32 `json:"items_24h"`
		Kind  string  `json:"kind_1h"`
	}
	rows, err := features.Get[row](t.Context(), w.store, "user", 0)
	require.NoError(t, err)
	require.Equal(t, []row{{1.5, []int32{3}, "buy"}}, rows)
}

func TestWhatRedisMustNotBe(t *testing.T) {
	w := newWorld(t)
	job := w.job(streaming.Slice(event{At: at("10:00:00")}), countEvents(hour))
	require.NoError(t, job.Run(t.Context(), streaming.Config{Logger: quiet}))

	other := streaming.NewJob("other")
	countEvents(hour)(features.NewView("user", streaming.KeyBy(streaming.From(other, "events", w.log, event.time, 0), event.user)))
	features.PublishTo(other, w.url)
	require.ErrorContains(t, other.Run(t.Context(), streaming.Config{}), `view "user" in this Redis belongs to job "test"`)

	require.NoError(t, w.client.SetRange(t.Context(), w.client.Keys(t.Context(), "fp:user:*:*").Val()[0], 1, "?").Err())
	_, err := tryLookup(w.store, now, 0)
	require.ErrorContains(t, err, "is damaged")

	evicting, _ := fakeRedis(t, "allkeys-lru")
	features.PublishTo(job, evicting)
	require.ErrorContains(t, job.Run(t.Context(), streaming.Config{}), "maxmemory-policy is allkeys-lru")
	_, err = features.OpenRedis(t.Context(), evicting)
	require.ErrorContains(t, err, "maxmemory-policy is allkeys-lru")

	_, err = features.OpenRedis(t.Context(), "redis://user:secret@127.0.0.1:port")
	require.ErrorContains(t, err, "Redis URL")
	require.NotContains(t, err.Error(), "secret")
}

func TestRowsStaySmallWhenEachRunAddsOneEvent(t *testing.T) {
	data, events := t.TempDir(), []event(nil)
	var sizes []int
	for day := range 30 {
		events = append(events, event{Item: int64(day), At: at("10:00:00").Add(time.Duration(day) * features.Day)})
		compute(t, data, func(v *features.View[event]) {
			features.Count(v, "events").Over(features.Day, features.Lifetime)
			features.Last(v, "item", event.item).Over(90 * features.Day)
		}, events...)
		storage := engine.Checkpoints(vfs.Default, data)
		m, err := storage.Newest()
		require.NoError(t, err)
		db, err := storage.OpenReadOnly(m)
		require.NoError(t, err)
		row, _, err := db.Read(nil, "view user/rows", state.NewKey([]byte{0, 0}))
		require.NoError(t, errors.Join(err, db.Close()))
		sizes = append(sizes, len(row))
	}
	require.Positive(t, sizes[4])
	require.Equal(t, sizes[4], sizes[29])
}

func TestWhatAFailedRunOnFilesPublishedIsTakenBack(t *testing.T) {
	w, config := newWorld(t), streaming.Config{Data: t.TempDir(), Restarts: -1, Logger: quiet}
	base := event{User: 1, At: at("10:00:00")}
	require.NoError(t, w.job(streaming.Slice(base), countEvents(hour)).Run(t.Context(), config))

	storage := filepath.Join(config.Data, "checkpoints")
	before, err := filepath.Glob(filepath.Join(storage, "*.manifest"))
	require.NoError(t, err)
	config.RetainedCheckpoints = 10
	require.NoError(t, w.job(streaming.Slice(base, event{User: 2, At: base.At}), countEvents(hour)).Run(t.Context(), config))
	after, err := filepath.Glob(filepath.Join(storage, "*.manifest"))
	require.NoError(t, err)
	for _, manifest := range after[len(before):] {
		require.NoError(t, os.Remove(manifest))
	}

	require.NoError(t, w.job(streaming.Slice(base, base), countEvents(hour)).Run(t.Context(), config))
	require.Equal(t, []any{int64(2)}, lookup(t, w.store, now, 1).Values)
	require.Equal(t, []any{int64(0)}, lookup(t, w.store, now, 2).Values)
}

func TestADroppedViewLeavesRedis(t *testing.T) {
	w, config := newWorld(t), streaming.Config{Data: t.TempDir(), DropUnclaimedState: true, Logger: quiet}
	source := streaming.Slice(event{At: at("10:00:00")})
	require.NoError(t, w.job(source, countEvents(hour)).Run(t.Context(), config))
	job := streaming.NewJob("test")
	countEvents(hour)(features.NewView("item", streaming.KeyBy(streaming.From(job, "events", source, event.time, 0), event.item)))
	features.PublishTo(job, w.url)
	require.NoError(t, job.Run(t.Context(), config))
	require.Empty(t, w.dump())
	_, err := tryLookup(openRedis(t, w.url), now, 0)
	require.ErrorIs(t, err, features.ErrUnknown)
}

func TestAPanicInMergeIsAnError(t *testing.T) {
	w, broken := newWorld(t), squares
	broken.Merge = func(_, _ *int64) { panic("oops") }
	job := w.job(streaming.Slice(event{At: at("10:30:00")}, event{At: at("10:00:00")}, event{At: at("10:00:00")}), func(v *features.View[event]) {
		features.Aggregate(v, "squares", broken).Over(hour)
	})
	require.ErrorContains(t, job.Run(t.Context(), streaming.Config{Restarts: -1, Logger: quiet}), "an aggregate of view user: panic: oops")
	_, err := tryLookup(compute(t, "", func(v *features.View[event]) { features.Aggregate(v, "squares", broken).Over(hour) }, event{At: at("10:00:00")}), now, 0)
	require.ErrorContains(t, err, "panic: oops")
}
