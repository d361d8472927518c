package backfill_test

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/backfill"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/files"
)

type definer = func(streaming.DataStream[click])

// A site is a running job, behind a server that samples every row.
type site struct {
	t      *testing.T
	events *testsource.Log[click]
	fed    int64
	store  features.Store
	log    *samples.Log
	client *serving.Client
	dir    string
}

func openSite(t *testing.T, define definer) *site {
	s := &site{t: t, events: testsource.NewLog[click](1), dir: t.TempDir()}
	job := streaming.NewJob("clicks")
	define(streaming.From(job, "clicks", s.events, click.time, disorder))
	s.store = features.Embedded(job)
	var err error
	s.log, err = samples.Open(s.store, s.dir, samples.Options{Rate: 1})
	require.NoError(t, err)
	server, err := serving.Listen("127.0.0.1:0", serving.Options{})
	require.NoError(t, err)
	s.client, err = serving.Dial(server.Addr())
	require.NoError(t, err)

	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- job.Run(ctx, streaming.Config{Logger: quiet.Logger, TrustDates: true}) }()
	go func() { ended <- server.Serve(samples.Exempt(ctx), s.log) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, errors.Join(<-ended, <-ended, s.client.Close()))
	})
	return s
}

func userKeys() (keys []features.Key) {
	for user := range users {
		keys = append(keys, features.Key{user})
	}
	return keys
}

// feed waits until the feature user__clicks has counted the clicks.
func (s *site) feed(clicks ...click) {
	s.events.Append(0, clicks...)
	s.fed += int64(len(clicks))
	request := features.Request{Queries: []features.Query{{View: "user", Features: []string{"clicks"}, Keys: userKeys()}}}
	require.Eventually(s.t, func() bool {
		results, err := s.store.Lookup(s.t.Context(), request)
		if err != nil {
			return false
		}
		missing := s.fed
		for _, row := range results[0].Rows {
			missing -= row.Values[0].(int64)
		}
		return missing == 0
	}, time.Minute, 2*time.Millisecond)
}

func (s *site) lookup(keys ...features.Key) {
	_, err := s.client.Lookup(s.t.Context(), features.Request{Queries: []features.Query{{View: "user", Keys: keys}}})
	require.NoError(s.t, err)
}

// request ends the sampling. Its lag leaves time for a slow machine.
func (s *site) request() backfill.AuditRequest {
	s.log.Close()
	require.Zero(s.t, s.log.Dropped())
	r := backfill.AuditRequest{Samples: s.dir, MaxLag: 30 * time.Minute, Options: quiet}
	r.AsKnown = true
	return r
}

func historyOf(t *testing.T, define definer, clicks ...click) func() (*streaming.Job, error) {
	var lines []string
	for _, c := range clicks {
		text, err := json.Marshal(c)
		require.NoError(t, err)
		lines = append(lines, string(text))
	}
	path := write(t, "clicks.jsonl", lines...)
	return func() (*streaming.Job, error) {
		job := streaming.NewJob("clicks")
		define(streaming.From(job, "clicks", files.SourceWith[click](files.Options{Arrival: "seen"}, path), click.time, disorder))
		return job, nil
	}
}

func audit(t *testing.T, request backfill.AuditRequest, define definer, clicks ...click) backfill.Report {
	report, err := backfill.Audit(t.Context(), historyOf(t, define, clicks...), request)
	require.NoError(t, err)
	return report
}

// verdicts gives each feature's verdict, in a report of one sample.
func verdicts(t *testing.T, report backfill.Report) map[string]string {
	found := map[string]string{}
	for _, tally := range report.Features {
		if at := slices.Index(tally.Counts[:], 1); at >= 0 {
			found[tally.Feature] = backfill.Verdict(at).String()
		}
	}
	require.EqualValues(t, 1, report.Samples)
	return found
}

func spending(keep func(click) bool, version int) definer {
	return func(clicks streaming.DataStream[click]) {
		user := features.NewView("user", streaming.KeyBy(clicks, click.user))
		features.Count(user, "clicks").Over(features.Lifetime)
		features.Sum(user.Where(keep), "spend", click.price).Over(features.Day).Version(version)
	}
}

