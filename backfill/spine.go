package backfill

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/featurepipe/featurepipe/backfill/internal/table"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/internal/spill"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// pageRows is how many rows are put together and written at once.
const pageRows = 1 << 16

// A spineSet sends each row of a spine to each view, as a question that is sorted in
// among the events of its key. Answers come in order of keys, so they wait in a log
// for each page of rows.
type spineSet struct {
	*replay
	spine *table.Spine
	count int64 // of rows

	file    func() *spill.File
	pages   [][]*[]spill.Log // by view, task and page
	page    int
	buffers [][]byte // by view
	answers []answers
}

// A row is a place in a run of the spine's keys, the first of which is the time.
type row struct {
	keys  *table.Keys
	index int
}

func newSpineSet(ctx context.Context, r *replay, spine Spine) (*spineSet, error) {
	needs := []table.Need{{Type: "time", Names: []string{spine.Time}}}
	if spine.Time == "" {
		needs[0].Names = append([]string{"ts", "event_timestamp", "timestamp", "event_time", "time"}, spine.TimeHints...)
	}
	s := &spineSet{replay: r, pages: make([][]*[]spill.Log, len(r.views)), buffers: make([][]byte, len(r.views)), answers: make([]answers, len(r.views))}
	s.file = sync.OnceValue(func() *spill.File { return r.pool.NewFile(s.pageCount() * len(slices.Concat(s.pages...))) })
	rows := engine.From(r.engine(), "the spine", s, engine.Timing[row]{
		Questions: true,
		EventTime: func(r row) time.Time { return time.UnixMilli(r.keys.Columns[0].Ints[r.index]) },
	})
	for i, view := range r.views {
		var columns []int
		for _, part := range view.Key {
			at := slices.IndexFunc(needs, func(n table.Need) bool { return n.Names[0] == part.Name && n.Type == part.Type })
			if at < 0 {
				at, needs = len(needs), append(needs, table.Need{Names: []string{part.Name}, Type: part.Type})
			}
			columns = append(columns, at)
		}
		s.ask(i, view, rows, columns)
	}
	var err error
	s.spine, err = table.OpenSpine(ctx, spine.Paths, spine.Options, needs, r.dir)
	if err != nil {
		return nil, fmt.Errorf("the spine: %w (for the spine, the flags are --spine-time, --spine-rename and --spine-columns; "+
			"--features chooses the views whose keys it needs)", err)
	}
	return s, nil
}

func (s *spineSet) pageCount() int { return int((s.count + pageRows - 1) / pageRows) }

func (*spineSet) Bounded() bool { return true }

// Open makes the spine a source, whose offsets count its rows.
func (s *spineSet) Open(context.Context, map[string]connector.Position) (connector.Reader[row], error) {
	var at row
	next := func(_ context.Context, chunk *connector.Chunk[row]) (err error) {
		for at.keys == nil || at.index == len(at.keys.Columns[0].Ints) {
			if at.keys, err = s.spine.Next(); err != nil {
				return err
			}
			at.index = 0
		}
		for ; at.index < len(at.keys.Columns[0].Ints) && len(chunk.Records) < 2048; at.index++ {
			chunk.Records = append(chunk.Records, connector.Record[row]{Value: at, Offset: s.count})
			s.count++
		}
		return nil
	}
	return connector.Splits[row]{{Name: "spine", Backlog: math.MaxInt64, Next: next}}, nil
}

// ask connects the spine to a view, whose key is in some of the needed columns.
func (s *spineSet) ask(place int, view features.ViewInfo, rows engine.Stream[row], columns []int) {
	var edge *engine.Edge[int64]
	stage := s.rewind(view, func(t *engine.Task, past history.Past) {
		pages := new([]spill.Log)
		s.pages[place] = append(s.pages[place], pages)
		answer := make([]byte, 0, 256)
		edge.Unpack(t, func(question []byte) error {
			for len(*pages) < s.pageCount() {
				*pages = append(*pages, s.file().NewLog())
			}
			number, _ := binary.Uvarint(question)
			answer = past.Append(binary.LittleEndian.AppendUint16(answer[:0], uint16(number%pageRows)), t.Meta.Time)
			return (*pages)[number/pageRows].Add(answer)
		})
	})

	// A question is the number of a row, with its key and time.
	questions, parts := engine.NewStream[int64](s.engine()), keyOf(view)
	var key state.Key
	rows.Consume(func(t *engine.Task) func(row) {
		emit, values, encoded := questions.Link(t), make([]any, len(columns)), make([]byte, 1, 128)
		return func(r row) {
			for i, column := range columns {
				switch c := &r.keys.Columns[column]; {
				case !c.Valid[r.index]:
					return
				case c.Strings != nil:
					values[i] = &c.Strings[r.index]
				case parts[i].Type == "uint64":
					values[i] = uint64(c.Ints[r.index])
				default:
					values[i] = &c.Ints[r.index]
				}
			}
			encoded, _, _ = parts.Append(encoded[:1], values) // They are of the parts' own types.
			key = state.NewKey(encoded)
			emit(t.Meta.Offset)
		}
	})
	edge = engine.Connect(questions, stage, func(_ *engine.Task, tasks int) func(*int64) (int, state.Key) {
		return func(*int64) (int, state.Key) { return key.Owner(tasks), key }
	})
	edge.Asks, edge.Pack = true, func(dst []byte, number *int64) []byte { return binary.AppendUvarint(dst, uint64(*number)) }
}

func (s *spineSet) leading() *arrow.Schema { return s.spine.Schema() }
func (s *spineSet) rows() int64            { return s.count }

func (s *spineSet) next() (arrow.RecordBatch, []answers, error) {
	if s.page == s.pageCount() {
		return nil, nil, io.EOF
	}
	batch, err := s.spine.Rows(pageRows)
	if err != nil {
		return nil, nil, err
	}
	for view, tasks := range s.pages {
		buffer := s.buffers[view][:0]
		for _, pages := range tasks {
			for len(*pages) > 0 && !(*pages)[s.page].Empty() {
				if buffer, err = (*pages)[s.page].Take(buffer); err != nil {
					return nil, nil, err
				}
			}
		}
		s.buffers[view], s.answers[view] = buffer, append(s.answers[view][:0], make(answers, batch.NumRows())...)
		for answer := range spill.Records(buffer) {
			s.answers[view][binary.LittleEndian.Uint16(answer)] = answer[2:]
		}
	}
	s.page++
	return batch, s.answers, nil
}

func (s *spineSet) close() {
	s.spine.Close()
	_ = s.file().Close() // Its directory is about to go.
}
