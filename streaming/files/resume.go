package files

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

var errChanged = refusal("it was truncated, replaced or edited after this job read it, so its records could be missed or counted twice: " +
	"put back what was read and give new data a new file name, or start again with an empty data directory")

// resume learns the file's format and where earlier runs left off. It leaves nothing open.
func (s *split[T]) resume(past *history) error {
	defer s.close()
	start, err := s.inspect()
	if err != nil {
		return err
	}
	candidates, own := past.candidates(s.input, start)
	found, err := s.resumeAtAny(candidates)
	if found != nil {
		past.claim(found)
	} else if err == nil && own != nil {
		return errChanged
	}
	return err
}

// inspect sets the format, unless the file is still blank, and makes the file's
// beginning the place to read from. It returns the file's start.
func (s *split[T]) inspect() ([]byte, error) {
	if err := s.open(); err != nil {
		return nil, err
	}
	sample, err := s.text.sample()
	if err != nil {
		return nil, err
	}
	if s.watched && s.table && len(sample) < sampleSize {
		sample = sample[:bytes.LastIndexByte(sample, '\n')+1] // half a header would mislead
	}
	if s.format, err = newFormat[T](s.input, s.options, sample); err != nil {
		return nil, connector.Permanent(err)
	}
	start := slices.Clone(s.text.peek(headSize))
	beginning := place{offset: 1, Version: markVersion, Head: headOf(start), At: s.text.here(), Line: 1}
	if s.at, s.done = beginning, s.format == nil; !s.done {
		beginning.First, err = s.firstRecord()
		s.at = beginning
	}
	return start, cmp.Or(err, s.text.failure())
}

// firstRecord returns the hash of the first record's text, or zero if there is none yet.
func (s *split[T]) firstRecord() (uint64, error) {
	for t := s.text; ; {
		var record connector.Record[T]
		from := t.position()
		switch ended, err := s.read(&record); {
		case err == errNoRecord:
		case err == io.EOF, err == nil && !ended && s.withhold(&record):
			return 0, nil
		case err != nil:
			return 0, err
		case record.Bad != nil:
			return xxhash.Sum64(record.Bad.Raw), nil
		default:
			return xxhash.Sum64(bytes.TrimSpace(t.buffer[from-t.base : t.cursor])), nil
		}
	}
}

// resumeAtAny goes on from the first place that fits an inspected file, and returns it.
func (s *split[T]) resumeAtAny(candidates []*place) (*place, error) {
	if s.format == nil {
		return nil, nil
	}
	beginning := s.at
	for _, saved := range candidates {
		if fits, err := s.resumeAt(*saved); err != nil {
			return nil, err
		} else if fits {
			s.at.Head, s.at.First = beginning.Head, beginning.First
			return saved, nil
		}
	}
	s.at = beginning
	return nil, nil
}

// resumeAt goes on from a saved place, if the file still holds what was read before it.
func (s *split[T]) resumeAt(saved place) (bool, error) {
	if err := s.open(); err != nil {
		return false, err
	}
	s.at = saved
	if saved.Seal != (fingerprint{}) {
		if seal, err := s.text.file.seal(-1); err != nil || seal == saved.Seal {
			s.done = true
			return true, err
		}
		s.at.Seal = fingerprint{}
	}
	if fits, err := s.text.reach(saved.At); !fits {
		return false, err
	}
	if saved.hasTail() {
		return s.resumeAtTail()
	}
	for s.at.Line < saved.offset {
		var skipped connector.Record[T]
		if ended, err := s.read(&skipped); err == io.EOF || err == nil && !ended {
			return false, nil
		} else if err != nil && err != errNoRecord {
			return false, err
		}
	}
	s.markCursor()
	s.done = s.compression == uncompressed && len(s.text.peek(1)) == 0
	return true, s.text.failure()
}

// resumeAtTail goes on after a last record that had no newline. If the file has changed
// since, reading returns to that line: after a record that counted, or before a bad one.
func (s *split[T]) resumeAtTail() (bool, error) {
	same, err := s.text.reach(s.at.Tail.fingerprint)
	if err != nil || !same && !s.at.Tail.Bad {
		return false, err
	}
	if same && len(s.text.peek(1)) == 0 {
		s.done = true
		return true, s.text.failure()
	}
	if !s.at.Tail.Bad {
		s.at.At, s.at.Line = s.at.Tail.fingerprint, s.at.Tail.Line
	}
	s.at.offset, s.at.Tail = s.at.Line, tail{}
	return true, nil
}
