package kafka

import (
	"bytes"
	"context"
	"io"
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

	page := s.page
	messages := page.messages[s.read:min(s.read+chunkRecords, len(page.messages))]
	records := slices.Grow(chunk.Records[:0], len(messages))[:len(messages)]
	for i, m := range messages {
		record := &records[i]
		record.Offset, record.Arrival, record.Bad = m.offset, m.timestamp, nil
		value := page.bytes(m.value)
		if err := s.decode(ctx, page.bytes(m.key), value, &record.Value); err != nil {
			if ctx.Err() != nil {
				return ctx.Err() // the decoder may have been interrupted, which is not the message's fault
			}
			record.Value, record.Bad = *new(T), &connector.BadRecord{Raw: bytes.Clone(value), Err: err}
		}
	}

	if s.read += len(messages); s.read < len(page.messages) {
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
