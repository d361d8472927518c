package files

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
)

const (
	separators = ",;\t|"
	// maxTitle is how many lines that are not blank may come before the header.
	maxTitle = 20
)

var (
	errUnclosed = errors.New(`a quoted cell is not closed properly: end it with ", and write a " inside it as ""`)
	// errOpenAtEnd is a record that its writer may yet complete.
	errOpenAtEnd = errors.New("a quoted cell is not closed")
)

// A table is a CSV or TSV file.
type table[T any] struct {
	rows
	decoder   *schemas.RowDecoder[T]
	header    []string
	firstLine int64 // the one after the header
}

// newTable finds the header: the first row that fits T, under any separator.
func newTable[T any](sample []byte) (format[T], error) {
	var best *table[T]
	refused := errors.New("it has no header: the first row must name the columns")
	widest := 0
	for _, separator := range []byte(separators) {
		found, width, err := findHeader(sample, separator, best)
		switch {
		case found != nil && (best == nil || cmp.Or(cmp.Compare(best.firstLine, found.firstLine), width-len(best.header)) > 0):
			best = found
		case err != nil && width > widest:
			refused, widest = err, width
		}
	}
	if best == nil {
		return nil, refused
	}
	for _, cells := range best.all(sample) {
		best.decoder.Observe(cells)
	}
	return best.decode, nil
}

// findHeader returns the table, or else why the widest of the first rows is no header.
// It looks no further than a rival's header.
func findHeader[T any](sample []byte, separator byte, rival *table[T]) (found *table[T], width int, refused error) {
	r := rows{separator: separator}
	tried := 0
	for nextLine, cells := range r.all(sample) {
		decoder, err := schemas.NewRowDecoder[T](cells)
		if err == nil {
			found = &table[T]{rows: rows{separator: separator}, decoder: decoder, firstLine: nextLine}
			found.padded = len(cells) > 1 && !slices.ContainsFunc(cells[1:], func(name string) bool { return !strings.HasPrefix(name, " ") })
			for _, name := range cells {
				found.header = append(found.header, strings.Clone(strings.TrimSpace(name)))
			}
			return found, len(cells), nil
		}
		if len(cells) > width {
			width, refused = len(cells), err
		}
		if tried++; tried > maxTitle || rival != nil && nextLine >= rival.firstLine {
			break
		}
	}
	return nil, width, refused
}

func (tb *table[T]) decode(t *text, line []byte, number int64, into *T) (int, error) {
	if number < tb.firstLine {
		return len(line), errNoRecord
	}
	cells, size, err := tb.read(t, line)
	switch {
	case err == errOpenAtEnd && tb.holdsRecord(t.peek(size)[len(line):]):
		return len(line), errUnclosed
	case err != nil:
		return size, err
	case blank(cells), len(cells) > 1 && cells[0] == tb.header[0] && slices.Equal(cells, tb.header): // joined files repeat the header
		return size, errNoRecord
	}
	return size, tb.decoder.Decode(cells, into)
}

// holdsRecord tells the rows after a stray quote from the rest of a cell that is cut off.
func (tb *table[T]) holdsRecord(lines []byte) bool {
	var value T
	for _, cells := range tb.all(lines) {
		if tb.decoder.Decode(cells, &value) == nil {
			return true
		}
	}
	return false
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
