package files

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

var (
	errUnclosed = errors.New(`a quoted cell is not closed properly: end it with ", and write a " inside it as ""`)
	// errOpenAtEnd is a record that its writer may yet complete.
	errOpenAtEnd = errors.New("a quoted cell is not closed")
)

// A table is the form of a CSV or TSV file, whatever its rows are read into.
type table struct {
	rows
	header    []string
	firstLine int64 // the one after the header
}

// row returns the cells and size of the row that begins with line, which has the given number,
// or errNoRecord. After a quote that is never closed, isRecord tells rows from the rest of a cell.
func (tb *table) row(t *text, line []byte, number int64, isRecord func(cells []string) bool) (cells []string, size int, err error) {
	if number < tb.firstLine {
		return nil, len(line), errNoRecord
	}
	cells, size, err = tb.read(t, line)
	switch {
	case err == errOpenAtEnd:
		for _, cells := range tb.all(t.peek(size)[len(line):]) {
			if isRecord(cells) {
				return nil, len(line), errUnclosed
			}
		}
	case err != nil:
	case blank(cells), len(cells) > 1 && cells[0] == tb.header[0] && slices.Equal(cells, tb.header): // joined files repeat the header
		err = errNoRecord
	}
	return cells, size, err
}

// tableRecords reads a table's rows into T.
type tableRecords[T any] struct {
	*table
	decoder *schemas.RowDecoder[T]
	arrival bool
}

func newTableRecords[T any](sample []byte, columns []string, options schemas.ReadOptions) (format[T], error) {
	tb, err := findTable(sample, columns, func(header []string) error {
		_, err := schemas.NewRowDecoder[T](header, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	decoder, err := schemas.NewRowDecoder[T](tb.header, options)
	if err != nil {
		return nil, err
	}
	for _, cells := range tb.all(sample) {
		decoder.Observe(cells)
	}
	return &tableRecords[T]{tb, decoder, options.ExtraTimes != nil}, nil
}

func (tb *tableRecords[T]) Decode(t *text, line []byte, into *connector.Record[T]) (int, error) {
	cells, size, err := tb.row(t, line, into.Offset, tb.isRecord)
	if err == nil {
		err = tb.decoder.Decode(cells, &into.Value)
	}
	if err == nil && tb.arrival {
		into.Arrival = arrivalMillis(tb.decoder.ExtraTime(0))
	}
	return size, err
}

func (tb *tableRecords[T]) DecodeRun(data []byte, line int64, records []connector.Record[T]) (count, size int) {
	if line < tb.firstLine || tb.padded {
		return 0, 0
	}
	for ; count < len(records); count++ {
		record := &records[count]
		length := tb.decoder.DecodeLine(data[size:], tb.separator, &record.Value)
		if length == 0 {
			break
		}
		size += length
		if record.Offset, record.Arrival, record.Bad = line+int64(count), 0, nil; tb.arrival {
			record.Arrival = arrivalMillis(tb.decoder.ExtraTime(0))
		}
	}
	return count, size
}

func (tb *tableRecords[T]) isRecord(cells []string) bool {
	return tb.decoder.Decode(cells, new(T)) == nil
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// rows cuts text into cells. Rows with quotes go to encoding/csv. The others need no
// parser, and cutting them in place saves it an allocation for each.
type rows struct {
	separator byte
	padded    bool // whether a space follows each separator
	cells     []string

	parser *csv.Reader
	buffer *bufio.Reader
	feed   feed
}

// all yields each readable row of data that is not blank, with the number of the line after it.
func (r *rows) all(data []byte) func(yield func(int64, []string) bool) {
	return func(yield func(int64, []string) bool) {
		t := &text{buffer: data, err: io.EOF}
		defer func() { r.feed = feed{} }()
		for number := int64(1); t.cursor < len(data); {
			line, _ := t.line(0)
			cells, size, err := r.read(t, line)
			if err != nil {
				size = len(line)
			}
			number += 1 + int64(bytes.Count(t.peek(size-1), newline))
			t.cursor += size
			if err == nil && !blank(cells) && !yield(number, cells) {
				return
			}
		}
	}
}

// read returns the cells of the row that begins with line, which last until the next
// call, and its size. A broken quote costs one line, so that it cannot swallow others.
func (r *rows) read(t *text, line []byte) (cells []string, size int, err error) {
	if bytes.IndexByte(line, '"') < 0 {
		return r.cut(trimLine(line)), len(line), nil
	}
	cells, err = r.parse(t, false)
	if errors.Is(err, csv.ErrBareQuote) && r.feed.taken == len(line) { // as in: 12" ruler
		cells, err = r.parse(t, true)
		if r.feed.taken > len(line) || r.feed.stopped == io.EOF && bytes.HasSuffix(t.peek(len(line)), newline) {
			return nil, len(line), errUnclosed
		}
	}
	switch {
	case err == nil:
		return cells, r.feed.taken, nil
	case r.feed.stopped == errTooLong:
		return nil, len(line), fmt.Errorf("%w, or else %w", errUnclosed, errTooLong)
	case r.feed.stopped == io.EOF:
		return nil, r.feed.taken, errOpenAtEnd
	}
	return nil, len(line), errUnclosed
}

func (r *rows) cut(line []byte) []string {
	rest := unsafe.String(unsafe.SliceData(line), len(line)) // the decoder copies what it keeps
	cells := r.cells[:0]
	for {
		i := strings.IndexByte(rest, r.separator)
		if i < 0 {
			r.cells = append(cells, rest)
			return r.cells
		}
		if cells, rest = append(cells, rest[:i]), rest[i+1:]; r.padded {
			rest = strings.TrimLeft(rest, " ")
		}
	}
}

func (r *rows) parse(t *text, lazyQuotes bool) ([]string, error) {
	if r.parser == nil {
		r.buffer = bufio.NewReader(&r.feed)
		r.parser = csv.NewReader(r.buffer)
		r.parser.Comma, r.parser.FieldsPerRecord, r.parser.ReuseRecord = rune(r.separator), -1, true
		r.parser.TrimLeadingSpace = r.padded && r.separator != '\t'
	}
	r.feed = feed{text: t}
	if bytes.HasPrefix(t.peek(len(byteOrderMark)), byteOrderMark) {
		r.feed.taken = len(byteOrderMark)
	}
	r.buffer.Reset(&r.feed)
	r.parser.LazyQuotes = lazyQuotes
	return r.parser.Read()
}

// A feed hands the parser one line at a time without moving the cursor, so that a
// row's size is known and the parser can be turned back.
type feed struct {
	text    *text
	line    []byte // what remains of the present one
	taken   int
	stopped error // why there was no more
}

func (f *feed) Read(p []byte) (int, error) {
	if len(f.line) == 0 {
		line, err := f.text.line(f.taken)
		if len(line) == 0 || err == errTooLong {
			f.stopped = err
			return 0, err
		}
		f.line = line
	}
	n := copy(p, f.line)
	f.line, f.taken = f.line[n:], f.taken+n
	return n, nil
}