func TestEachVerdict(t *testing.T) {
	now := time.Now().Truncate(time.Millisecond)
	// A click is so many minutes from now, and so is its arrival.
	bought := func(user int64, price float64, at, seen int) click {
		return click{User: user, Price: price, At: now.Add(time.Duration(at) * time.Minute), Seen: now.Add(time.Duration(seen)*time.Minute + time.Second)}
	}
	var (
		first, last = bought(0, 1, -3000, -3000), bought(0, 1, 50, 50)
		old         = bought(1, 1, -200, -200)
		recent      = bought(1, 2, -9, -9)
		newer       = bought(1, 4, -6, -6)
		newest      = bought(1, 8, -3, -3)
		late        = bought(1, 16, -100, 40)
		overtaken   = bought(1, 32, -8, -2)
		honest      = spending(func(click) bool { return true }, 1)
	)
	for name, c := range map[string]struct {
		served, history []click
		define          definer
		noArrival       bool
		clicks, spend   string
	}{
		"the same events":        {served: []click{first, old}, history: []click{first, old, last}, clicks: "agree", spend: "agree"},
		"a key with none":        {served: []click{first}, history: []click{first, last}, clicks: "agree", spend: "agree"},
		"one arrives after":      {served: []click{first, old, recent}, history: []click{first, old, recent, late, last}, clicks: "late_arrival", spend: "late_arrival"},
		"two are on their way":   {served: []click{first, old, recent}, history: []click{first, old, recent, newer, newest, late, last}, clicks: "lag", spend: "lag"},
		"one is beyond the lag":  {served: []click{first}, history: []click{first, old, last}, clicks: "real", spend: "real"},
		"one is counted twice":   {served: []click{first, recent, recent}, history: []click{first, recent, last}, clicks: "real", spend: "real"},
		"one was skipped":        {served: []click{first, newer}, history: []click{first, recent, newer, last}, clicks: "lag", spend: "real"},
		"out of order":           {served: []click{first, newer}, history: []click{first, newer, overtaken, last}, clicks: "lag", spend: "lag"},
		"order unknown":          {served: []click{first, newer}, history: []click{first, newer, overtaken, last}, noArrival: true, clicks: "lag", spend: "undecided"},
		"no order gives a count": {served: []click{first, newer, newer, newer}, history: []click{first, newer, overtaken, last}, noArrival: true, clicks: "real", spend: "undecided"},
		"lag, arrival unknown":   {served: []click{first, recent}, history: []click{first, recent, newer, last}, noArrival: true, clicks: "lag", spend: "lag"},
		"the job began later":    {served: []click{recent}, history: []click{first, old, bought(1, 64, -90, -90), recent, last}, clicks: "warming", spend: "warming"},
		"and lacks the key":      {served: []click{bought(0, 1, -9, -9)}, history: []click{first, old, last}, clicks: "warming", spend: "warming"},
		"history begins later":   {served: []click{first, old, recent}, history: []click{recent, last}, clicks: "outside_history", spend: "outside_history"},
		"history ends before":    {served: []click{first, old, recent}, history: []click{first, old}, clicks: "outside_history", spend: "outside_history"},
		"another filter": {served: []click{first, old, recent}, history: []click{first, old, recent, last},
			define: spending(func(c click) bool { return c.Price > 1 }, 1), clicks: "agree", spend: "real"},
		"another version": {served: []click{first, old}, history: []click{first, old, last},
			define: spending(func(click) bool { return false }, 2), clicks: "agree", spend: "retired"},
		"another view": {served: []click{first, old}, history: []click{first, old, last}, clicks: "retired", spend: "retired",
			define: func(clicks streaming.DataStream[click]) {
				features.Count(features.NewView("item", streaming.KeyBy(clicks, click.item)), "clicks").Over(time.Hour)
			}},
	} {
		t.Run(name, func(t *testing.T) {
			s := openSite(t, honest)
			s.feed(c.served...)
			s.lookup(features.Key{"1"})
			request := s.request()
			if request.AsKnown = !c.noArrival; c.define == nil {
				c.define = honest
			}
			report := audit(t, request, c.define, c.history...)
			require.Equal(t, map[string]string{"user__clicks": c.clicks, "user__spend_24h": c.spend}, verdicts(t, report))
			require.Len(t, report.Examples, int(report.Count(backfill.RealDifference)))
			require.WithinDuration(t, c.history[0].At, report.Oldest, 0)
			require.WithinDuration(t, c.history[len(c.history)-1].At, report.Newest, 0)
		})
	}
}

