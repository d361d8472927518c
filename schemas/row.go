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
	*recordPlan
	columns   []recordColumn
	constants []recordConstant
	width     int // of the header, without empty names at its end
	marks     DecimalMarks
}

// NewRowDecoder returns a decoder for the rows under header. It refuses a header
// that lacks a required field's column, has a field's column twice, or fits no field.
func NewRowDecoder[T any](header []string, options ReadOptions) (*RowDecoder[T], error) {
	plan, err := newRecordPlan(reflect.TypeFor[T](), options)
	if err != nil {
		return nil, err
	}
	d := &RowDecoder[T]{recordPlan: plan, width: rowWidth(header)}
	if d.columns, d.constants, err = plan.bind(header); err != nil {
		return nil, err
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
			d.marks.Observe(cells[c.index])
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
	for i := range d.constants {
		if err := d.storeConstant(&d.constants[i], unsafe.Pointer(into)); err != nil {
			return err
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
	err := d.parser.parseCell(f, value, cell)
	if f.isNumber() && (err != nil || d.marks.comma) {
		plain, err := d.marks.plain(cell)
		if err != nil {
			return err
		}
		return d.parser.parse(f, value, plain)
	}
	return err
}

// parseCell is parse for a field of any type.
func (p *textParser) parseCell(f *recordField, value unsafe.Pointer, cell string) error {
	if f.kind == recordOther {
		return unmarshalRowCell(cell, f.at(value))
	}
	return p.parse(f, value, cell)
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
