package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A chunk of the spine ends at so many rows, or at about so many bytes.
const chunkRows, chunkBytes = 64 << 10, 8 << 20

// A Spine is read twice: [Spine.Next] gives its keys and times and keeps its rows, and
// then [Spine.Rows] gives those. It is not safe for concurrent use.
type Spine struct {
	ctx     context.Context
	need    []Need
	files   []files.File // still to open
	part    part
	path    string // of part
	columns columns
	spool   spool
	err     error // what ended the first pass

	schema *arrow.Schema
	rest   arrow.RecordBatch // what Rows has left of a chunk
}

// A part is an open file of the spine.
type part interface {
	// next returns at least one row, or io.EOF. Its errors name the file.
	next() (*Keys, chunk, error)
	close()
}

// OpenSpine opens the files that paths name, as events are. Rows that do not fit in
// memory go to a file in tempDir.
func OpenSpine(ctx context.Context, paths []string, options files.Options, need []Need, tempDir string) (*Spine, error) {
	for _, n := range need {
		if len(n.Names) == 0 || !slices.Contains([]string{intKey, uintKey, stringKey, timeKey}, n.Type) {
			return nil, fmt.Errorf("a spine cannot have a key %q of type %q", n.Names, n.Type)
		}
	}
	options.Arrival = "" // only events have one
	list, err := files.List(ctx, paths, options)
	if err != nil {
		return nil, err
	}
	s := &Spine{ctx: ctx, need: need, files: list, spool: spool{dir: tempDir, room: spoolMemory}}
	if err := s.open(); err != nil {
		return nil, err
	}
	return s, nil
}

// open starts the next file, or returns io.EOF.
func (s *Spine) open() (err error) {
	if len(s.files) == 0 {
		return io.EOF
	}
	file := s.files[0]
	s.files, s.path = s.files[1:], file.Path
	l, err := newLayout(file, s.need, &s.columns)
	if err != nil {
		return err
	}
	if columnar.Named(file.Path) {
		s.part, err = openTyped(s.ctx, l)
	} else {
		s.part, err = openText(l)
	}
	return err
}

// Next returns the keys of the next rows, at least one, or io.EOF. The caller may keep them.
func (s *Spine) Next() (*Keys, error) {
	for s.err == nil {
		if s.err = s.ctx.Err(); s.err != nil {
			break
		}
		keys, rows, err := s.part.next()
		switch s.err = err; err {
		case nil:
			if s.err = s.spool.add(rows); s.err == nil {
				return keys, nil
			}
		case io.EOF:
			s.closePart()
			if s.err = s.open(); s.err == io.EOF {
				s.err = s.settle()
			}
		}
	}
	return nil, s.err
}

// settle ends the first pass, and returns io.EOF if it went well.
func (s *Spine) settle() error {
	if len(s.columns) == 0 {
		return fmt.Errorf("%s: the spine is empty, without even a header: supply its keys and times", s.path)
	}
	fields := make([]arrow.Field, len(s.columns))
	for i, c := range s.columns {
		typ, err := c.settle(s.columns.decimalComma())
		if err != nil {
			return err
		}
		fields[i] = arrow.Field{Name: c.name, Type: typ, Nullable: true, Metadata: c.metadata}
	}
	s.schema = arrow.NewSchema(fields, nil)
	return io.EOF
}

// Schema describes the rows. It is nil until [Spine.Next] has returned io.EOF.
func (s *Spine) Schema() *arrow.Schema { return s.schema }

// Rows returns the next n rows, or those that are left, or io.EOF if there are none.
// The batch is the caller's to release.
func (s *Spine) Rows(n int) (arrow.RecordBatch, error) {
	if s.schema == nil {
		return nil, errors.New("the spine's rows were asked for before all its keys")
	}
	pieces := make([][]arrow.Array, len(s.columns))
	var rows int64
	for rows < int64(n) {
		if s.rest == nil || s.rest.NumRows() == 0 {
			if err := s.load(); err == io.EOF && rows > 0 {
				break
			} else if err != nil {
				return nil, err
			}
		}
		size := min(int64(n)-rows, s.rest.NumRows())
		for i, column := range s.rest.Columns() {
			pieces[i] = append(pieces[i], array.NewSlice(column, 0, size))
		}
		rows, s.rest = rows+size, s.rest.NewSlice(size, s.rest.NumRows())
	}
	joined := make([]arrow.Array, len(pieces))
	for i, field := range s.schema.Fields() {
		var err error
		if joined[i], err = join(pieces[i], field.Type); err != nil {
			return nil, fmt.Errorf("the spine's column %q: %w", field.Name, err)
		}
	}
	return array.NewRecordBatch(s.schema, joined, rows), nil
}

func join(pieces []arrow.Array, typ arrow.DataType) (arrow.Array, error) {
	switch len(pieces) {
	case 0:
		return array.MakeArrayOfNull(memory.DefaultAllocator, typ, 0), nil
	case 1:
		return pieces[0], nil
	}
	return array.Concatenate(pieces, memory.DefaultAllocator)
}

// load gives the next chunk the spine's columns and types.
func (s *Spine) load() error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	c, err := s.spool.take()
	if err != nil {
		return err
	}
	arrays := make([]arrow.Array, len(s.columns))
	for i, values := range c.rows.Columns() {
		column := c.layout.columns[i]
		if i < c.layout.typed {
			arrays[column.index], err = convert(values, column.typ)
		} else {
			arrays[column.index], err = c.layout.convertCells(values, column.typ)
		}
		if err != nil {
			return fmt.Errorf("%s: column %q cannot become %s, as it is in the spine's other files (%w): give it one type",
				c.layout.file.Path, column.name, column.typ, err)
		}
	}
	for i, column := range s.columns {
		if arrays[i] == nil {
			arrays[i] = array.MakeArrayOfNull(memory.DefaultAllocator, column.typ, int(c.rows.NumRows()))
		}
	}
	s.rest = array.NewRecordBatch(s.schema, arrays, c.rows.NumRows())
	return nil
}

// Close closes the files and removes the temporary one.
func (s *Spine) Close() {
	s.closePart()
	s.spool.close()
	s.err, s.rest = errors.New("the spine is closed"), nil
}

func (s *Spine) closePart() {
	if s.part != nil {
		s.part.close()
		s.part = nil
	}
}
