package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// source is a [sourceTask], as the coordinator sees it.
type source interface {
	open() error
	Wake()
	// unread tells, for each split, whether an offset is still to count. It is for before the task runs.
	unread() map[string]func(offset int64) bool
	// commit and behind speak of the last barrier.
	commit() error
	behind() bool
}

// Timing says how a source's records get their times.
type Timing[T any] struct {
	// EventTime is nil for records that take the time of their arrival.
	EventTime func(T) time.Time
	// Disorder is how far the watermark trails the newest record.
	Disorder time.Duration
	// Table is for the log of a table, whose rows come in any order of time and whose
	// changes are rare. It has no watermark until it is loaded, and is soon idle. A
	// record with no time of its own takes that of its arrival.
	Table bool
	// Questions are records that only ask about some time, which may be any.
	Questions bool
}

// From adds a source. It runs as one task, which merges splits that are read and
// decoded in parallel, so that no split gets ahead of the others in event time.
func From[T any](j *Job, id string, input connector.Source[T], timing Timing[T]) Stream[T] {
	out := NewStream[T](j)
	j.unbounded = j.unbounded || !input.Bounded()
	var kept *Stream[connector.Logged[T]]
	if archived, ok := input.(connector.Archived[T]); ok {
		kept = new(NewStream[connector.Logged[T]](j))
		To(*kept, "archive of "+id, archived.Archive())
	}
	var shared chan arrival[T]
	j.NewStage(id, StageOptions{Single: true, shares: !timing.Questions && input.Bounded()}, func(t *Task) error {
		s := &sourceTask[T]{
			Task: t, source: input, timing: timing, self: t.operator, emit: out.Link(t),
			lag: timing.Disorder.Milliseconds() + 1, pace: newPace(t.Run.BatchSize),
			arrivals: make(chan arrival[T], 64), saved: map[string]splitState{},
		}
		if s.idleTimeout = t.Run.IdleTimeout; timing.Table {
			s.idleTimeout = min(s.idleTimeout, time.Second)
		}
		t.control, t.loop, t.alignment = make(chan barrier, 1), s.read, &alignment{task: t}
		t.alignment.reached.Store(MinTime)
		if s.suspects = newSuspects[T](t.Progress.Newest); t.Index == 0 {
			t.source, shared = s, make(chan arrival[T], sharedChunks)
		}
		if t.Count > 1 {
			s.shared = shared
		}
		for _, part := range t.Keep(id, s.save) {
			if err := json.Unmarshal(part, &s.saved); err != nil {
				return err
			}
		}
		return s.buildSeam(kept)
	})
	return out
}

type sourceTask[T any] struct {
	*Task
	source connector.Source[T]
	reader connector.Reader[T]
	timing Timing[T]
	self   Operator
	emit   func(T)
	lag    int64
	pace   pace

	idleTimeout time.Duration

	arrivals   chan arrival[T]
	shared     chan arrival[T] // brings the chunks that any of its tasks may take
	discovered bool            // all splits are
	finished   bool
	merge[T]
	suspects suspects[T]
	seam     seam[T]

	// As of the last barrier. A split that is gone keeps its entry.
	saved     map[string]splitState
	wasBehind bool
}

type splitState struct {
	connector.Position
	Newest int64 `json:"newest"`
}

// An arrival is news from a reading goroutine: a chunk, or new splits, or the end of either.
type arrival[T any] struct {
	split  *split[T]
	chunk  *connector.Chunk[T]
	splits []connector.Split[T]
	end    bool
}

func (s *sourceTask[T]) open() (err error) {
	ctx := s.Run.ctx
	if s.reader, err = s.source.Open(ctx, s.starts()); err != nil {
		return s.wrap(err)
	}
	s.Enter(s.self)
	s.OnClose(s.reader.Close)
	first, err := s.reader.Discover(ctx)
	if s.discovered = errors.Is(err, io.EOF); err != nil && !s.discovered {
		return s.wrap(err)
	}
	if err := s.checkTopics(first); err != nil {
		return s.wrap(err)
	}
	if s.Run.Batch {
		for !s.discovered && s.source.Bounded() {
			more, err := s.reader.Discover(ctx)
			if s.discovered = errors.Is(err, io.EOF); err != nil && !s.discovered {
				return s.wrap(err)
			}
			first = append(first, more...)
		}
		s.gatherSplits(first)
		return nil
	}
	for _, found := range first {
		if _, saved := s.saved[found.Name]; !saved {
			s.Run.unsavedStart = true
		}
		s.addSplit(found, found.Backlog)
	}
	if !s.discovered {
		s.Run.Go(s.discover)
	}
	return nil
}

func (s *sourceTask[T]) wrap(err error) error { return fmt.Errorf("source %q: %w", s.stage.id, err) }

func (s *sourceTask[T]) discover() error {
	for {
		found, err := s.reader.Discover(s.Run.ctx)
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return s.wrap(err)
		}
		if !s.announce(arrival[T]{splits: found, end: end}) || end {
			return nil
		}
	}
}

func (s *sourceTask[T]) announce(a arrival[T]) bool {
	to := s.arrivals
	if s.shared != nil && a.chunk != nil && a.chunk.Origins == nil { // Only one task can tell repeats.
		to = s.shared
	}
	select {
	case to <- a:
		return true
	case <-s.Run.ctx.Done():
		return false
	}
}

func (s *sourceTask[T]) newSplit(found connector.Split[T], backlog int64) *split[T] {
	sp := newSplit[T](found.Name, s.Run.addSplit(s.stage.id, found.Name), found.Start, backlog)
	if saved, ok := s.saved[found.Name]; ok {
		sp.newest = saved.Newest
	}
	if s.seam.isLog {
		s.joinSeam(sp)
	}
	s.splits = append(s.splits, sp)
	return sp
}

