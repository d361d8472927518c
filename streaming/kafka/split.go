package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// chunkRecords is the most that one chunk holds.
const chunkRecords = 1024

// A split decodes the pages of one partition.
type split[T any] struct {
	partition *partition
	life      context.Context
	decode    Decoder[T]

	page *page // nil between pages
	read int   // how many of its messages are decoded
	end  connector.Position

	outage *backoff // set while the decoder is unavailable
}

func (s *split[T]) next(ctx context.Context, chunk *connector.Chunk[T]) error {
	if s.page == nil {
		if s.end.Offset >= s.partition.stop {
			chunk.End, chunk.CaughtUp = s.end, true
			return io.EOF
		}
		page, err := receive(ctx, s.life, s.partition.pages)
		if err != nil {
			return err
		}
		s.page, s.read = page, 0
		s.partition.madeRoom()
	}

	if s.outage != nil {
		if err := s.outage.wait(ctx); err != nil {
			return err
		}
	}
	outage := s.outage
	s.outage = nil

	page := s.page
	messages := page.messages[s.read:min(s.read+chunkRecords, len(page.messages))]
	records := slices.Grow(chunk.Records[:0], len(messages))[:len(messages)]
decoding:
	for i, m := range messages {
		record := &records[i]
		record.Offset, record.Arrival, record.Bad = m.offset, m.timestamp, nil
		value := page.bytes(m.value)
		err := s.decode(ctx, page.bytes(m.key), value, &record.Value)
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return ctx.Err() // the decoder may have been interrupted, which is not the message's fault
		case connector.IsPermanent(err):
			return connector.Permanent(fmt.Errorf("kafka: partition %v, offset %d: %v", s.partition, m.offset, err)) // %w could pass for io.EOF
		case errors.Is(err, ErrUnavailable):
			// Ending the chunk here tells the job that the partition is not idle.
			slog.Warn("kafka: cannot decode yet; trying again", "partition", s.partition.String(), "offset", m.offset, "error", err)
			s.outage, records = cmp.Or(outage, new(backoff)), records[:i]
			break decoding
		default:
			record.Value, record.Bad = *new(T), &connector.BadRecord{Raw: bytes.Clone(value), Err: err}
		}
	}

	if s.read += len(records); s.read < len(page.messages) {
		s.end.Offset, chunk.CaughtUp = page.messages[s.read].offset, false
	} else {
		// A page that is waiting is later news of the partition's end.
		s.end.Offset, chunk.CaughtUp = page.next, page.caughtUp && len(s.partition.pages) == 0
		s.page = nil
		page.recycle()
	}
	chunk.Records, chunk.End = records, s.end
	return nil
}
