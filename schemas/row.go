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
type RowDecoder[T any] struct{ rowDecoder }

type rowDecoder struct {
	*recordPlan
	columns   []recordColumn
	constants []recordConstant
	width     int // of the header, without empty names at its end
	marks     DecimalMarks

	// DecodeLine's own:
	steps     []lineStep
	headerEnd string
	mark      byte // that surely begins decimals, or one that cannot follow a number
	short     shortStrings
	unquoted  []byte
}

// NewRowDecoder returns a decoder for the rows under header. It refuses a header
// that lacks a required field's column, has a field's column twice, or fits no field.
func NewRowDecoder[T any](header []string, options ReadOptions) (*RowDecoder[T], error) {
	plan, err := newRecordPlan(reflect.TypeFor[T](), options)
	if err != nil {
		return nil, err
	}
	d := &RowDecoder[T]{rowDecoder{recordPlan: plan, width: rowWidth(header), mark: '.'}}
	if d.columns, d.constants, err = plan.bind(header[:d.width]); err != nil {
		return nil, err
	}
	d.planLine(header)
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
	if d.marks.comma && d.marks.point {
		d.mark = '0'
	} else if d.marks.comma {
		d.mark = ','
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
		c := &d.columns[i]
		if err := d.decodeCell(&c.recordField, cells[c.index], unsafe.Pointer(into)); err != nil {
			return fmt.Errorf("column %d: %w", c.index+1, err)
		}
	}
	return d.storeConstants(unsafe.Pointer(into))
}

func (d *rowDecoder) checkWidth(cells []string) error {
	if len(cells) < d.width {
		return fmt.Errorf("the row has %d cells and the header has %d: supply column %d and any after it, even if empty", len(cells), d.width, len(cells)+1)
	}
	if width := rowWidth(cells); width > d.width {
		return fmt.Errorf("the row has %d cells and the header has %d: put quotes around text that holds the separator", width, d.width)
	}
	return nil
}

func (d *rowDecoder) decodeCell(f *recordField, cell string, record unsafe.Pointer) error {
	if f.kind != recordString {
		cell = strings.TrimSpace(cell)
	}
	if cell == "" {
		if f.required && f.kind != recordString {
			return f.absent("empty")
		}
		return nil
	}
	value := f.place(record)
	err := d.parser.parseCell(f, value, cell)
	if f.isNumber() && (err != nil || d.marks.comma) {
		var plain string
		if plain, err = d.marks.plain(cell); err == nil {
			err = d.parser.parse(f, value, plain)
		}
	}
	if err != nil {
		return f.refuse(cell, err)
	}
	return nil
}

func (d *rowDecoder) storeConstants(record unsafe.Pointer) error {
	for i := range d.constants {
		if err := d.storeConstant(&d.constants[i], record); err != nil {
			return err
		}
	}
	return nil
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
