package streamingtest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// A harness needs a testing.TB, which an Example lacks, so these examples are tests.

type Login struct {
	User string
	At   time.Time
}

func (l Login) Time() time.Time { return l.At }
func (l Login) Name() string    { return l.User }

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// Records move the watermark, which fires windows. What is in state survives a restart.
func TestExampleEventTime(t *testing.T) {
	h := streamingtest.New(t)
	logins := streamingtest.NewInput(h, Login.Time, 5*time.Second)
	minutes := window.Tumbling(streaming.KeyBy(logins.Stream(), Login.Name), time.Minute)
	counts := streamingtest.Collect(h, window.Aggregate(minutes, "count", agg.Count[Login]()))

	logins.Send(Login{"ada", noon}, Login{"bob", noon.Add(62 * time.Second)})
	require.Empty(t, counts.Take(), "a login from 12:00:58 may still come")

	h.Restart(2)
	logins.Send(Login{"ada", noon.Add(58 * time.Second)}, Login{"bob", noon.Add(65 * time.Second)})
	require.Equal(t, []window.Result[string, int64]{
		{Key: "ada", Window: window.Window{Start: noon, End: noon.Add(time.Minute)}, Value: 2},
	}, counts.Take())
}

// Wait moves the clock, and takes no time.
func TestExampleProcessingTime(t *testing.T) {
	h := streamingtest.New(t)
	logins := streamingtest.NewInput(h, Login.Time, 0)
	byUser := streaming.KeyBy(logins.Stream(), Login.Name)
	logouts := streamingtest.Collect(h, streaming.Process(byUser, "logout", func(op *streaming.Op[string, string]) func(Login) error {
		logout := op.Timer("logout", streaming.ProcessingTime, func() error {
			op.Emit(op.Key())
			return nil
		})
		return func(Login) error {
			logout.Set(op.Now().Add(time.Hour))
			return nil
		}
	}))

	logins.Send(Login{"ada", noon})
	h.Wait(59 * time.Minute)
	require.Empty(t, logouts.Take())
	h.Wait(time.Minute)
	require.Equal(t, []string{"ada"}, logouts.Take())
}

// Lookups follow the clock too, so a count falls with no new event.
func TestExampleFeatures(t *testing.T) {
	h := streamingtest.New(t)
	logins := streamingtest.NewInput(h, Login.Time, 0)
	features.Count(features.NewView("user", streaming.KeyBy(logins.Stream(), Login.Name)), "logins").Over(time.Hour)
	store := features.Embedded(h.Job)
	recent := func() int64 {
		type user struct {
			Logins int64 `json:"logins_1h"`
		}
		users, err := features.Get[user](t.Context(), store, "user", "ada")
		require.NoError(t, err)
		return users[0].Logins
	}

	logins.Send(Login{"ada", noon}, Login{"ada", noon.Add(30 * time.Minute)})
	require.EqualValues(t, 2, recent())
	h.Wait(45 * time.Minute)
	require.EqualValues(t, 1, recent())
}
