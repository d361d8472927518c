package engine

import (
	"errors"
	"fmt"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// One wrong date would move the watermark and make every later record late. This
// file keeps such dates out: those ahead of the clock, and strays in old data.

const (
	day = 24 * 60 * 60 * 1000
	// A record that is farAhead of all before it is compared with so many witnesses after it.
	farAhead  = day
	witnesses = 100
	// With no witness against it, a gap must be this wide to be taken for a mistake.
	unbelievable = 180 * day
)

// admit makes a record the current one. It returns false for one that is not to be
// emitted, which it has counted or set aside.
func (s *sourceTask[T]) admit(sp *split[T], record *connector.Record[T], received int64) bool {
	s.Meta = Meta{Arrival: received, Offset: record.Offset, Split: sp.id}
	if record.Arrival > 0 {
		s.Meta.Arrival = min(record.Arrival, received)
	}
	switch {
	case record.Bad == nil:
		return s.stamp(record)
	case errors.Is(record.Bad.Err, connector.ErrTombstone):
		s.counts.Tombstones++
	default:
		s.setAside(Bad, record.Bad.Err, record.Bad.Raw)
	}
	return false
}

// stamp gives the current record its time, or sets it aside and returns false.
func (s *sourceTask[T]) stamp(record *connector.Record[T]) bool {
	if s.timing.EventTime == nil {
		if s.Meta.Time = s.Meta.Arrival; !s.Run.Batch {
			s.Meta.Time = max(s.Meta.Time, s.Progress.Newest)
		}
		return true
	}
	at := s.timing.EventTime(record.Value)
	s.Meta.Time = at.UnixMilli()
	if at.IsZero() && s.timing.Table {
		s.Meta.Time = s.Meta.Arrival
	} else if at.IsZero() {
		s.SetAside(Bad, errors.New("it has no event time"), record.Value)
		return false
	} else if s.Meta.Time-s.Meta.Arrival > s.Run.MaxFuture.Milliseconds() && !s.timing.Questions {
		s.SetAside(Future, fmt.Errorf("its time, %s, is more than %v after its arrival", FormatTime(s.Meta.Time), s.Run.MaxFuture), record.Value)
		return false
	}
	return true
}

// canStray is false for a record whose time is near that of its arrival, which vouches for it.
func (s *sourceTask[T]) canStray(record Meta) bool {
	return s.timing.EventTime != nil && !s.timing.Table && !s.Run.TrustDates && record.Arrival-record.Time > s.Run.MaxFuture.Milliseconds()
}

// hasWitnesses reports whether the head can be judged now. If not, it asks for more records.
func (s *sourceTask[T]) hasWitnesses(sp *split[T]) bool {
	following := -sp.at - 1
	for _, chunk := range sp.queue {
		following += len(chunk.Records)
	}
	if !s.canStray(sp.head) || following >= witnesses || sp.ended || sp.queue[len(sp.queue)-1].CaughtUp || sp.borrowed == witnesses {
		return true
	}
	if len(sp.queue) == chunksPerSplit+sp.borrowed {
		sp.borrowed++
		sp.spare <- new(connector.Chunk[T])
	}
	return false
}

// setAsideIfStray judges the head, which is the current record. It is a stray if it
// lies further beyond the other records than they lie apart, and those that follow
// it do not move on with it, as they would after a real pause.
func (s *sourceTask[T]) setAsideIfStray(sp *split[T]) bool {
	if !s.canStray(sp.head) {
		return false
	}
	at := sp.head.Time
	near, behind, earliest, latest := 0, 0, MaxTime, max(s.Progress.Newest, sp.newest)
	for witness := range s.following(sp) {
		if witness >= at-farAhead {
			near++
		} else {
			behind, earliest, latest = behind+1, min(earliest, witness), max(latest, witness)
		}
	}
	gap := max(farAhead, unbelievable/int64(1+behind))
	if near+behind < witnesses {
		earliest = min(earliest, s.Progress.Oldest)
	}
	// The last records of a split that goes on may well be the first after a pause. At
	// the end of a file, so few that they hardly count do not vouch for each other.
	alone := behind == 0 && s.source.Bounded() && near < 5 && int64(near)*witnesses <= sp.head.Offset
	unconfirmed := near*4 < behind || alone
	if latest == MinTime || !unconfirmed || at-latest <= max(gap, latest-earliest) {
		return false
	}
	s.setAsideStray(latest, sp.queue[0].Records[sp.at].Value)
	return true
}

func (s *sourceTask[T]) setAsideStray(othersReach int64, value T) {
	s.SetAside(Future, fmt.Errorf("its time, %s, is far beyond that of the records around it, which reach %s; "+
		"if it is right, run with --trust-dates (Config.TrustDates)", FormatTime(s.Meta.Time), FormatTime(othersReach)), value)
}

// following yields the plausible times of the head's witnesses.
func (s *sourceTask[T]) following(sp *split[T]) func(yield func(int64) bool) {
	return func(yield func(int64) bool) {
		head := s.Meta
		skip, left := sp.at+1, witnesses
		for _, chunk := range sp.queue {
			for _, record := range chunk.Records[skip:] {
				if record.Bad != nil {
					continue
				}
				s.Meta.Offset = record.Offset // in case the user's function panics
				at := s.timing.EventTime(record.Value)
				s.Meta = head
				if at.IsZero() || at.UnixMilli()-chunk.received > s.Run.MaxFuture.Milliseconds() {
					continue
				}
				if left--; left < 0 || !yield(at.UnixMilli()) {
					return
				}
			}
			skip = 0
		}
	}
}
