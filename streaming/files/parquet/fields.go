package parquet

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/featurepipe/featurepipe/schemas"
)

// A field is a column, and the way to its value within a struct.
type field struct {
	column
	name  string
	index []int
}

type fields []field

func recordFields(t reflect.Type) (fields, error) {
	if !isRecord(t) {
		return nil, errors.New("a record must be a struct with exported fields")
	}
	return structFields(t, []reflect.Type{t})
}

// isRecord reports whether t is a struct that stands for its fields, unlike a time.Time.
func isRecord(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !schemas.IsOptional(t) && slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

// structFields flattens embedded structs, as JSON does. Outer are the types around t's fields.
func structFields(t reflect.Type, outer []reflect.Type) (fields, error) {
	var all fields
	var whole, pointers [][]int // fields that are not flattened, and pointers that are
	for _, f := range reflect.VisibleFields(t) {
		encloses := func(index []int) bool { return len(index) < len(f.Index) && slices.Equal(index, f.Index[:len(index)]) }
		tag := f.Tag.Get("json")
		embeds := f.Anonymous && strings.Split(tag, ",")[0] == ""
		switch {
		case slices.ContainsFunc(whole, encloses), embeds && isRecord(f.Type):
			continue
		case embeds && f.Type.Kind() == reflect.Pointer && isRecord(f.Type.Elem()):
			pointers = append(pointers, f.Index)
			continue
		}
		if whole = append(whole, f.Index); tag == "-" || !f.IsExported() {
			continue
		}
		c, err := newColumn(f.Type, outer)
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", f.Name, err)
		}
		if slices.ContainsFunc(pointers, encloses) {
			c = c.orNull(func(v reflect.Value) reflect.Value { return v })
		}
		name := schemas.ColumnName(f)
		if slices.ContainsFunc(all, func(g field) bool { return g.name == name }) {
			return nil, fmt.Errorf("two fields are named %q: give one another json tag", name)
		}
		all = append(all, field{c, name, f.Index})
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no field to write", t)
	}
	return all, nil
}

func (fs fields) schema() []arrow.Field {
	schema := make([]arrow.Field, len(fs))
	for i, f := range fs {
		schema[i] = f.named(f.name)
	}
	return schema
}

// add appends each field of a struct to its builder, and returns their size.
func (fs fields) add(builder func(int) array.Builder, record reflect.Value) (total int, err error) {
	for i := range fs {
		f := &fs[i]
		size, err := f.add(builder(i), f.in(record))
		if err != nil {
			return 0, fmt.Errorf("field %q: %w", f.name, err)
		}
		total += size
	}
	return total, nil
}

// in returns the field's value, or the zero Value if it lies behind a nil pointer.
func (f *field) in(v reflect.Value) reflect.Value {
	for _, i := range f.index {
		if v = reflect.Indirect(v); !v.IsValid() {
			break
		}
		v = v.Field(i)
	}
	return v
}
