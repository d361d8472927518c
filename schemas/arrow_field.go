package schemas

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// An arrowStore converts a row's value, which is not null, and stores it.
type arrowStore func(row int, to unsafe.Pointer) error

// An arrowField is a field that is bound to one array.
type arrowField struct {
	*recordField
	array arrow.Array
	store arrowStore
	// copy is a faster way to store many rows. It may be nil.
	copy arrowCopy

	valid []byte // the array's bitmap, if it has nulls
	first int    // the bit of its first row
	// alsoNull finds nulls that the bitmap does not show, such as NaN for an integer. It may be nil.
	alsoNull func(row int) bool
	// together holds the fields of the embedded pointer that this one is in. If all are null, it stays nil.
	together []*arrowField
}

func (f *arrowField) null(row int) bool {
	return f.valid != nil && bitutil.BitIsNotSet(f.valid, f.first+row) || f.alsoNull != nil && f.alsoNull(row)
}

// orNull makes more rows null.
func (f *arrowField) orNull(null func(row int) bool) {
	if earlier := f.alsoNull; earlier != nil {
		f.alsoNull = func(row int) bool { return earlier(row) || null(row) }
	} else {
		f.alsoNull = null
	}
}

// read gives a zeroed record the field's value in a row.
func (f *arrowField) read(row int, record unsafe.Pointer) error {
	if !f.null(row) {
		return f.explain(row, f.store(row, f.place(record)))
	}
	if f.required && (f.together == nil || slices.ContainsFunc(f.together, func(g *arrowField) bool { return !g.null(row) })) {
		return f.absent("null")
	}
	return nil
}

func (f *arrowField) explain(row int, cause error) error {
	switch {
	case cause == nil:
		return nil
	case arrow.IsNested(f.array.DataType().ID()):
		return fmt.Errorf("in %q, %w", f.name, cause)
	}
	return f.refuse(f.array.ValueStr(row), cause)
}

// An arrowBinder chooses how arrays are converted into fields.
type arrowBinder struct {
	parser    *textParser
	formatted bool // whether times have a format, which a number may be in
	local     bool // whether times without a zone are in another than UTC
	scratch   []byte
	plans     map[reflect.Type]*recordPlan // of nested structs
}

// bindAll binds the fields of one struct.
func (b *arrowBinder) bindAll(columns []recordColumn, arrayAt func(int) arrow.Array) (_ []arrowField, err error) {
	fields := make([]arrowField, len(columns))
	for i := range columns {
		if fields[i], err = b.bind(&columns[i].recordField, arrayAt(columns[i].index)); err != nil {
			return nil, err
		}
	}
	for i := range fields {
		if f := &fields[i]; f.required && f.hops != nil {
			for j, g := range fields {
				if len(g.hops) >= len(f.hops) && slices.Equal(g.hops[:len(f.hops)], f.hops) {
					f.together = append(f.together, &fields[j])
				}
			}
		}
	}
	return fields, nil
}

func (b *arrowBinder) bind(field *recordField, values arrow.Array) (f arrowField, err error) {
	f = arrowField{recordField: field, array: values}
	if values.NullN() > 0 {
		f.valid, f.first = values.NullBitmapBytes(), values.Data().Offset()
	}
	if extension, ok := values.(array.ExtensionArray); ok && !isArrowUUID(values) {
		return b.bind(field, extension.Storage())
	}
	switch a := values.(type) {
	case *array.Null:
		f.valid, f.alsoNull = nil, func(int) bool { return true }
	case *array.Dictionary:
		err = b.indirect(&f, a.Dictionary(), arrowIndexes(a))
	case *array.RunEndEncoded:
		err = b.indirect(&f, a.Values(), a.GetPhysicalIndex)
	default:
		if f.kind == recordOther {
			err = b.composite(&f)
		} else {
			b.scalar(&f)
		}
		if err == nil && f.store == nil {
			err = arrowMismatch(field, values.DataType())
		}
	}
	return f, err
}

func arrowMismatch(f *recordField, typ arrow.DataType) error {
	return fmt.Errorf("its type, %s, cannot be read into field %q, which is a %s: change the type of one of them", typ, f.name, f.typ)
}

func arrowIndexes(a *array.Dictionary) func(row int) int {
	if indexes, ok := a.Indices().(*array.Int32); ok {
		values := indexes.Values()
		return func(row int) int { return int(values[row]) }
	}
	return a.GetValueIndex
}

// indirect binds f to rows that stand for values in another array.
func (b *arrowBinder) indirect(f *arrowField, values arrow.Array, index func(row int) int) error {
	inner, err := b.bind(f.recordField, values)
	if err != nil {
		return err
	}
	if inner.valid != nil || inner.alsoNull != nil {
		f.alsoNull = func(row int) bool { return inner.null(index(row)) }
	}
	f.store = func(row int, to unsafe.Pointer) error { return inner.store(index(row), to) }
	if f.kind == recordString && values.Len() <= f.array.Len() {
		shared := make([]string, values.Len())
		f.store = func(row int, to unsafe.Pointer) (err error) {
			i := index(row)
			if shared[i] == "" {
				err = inner.store(i, unsafe.Pointer(&shared[i]))
			}
			*(*string)(to) = shared[i]
			return err
		}
		if dictionary, ok := f.array.(*array.Dictionary); ok && f.alsoNull == nil {
			f.copy = copyStrings(dictionary, shared, inner.store)
		}
	}
	return nil
}
