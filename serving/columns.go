package serving

import (
	"slices"
	"unicode/utf8"
)

// Stores deal in rows, and the wire in packed columns. These helpers turn one
// into the other, for keys and features alike.

// A cursor is one column of a table that is laid out row after row.
type cursor struct {
	cells         []any
	column, width int
	nulls         []bool // empty, or one for each row
}

// scatter fills a column, and leaves its null rows nil.
func scatter[T any](to cursor, values []T) {
	for row, value := range values {
		if len(to.nulls) == 0 || !to.nulls[row] {
			to.cells[row*to.width+to.column] = value
		}
	}
}

// rowOf cuts one row out of a table, so that appending to it cannot touch the next.
func rowOf[T any](cells []T, row, width int) []T {
	return slices.Clip(cells[row*width : (row+1)*width])
}

// nullsOf marks the rows whose value is nil, or returns nil if there are none.
func nullsOf(rows int, value func(row int) any) (nulls []bool) {
	for row := range rows {
		if value(row) == nil {
			if nulls == nil {
				nulls = make([]bool, rows)
			}
			nulls[row] = true
		}
	}
	return nulls
}

// encodeStrings uses bytes for text that protobuf would refuse as a string.
func encodeStrings(texts []string) ([]string, [][]byte) {
	if !slices.ContainsFunc(texts, func(s string) bool { return !utf8.ValidString(s) }) {
		return texts, nil
	}
	raw := make([][]byte, len(texts))
	for i, text := range texts {
		raw[i] = []byte(text)
	}
	return nil, raw
}

func decodeStrings(texts []string, raw [][]byte) []string {
	for _, text := range raw {
		texts = append(texts, string(text))
	}
	return texts
}
