package backfill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/streaming"
)

// An AuditRequest says which served values to check against history.
type AuditRequest struct {
	// Samples is a directory that a [samples.Log] has written.
	Samples string
	// Features are as in a [Request].
	Features []string
	// MaxLag is how long an event may take from its arrival to being served: by
	// default, a minute. Unless AsKnown is set, an event is taken to arrive at its time.
	MaxLag time.Duration
	// OnDifference, if set, gets each value that does not agree, one at a time.
	OnDifference func(Difference) error
	Options
}

// A Verdict says how a served value compares with the one from all of history.
type Verdict uint8

const (
	// Agrees is to 1e-9 relative for floats, and otherwise exact.
	Agrees Verdict = iota
	// LateArrival is the value of the events that were known when it was served.
	LateArrival
	// Lag is the value of the events that were known at most MaxLag before that.
	Lag
	// Warming is a value whose window reaches back to before its job had the feature.
	Warming
	// OutsideHistory is a value that may count events from before or after the history.
	OutsideHistory
	// Undecided could be lag, among recent events whose order of arrival is not known.
	Undecided
	// Retired is a value of a feature that the job does not have, or not in that version.
	Retired
	// RealDifference is a value that nothing above explains.
	RealDifference
)

// String is the verdict's name in JSON.
func (v Verdict) String() string {
	return [...]string{"agree", "late_arrival", "lag", "warming", "outside_history", "undecided", "retired", "real"}[v]
}

// A Report is the outcome of an audit.
type Report struct {
	Samples, Events int64
	// Oldest and Newest bound the times of the events.
	Oldest, Newest time.Time
	// MaxLag is the one that was used.
	MaxLag time.Duration
	// Features are the chosen ones, and then by name any others that were sampled.
	Features []Tally
	// Examples are the earliest few real differences.
	Examples []Difference
	// SetAside counts by cause the events that were left out.
	SetAside map[string]int64
}

// A Tally counts the sampled values of one feature, such as "user__views_1h", by [Verdict].
type Tally struct {
	Feature string
	Counts  [RealDifference + 1]int64
}

// Checked counts the values that were recomputed.
func (t Tally) Checked() (values int64) {
	for _, count := range t.Counts {
		values += count
	}
	return values - t.Counts[Retired]
}

// Count adds up one verdict over all features.
func (r Report) Count(verdict Verdict) (values int64) {
	for _, tally := range r.Features {
		values += tally.Counts[verdict]
	}
	return values
}

// A Difference is a served value that is not the one from all of history.
type Difference struct {
	Feature string
	Key     []samples.Column
	// Time is the moment that the value is for.
	Time, ServedAt     time.Time
	Served, Recomputed any
	Verdict            Verdict
}

const mostExamples = 5

// Audit recomputes sampled values from history, and explains those that differ. It
// reads the history once more if any do, so newJob must define a new job each time.
func Audit(ctx context.Context, newJob func() (*streaming.Job, error), request AuditRequest) (_ Report, err error) {
	if request.MaxLag = cmp.Or(request.MaxLag, time.Minute); request.MaxLag < 0 {
		return Report{}, errors.New("the greatest lag must not be negative")
	} else if request.Options, err = request.withDefaults(); err != nil {
		return Report{}, err
	} else if err := anySample(request.Samples); err != nil {
		return Report{}, err
	}
	a := &audit{AuditRequest: request, newJob: newJob, retired: map[string]int64{}, report: Report{MaxLag: request.MaxLag}}
	if a.unexplained, err = newBacklog(request.Options); err != nil {
		return Report{}, err
	}
	defer a.unexplained.close()

	// What should have been served does not depend on arrivals.
	if err := a.pass(ctx, false, a.sampled, a.compare); err != nil {
		return Report{}, err
	}
	// One pass explains them all, unless a key has more at once than fit in memory.
	for !a.unexplained.empty() {
		if err := a.pass(ctx, request.AsKnown, a.spans(a.unexplained.take()), a.explain); err != nil {
			return Report{}, err
		}
	}
	return a.finish(), nil
}

