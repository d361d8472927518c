package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/schemas"
)

// A typedPart is a file of Parquet or Arrow.
type typedPart struct {
	*layout
	source     *columnar.File
	partitions []string    // the cells of the columns after the file's own
	readers    []keyReader // for each need that the file itself serves
	row        int
}

func openTyped(ctx context.Context, l *layout) (part, error) {
	source, err := columnar.Open(ctx, l.file.Path)
	if err != nil {
		return nil, err
	}
	source.Select(columnar.Selection{BatchRows: chunkRows})
	p := &typedPart{layout: l, source: source}
	if err := p.describe(source.Schema().Fields()); err != nil {
		source.Close()
		return nil, fmt.Errorf("%s: %w", l.file.Path, err)
	}
	return p, nil
}

func (p *typedPart) describe(fields []arrow.Field) error {
	var header []string
	for _, field := range fields {
		header = append(header, field.Name)
	}
	names, values := p.file.Partitions(header)
	header, p.partitions, p.typed = append(header, names...), values, len(fields)
	if err := p.fits(header); err != nil {
		return err
	} else if err := p.extend(header); err != nil {
		return err
	}
	p.readers = make([]keyReader, len(p.need))
	for i, at := range p.keys {
		if at < p.typed {
			var err error
			if p.readers[i], err = p.newKeyReader(p.need[i].Type, fields[at].Type); err != nil {
				return fmt.Errorf("column %q: %w", header[at], err)
			}
		}
	}
	for i, field := range fields {
		if p.columns[i].typ == nil {
			p.columns[i].metadata = field.Metadata
		}
		if err := p.columns[i].admit(field.Type, p.file.Path); err != nil {
			return err
		}
	}
	return nil
}

func (p *typedPart) close() { p.source.Close() }

func (p *typedPart) next() (*Keys, chunk, error) {
	batch, err := p.source.Next()
	if err != nil {
		return nil, chunk{}, err
	}
	keys := newKeys(p.need, int(batch.NumRows()))
	keys.Rows = int(batch.NumRows())
	arrays := slices.Clone(batch.Columns())
	for at := p.typed; at < len(p.columns); at++ {
		values, err := p.partition(at, keys)
		if err != nil {
			return nil, chunk{}, fmt.Errorf("%s: in its path, column %q: %w", p.file.Path, p.columns[at].name, err)
		}
		arrays = append(arrays, values)
	}
	for i, at := range p.keys {
		if at >= p.typed {
			continue
		}
		if row, err := p.readers[i](&keys.Columns[i], arrays[at]); err != nil {
			return nil, chunk{}, fmt.Errorf("%s: row %d: column %q: %w", p.file.Path, p.row+row+1, batch.ColumnName(at), err)
		}
	}
	p.row += keys.Rows
	return keys, newChunk(p.layout, arrays, keys.Rows), nil
}

// partition repeats a partition's value as if it were a cell of each row.
func (p *typedPart) partition(at int, keys *Keys) (arrow.Array, error) {
	cell, cells := p.partitions[at-p.typed], p.newCellBuilder(at)
	for range keys.Rows {
		cells.begin(cell)
		for i := range p.keys {
			if p.keys[i] != at {
				continue
			} else if err := cells.readKey(&keys.Columns[i], p.need[i].Type, cell, schemas.DecimalMarks{}); err != nil {
				return nil, err
			}
		}
		if err := cells.end(); err != nil {
			return nil, err
		}
	}
	return cells.finish(), nil
}

// A keyReader adds a column's values to key, or returns the row at which it cannot.
type keyReader func(key *KeyColumn, values arrow.Array) (row int, err error)

func (p *typedPart) newKeyReader(need string, typ arrow.DataType) (keyReader, error) {
	switch need {
	case intKey:
		return readKeys(p, need, typ, (*KeyColumn).addInt)
	case uintKey:
		return readKeys(p, need, typ, func(key *KeyColumn, n uint64) { key.addInt(int64(n)) })
	case stringKey:
		return readKeys(p, need, typ, (*KeyColumn).addString)
	}
	return readKeys(p, need, typ, func(key *KeyColumn, t time.Time) { key.addInt(t.UnixMilli()) })
}

// readKeys decodes a column as if it were the only field of an event.
func readKeys[K any](p *typedPart, need string, typ arrow.DataType, add func(*KeyColumn, K)) (keyReader, error) {
	type record struct{ Key schemas.Optional[K] }
	schema := arrow.NewSchema([]arrow.Field{{Name: "key", Type: typ, Nullable: true}}, nil)
	decoder, err := schemas.NewArrowDecoder[record](schema, schemas.ReadOptions{TimeZone: p.file.Options.TimeZone, TimeFormat: p.file.Options.TimeFormat})
	if err != nil {
		return nil, fmt.Errorf("its type %s cannot be read as %s: convert it, or say which column is meant with --rename", typ, need)
	}
	records := make([]record, 2048) // few enough to stay in the cache
	return func(key *KeyColumn, values arrow.Array) (int, error) {
		whole := array.NewRecordBatch(schema, []arrow.Array{values}, int64(values.Len()))
		for start := 0; start < values.Len(); start += len(records) {
			rows := whole.NewSlice(int64(start), int64(min(start+len(records), values.Len())))
			faults, err := schemas.DecodeArrow(decoder, rows, records[:rows.NumRows()], func(r *record) *record { return r })
			if rows.Release(); err != nil {
				return start, err
			}
			for row, fault := range faults {
				switch value := records[row].Key; {
				case fault != nil:
					err = badKey(errors.New(strings.TrimPrefix(fault.Error(), `field "key": `)), need)
				case value.Valid:
					add(key, value.Value)
				default:
					err = key.addNull(need)
				}
				if err != nil {
					return start + row, err
				}
			}
		}
		whole.Release()
		return 0, nil
	}, nil
}
