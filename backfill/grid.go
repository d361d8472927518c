package backfill

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

const mostSteps = 1_000_000

// A gridSet asks its questions by timers. A row is a time, a key and the answer.
type gridSet struct {
	key    schemas.KeyParts
	schema *arrow.Schema
	file   *spill.File
	tasks  []*gridTask // those whose rows are not all taken
	buffer []byte
}

type gridTask struct {
	log  spill.Log
	rows int64
}

func newGridSet(r *replay, grid Grid) (*gridSet, error) {
	from, to, step := grid.From.UnixMilli(), grid.To.UnixMilli(), grid.Every.Milliseconds()
	switch {
	case grid.From.IsZero() || grid.To.IsZero() || to < from:
		return nil, errors.New("a range of times needs a start, and an end that is not before it")
	case step <= 0 || grid.Every%time.Millisecond != 0:
		return nil, fmt.Errorf("the step of a range must be a positive whole number of milliseconds, not %v", grid.Every)
	case (to-from)/step >= mostSteps:
		return nil, fmt.Errorf("the range has %d times for each key, over the limit of %d: take longer steps", (to-from)/step+1, mostSteps)
	case len(r.views) > 1:
		return nil, fmt.Errorf("without a spine, the rows are the keys of one view: choose it with --features (Request.Features), such as %s or %s", r.views[0].Name, r.views[1].Name)
	}
	g := &gridSet{key: keyOf(r.views[0]), file: r.pool.NewFile(1)}
	var fields []arrow.Field
	for _, part := range g.key {
		fields = append(fields, arrow.Field{Name: part.Name, Type: arrowType(part.Type)})
	}
	g.schema = arrow.NewSchema(append(fields, arrow.Field{Name: "ts", Type: arrow.FixedWidthTypes.Timestamp_ms}), nil)

	r.rewind(r.views[0], func(t *engine.Task, past history.Past) {
		task, row := &gridTask{log: g.file.NewLog()}, make([]byte, 0, 256)
		g.tasks = append(g.tasks, task)
		// The watermark reaches the millisecond before a time ahead of any event at that time.
		var timers *state.Timers
		timers = t.NewTimers("grid", engine.EventTime, func(before int64) error {
			if before+1+step <= to {
				timers.Remind(before+step, t.Key)
			}
			row = append(binary.LittleEndian.AppendUint64(row[:0], uint64(before+1)), t.Key.Encoding()...)
			row = past.Append(row, before+1)
			task.rows++
			return task.log.Add(row)
		})
		t.OnKey(func() { timers.Remind(from-1, t.Key) })
	})
	return g, nil
}

func (g *gridSet) leading() *arrow.Schema { return g.schema }

func (g *gridSet) rows() (rows int64) {
	for _, task := range g.tasks {
		rows += task.rows
	}
	return rows
}

func (g *gridSet) next() (_ arrow.RecordBatch, _ []answers, err error) {
	const pageBytes = 4 << 20
	for g.buffer = g.buffer[:0]; len(g.tasks) > 0 && len(g.buffer) < pageBytes; {
		if g.tasks[0].log.Empty() {
			g.tasks = g.tasks[1:]
		} else if g.buffer, err = g.tasks[0].log.Take(g.buffer); err != nil {
			return nil, nil, err
		}
	}
	if len(g.buffer) == 0 {
		return nil, nil, io.EOF
	}
	var page answers
	batch := array.NewRecordBuilder(memory.DefaultAllocator, g.schema)
	for row := range spill.Records(g.buffer) {
		key, size := g.key.Decode(row[8:])
		for i, part := range key {
			switch part := part.(type) {
			case int64:
				batch.Field(i).(*array.Int64Builder).Append(part)
			case uint64:
				batch.Field(i).(*array.Uint64Builder).Append(part)
			case string:
				batch.Field(i).(*array.StringBuilder).Append(part)
			}
		}
		batch.Field(len(key)).(*array.TimestampBuilder).Append(arrow.Timestamp(binary.LittleEndian.Uint64(row)))
		page = append(page, row[8+size:])
	}
	return batch.NewRecordBatch(), []answers{page}, nil
}

func (g *gridSet) close() { _ = g.file.Close() } // Its directory is about to go.
