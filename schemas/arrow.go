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

// An ArrowDecoder reads Arrow record batches into the struct T, a column at a time, by
// the rules of docs/input.md. It is not safe for concurrent use.
type ArrowDecoder[T any] struct {
	plan      *recordPlan
	binder    arrowBinder
	needed    []int
	columns   []recordColumn // with indexes in needed
	constants []recordConstant

	// These have an entry for each row of the last batch.
	records []unsafe.Pointer
	faults  []error
	extra   [][]time.Time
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

// Columns returns the indexes in the schema of the columns that Decode needs.
func (d *ArrowDecoder[T]) Columns() []int { return d.needed }

// Decode replaces all of *into(row) for each row of a batch of [ArrowDecoder.Columns], and keeps
// no reference to the batch. It returns, until the next call, why each row is bad, or nil for a good one.
// An error means that the batch is damaged.
func (d *ArrowDecoder[T]) Decode(batch arrow.RecordBatch, into func(row int) *T) (faults []error, err error) {
	defer func() {
		clear(d.records)
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a column is damaged (%v): write or copy the file again", cause)
		}
	}()
	rows := int(batch.NumRows())
	d.records, d.faults = resized(d.records, rows), resized(d.faults, rows)
	for row := range d.records {
		var zero T
		record := into(row)
		*record, d.records[row] = zero, unsafe.Pointer(record)
	}
	fields, err := d.binder.bindAll(d.columns, batch.Column)
	if err != nil {
		return nil, err
	}
	for i := range fields {
		if f := &fields[i]; f.extra != nil {
			d.readExtra(f.recordField, f.read)
		} else {
			f.readAll(d.records, d.faults)
		}
	}
	for i := range d.constants {
		c := &d.constants[i]
		store := func(_ int, record unsafe.Pointer) error { return d.plan.storeConstant(c, record) }
		if c.extra != nil {
			d.readExtra(&c.recordField, store)
			continue
		}
		for row, record := range d.records {
			noteFault(d.faults, row, store(row, record))
		}
	}
	return d.faults, nil
}

// readExtra keeps each row's extra time, which read leaves in the plan.
func (d *ArrowDecoder[T]) readExtra(f *recordField, read arrowStore) {
	for i := range d.extra {
		if f.extra == &d.plan.extra[i] {
			d.extra[i] = resized(d.extra[i], len(d.records))
			for row, record := range d.records {
				noteFault(d.faults, row, read(row, record))
				d.extra[i][row] = *f.extra
			}
		}
	}
}

// ExtraTime returns a row's time in the column that [ReadOptions.ExtraTimes] names at i.
func (d *ArrowDecoder[T]) ExtraTime(i, row int) time.Time { return d.extra[i][row] }

// noteFault keeps the first fault of a row.
func noteFault(faults []error, row int, err error) {
	if err != nil && faults[row] == nil {
		faults[row] = err
	}
}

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
