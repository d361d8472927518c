package features

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A layout is all that is needed to read a view's rows. It is stored in checkpoints
// and in Redis. Its times and durations are in milliseconds.
type layout struct {
	Name    string           `json:"name"`
	Job     string           `json:"job"`
	Key     schemas.KeyParts `json:"key"`
	Series  []*series        `json:"series"`
	Columns []column         `json:"columns"`
	// NextID is above the id of every series that the view ever had.
	NextID int `json:"next_id"`
}

// A series is one aggregate's tiles at one hop, which its windows share.
type series struct {
	ID      int      `json:"id"`
	Feature string   `json:"feature"`
	Version int      `json:"version"`
	Spec    agg.Spec `json:"spec"`
	Stored  string   `json:"stored"` // the type of a tile
	Result  string   `json:"result"` // the type of a value
	// Hop and Longest, the longest window, are zero for a lifetime.
	Hop     int64 `json:"hop"`
	Longest int64 `json:"longest"`
	coverage

	code aggregator // nil if this program lacks it
}

// A coverage says which events a series has, if it began later than its job.
type coverage struct {
	// Since is when its history starts, or MinTime if that is the job's.
	Since int64 `json:"since"`
	// Unfilled says that it lacks earlier events. Those that still come go to tiles with
	// the id Stragglers, which filling it replaces.
	Unfilled   bool `json:"unfilled,omitempty"`
	Stragglers int  `json:"stragglers,omitempty"`
	// SkipsBefore is set if it was filled with events that the job had yet to read.
	SkipsBefore *int64 `json:"skips_before,omitempty"`
}

// ids returns the one or two ids of a series' tiles.
func (s *series) ids() []int {
	if s.Stragglers == 0 {
		return []int{s.ID}
	}
	return []int{s.ID, s.Stragglers}
}

func (s *series) withID(id int) *series {
	other := *s
	other.ID = id
	return &other
}

// start is the time from which a series has every event.
func (s *series) start(c clock) int64 {
	if s.Since == engine.MinTime {
		return c.Oldest
	}
	return s.Since
}

// warming reports whether a window that ends at a time reaches back before that.
func (s *series) warming(end, window int64, c clock) bool {
	return window > 0 && (end-window < s.start(c) || s.Unfilled && s.firstTile(end, window)*s.Hop < s.Since)
}

// A featureID tells a view's features apart.
type featureID struct {
	name    string
	version int
}

func (s *series) feature() featureID { return featureID{s.Feature, s.Version} }

// A column is a feature as users see it: a series over one window.
type column struct {
	Name   string `json:"name"`
	Series int    `json:"series"` // a place in layout.Series
	Window int64  `json:"window"`
}

// tile returns the index of the tile that holds a time.
func (s *series) tile(at int64) int64 {
	if s.Hop == 0 {
		return 0
	}
	index := at / s.Hop
	if at%s.Hop < 0 {
		index--
	}
	return index
}

// firstTile returns the index of the first tile of a window that ends at a time.
func (s *series) firstTile(end, window int64) int64 {
	if end < engine.MinTime+window {
		return engine.MinTime
	}
	return s.tile(end - window)
}

// expired reports whether no window can include an event any more, given that no
// lookup is for a time before the horizon.
func (l *layout) expired(at, horizon int64) bool { return at < horizon && !l.covers(at, horizon) }

func (l *layout) covers(at, horizon int64) bool {
	return slices.ContainsFunc(l.Series, func(s *series) bool { return s.tile(at) >= s.firstTile(horizon, s.Longest) })
}

// retention is the longest window, or zero if one is a lifetime.
func (l *layout) retention() (longest int64) {
	for _, s := range l.Series {
		if s.Longest == 0 {
			return 0
		}
		longest = max(longest, s.Longest)
	}
	return longest
}

