package engine

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// One source may be files in one run and a log in the next, and both may hold the same
// events. The seam makes those count once: by offset if the files are an archive of the
// log, and otherwise by fingerprint. docs/history.md has the rules.

const seamVersion = 1

// seamState is what checkpoints hold of a seam.
type seamState struct {
	Version    int                      `json:"version"`
	Partitions map[string]*logPartition `json:"partitions,omitempty"`
	History    *history                 `json:"history,omitempty"`
}

type seam[T any] struct {
	seamState
	// watches is false if no record needs a look, save those that tell their origin.
	watches bool
	isLog   bool
	archive func(connector.Logged[T]) // nil unless the log is archived
	recent  *recent[T]                // nil unless the source is history
	print   func(*T) uint64
}

// buildSeam restores the seam. Kept is where the records of an archived log go.
func (s *sourceTask[T]) buildSeam(kept *Stream[connector.Logged[T]]) error {
	m := &s.seam
	m.seamState = seamState{Version: seamVersion, Partitions: map[string]*logPartition{}}
	for _, part := range s.Note("seam of "+s.stage.id, s.saveSeam) {
		if err := json.Unmarshal(part, &m.seamState); m.Version != seamVersion {
			return fmt.Errorf("its record of history has version %d, and this featurepipe reads %d: use a newer one", m.Version, seamVersion)
		} else if err != nil {
			return fmt.Errorf("its record of history: %w", err)
		}
	}
	if kept != nil {
		m.archive = kept.Link(s.Task)
	}
	m.print = newFingerprinter[T]()
	_, m.isLog = s.source.(connector.Log[T])
	if m.isLog && m.History != nil {
		m.History.Newest = min(m.History.Newest, s.Progress.Newest) // without the strays
	} else if !m.isLog && s.source.Bounded() && s.timing.EventTime != nil && !s.timing.Table && s.Run.Goal == nil {
		m.recent = newRecent(m.History, m.print, s.lag, &s.Progress.Newest, s.Run.Memory/16)
	}
	s.reviewSeam()
	return nil
}

// skips reports whether the current record, at i in a chunk, has counted before. Like
// [sourceTask.passOver], it must be followed by the step past that record.
func (s *sourceTask[T]) skips(sp *split[T], chunk *connector.Chunk[T], i int) bool {
	return (s.seam.watches || chunk.Origins != nil) && s.crossSeam(sp, chunk, i)
}

func (s *sourceTask[T]) crossSeam(sp *split[T], chunk *connector.Chunk[T], i int) (skip bool) {
	m, record := &s.seam, &chunk.Records[i]
	switch {
	case chunk.Origins != nil:
		skip = !s.claim(chunk.Origins[i])
	case m.recent != nil:
		m.recent.add(s.Meta.Time, &record.Value)
	case sp.partition.Archived.holds(record.Offset):
		skip = true
	default:
		s.keep(sp, chunk, record)
		skip = m.History != nil && s.historyHolds(sp, &record.Value)
	}
	if skip {
		s.counts.Repeats++
	}
	return skip
}

// passOver is for the current record if it was set aside. It has been read all the same.
func (s *sourceTask[T]) passOver(sp *split[T], chunk *connector.Chunk[T], i int) {
	if record := &chunk.Records[i]; chunk.Origins != nil {
		s.Meta.Time = MinTime
		s.claim(chunk.Origins[i])
	} else if record.Bad == nil && s.Meta.Time != (time.Time{}).UnixMilli() {
		s.keep(sp, chunk, record)
	}
}

func (s *sourceTask[T]) keep(sp *split[T], chunk *connector.Chunk[T], record *connector.Record[T]) {
	if s.seam.archive == nil {
		return
	}
	logged := connector.Logged[T]{
		Value: record.Value, Arrival: record.Arrival,
		Origin: connector.Origin{Split: sp.name, Position: connector.Position{Offset: record.Offset, Mark: chunk.End.Mark}},
	}
	if logged.Arrival <= 0 {
		logged.Arrival = s.Meta.Arrival
	}
	s.seam.archive(logged)
	s.Enter(s.self)
}

// reviewSeam lets go of what the log has left behind.
func (s *sourceTask[T]) reviewSeam() {
	m := &s.seam
	if m.watches = m.recent != nil; !m.isLog {
		return
	}
	if m.History != nil && s.Progress.CaughtUp {
		s.reviewHistory()
	}
	m.watches = m.archive != nil || m.History != nil
	for name, p := range m.Partitions {
		m.watches = m.watches || p.Archived.end() > s.saved[name].Offset
	}
}

func (s *sourceTask[T]) saveSeam() ([]byte, error) {
	if recent := s.seam.recent; recent != nil && recent.changed {
		if s.seam.History = recent.history(); s.seam.topics(true) != nil {
			s.Run.Logger.Warn("files without offsets count whole, even events that the job has already read from Kafka", "source", s.stage.id)
		}
	}
	s.reviewSeam()
	return json.Marshal(s.seam.seamState)
}
