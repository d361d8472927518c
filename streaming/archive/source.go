package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// Source is [files.SourceWith], except that it knows the files of an archive by their
// columns. The job counts each of their offsets once, and goes on after them in Kafka.
func Source[T any](options files.Options, paths ...string) connector.Source[T] {
	return source[T]{files.SourceWith[T](options, paths...), options.Arrival == "" || options.Arrival == Arrival}
}

type source[T any] struct {
	connector.Source[T]
	setsArrival bool
}

func (s source[T]) Open(ctx context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	inner, err := s.Source.Open(ctx, saved)
	if err != nil {
		return nil, err
	}
	return &reader[T]{Reader: inner, setsArrival: s.setsArrival}, nil
}

type reader[T any] struct {
	connector.Reader[T]
	setsArrival bool
	open        []*places
}

func (r *reader[T]) Discover(ctx context.Context) ([]connector.Split[T], error) {
	splits, err := r.Reader.Discover(ctx)
	for i, split := range splits {
		if columnar.Named(split.Name) {
			p := &places{path: split.Name}
			r.open, splits[i].Next = append(r.open, p), r.withOrigins(split.Next, p)
		}
	}
	return splits, err
}

func (r *reader[T]) withOrigins(next func(context.Context, *connector.Chunk[T]) error, p *places) func(context.Context, *connector.Chunk[T]) error {
	return func(ctx context.Context, chunk *connector.Chunk[T]) error {
		spare := chunk.Origins[:0]
		chunk.Origins = nil
		if err := next(ctx, chunk); err != nil || p.none {
			p.close()
			return err
		}
		for i := range chunk.Records {
			record := &chunk.Records[i]
			at, err := p.next(ctx, record.Offset)
			if err != nil || p.none {
				return err
			}
			spare = append(spare, connector.Origin{Split: p.split(at), Position: connector.Position{Offset: at.Offset, Mark: at.TopicID.Value}})
			if chunk.Origins = spare; r.setsArrival && at.Arrival.Valid {
				record.Arrival = max(at.Arrival.Value.UnixMilli(), 1)
			}
		}
		return nil
	}
}

func (r *reader[T]) Close() error {
	for _, p := range r.open {
		p.close()
	}
	return r.Reader.Close()
}

// A storedPlace is a [place] of which another tool may have kept only what is needed.
type storedPlace struct {
	Topic     string                      `json:"_topic"`
	Partition int32                       `json:"_partition"`
	Offset    int64                       `json:"_offset"`
	Arrival   schemas.Optional[time.Time] `json:"_arrival,omitempty"`
	TopicID   schemas.Optional[string]    `json:"_topic_id,omitempty"`
}

// places reads the archive's own columns of one file, beside its events.
type places struct {
	path string
	none bool // it is no archive

	file    *columnar.File
	decoder *schemas.ArrowDecoder[storedPlace]
	batch   []storedPlace
	read    int // of the batch
	names   map[partition]string
}

type partition struct {
	topic string
	index int32
}

func (p *places) split(at *storedPlace) string {
	key := partition{at.Topic, at.Partition}
	name, known := p.names[key]
	if !known {
		name = at.Topic + "/" + strconv.Itoa(int(at.Partition))
		p.names[key] = name
	}
	return name
}

// next takes the number of the row, from 1.
func (p *places) next(ctx context.Context, row int64) (*storedPlace, error) {
	if p.read == len(p.batch) {
		if err := p.fill(ctx, row); err != nil || p.none {
			return nil, err
		}
	}
	p.read++
	return &p.batch[p.read-1], nil
}

func (p *places) fill(ctx context.Context, row int64) error {
	if p.file == nil {
		if err := p.open(ctx, row); err != nil || p.none {
			return err
		}
	}
	batch, err := p.file.Next()
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed while it was read", p.path)
	} else if err != nil {
		return err
	}
	first, rows := p.batch == nil, int(batch.NumRows())
	p.batch, p.read = slices.Grow(p.batch[:0], rows)[:rows], 0
	faults, err := schemas.DecodeArrow(p.decoder, batch, p.batch, func(at *storedPlace) *storedPlace { return at })
	if err != nil {
		return p.refuse(err)
	}
	for i, fault := range faults {
		if fault == nil && min(p.batch[i].Offset, int64(p.batch[i].Partition)) < 0 {
			fault = errors.New("its partition or offset is negative")
		}
		if fault != nil {
			return p.refuse(fmt.Errorf("row %d: %w", row+int64(i), fault))
		}
	}
	// A stream begins every file at once, and then leaves most of them waiting.
	if p.file.Rest(); first {
		p.file.Close()
		p.file = nil
	}
	return nil
}

func (p *places) open(ctx context.Context, row int64) (err error) {
	if p.file, err = columnar.Open(ctx, p.path); err != nil {
		return err
	}
	// The names must be exact: an event may have a field called offset.
	var fields []arrow.Field
	var columns []int
	for i, field := range p.file.Schema().Fields() {
		if slices.Contains([]string{"_topic", "_partition", "_offset", Arrival, "_topic_id"}, field.Name) {
			fields, columns = append(fields, field), append(columns, i)
		}
	}
	if schema := p.file.Schema(); !schema.HasField("_offset") || !schema.HasField("_partition") {
		p.close()
		p.none = true
		return nil
	}
	if p.decoder, err = schemas.NewArrowDecoder[storedPlace](arrow.NewSchema(fields, nil), schemas.ReadOptions{}); err != nil {
		return p.refuse(err)
	}
	selection := columnar.Selection{From: row - 1, BatchRows: 512, Dictionaries: true}
	for _, i := range p.decoder.Columns() {
		selection.Columns = append(selection.Columns, columns[i])
	}
	p.file.Select(selection)
	p.names = map[partition]string{}
	return nil
}

func (p *places) refuse(cause error) error {
	return connector.Permanent(fmt.Errorf("%s has the _partition and _offset of an archive, and cannot be read as one "+
		"(without _offset it would be plain history): %w", p.path, cause))
}

func (p *places) close() {
	if p.file != nil {
		p.file.Close()
	}
	p.file, p.decoder, p.batch, p.read = nil, nil, nil, 0
}
