package schemas

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unsafe"
)

// A RowDecoder reads the cells of a table, such as a CSV file, into the struct T, by
// the rules of docs/input.md. It is not safe for concurrent use.
type RowDecoder[T any] struct {
	columns []rowColumn
	width   int // of the header, without empty names at its end
	marks   rowMarks
	parser  textParser
}

type rowColumn struct {
	recordField
	index int
}

// NewRowDecoder returns a decoder for the rows under header. It refuses a header
// that lacks a required field's column, has a field's column twice, or fits no field.
func NewRowDecoder[T any](header []string) (*RowDecoder[T], error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("rows can only be read into a struct, and %s is not one", t)
	}
	fields, err := newRecordFields(t)
	if err != nil {
		return nil, err
	}
	d := &RowDecoder[T]{width: rowWidth(header)}
	indexes := make([][recordExactMatch + 1][]int, len(fields))
	for index, name := range header {
		if field, match := fields.find(name); match != recordNoMatch {
			indexes[field][match] = append(indexes[field][match], index)
		}
	}
	var missing, all []string
	for i, f := range fields {
		all = append(all, f.name)
		found := indexes[i][recordExactMatch]
		if found == nil {
			found = indexes[i][recordLooseMatch]
		}
		switch {
		case len(found) > 1:
			return nil, fmt.Errorf("columns %d and %d are both %q: rename or remove one", found[0]+1, found[1]+1, f.name)
		case len(found) == 1:
			d.columns = append(d.columns, rowColumn{f, found[0]})
		case f.required:
			missing = append(missing, f.name)
		}
	}
	if missing == nil && d.columns == nil {
		missing = all
	}
	if missing != nil {
		return nil, fmt.Errorf("the header lacks %s; its columns are %s: rename a column, or put its name in the field's json tag",
			listRowNames(missing), listRowNames(header))
	}
	return d, nil
}

// Observe looks in a row for a number, such as 2,55, that shows which decimal mark
// the table uses. That settles how Decode reads one like 1,234, which it otherwise refuses.
func (d *RowDecoder[T]) Observe(cells []string) {
	if d.checkWidth(cells) != nil {
		return
	}
	for _, c := range d.columns {
		if c.isNumber() {
			d.marks.observe(strings.TrimSpace(cells[c.index]))
		}
	}
}

// Decode replaces all of *into with one row, and keeps no reference to cells or
// their text. After an error, *into is not meaningful.
func (d *RowDecoder[T]) Decode(cells []string, into *T) error {
	var zero T
	*into = zero
	if err := d.checkWidth(cells); err != nil {
		return err
	}
	for i := range d.columns {
		f, cell := &d.columns[i].recordField, cells[d.columns[i].index]
		if f.kind != recordString {
			cell = strings.TrimSpace(cell)
		}
		if cell == "" {
			if f.required && f.kind != recordString {
				return f.absent("empty")
			}
			continue
		}
		if err := d.store(f, f.place(unsafe.Pointer(into)), cell); err != nil {
			return f.refuse(cell, err)
		}
	}
	return nil
}

func (d *RowDecoder[T]) checkWidth(cells []string) error {
	if len(cells) < d.width {
		return fmt.Errorf("the row has %d cells and the header has %d", len(cells), d.width)
	}
	if width := rowWidth(cells); width > d.width {
		return fmt.Errorf("the row has %d cells and the header has %d: put quotes around text that holds the separator", width, d.width)
	}
	return nil
}

func (d *RowDecoder[T]) store(f *recordField, value unsafe.Pointer, cell string) error {
	if f.kind == recordOther {
		return unmarshalRowCell(cell, f.at(value))
	}
	err := d.parser.parse(f, value, cell)
	if f.isNumber() && (err != nil || d.marks.comma) {
		plain, err := d.marks.plain(cell)
		if err != nil {
			return err
		}
		return d.parser.parse(f, value, plain)
	}
	return err
}

// unmarshalRowCell reads a cell as the type's own text form, or as JSON, or else as a JSON string.
func unmarshalRowCell(cell string, into any) error {
	if u, ok := into.(encoding.TextUnmarshaler); ok {
		return u.UnmarshalText([]byte(cell))
	}
	data := []byte(cell)
	if !json.Valid(data) {
		data, _ = json.Marshal(cell) // a string always marshals
	}
	return json.Unmarshal(data, into)
}

func (f *recordField) isNumber() bool { return f.bits != 0 }

func rowWidth(cells []string) int {
	width := len(cells)
	for width > 0 && strings.TrimSpace(cells[width-1]) == "" {
		width--
	}
	return width
}

func listRowNames(names []string) string {
	const limit = 40
	var quoted []string
	for _, name := range names[:min(len(names), limit)] {
		quoted = append(quoted, quoteText(name))
	}
	if len(names) > limit {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-limit))
	}
	return strings.Join(quoted, ", ")
}
