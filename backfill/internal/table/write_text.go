package table

import (
	"bytes"
	"io"
	"regexp"

	"github.com/apache/arrow-go/v18/arrow"
)

// A textFile has a line for each row.
type textFile struct {
	to     io.Writer
	labels []string // what comes before each column's value
	end    string
	values func(arrow.Array) appender
}

func startJSONLines(to io.Writer, schema *arrow.Schema) (format, error) {
	return &textFile{to, jsonLabels(schema.Fields()), "}\n", jsonValues}, nil
}

func startSeparated(separator byte) func(io.Writer, *arrow.Schema) (format, error) {
	return func(to io.Writer, schema *arrow.Schema) (format, error) {
		t := &textFile{to: to, end: "\n", values: cells}
		var header []byte
		before := ""
		for _, field := range schema.Fields() {
			header = append(header, before...)
			header = guardCell(append(header, field.Name...), len(header))
			t.labels, before = append(t.labels, before), string(rune(separator))
		}
		_, err := to.Write(append(header, t.end...))
		return t, err
	}
}

func (t *textFile) encode(batch arrow.RecordBatch) (func() error, error) {
	values := make([]appender, batch.NumCols())
	for i, column := range batch.Columns() {
		values[i] = t.values(column)
	}
	buffer := buffers.Get().(*bytes.Buffer)
	buffer.Reset()
	var line []byte
	for row := range int(batch.NumRows()) {
		line = line[:0]
		for i, value := range values {
			line = value(append(line, t.labels[i]...), row)
		}
		line = append(line, t.end...)
		buffer.Write(line)
	}
	return func() error {
		defer buffers.Put(buffer)
		_, err := buffer.WriteTo(t.to)
		return err
	}, nil
}

func (*textFile) finish() error { return nil }

// cells writes a column's values for CSV and TSV, where null is an empty cell.
func cells(column arrow.Array) appender {
	value, form := plainValues(column)
	return func(dst []byte, row int) []byte {
		switch {
		case isNull(column, row):
			return dst
		case form == literalForm || form == floatForm:
			return value(dst, row)
		}
		return guardCell(value(dst, row), len(dst))
	}
}

// harmless matches what begins like a formula and is only a number or a dash.
var harmless = regexp.MustCompile(`^(-|[+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?)$`)

// guardCell makes line[start:] one cell of text. An apostrophe keeps a spreadsheet from
// running it, and quotes keep it whole under whichever separator its reader assumes.
// Empty text is quoted too, which tells it from null.
func guardCell(line []byte, start int) []byte {
	cell := line[start:]
	lead := bytes.TrimLeft(cell, " \t\r\n")
	formula := len(lead) > 0 && (lead[0] == '=' || lead[0] == '+' || lead[0] == '-' || lead[0] == '@') && !harmless.Match(lead)
	if !formula && len(cell) > 0 && !bytes.ContainsAny(cell, "\",;\t\r\n") {
		return line
	}
	end := len(line)
	line = append(line, '"')
	if formula {
		line = append(line, '\'')
	}
	for _, b := range cell {
		if line = append(line, b); b == '"' {
			line = append(line, b)
		}
	}
	return append(append(line[:start], line[end:]...), '"')
}
