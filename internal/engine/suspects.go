package engine

import (
	"cmp"
	"slices"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// In batch mode the order of records means nothing, so a stray date is told by the
// dates alone: the few newest records wait until the input has ended.

const (
	mostStrays = 100
	// suspicious is the least gap before records that are under a hundredth of all.
	suspicious = 14 * day
)

type suspects[T any] struct {
	held []suspect[T]
	// Records up to this time have too many at or near them to be strays.
	cleared int64
	// The times that were released: their number, and the earliest of them.
	released int64
	earliest []int64
	early    int64 // no later time is among the earliest
}

type suspect[T any] struct {
	Meta
	value T
}

func newSuspects[T any](newest int64) suspects[T] {
	return suspects[T]{cleared: newest + suspicious, early: MaxTime}
}

func (s *suspects[T]) note(at int64) {
	if s.released++; at < s.early {
		if s.earliest = append(s.earliest, at); len(s.earliest) > 2*mostStrays {
			slices.Sort(s.earliest)
			s.earliest, s.early = s.earliest[:mostStrays], s.earliest[mostStrays]
		}
	}
}

// areStrays judges so many records that lie a gap beyond the others, which have a span.
func areStrays(records, others, gap, span int64) bool {
	return gap > span && (records*100 <= others && gap > suspicious || records == 1 && gap > unbelievable)
}

// holdIfSuspect reports whether it has kept the current record for later.
func (s *sourceTask[T]) holdIfSuspect(record *connector.Record[T]) bool {
	if s.Meta.Time <= s.suspects.cleared || !s.canStray(s.Meta) {
		return false
	}
	if s.suspects.held = append(s.suspects.held, suspect[T]{s.Meta, record.Value}); len(s.suspects.held) > 2*mostStrays {
		times := s.suspects.times()
		s.releaseUpTo(times[len(times)-1-mostStrays] + suspicious)
	}
	return true
}

func (s *suspects[T]) times() (times []int64) {
	for _, held := range s.held {
		times = append(times, held.Time)
	}
	slices.Sort(times)
	return times
}

func (s *sourceTask[T]) releaseUpTo(cleared int64) {
	s.suspects.cleared = cleared
	s.suspects.held = slices.DeleteFunc(s.suspects.held, func(held suspect[T]) bool {
		if s.Meta = held.Meta; held.Time <= cleared {
			s.release(&held.value)
		}
		return held.Time <= cleared
	})
}

// judgeSuspects ends the input. A stray in the past counts, but starts no history.
func (s *sourceTask[T]) judgeSuspects() {
	late := s.suspects.times()
	all := s.suspects.released + int64(len(late))
	early := slices.Sorted(slices.Values(slices.Concat(s.suspects.earliest, late)))
	if all == 0 {
		return
	}
	oldest, newest := early[0], max(s.Progress.Newest, early[len(early)-1])
	for i := 1; i < min(len(early), mostStrays) && int64(2*i) < all; i++ {
		if areStrays(int64(i), all-int64(i), early[i]-early[i-1], newest-early[i]) {
			oldest = early[i]
		}
	}
	s.Progress.Oldest = min(s.Progress.Oldest, oldest)

	newest = s.Progress.Newest
	for i, at := range late {
		rest := int64(len(late) - i)
		if newest != MinTime && rest <= mostStrays && areStrays(rest, all-rest, at-newest, newest-s.Progress.Oldest) {
			break
		}
		newest = max(newest, at)
	}
	s.releaseUpTo(newest)
	slices.SortFunc(s.suspects.held, func(a, b suspect[T]) int { return cmp.Compare(a.Time, b.Time) })
	for _, stray := range s.suspects.held {
		s.Meta = stray.Meta
		s.setAsideStray(newest, stray.value)
	}
}
