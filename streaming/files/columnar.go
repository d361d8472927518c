package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A columnarSplit reads a Parquet or Arrow file. Its place has the file's fingerprint
// as Head, and as Seal too once every row is delivered.
type columnarSplit[T any] struct {
	input
	options Options
	turns   chan struct{}
	shelf   *shelf
	at      place
	size    int // rows in the last chunk, at most
}

// A columnarReading is all that an open file takes memory for.
type columnarReading[T any] struct {
	*columnar.File
	decoder *schemas.ArrowDecoder[T]
}

func newColumnarSplit[T any](in input, options Options, turns chan struct{}, shelf *shelf) *columnarSplit[T] {
	return &columnarSplit[T]{input: in, options: options, turns: turns, shelf: shelf}
}

func (s *columnarSplit[T]) open() (*columnarReading[T], fingerprint, error) {
	file, err := columnar.Open(s.ctx, s.path)
	if err != nil {
		return nil, fingerprint{}, permanentIfFaulty(err)
	}
	decoder, err := schemas.NewArrowDecoder[T](file.Schema(), s.options.decoding(s.path))
	if err != nil {
		file.Close()
		return nil, fingerprint{}, connector.Permanent(fmt.Errorf("%s: %w", s.path, err))
	}
	file.Select(columnar.Selection{Columns: decoder.Columns(), From: s.at.offset - 1, BatchRows: 4 * maxChunk, Dictionaries: true})
	size, sum := file.Fingerprint()
	return &columnarReading[T]{file, decoder}, fingerprint{size, sum}, nil
}

func permanentIfFaulty(err error) error {
	if errors.Is(err, columnar.ErrUnreadable) || errors.Is(err, fs.ErrPermission) {
		return connector.Permanent(err)
	}
	return err
}

func (s *columnarSplit[T]) Resume(past *history) error {
	reading, head, err := s.open()
	if err != nil {
		return err
	}
	reading.Close()
	s.at = place{offset: 1, Version: markVersion, Head: head}
	candidates := past.gone[head]
	if known := past.byPath[s.real]; known != nil {
		own := slices.MinFunc(known, furthestFirst)
		if own.Head != head {
			return fmt.Errorf("%s: %w", s.path, errChanged)
		}
		candidates = append([]*place{own}, candidates...)
	}
	if len(candidates) > 0 {
		found := slices.MinFunc(candidates, furthestFirst)
		past.claim(found)
		s.at = *found
	}
	return nil
}

func (s *columnarSplit[T]) Split() connector.Split[T] {
	return connector.Split[T]{Name: s.path, Start: s.at.position(), Backlog: math.MaxInt64, Next: s.next}
}

func (s *columnarSplit[T]) Close() {
	if reading := s.shelf.take(s); reading != nil {
		reading.Close()
	}
}

func (s *columnarSplit[T]) next(ctx context.Context, chunk *connector.Chunk[T]) error {
	if s.at.Seal == s.at.Head {
		return io.EOF
	}
	if s.size == 0 {
		s.shelf.begun.Add(1)
	}
	// Files that a job merges by time share the budget. Those that it reads one by one need not.
	s.size = max(firstChunk, min(2*s.size, chunkBudget/int(s.shelf.begun.Load()), maxChunk))
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	reading, err := s.reading()
	if err != nil {
		return err
	}
	switch err = s.fill(reading, chunk); err {
	case nil:
		reading.Rest()
		s.shelf.put(s, reading)
	case io.EOF:
		reading.Close()
		s.shelf.begun.Add(-1)
		s.at.Seal = s.at.Head
	default:
		reading.Close()
		return err
	}
	chunk.End, chunk.CaughtUp = s.at.position(), false
	return nil
}

// reading takes the open file from the shelf, or opens it at its place.
func (s *columnarSplit[T]) reading() (*columnarReading[T], error) {
	if reading := s.shelf.take(s); reading != nil {
		return reading.(*columnarReading[T]), nil
	}
	reading, head, err := s.open()
	if err == nil && head != s.at.Head {
		reading.Close()
		return nil, fmt.Errorf("%s: %w", s.path, errDisturbed)
	}
	return reading, err
}

func (s *columnarSplit[T]) fill(reading *columnarReading[T], chunk *connector.Chunk[T]) error {
	batch, err := reading.NextUpTo(s.size)
	if err != nil {
		return permanentIfFaulty(err)
	}
	rows := int(batch.NumRows())
	records := slices.Grow(chunk.Records, rows)[:rows]
	faults, err := schemas.DecodeArrow(reading.decoder, batch, records, func(r *connector.Record[T]) *T { return &r.Value })
	if err != nil {
		return connector.Permanent(fmt.Errorf("%s: from row %d: %w", s.path, s.at.offset, err))
	}
	for row := range records {
		record := &records[row]
		record.Offset = s.at.offset + int64(row)
		if faults[row] != nil {
			*record = connector.Record[T]{Offset: record.Offset, Bad: &connector.BadRecord{Raw: describeRow(batch, row), Err: faults[row]}}
		} else if s.options.Arrival != "" {
			record.Arrival = arrivalMillis(reading.decoder.ExtraTime(0, row))
		}
	}
	chunk.Records = records
	s.at.offset += int64(rows)
	return nil
}

// describeRow is a JSON object with the text of each column that was read.
func describeRow(batch arrow.RecordBatch, row int) (raw []byte) {
	cells := map[string]*string{}
	defer func() {
		_ = recover()                // Arrow cannot print a damaged value, or a NaN in a list
		raw, _ = json.Marshal(cells) // strings always marshal
	}()
	for i, column := range batch.Columns() {
		if cells[batch.ColumnName(i)] = nil; column.IsValid(row) {
			cells[batch.ColumnName(i)] = new(column.ValueStr(row))
		}
	}
	return nil
}