var validName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*$`)

const nameRule = "a name is letters and digits, with single underscores between, and starts with a letter"

// newLayout lays out a view that has no state yet, or names a mistake in it.
func (v *view) newLayout() (*layout, error) {
	l := &layout{Name: v.name, Job: v.service.job.Name(), Key: v.key}
	if !validName.MatchString(v.name) {
		return nil, fmt.Errorf("view %q: %s", v.name, nameRule)
	} else if len(v.features) == 0 {
		return nil, fmt.Errorf("view %q has no features", v.name)
	}
	for i, f := range v.features {
		// Clients of the oldest version keep its name, until it is removed.
		err := l.add(f, slices.ContainsFunc(v.features, func(other *Feature) bool { return other.name == f.name && other.version < f.version }))
		if slices.ContainsFunc(v.features[:i], func(other *Feature) bool { return other.featureID == f.featureID }) {
			err = fmt.Errorf("it is declared twice; give all its windows to one call of Over, or give one another Version")
		}
		if err != nil {
			return nil, fmt.Errorf("feature %q of view %q: %w", f.name, v.name, err)
		}
	}
	return l, nil
}

func (l *layout) add(f *Feature, versioned bool) error {
	if !validName.MatchString(f.name) {
		return fmt.Errorf("%s", nameRule)
	} else if f.version < 1 {
		return fmt.Errorf("its version must be at least 1, not %d", f.version)
	} else if len(f.windows) == 0 {
		return fmt.Errorf("it has no window; add .Over(time.Hour) or .Over(features.Lifetime)")
	}
	for _, window := range f.windows {
		c, hop := column{Name: f.name}, time.Duration(0)
		if window != Lifetime {
			hop = cmp.Or(f.hop, defaultHop(window))
			if window < time.Millisecond || window%time.Millisecond != 0 {
				return fmt.Errorf("its window of %v is not a positive whole number of milliseconds", window)
			} else if hop < 0 || hop%time.Millisecond != 0 || hop > window {
				return fmt.Errorf("its hop of %v must be a whole number of milliseconds, and at most its window of %v", hop, window)
			}
			if c.Window = window.Milliseconds(); !f.isField {
				c.Name += "_" + suffix(window)
			}
		}
		if versioned {
			c.Name += versionSuffix(f.version)
		}
		if l.column(c.Name) >= 0 || slices.ContainsFunc(l.Key, func(part schemas.KeyPart) bool { return part.Name == c.Name }) {
			return fmt.Errorf("the view already has a column %q", c.Name)
		}
		s := &series{ID: l.NextID, Feature: f.name, Version: f.version, Hop: hop.Milliseconds(), coverage: coverage{Since: engine.MinTime}, code: f.code}
		if c.Series = slices.IndexFunc(l.Series, s.continues); c.Series < 0 {
			if s.Spec, s.Stored, s.Result = f.code.describe(); f.isField {
				s.Spec = agg.Spec{Kind: fieldKind, Value: s.Result}
			}
			c.Series, l.Series, l.NextID = len(l.Series), append(l.Series, s), l.NextID+1
		}
		l.Series[c.Series].Longest = max(l.Series[c.Series].Longest, c.Window)
		l.Columns = append(l.Columns, c)
	}
	return nil
}

func (s *series) continues(old *series) bool {
	return s.Feature == old.Feature && s.Version == old.Version && s.Hop == old.Hop
}

func versionSuffix(version int) string { return "_v" + strconv.Itoa(version) }

// column finds a name, which may always end in its version, as in spend_7d_v2.
func (l *layout) column(name string) int {
	if at := slices.IndexFunc(l.Columns, func(c column) bool { return c.Name == name }); at >= 0 {
		return at
	}
	return slices.IndexFunc(l.Columns, func(c column) bool {
		return strings.HasPrefix(name, c.Name) && name[len(c.Name):] == versionSuffix(l.Series[c.Series].Version)
	})
}

// newestOnly reports whether only the newest tile matters, as every lookup is after it.
func (s *series) newestOnly() bool { return s.Spec.Kind == "last" || s.Spec.Kind == fieldKind }

func (s *series) kind() string { return cmp.Or(s.Spec.Kind, "custom") }

func (s *series) describe() string {
	if s.Spec.N > 0 {
		return fmt.Sprintf("%s(%d) %s", s.kind(), s.Spec.N, s.Stored)
	}
	return s.kind() + " " + s.Stored
}

func (l *layout) info(c clock) ViewInfo {
	info := ViewInfo{Name: l.Name, Job: l.Job}
	for _, part := range l.Key {
		info.Key = append(info.Key, Column{part.Name, part.Type})
	}
	for _, column := range l.Columns {
		s := l.Series[column.Series]
		f := FeatureInfo{
			Name: column.Name, Aggregate: s.kind(), Type: s.Result, Version: s.Version,
			Window: time.Duration(column.Window) * time.Millisecond, Hop: time.Duration(s.Hop) * time.Millisecond,
		}
		if c.Oldest != engine.MaxTime {
			f.Since = time.UnixMilli(s.start(c)).UTC()
		}
		info.Features = append(info.Features, f)
	}
	return info
}

func defaultHop(window time.Duration) time.Duration {
	for _, hop := range []time.Duration{Day, time.Hour, 5 * time.Minute, time.Minute, 10 * time.Second, time.Second} {
		if hop <= window/12 {
			return hop
		}
	}
	return time.Millisecond
}

func suffix(window time.Duration) string {
	switch {
	case window%Day == 0 && window > Day:
		return fmt.Sprintf("%dd", window/Day)
	case window%time.Hour == 0:
		return fmt.Sprintf("%dh", window/time.Hour)
	case window%time.Minute == 0:
		return fmt.Sprintf("%dm", window/time.Minute)
	case window%time.Second == 0:
		return fmt.Sprintf("%ds", window/time.Second)
	}
	return fmt.Sprintf("%dms", window/time.Millisecond)
}
