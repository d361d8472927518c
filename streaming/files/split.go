package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// maxChunkBytes ends a chunk of large records early.
const maxChunkBytes = 1 << 20

// writerBlock divides the size of most write buffers, which end anywhere in a line.
const writerBlock = 4096

// A split reads one file. Among many, it holds a descriptor only during a call of next.
type split[T any] struct {
	input
	options     Options
	turns       chan struct{} // bounds the files that are read at once
	size, limit int           // records in the next chunk, and in the largest

	format format[T]
	text   *text
	at     place
	held   *connector.Record[T] // the place's tail, still to be delivered
	done   bool

	// A watched file may end in a line that is still being written.
	watched     bool
	settledSize int64 // the size at which it has stopped growing, or zero
	withheld    bool  // whether it ended in such a line
}

func (s *split[T]) open() (err error) {
	s.close()
	if s.text, err = openText(s.input, max(4096, 32*s.limit)); err == nil {
		s.text.keepOpen = !s.watched && s.limit == maxChunk // which it is among few files
	}
	return err
}

func (s *split[T]) close() {
	if s.text != nil {
		s.text.close()
		s.text = nil
	}
}

func (s *split[T]) next(ctx context.Context, chunk *connector.Chunk[T]) (err error) {
	switch {
	case s.held != nil:
		chunk.Records = append(chunk.Records, *s.held)
		s.at.offset, s.held = s.held.Offset+1, nil
	case s.done:
		err = io.EOF
	default:
		select {
		case s.turns <- struct{}{}:
			defer func() { <-s.turns }()
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.fill(chunk); err != nil {
			return fmt.Errorf("%s: line %d: %w", s.path, s.at.Line, err)
		}
	}
	chunk.End, chunk.CaughtUp = s.at.position(), false
	return err
}

func (s *split[T]) fill(chunk *connector.Chunk[T]) error {
	if s.text == nil {
		if err := s.open(); err != nil {
			return err
		}
		if !s.at.begins(s.text.peek(headSize)) {
			return errDisturbed
		} else if fits, err := s.text.reach(s.at.At); !fits {
			return errors.Join(err, errDisturbed)
		}
	}
	stop := s.at.At.End + maxChunkBytes
	for !s.done && len(chunk.Records) < s.size && s.text.base < stop {
		if s.readRun(chunk); len(chunk.Records) == s.size {
			break
		}
		last := len(chunk.Records)
		chunk.Records = append(chunk.Records, connector.Record[T]{})
		ended, err := s.read(&chunk.Records[last])
		switch {
		case err == nil && ended:
			continue
		case err == nil && s.withhold(&chunk.Records[last]):
			s.at.Tail, s.done = tail{}, true
		case err == nil:
			s.held, s.done = new(chunk.Records[last]), true
		case err == io.EOF:
			s.done = true
		case err != errNoRecord:
			return err
		}
		chunk.Records = chunk.Records[:last]
	}
	if s.held == nil && !s.withheld {
		s.markCursor()
	}
	s.size = min(2*s.size, s.limit)
	if !s.done {
		return s.text.rest()
	}
	defer s.close()
	var err error
	if s.compression != uncompressed && !s.withheld {
		s.at.Seal, err = s.text.file.seal(s.text.file.offset)
	}
	return err
}

// readRun adds the ordinary records that the text already holds, up to the chunk's size.
func (s *split[T]) readRun(chunk *connector.Chunk[T]) {
	have, unread := len(chunk.Records), s.text.buffer[s.text.cursor:]
	records := slices.Grow(chunk.Records, s.size-have)
	lines := unread[:bytes.LastIndexByte(unread[:min(len(unread), 2*s.text.block)], '\n')+1]
	count, size := s.format.DecodeRun(lines, s.at.Line, records[have:s.size])
	chunk.Records = records[:have+count]
	s.text.cursor += size
	s.at.Line += int64(count)
}

// withhold decides whether a last record without a newline has to wait for more. JSON
// that parses is whole, but a row that parses may be cut within its last cell.
func (s *split[T]) withhold(record *connector.Record[T]) bool {
	finished := s.text.file.offset == s.settledSize && s.settledSize%writerBlock != 0
	s.withheld = s.watched && (record.Bad != nil || s.table && !finished)
	return s.withheld
}

// markCursor makes the cursor the place to go on from.
func (s *split[T]) markCursor() { s.at.At, s.at.offset = s.text.here(), s.at.Line }

// read moves past one record, good or bad, and reports whether a newline ended it. If
// none did, it is the place's tail. It returns errNoRecord for a line without a record.
func (s *split[T]) read(record *connector.Record[T]) (ended bool, err error) {
	t := s.text
	record.Offset = s.at.Line
	line, err := t.line(0)
	if err == errTooLong {
		return s.skipLong(record), t.failure()
	} else if len(line) == 0 {
		return false, err
	}
	size, err := s.format.Decode(t, line, record)
	raw := t.peek(size)
	ended = raw[size-1] == '\n' && err != errOpenAtEnd
	switch {
	case err == nil, err == errNoRecord && ended:
	case t.failure() != nil:
		return false, t.failure()
	case err == errNoRecord:
		return false, io.EOF // it may be the start of a record
	default:
		*record, err = connector.Record[T]{Offset: s.at.Line, Bad: badRecord(raw, err, t.midLine(), ended)}, nil
	}
	lastLine := s.at.Line
	if size > len(line) {
		lastLine += int64(bytes.Count(raw[:size-1], newline))
	}
	if ended {
		t.cursor += size
		s.at.Line = lastLine + 1
	} else {
		s.markCursor()
		t.cursor += size
		s.at.Tail = tail{t.here(), lastLine, record.Bad != nil}
	}
	return ended, err
}

// skipLong is read for a line that is too long to hold.
func (s *split[T]) skipLong(record *connector.Record[T]) (ended bool) {
	record.Bad = &connector.BadRecord{Raw: bytes.Clone(s.text.peek(window)), Err: errTooLong}
	s.markCursor()
	if ended = s.text.skipLine(); ended {
		s.at.Line++
	} else {
		s.at.Tail = tail{s.text.here(), s.at.Line, true}
	}
	return ended
}

func badRecord(raw []byte, cause error, midLine, ended bool) *connector.BadRecord {
	if midLine {
		cause = fmt.Errorf("text was added to a line whose beginning has already counted as a record: %w", cause)
	} else if !ended {
		cause = fmt.Errorf("%w (the file ends here and may be cut off; the record is read again if it is completed)", cause)
	}
	return &connector.BadRecord{Raw: bytes.Clone(trimLine(raw)), Err: cause}
}