func anySample(dir string) error {
	for _, err := range samples.Read(dir) {
		return err
	}
	return fmt.Errorf("there are no samples in %s: a server writes them with --sample-dir (samples.Open)", dir)
}

type audit struct {
	AuditRequest
	newJob      func() (*streaming.Job, error)
	views       []features.ViewInfo // with the chosen features
	unexplained *backlog
	retired     map[string]int64

	mu      sync.Mutex // for what tasks tell
	report  Report
	tallies [][]*Tally // by view and feature
}

// pass replays the history, with questions that a judge in each task of each view answers.
func (a *audit) pass(ctx context.Context, asKnown bool, questions iter.Seq2[question, error], newJudge func(judging) judge) error {
	job, err := a.newJob()
	if err != nil {
		return err
	}
	options := a.Options
	options.AsKnown, options.Memory = asKnown, options.Memory/8*7 // The rest is the audit's own.
	r, err := newReplay(job, a.Features, options)
	if err != nil {
		return err
	}
	defer r.close()
	if a.views == nil {
		a.begin(r)
	}
	stop := r.ask(questions, newJudge)
	defer stop()
	if err := r.run(ctx); err != nil {
		return err
	}
	a.report.Events, _, _ = r.engine().Progress()
	a.report.SetAside = job.Stats().DeadLetters
	return r.checkEvents()
}

func (a *audit) begin(r *replay) {
	a.views, a.tallies, a.report.Features = r.views, make([][]*Tally, len(r.views)), make([]Tally, len(r.columns))
	for i, c := range r.columns { // A view's are in order.
		a.report.Features[i].Feature = r.name(c)
		a.tallies[c.view] = append(a.tallies[c.view], &a.report.Features[i])
	}
}

// record counts the values of a check, whose verdicts are final.
func (a *audit) record(c *check) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	view := a.views[c.View]
	for _, v := range c.Values {
		tally := a.tallies[c.View][v.Feature]
		if tally.Counts[v.Verdict]++; v.Verdict == Agrees || v.Verdict != RealDifference && a.OnDifference == nil {
			continue
		}
		typeName := view.Features[v.Feature].Type
		d := Difference{
			Feature: tally.Feature, Time: time.UnixMilli(c.Time).UTC(), ServedAt: time.UnixMilli(c.Served).UTC(), Verdict: v.Verdict,
			Served: history.Values(v.Served).Any(typeName), Recomputed: history.Values(v.Recomputed).Any(typeName),
		}
		key, _ := keyOf(view).Decode(c.Key[1:])
		for i, part := range view.Key {
			d.Key = append(d.Key, samples.Column{Name: part.Name, Value: key[i]})
		}
		if v.Verdict == RealDifference {
			a.report.consider(d)
		}
		if a.OnDifference != nil {
			if err := a.OnDifference(d); err != nil {
				return err
			}
		}
	}
	return nil
}

// consider keeps a real difference if it is among the earliest, and no repeat.
func (r *Report) consider(d Difference) {
	if at, repeated := slices.BinarySearchFunc(r.Examples, d, earlier); !repeated {
		r.Examples = slices.Insert(r.Examples, at, d)[:min(len(r.Examples)+1, mostExamples)]
	}
}

// earlier also breaks ties, so that examples do not depend on which task came first.
func earlier(a, b Difference) int {
	if order := cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Feature, b.Feature)); order != 0 {
		return order
	}
	return strings.Compare(fmt.Sprint(a.Key), fmt.Sprint(b.Key))
}

func (a *audit) finish() Report {
	report := a.report
	for _, name := range slices.Sorted(maps.Keys(a.retired)) {
		at := slices.IndexFunc(report.Features, func(t Tally) bool { return t.Feature == name })
		if at < 0 && len(a.Features) > 0 && !slices.ContainsFunc(a.Features, func(view string) bool { return strings.HasPrefix(name, view+separator) }) {
			continue // It was not chosen.
		} else if at < 0 {
			at, report.Features = len(report.Features), append(report.Features, Tally{Feature: name})
		}
		report.Features[at].Counts[Retired] = a.retired[name]
	}
	return report
}
