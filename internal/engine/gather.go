package engine

import (
	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// In batch mode a source merges nothing: it reads a few splits at a time, as they come,
// and has no watermark until the last has ended. One that has no end is read as far as
// it went at the start.
//
// A run with a goal saves no positions, so there a source has several tasks, which take
// turns at the chunks of the first.

// sharedChunks keep those tasks busy while a reader unpacks a large block.
const sharedChunks = 32

func (s *sourceTask[T]) gatherSplits(found []connector.Split[T]) {
	splits := make([]*split[T], len(found))
	for i := range found {
		splits[i] = s.newSplit(found[i], found[i].Backlog)
	}
	s.Run.Go(func() error {
		var fetchers errgroup.Group
		fetchers.SetLimit(s.Run.Parallelism)
		for i, sp := range splits {
			fetchers.Go(func() error {
				for s.shared != nil && len(sp.spare) < sharedChunks/min(len(splits), s.Run.Parallelism) {
					sp.spare <- new(connector.Chunk[T])
				}
				chunks := len(sp.spare)
				s.Run.Fail(s.fetch(sp, found[i].Next))
				for range chunks { // Wait until they have been processed, and let them go.
					select {
					case <-sp.spare:
					case <-s.Run.ctx.Done():
					}
				}
				return nil
			})
		}
		_ = fetchers.Wait() // They report to the run.
		s.announce(arrival[T]{end: true})
		return nil
	})
}

// gather is [sourceTask.work] for batch mode.
func (s *sourceTask[T]) gather(news *arrival[T], b barrier) {
	s.Enter(s.self)
	switch {
	case b.id != 0:
		if s.Index > 0 {
			s.judgeSuspects() // for the time of its oldest record
		}
		s.reachBarrier(b)
	case news == nil:
		s.settle()
	case news.chunk != nil:
		s.gatherChunk(news.split, news.chunk)
		s.settle()
		s.flush()
	case news.split == nil:
		s.judgeSuspects()
		s.Progress.CaughtUp = true
		if s.setIdle(true); s.Progress.Newest != MinTime {
			s.advance(s.Progress.Newest - s.lag)
		}
		s.Run.ended <- struct{}{}
	}
}

func (s *sourceTask[T]) gatherChunk(sp *split[T], chunk *connector.Chunk[T]) {
	s.pulled += pull(chunk.Records)
	received, newest := s.Run.Now(), MinTime
	for i := 0; i < len(chunk.Records) && s.err == nil; i++ {
		if s.Run.Leaves != nil && s.leaves(sp, chunk, i) {
			continue
		}
		if record := &chunk.Records[i]; !s.admit(sp, record, received) {
			s.passOver(sp, chunk, i)
		} else if !s.skips(sp, chunk, i) && !s.holdIfSuspect(record) {
			if s.Run.ByArrival && record.Arrival == 0 { // as for a table that has no such column
				s.Meta.Arrival = s.Meta.Time
			}
			newest = max(newest, s.Meta.Time)
			s.release(&record.Value)
		}
	}
	s.counts.Records += int64(len(chunk.Records))
	if !s.timing.Questions {
		s.Run.Job.progress.read.Add(int64(len(chunk.Records)))
	}
	if s.shared == nil {
		sp.position, sp.newest = chunk.End, max(sp.newest, newest)
	}
	sp.spare <- chunk
}

func (s *sourceTask[T]) leaves(sp *split[T], chunk *connector.Chunk[T], i int) bool {
	name, offset := sp.name, chunk.Records[i].Offset
	if chunk.Origins != nil && s.Run.Leaves[s.stage.id][name] == nil {
		name, offset = chunk.Origins[i].Split, chunk.Origins[i].Offset
	}
	leaves := s.Run.Leaves[s.stage.id][name]
	return leaves != nil && leaves(offset)
}

func (s *sourceTask[T]) unread() map[string]func(int64) bool {
	unread := map[string]func(int64) bool{}
	for _, sp := range s.splits {
		unread[sp.name] = func(offset int64) bool {
			return offset >= sp.position.Offset && (sp.partition == nil || !sp.partition.Archived.holds(offset))
		}
	}
	return unread
}

// release emits the current record.
func (s *sourceTask[T]) release(value *T) {
	s.Progress.Newest = max(s.Progress.Newest, s.Meta.Time)
	s.suspects.note(s.Meta.Time)
	s.emit(*value)
	s.Enter(s.self)
}
