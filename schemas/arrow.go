package schemas

import (
	"fmt"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// arrowTile is how many records stay in the first-level cache while each column is copied into them.
const arrowTile = 128

// An ArrowDecoder reads Arrow record batches into the struct T, a column at a time, by
// the rules of docs/input.md. It is not safe for concurrent use.
type ArrowDecoder[T any] struct {
	plan      *recordPlan
	binder    arrowBinder
	needed    []int
	columns   []recordColumn // with indexes in needed
	constants []recordConstant

	// These have an entry for each row of the last batch.
	faults []error
	extra  [][]time.Time
}

// NewArrowDecoder returns a decoder for a table with the given schema. It refuses what
// [NewRowDecoder] does, and a column of a type that its field can never hold.
func NewArrowDecoder[T any](schema *arrow.Schema, options ReadOptions) (*ArrowDecoder[T], error) {
	plan, err := newRecordPlan(reflect.TypeFor[T](), options)
	if err != nil {
		return nil, err
	}
	d := &ArrowDecoder[T]{plan: plan, binder: arrowBinder{parser: &plan.parser}, extra: make([][]time.Time, len(plan.extra))}
	d.binder.formatted, d.binder.local = options.TimeFormat != "", options.TimeZone != nil && options.TimeZone != time.UTC
	if d.columns, d.constants, err = plan.bind(arrowNames(schema.Fields())); err != nil {
		return nil, err
	}
	for i, c := range d.columns {
		if !slices.Contains(d.needed, c.index) {
			d.needed = append(d.needed, c.index)
		}
		d.columns[i].index = slices.Index(d.needed, c.index)
		if err := d.check(&c.recordField, schema.Field(c.index)); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// check binds a field to an empty column, which shows whether their types fit.
func (d *ArrowDecoder[T]) check(f *recordField, column arrow.Field) (err error) {
	defer func() {
		if recover() != nil { // Arrow cannot build every type
			err = arrowMismatch(f, column.Type)
		}
		if err != nil {
			err = fmt.Errorf("column %q: %w", column.Name, err)
		}
	}()
	_, err = d.binder.bind(f, array.NewBuilder(memory.DefaultAllocator, column.Type).NewArray())
	return err
}

// Columns returns the indexes in the schema of the columns that [DecodeArrow] needs.
func (d *ArrowDecoder[T]) Columns() []int { return d.needed }

// DecodeArrow reads a batch of the decoder's Columns into rows, which must be as many. It zeroes each
// row and sets the part of it that value points to. It keeps no reference to the batch.
//
// It returns, until the next call, why each row is bad, or nil for a good one. An error means that the batch is damaged.
func DecodeArrow[T, Row any](d *ArrowDecoder[T], batch arrow.RecordBatch, rows []Row, value func(*Row) *T) (faults []error, err error) {
	if int64(len(rows)) != batch.NumRows() {
		panic("schemas: DecodeArrow needs one row for each of the batch")
	} else if len(rows) == 0 {
		return nil, nil
	}
	first := value(&rows[0])
	records := arrowRecords{unsafe.Pointer(first), unsafe.Sizeof(rows[0]), len(rows)}
	if offset := uintptr(records.first) - uintptr(unsafe.Pointer(&rows[0])); offset > records.stride || offset+unsafe.Sizeof(*first) > records.stride {
		panic("schemas: DecodeArrow needs a value that is part of its row")
	}
	d.faults = resized(d.faults, len(rows))
	return d.faults, d.decode(batch, records, func(from, to int) { clear(rows[from:to]) })
}

// arrowRecords are evenly spaced in memory.
type arrowRecords struct {
	first  unsafe.Pointer
	stride uintptr
	count  int
}

func (r arrowRecords) at(row int) unsafe.Pointer { return unsafe.Add(r.first, uintptr(row)*r.stride) }

// readEach keeps the first fault of each row.
func (r arrowRecords) readEach(read arrowStore, faults []error) {
	for row := range r.count {
		if err := read(row, r.at(row)); err != nil && faults[row] == nil {
			faults[row] = err
		}
	}
}

func (d *ArrowDecoder[T]) decode(batch arrow.RecordBatch, records arrowRecords, zero func(from, to int)) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a column is damaged (%v): write or copy the file again", cause)
		}
	}()
	fields, err := d.binder.bindAll(d.columns, batch.Column)
	if err != nil {
		return err
	}
	for first := 0; first < records.count; first += arrowTile {
		tile := arrowRecords{records.at(first), records.stride, min(arrowTile, records.count-first)}
		zero(first, first+tile.count)
		for i := range fields {
			if fields[i].copies() {
				fields[i].copyRows(tile, first)
			}
		}
	}
	for i := range fields {
		if f := &fields[i]; !f.copies() {
			records.readEach(d.keepingExtra(f.recordField, f.read), d.faults)
		}
	}
	for i := range d.constants {
		c := &d.constants[i]
		store := func(_ int, record unsafe.Pointer) error { return d.plan.storeConstant(c, record) }
		records.readEach(d.keepingExtra(&c.recordField, store), d.faults)
	}
	return nil
}

// keepingExtra makes read keep each row's value of an extra time, which it leaves in the plan.
func (d *ArrowDecoder[T]) keepingExtra(f *recordField, read arrowStore) arrowStore {
	for i := range d.extra {
		if f.extra == &d.plan.extra[i] {
			d.extra[i] = resized(d.extra[i], len(d.faults))
			return func(row int, record unsafe.Pointer) error {
				err := read(row, record)
				d.extra[i][row] = *f.extra
				return err
			}
		}
	}
	return read
}

// ExtraTime returns a row's time in the column that [ReadOptions.ExtraTimes] names at i.
func (d *ArrowDecoder[T]) ExtraTime(i, row int) time.Time { return d.extra[i][row] }

// resized returns n zero elements, in the memory of s if they fit.
func resized[E any](s []E, n int) []E {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}

func arrowNames(fields []arrow.Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}
