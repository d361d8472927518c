package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/featurepipe/featurepipe/schemas"
)

// A File is an input that is read with all its columns, rather than into a record type.
type File struct {
	Path string
	// Options say how its columns are named and read. Constants holds its Hive partitions.
	Options schemas.ReadOptions

	in      input
	columns []string
}

// List returns the files that a [Source] would read for paths, in order.
func List(ctx context.Context, paths []string, options Options) ([]File, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	inputs, err := findInputs(ctx, paths)
	list := make([]File, len(inputs))
	for i, in := range inputs {
		list[i] = File{Path: in.path, Options: options.decoding(in.path), in: in, columns: options.Columns}
	}
	return list, err
}

// Partitions returns the Hive partitions that are not among a header's columns. A null one is empty.
func (f File) Partitions(header []string) (names, values []string) {
	for _, name := range slices.Sorted(maps.Keys(f.Options.Constants)) {
		if !slices.ContainsFunc(header, func(own string) bool { return schemas.SameName(own, name) }) {
			names, values = append(names, name), append(values, f.Options.Constants[name].Value)
		}
	}
	return names, values
}

// Rows are the records of a text file as cells, with its partitions as last columns.
type Rows struct {
	// Header names the cells. In JSON Lines it grows as new members appear.
	Header []string
	// Separator is zero in JSON Lines, where a cell is a member's JSON, or empty if it is absent.
	Separator byte
	// Marks are those of the numbers in the first lines.
	Marks schemas.DecimalMarks
	// Line is where the last row or error began.
	Line int64

	text     *text
	nextLine int64
	read     func(line []byte) (cells []string, size int, err error)
}

// Rows opens a text file. The header of CSV and TSV is the first row that fits.
// A blank file has neither header nor rows.
func (f File) Rows(fits func(header []string) error) (*Rows, error) {
	t, err := openText(f.in, 256<<10)
	if err != nil {
		return nil, err
	}
	r := &Rows{text: t, nextLine: 1}
	if err := r.start(f, fits); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Rows) start(f File, fits func([]string) error) error {
	sample, err := r.text.sample()
	if err != nil {
		return err
	}
	if blank, err := checkSample(sample); err != nil {
		return err
	} else if f.in.table && !blank {
		return r.startTable(f, sample, fits)
	}
	return r.startObjects(f, sample)
}

func (r *Rows) startTable(f File, sample []byte, fits func([]string) error) error {
	tb, err := findTable(sample, f.columns, func(header []string) error {
		names, _ := f.Partitions(header)
		return fits(slices.Concat(header, names))
	})
	if err != nil {
		return err
	}
	for _, cells := range tb.all(sample) {
		for _, cell := range cells {
			r.Marks.Observe(cell)
		}
	}
	width := len(tb.header)
	for width > 0 && tb.header[width-1] == "" {
		width--
	}
	names, values := f.Partitions(tb.header)
	r.Header, r.Separator = slices.Concat(tb.header[:width], names), tb.separator
	isRecord := func(cells []string) bool { return len(cells) >= width && blank(cells[width:]) }
	var row []string
	r.read = func(line []byte) ([]string, int, error) {
		cells, size, err := tb.row(r.text, line, r.Line, isRecord)
		switch {
		case err != nil:
			return nil, size, err
		case !isRecord(cells):
			return nil, size, fmt.Errorf("the row has %d cells and the header has %d: complete a row that is cut off, "+
				"and put quotes around text that holds the separator", len(cells), width)
		case values == nil:
			return cells[:width], size, nil
		}
		row = append(append(row[:0], cells[:width]...), values...)
		return row, size, nil
	}
	return nil
}

// Next returns a cell for each name in the header, or io.EOF. The cells last until the next call.
func (r *Rows) Next() ([]string, error) {
	for t := r.text; ; {
		r.Line = r.nextLine
		line, err := t.line(0)
		if err != nil && (err != io.EOF || len(line) == 0) {
			return nil, err
		}
		cells, size, err := r.read(line)
		if err != nil && !errors.Is(err, errNoRecord) {
			return nil, errors.Join(t.failure(), err)
		}
		if r.nextLine++; size > len(line) {
			r.nextLine += int64(bytes.Count(t.peek(size-1), newline))
		}
		if t.cursor += size; err == nil {
			return cells, nil
		}
	}
}

// Close closes the file.
func (r *Rows) Close() { r.text.close() }
