package backfill

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
)

// A judge takes the bodies of the questions that reach one task of a view.
type judge = func(body []byte) error

// judging is what a judge has to go by.
type judging struct {
	task     *engine.Task
	past     history.Past
	features []features.FeatureInfo

	buffer []byte
	values []history.Values
}

// valuesAt returns each feature's value from the key's events so far, until the next call.
func (j *judging) valuesAt(at int64) []history.Values {
	j.buffer, j.values = j.past.Append(j.buffer[:0], at), j.values[:0]
	rest := history.Values(j.buffer)
	for i := range j.features {
		j.values = append(j.values, rest.Cut(j.features[i].Type))
	}
	return j.values
}

func (j *judging) matches(v *checkedValue, values []history.Values) bool {
	a, b, typeName := history.Values(v.Served), values[v.Feature], j.features[v.Feature].Type
	switch {
	case bytes.Equal(a, b):
		return true
	case len(a) != len(b):
		return false
	case typeName == "float64":
		return a.Next() && b.Next() && near(a.Float(), b.Float())
	case typeName == "[]float64":
		return slices.EqualFunc(a.Any(typeName).([]float64), b.Any(typeName).([]float64), near)
	}
	return false
}

func near(a, b float64) bool {
	gap := math.Abs(a - b)
	return a == b || math.IsNaN(a) && math.IsNaN(b) || gap <= 1e-9*max(math.Abs(a), math.Abs(b)) && !math.IsInf(gap, 0)
}

// compare judges samples by all the events before their time. It leaves the values
// that differ to [audit.explain].
func (a *audit) compare(j judging) judge {
	var encoded []byte
	j.task.OnClose(func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.report.Oldest, a.report.Newest = time.UnixMilli(j.task.Progress.Oldest).UTC(), time.UnixMilli(j.task.Progress.Newest).UTC()
		return nil
	})
	return func(body []byte) error {
		var c check
		if _, err := checkCodec.Decode(body, &c); err != nil {
			return err
		}
		values, differing := j.valuesAt(c.Time), c
		differing.Values = nil
		c.Values = slices.DeleteFunc(c.Values, func(v checkedValue) bool {
			if j.matches(&v, values) {
				return false
			}
			v.Recomputed, v.Verdict = values[v.Feature], j.coverage(c.Time, v)
			differing.Values = append(differing.Values, v)
			return true
		})
		if err := a.record(&c); err != nil || differing.Values == nil {
			return err
		}
		encoded = checkCodec.Append(encoded[:0], &differing)
		return a.unexplained.add(encoded)
	}
}

// coverage is the verdict on a value that lag does not explain: a real difference, if
// the job that served it and the history both had the events of its whole window.
func (j *judging) coverage(at int64, v checkedValue) Verdict {
	f, events := j.features[v.Feature], j.task.Progress
	start := engine.MinTime
	if f.Window > 0 {
		start = at - (f.Window + f.Hop).Milliseconds() // The hop moves it back by no more than this.
	}
	switch {
	case v.Warming, max(start, events.Oldest) < v.Since: // No status tells of a missing key or a lifetime.
		return Warming
	case max(start, v.Since) < events.Oldest, at-1 > events.Newest:
		return OutsideHistory
	}
	return RealDifference
}

// Events that arrive this close together, in milliseconds, may reach a view in either
// order, as from different partitions.
const neckAndNeck = 100

// A search looks for the values of a check among those of each prefix of its key's events.
type search struct {
	check
	size int64
	// latest is the turn of the last event in its span.
	latest int64
	// unordered says that the view may have had some of those events that are no prefix.
	unordered bool
}

// explain judges the questions of [audit.spans], among events in order of arrival.
func (a *audit) explain(j judging) judge {
	t, searches := j.task, map[uint64]*search{}
	room := a.Memory / 16 / int64(t.Count*len(a.views))
	end := func(id uint64) error {
		s := searches[id]
		delete(searches, id)
		room += s.size
		for i, v := range s.Values {
			// Any set of events has the count of some prefix.
			if v.Verdict == RealDifference && s.unordered && j.features[v.Feature].Aggregate != "count" {
				s.Values[i].Verdict = Undecided
			}
		}
		return a.record(&s.check)
	}
	j.past.OnEvent(func() {
		turn := t.Meta.Time
		if a.AsKnown {
			turn = max(turn, t.Meta.Arrival)
		}
		for id, s := range searches {
			if t.Meta.Time >= s.Time { // A lookup is for a time after each event that the view has.
				t.Fail(end(id))
				continue
			}
			// An event whose turn is its own time may have arrived at any moment before.
			s.unordered = s.unordered || s.latest != engine.MinTime && (turn == t.Meta.Time || turn-s.latest < neckAndNeck)
			s.latest = turn
			j.try(s, turn <= s.Served)
		}
	})
	return func(body []byte) error {
		id, size := binary.Uvarint(body)
		if body = body[size:]; len(body) == 0 && searches[id] != nil {
			return end(id)
		} else if len(body) == 0 {
			return nil
		} else if room < 0 {
			return a.unexplained.add(body)
		}
		s := &search{latest: engine.MinTime}
		if _, err := checkCodec.Decode(body, &s.check); err != nil {
			return err
		}
		s.size = int64(256 + len(body) + 128*len(s.Values))
		searches[id], room = s, room-s.size
		j.try(s, true)
		return nil
	}
}

// try compares a search's values with those of the events so far. A match means a late
// arrival, until an event that was known at the time of serving spoils it.
func (j *judging) try(s *search, known bool) {
	values := j.valuesAt(s.Time)
	for i := range s.Values {
		switch v := &s.Values[i]; {
		case j.matches(v, values) && (known || v.Verdict != Lag):
			v.Verdict = LateArrival
		case known && v.Verdict == LateArrival:
			v.Verdict = Lag
		}
	}
}