func (s *sourceTask[T]) addSplit(found connector.Split[T], backlog int64) {
	sp := s.newSplit(found, backlog)
	s.waiting = append(s.waiting, sp)
	s.Run.Go(func() error { return s.fetch(sp, found.Next) })
}

// fetch reads one split, as far ahead as its spare chunks allow.
func (s *sourceTask[T]) fetch(sp *split[T], next func(context.Context, *connector.Chunk[T]) error) (err error) {
	defer Recover(&err, sp.name) // A record type may bring its own decoder.
	stopsAtBacklog := s.Run.Batch && !s.source.Bounded()
	for behind := sp.position.Offset < sp.backlog; behind || !stopsAtBacklog; {
		var chunk *connector.Chunk[T]
		select {
		case <-s.Run.ctx.Done():
			return nil
		case chunk = <-sp.spare:
		}
		reclaim(&chunk.Records)
		*chunk = connector.Chunk[T]{Records: chunk.Records, Origins: chunk.Origins[:0]}
		if err := next(s.Run.ctx, chunk); errors.Is(err, io.EOF) {
			sp.spare <- chunk
			break
		} else if err != nil {
			return s.wrap(err)
		}
		behind = chunk.End.Offset < sp.backlog && !chunk.CaughtUp
		s.announce(arrival[T]{split: sp, chunk: chunk})
	}
	s.announce(arrival[T]{split: sp, end: true})
	return nil
}

// read is the task's loop.
func (s *sourceTask[T]) read() {
	// The ticks notice idleness, and the end of patience with a slow split.
	tick := time.NewTicker(min(max(s.idleTimeout/4, time.Millisecond), 200*time.Millisecond))
	defer tick.Stop()
	immediately := make(chan time.Time)
	close(immediately)
	work := s.work
	if s.Run.Batch {
		work = s.gather
	}
	for wait := (<-chan time.Time)(immediately); s.err == nil; {
		var news *arrival[T]
		var b barrier
		select {
		case a := <-s.arrivals:
			news = &a
		case a := <-s.shared:
			news = &a
		case b = <-s.control:
		case <-wait:
		case <-s.wake:
		case <-s.Run.ctx.Done():
			return
		}
		s.step(func() { work(news, b) })
		if wait = tick.C; s.reading {
			wait = immediately
		}
	}
}

func (s *sourceTask[T]) work(news *arrival[T], b barrier) {
	s.Enter(s.self)
	if news != nil {
		s.accept(*news)
	}
	// Only what has no news even now can be idle, however long the task was blocked.
	for len(s.arrivals) > 0 {
		s.accept(<-s.arrivals)
	}
	if !s.stopped {
		s.survey()
		if b.id == 0 && !s.paused() {
			s.emitSome()
		}
		s.reportProgress()
	}
	s.reading = s.canEmit() && !s.stopped && !s.paused()
	s.settle()
	if b.id != 0 {
		s.reachBarrier(b)
	} else if !s.reading || time.Since(s.flushed) > flushEvery {
		s.flush()
	}
}

func (s *sourceTask[T]) reachBarrier(b barrier) {
	if b.drain {
		s.setIdle(false)
		s.advance(MaxTime)
	}
	s.pass(b)
}

func (s *sourceTask[T]) accept(a arrival[T]) {
	switch {
	case a.split == nil:
		for _, found := range a.splits {
			s.addSplit(found, 0)
		}
		s.discovered = a.end
	case a.end:
		a.split.ended = true
	default:
		s.pulled += pull(a.chunk.Records)
		a.split.queue = append(a.split.queue, queued[T]{a.chunk, s.Run.Now()})
	}
}

func (s *sourceTask[T]) loading() bool { return s.timing.Table && !s.Progress.CaughtUp }

func (s *sourceTask[T]) paused() bool { return !s.loading() && s.alignment.ahead(s.Progress.Newest) }

func (s *sourceTask[T]) reportProgress() {
	if !s.Progress.CaughtUp {
		s.Progress.CaughtUp = true
		for _, sp := range s.splits {
			s.Progress.CaughtUp = s.Progress.CaughtUp && (sp.position.Offset >= sp.backlog || sp.exhausted())
		}
		s.updateWatermark()
	}
	switch {
	case len(s.ready) == 0 && !s.blocked:
		s.alignment.report(MaxTime)
	case s.loading():
		s.alignment.report(MinTime)
	default:
		s.alignment.report(s.Progress.Newest)
	}
	if s.discovered && len(s.ready)+len(s.waiting) == 0 && !s.finished {
		s.finished = true
		s.Run.ended <- struct{}{}
	}
}

func (s *sourceTask[T]) save() ([]byte, error) {
	for _, sp := range s.splits {
		s.saved[sp.name] = splitState{sp.position, sp.newest}
	}
	s.wasBehind = !s.Progress.CaughtUp
	return json.Marshal(s.saved)
}

func (s *sourceTask[T]) positions() map[string]connector.Position {
	positions := map[string]connector.Position{}
	for name, saved := range s.saved {
		positions[name] = saved.Position
	}
	return positions
}

func (s *sourceTask[T]) commit() error {
	ctx, cancel := context.WithTimeout(s.Run.ctx, 5*time.Second)
	defer cancel()
	return s.reader.Commit(ctx, s.positions())
}

func (s *sourceTask[T]) behind() bool { return s.wasBehind }
