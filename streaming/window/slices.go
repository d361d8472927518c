package window

import (
	"math"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// sliced keeps tumbling and sliding windows that fire at their end. A record goes to
// one slice, which the windows around it share. A key has a timer for the next of
// its windows that holds something, and each firing sets the one after.
type sliced[T, Acc any] struct {
	base[Acc]
	width  int64
	slices *state.Sorted[int64, Acc] // by start
	// Where a window has many slices, blocks hold the same records at a coarser
	// grain, so that a firing merges about the square root of their number.
	block  int64
	blocks *state.Sorted[int64, Acc]
	timers *state.Timers
	total  Acc

	ended, next int64 // the end of the last timer, and of the window after it
}

func newSlices[T, Acc any](b base[Acc]) *sliced[T, Acc] {
	s := &sliced[T, Acc]{base: b, width: gcd(b.size, b.slide), ended: engine.MinTime}
	s.slices = engine.NewSorted[int64, Acc](b.task, stateName, b.contents)
	if count := s.size / s.width; count > 64 && s.size > 4*s.slide {
		s.block = s.width * int64(math.Sqrt(float64(count)))
		b.contents.Of = b.task.StateName(stateName)
		s.blocks = engine.NewSorted[int64, Acc](b.task, stateName+"/blocks", b.contents)
	}
	s.timers = b.task.NewWindowTimers(stateName+"/timers", b.domain, s.onTimer)
	return s
}

// endAfter returns the first end of a window that is after a time.
func (s *sliced[T, Acc]) endAfter(at int64) int64 {
	return floor(at, s.slide, s.offset+s.size) + s.slide
}

func (s *sliced[T, Acc]) turnTo(key state.Key) {
	if s.slices.Of(key); s.blocks != nil {
		s.blocks.Of(key)
	}
}

func (s *sliced[T, Acc]) add(_ T, fill func(*Acc)) bool {
	key, at, watermark := s.task.Key, s.now(), s.watermark()
	last := s.lastEnd(at)
	if last <= at || last-1+s.lateness <= watermark {
		return false
	}
	s.turnTo(key)
	acc, isNew := s.slices.Update(floor(at, s.width, s.offset))
	if fill(acc); s.blocks != nil {
		acc, _ = s.blocks.Update(floor(at, s.block, s.offset))
		fill(acc)
	}
	if !isNew && at > watermark {
		return true
	}
	open := s.endAfter(max(at, watermark+1))
	if isNew && open <= last {
		// An earlier slice of the same window will see to its timer.
		if s.size == s.width || s.slices.Ceiling(open-s.size).Rank > at-s.width {
			s.timers.Remind(open-s.lead(), key)
		}
	} else if isNew {
		s.timers.Remind(last-1+s.lateness, key)
	}
	for end := min(last, open-s.slide); end > at && end-1+s.lateness > watermark; end -= s.slide {
		s.emit(end, Late)
	}
	return true
}

func (s *sliced[T, Acc]) onTimer(at int64) error {
	key, end := s.task.Key, at+s.lead()
	if end != s.ended { // Many keys share each end.
		s.ended, s.next = end, s.endAfter(end)
	}
	next := s.next
	if s.turnTo(key); !s.slices.Mark(at) {
		return nil
	}
	if next-s.slide == end {
		s.emit(end, OnTime)
	}
	kept := next - s.size // the start of the first window that can still change
	if s.lateness > 0 {
		kept = s.endAfter(end-s.lateness) - s.size
	}
	if s.slices.DeleteBefore(kept); s.blocks != nil {
		s.blocks.DeleteBefore(kept)
	}
	if item := s.slices.Ceiling(next - s.size); item != nil && item.Rank < end {
		s.timers.Remind(next-s.lead(), key)
	} else if item == nil && s.lateness > 0 { // Slices are left only for late records.
		if item = s.slices.Floor(engine.MaxTime); item != nil {
			s.timers.Remind(s.lastEnd(item.Rank)-1+s.lateness, key)
		}
	}
	return nil
}

func (s *sliced[T, Acc]) emit(end int64, timing Timing) {
	window, found := span{end - s.size, end}, false
	if s.size == s.width {
		if acc := s.slices.Get(window.start); acc != nil {
			s.fire(window, timing, acc)
		}
		return
	}
	if s.blocks == nil {
		found = s.mergeFrom(s.slices, window.start, end)
	} else {
		from, to := floor(window.start-1, s.block, s.offset)+s.block, floor(end, s.block, s.offset)
		found = s.mergeFrom(s.slices, window.start, from)
		found = s.mergeFrom(s.blocks, from, to) || found
		found = s.mergeFrom(s.slices, to, end) || found
	}
	if found {
		s.fire(window, timing, &s.total)
		s.total = *new(Acc)
	}
}

func (s *sliced[T, Acc]) mergeFrom(parts *state.Sorted[int64, Acc], from, to int64) (found bool) {
	parts.Ascend(from, func(item *state.Item[int64, Acc]) bool {
		if item.Rank < to {
			s.merge(&s.total, &item.Value)
			found = true
		}
		return item.Rank < to
	})
	return found
}
