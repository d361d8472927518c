package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

var errHalfLine = errors.New("its last line has no newline, and may be cut off")

// A track follows one file's content as it grows and moves. It has a split, under the
// same name each time, from a change until the file has settled or gone.
type track[T any] struct {
	name, path string
	at         place
	reported   connector.Position // to the job, last
	woken      chan struct{}

	live       bool        // it has a split
	reading    *split[T]   // nil once that has caught up
	info       fs.FileInfo // of the file when reading began
	announce   bool        // reading has yet to report its place
	final      bool        // the split ends once it has caught up
	unfinished error       // why reading stopped short
}

func newTrack[T any](name, path string, at place) *track[T] {
	return &track[T]{name: name, path: path, at: at}
}

// read has the track go on with s, which is resumed at its place.
func (t *track[T]) read(s *split[T], file *sighting) {
	t.stop(nil)
	t.reading, t.info, t.final, t.announce = s, file.info, file.settled, true
	t.wake()
}

func (t *track[T]) stop(unfinished error) {
	if t.reading != nil {
		t.reading.close()
	}
	t.reading, t.unfinished = nil, unfinished
}

func (t *track[T]) wake() {
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// split starts a split. Only those that a job starts with need their backlog.
func (t *track[T]) split(scanning *sync.RWMutex, atStart bool) connector.Split[T] {
	t.reported, t.woken = t.at.position(), make(chan struct{}, 1)
	split := connector.Split[T]{Name: t.name, Start: t.reported, Backlog: math.MaxInt64}
	if atStart && !t.final {
		split.Backlog = t.reading.endLine()
	}
	split.Next = func(ctx context.Context, chunk *connector.Chunk[T]) error {
		for {
			scanning.RLock()
			err := t.next(ctx, chunk)
			scanning.RUnlock()
			if err != errLater {
				return err
			}
			select {
			case <-t.woken:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return split
}

func (t *track[T]) next(ctx context.Context, chunk *connector.Chunk[T]) error {
	switch {
	case t.reading == nil && !t.final:
		return errLater
	case t.announce:
		// The job keeps a chunk's records under the mark from before it, which must be the new one.
		t.announce = false
	case t.reading != nil:
		if err := t.fill(ctx, chunk); err != nil {
			return err
		}
	}
	if t.reading == nil && t.final {
		if t.live = false; t.unfinished != nil {
			warnUnfinished(t.path, t.unfinished)
		}
		return io.EOF
	}
	if t.reading != nil {
		t.reported = t.reading.at.position()
	}
	chunk.End, chunk.CaughtUp = t.reported, t.reading == nil
	return nil
}

// fill reads a chunk. If the file has changed under it, the next scan finds out how.
func (t *track[T]) fill(ctx context.Context, chunk *connector.Chunk[T]) error {
	s := t.reading
	err := s.next(ctx, chunk)
	switch {
	case err == nil:
		t.at = s.at.delivered()
		return nil
	case err == io.EOF && s.withheld:
		err = errHalfLine
	case err == io.EOF:
		err = nil
	case ctx.Err() != nil:
		return err
	case !isAt(t.path, t.info):
		t.final = false
	case t.final && !isUnfinished(err):
		return err
	}
	chunk.Records = chunk.Records[:0]
	t.stop(err)
	return nil
}

// endLine is the number of the line after the last whole one, as far as the file can be read.
func (s *split[T]) endLine() int64 {
	defer s.close()
	line := s.at.Line
	if s.done || s.open() != nil {
		return line
	}
	for more, _ := s.text.reach(s.at.At); more && s.text.skipLine(); {
		line++
	}
	return line
}