func TestFloatsAgreeToNineDigits(t *testing.T) {
	define, now := spending(func(click) bool { return true }, 1), time.Now().Truncate(time.Millisecond)
	clicks := func(price float64) []click {
		old := now.Add(-2 * time.Hour)
		return []click{{At: now.Add(-72 * time.Hour), Seen: old}, {User: 1, Price: price, At: old, Seen: old}, {At: now.Add(time.Hour), Seen: now.Add(time.Hour)}}
	}
	s := openSite(t, define)
	s.feed(clicks(1e6)[:2]...)
	s.lookup(features.Key{1})
	request := s.request()
	request.Features = []string{"user__spend_24h"}
	require.Equal(t, map[string]string{"user__spend_24h": "agree"}, verdicts(t, audit(t, request, define, clicks(1e6+1e-4)...)))

	examples := audit(t, request, define, clicks(1e6+1e-2)...).Examples
	require.Len(t, examples, 1)
	example := examples[0]
	require.WithinRange(t, example.Time, now, time.Now())
	require.WithinRange(t, example.ServedAt, now, time.Now())
	require.Equal(t, backfill.Difference{
		Feature: "user__spend_24h", Key: []samples.Column{{Name: "user_id", Value: int64(1)}}, Time: example.Time, ServedAt: example.ServedAt,
		Served: 1e6, Recomputed: 1e6 + 1e-2, Verdict: backfill.RealDifference,
	}, example)
}

func TestAnHonestJobShowsNoRealDifference(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		// The clicks arrive until two hours from now, and some are hours late.
		now := time.Now().Truncate(time.Millisecond)
		clicks, shift := randomClicks(r, 3000), now.Add(-46*time.Hour).Sub(start)
		for i := range clicks {
			c := &clicks[i]
			if c.At, c.Seen = c.At.Add(shift-time.Millisecond), c.Seen.Add(shift); i > 1000 && r.IntN(5) == 0 {
				c.At = c.At.Add(-time.Duration(r.IntN(300)) * time.Minute)
			}
		}
		arrived := func(by time.Time) int {
			return slices.IndexFunc(clicks, func(c click) bool { return c.Seen.After(by) })
		}

		// The job is served from an hour behind, until it has caught up.
		s, fed := openSite(t, plainJob), arrived(now.Add(-time.Hour))
		s.feed(clicks[:fed]...)
		for all := arrived(now); fed < all; s.lookup(userKeys()...) {
			more := clicks[fed:min(fed+1+r.IntN(8), all)]
			s.feed(more...)
			fed += len(more)
		}
		request := s.request()
		request.MaxLag, request.Options = 2*time.Hour, tightly(r, backfill.Request{Options: request.Options}).Options
		request.Memory = max(request.Memory, 1<<20) // still too little for the searches of one key
		var differences int64
		request.OnDifference = func(d backfill.Difference) error {
			differences++
			return nil
		}
		history := shuffled(r, clicks)
		report := audit(t, request, plainJob, history...)
		agree, late, lag := report.Count(backfill.Agrees), report.Count(backfill.LateArrival), report.Count(backfill.Lag)
		require.Empty(t, report.Examples)
		require.Equal(t, report.Samples*int64(len(report.Features)), agree+late+lag)
		require.Equal(t, late+lag, differences)
		require.Positive(t, min(agree, late, lag))

		request.AsKnown, request.MaxLag = false, 8*time.Hour
		report = audit(t, request, plainJob, history...)
		require.Empty(t, report.Examples)
		require.Equal(t, agree, report.Count(backfill.Agrees))

		// The same samples do show a job that leaves some clicks out.
		request.AsKnown, request.MaxLag = true, 2*time.Hour
		report = audit(t, request, func(clicks streaming.DataStream[click]) {
			plainJob(clicks.Filter(func(c click) bool { return c.Item != 7 }))
		}, history...)
		require.Len(t, report.Examples, 5)
	})
}

func TestAnAuditRefusesWhatItCannotCheck(t *testing.T) {
	define, now := spending(func(click) bool { return true }, 1), time.Now()
	only := click{User: 1, At: now, Seen: now}
	s := openSite(t, define)
	s.feed(only)
	fails := func(request backfill.AuditRequest, message string, history ...click) {
		t.Helper()
		_, err := backfill.Audit(t.Context(), historyOf(t, define, history...), request)
		require.ErrorContains(t, err, message)
	}
	fails(backfill.AuditRequest{Samples: s.dir}, "there are no samples in "+s.dir, only)
	fails(backfill.AuditRequest{Samples: filepath.Join(s.dir, "typo")}, "no such file or directory", only)
	s.lookup(features.Key{1})
	request := s.request()
	fails(request, "the history has no events")

	request.OnDifference = func(backfill.Difference) error { return errors.New("the disk is full") }
	fails(request, "the disk is full", click{At: now, Seen: now})

	damaged := filepath.Join(s.dir, "samples-9.jsonl")
	require.NoError(t, os.WriteFile(damaged, []byte("{\"format\":2,\"more\":true}\n"), 0o600))
	fails(request, damaged+":1: it has format 2", only)
}
