package parquet

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/featurepipe/featurepipe/schemas"
)

// slot is what a value is taken to cost in memory, apart from its text or elements.
const slot = 8

// A column says how the values of one Go type are stored.
type column struct {
	typ      arrow.DataType
	nullable bool
	// add appends an addressable value, and returns about how many bytes that took.
	add func(array.Builder, reflect.Value) (int, error)
}

func (c column) named(name string) arrow.Field {
	return arrow.Field{Name: name, Type: c.typ, Nullable: c.nullable}
}

var scalars = map[reflect.Kind]column{
	reflect.Bool:    scalar[*array.BooleanBuilder](arrow.FixedWidthTypes.Boolean, reflect.Value.Bool),
	reflect.Int:     scalar[*array.Int64Builder](arrow.PrimitiveTypes.Int64, signed[int64]),
	reflect.Int8:    scalar[*array.Int8Builder](arrow.PrimitiveTypes.Int8, signed[int8]),
	reflect.Int16:   scalar[*array.Int16Builder](arrow.PrimitiveTypes.Int16, signed[int16]),
	reflect.Int32:   scalar[*array.Int32Builder](arrow.PrimitiveTypes.Int32, signed[int32]),
	reflect.Int64:   scalar[*array.Int64Builder](arrow.PrimitiveTypes.Int64, signed[int64]),
	reflect.Uint:    scalar[*array.Uint64Builder](arrow.PrimitiveTypes.Uint64, unsigned[uint64]),
	reflect.Uint8:   scalar[*array.Uint8Builder](arrow.PrimitiveTypes.Uint8, unsigned[uint8]),
	reflect.Uint16:  scalar[*array.Uint16Builder](arrow.PrimitiveTypes.Uint16, unsigned[uint16]),
	reflect.Uint32:  scalar[*array.Uint32Builder](arrow.PrimitiveTypes.Uint32, unsigned[uint32]),
	reflect.Uint64:  scalar[*array.Uint64Builder](arrow.PrimitiveTypes.Uint64, unsigned[uint64]),
	reflect.Float32: scalar[*array.Float32Builder](arrow.PrimitiveTypes.Float32, func(v reflect.Value) float32 { return float32(v.Float()) }),
	reflect.Float64: scalar[*array.Float64Builder](arrow.PrimitiveTypes.Float64, reflect.Value.Float),
	reflect.String: {typ: arrow.BinaryTypes.String, add: func(b array.Builder, v reflect.Value) (int, error) {
		return addText(b, v.String()), nil
	}},
}

var (
	// Nanoseconds would end in 2262, and Spark refuses them.
	timestamp = scalar[*array.TimestampBuilder](arrow.FixedWidthTypes.Timestamp_us, func(v reflect.Value) arrow.Timestamp {
		return arrow.Timestamp((*time.Time)(v.Addr().UnsafePointer()).UnixMicro())
	})
	binary = column{typ: arrow.BinaryTypes.Binary, add: func(b array.Builder, v reflect.Value) (int, error) {
		b.(*array.BinaryBuilder).Append(v.Bytes())
		return slot + v.Len(), nil
	}}
	marshaled = column{typ: arrow.BinaryTypes.String, add: func(b array.Builder, v reflect.Value) (int, error) {
		text, err := v.Addr().Interface().(encoding.TextMarshaler).MarshalText()
		return addText(b, string(text)), err
	}}
)

func scalar[B interface{ Append(V) }, V any](typ arrow.DataType, get func(reflect.Value) V) column {
	return column{typ: typ, add: func(b array.Builder, v reflect.Value) (int, error) {
		b.(B).Append(get(v))
		return slot, nil
	}}
}

func signed[V int8 | int16 | int32 | int64](v reflect.Value) V       { return V(v.Int()) }
func unsigned[V uint8 | uint16 | uint32 | uint64](v reflect.Value) V { return V(v.Uint()) }

// addText replaces bytes that are not UTF-8, for which readers would refuse the whole file.
func addText(b array.Builder, text string) int {
	b.(*array.StringBuilder).Append(strings.ToValidUTF8(text, "\ufffd"))
	return slot + len(text)
}

// newColumn plans a type that lies within the outer ones.
func newColumn(t reflect.Type, outer []reflect.Type) (column, error) {
	if slices.Contains(outer, t) {
		return column{}, fmt.Errorf("%s contains itself", t)
	}
	outer = append(outer, t)
	kind := t.Kind()
	switch {
	case t == reflect.TypeFor[time.Time]():
		return timestamp, nil
	case kind == reflect.Pointer:
		c, err := newColumn(t.Elem(), outer)
		return c.orNull(reflect.Value.Elem), err
	case schemas.IsOptional(t):
		c, err := newColumn(t.Field(0).Type, outer)
		return c.orNull(optionalValue), err
	case isRecord(t):
		return structColumn(t, outer)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return marshaled, nil
	case kind == reflect.Slice || kind == reflect.Array:
		return listColumn(t, outer)
	case kind == reflect.Map:
		return mapColumn(t, outer)
	case scalars[kind].typ != nil:
		return scalars[kind], nil
	}
	return column{}, fmt.Errorf("there is no Parquet type for %s: change it, or tag the field `json:\"-\"`", t)
}

func optionalValue(v reflect.Value) reflect.Value {
	if v.Field(1).Bool() {
		return v.Field(0)
	}
	return reflect.Value{}
}

// orNull is the column of a wrapper, for which unwrap returns the zero Value if it is null.
func (c column) orNull(unwrap func(reflect.Value) reflect.Value) column {
	size := nullSize(c.typ)
	return column{c.typ, true, func(b array.Builder, v reflect.Value) (int, error) {
		if v.IsValid() {
			v = unwrap(v)
		}
		if !v.IsValid() {
			b.AppendNull()
			return size, nil
		}
		return c.add(b, v)
	}}
}

// nullSize counts the fields of a struct, each of which takes a slot even then.
func nullSize(typ arrow.DataType) int {
	size := slot
	if record, ok := typ.(*arrow.StructType); ok {
		for _, f := range record.Fields() {
			size += nullSize(f.Type)
		}
	}
	return size
}

func structColumn(t reflect.Type, outer []reflect.Type) (column, error) {
	fields, err := structFields(t, outer)
	if err != nil {
		return column{}, err
	}
	return column{typ: arrow.StructOf(fields.schema()...), add: func(b array.Builder, v reflect.Value) (int, error) {
		record := b.(*array.StructBuilder)
		record.Append(true)
		return fields.add(record.FieldBuilder, v)
	}}, nil
}

func listColumn(t reflect.Type, outer []reflect.Type) (column, error) {
	if t.Elem() == reflect.TypeFor[byte]() {
		return binary, nil
	}
	element, err := newColumn(t.Elem(), outer)
	if err != nil {
		return column{}, err
	}
	return column{typ: arrow.ListOfField(element.named("element")), add: func(b array.Builder, v reflect.Value) (int, error) {
		list, total := b.(*array.ListBuilder), slot
		list.Append(true)
		for i := range v.Len() {
			size, err := element.add(list.ValueBuilder(), v.Index(i))
			if err != nil {
				return 0, err
			}
			total += size
		}
		return total, nil
	}}, nil
}

func mapColumn(t reflect.Type, outer []reflect.Type) (column, error) {
	key, err := newColumn(t.Key(), outer)
	if err != nil {
		return column{}, err
	} else if key.nullable || arrow.IsNested(key.typ.ID()) {
		return column{}, fmt.Errorf("the keys of %s must be plain values, such as strings or integers", t)
	}
	item, err := newColumn(t.Elem(), outer)
	if err != nil {
		return column{}, err
	}
	return column{typ: arrow.MapOf(key.typ, item.typ), add: func(b array.Builder, v reflect.Value) (int, error) {
		entries, total := b.(*array.MapBuilder), slot
		if entries.Append(true); v.Len() == 0 {
			return total, nil
		}
		k, i := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			k.SetIterKey(entry)
			i.SetIterValue(entry)
			keySize, keyErr := key.add(entries.KeyBuilder(), k)
			itemSize, itemErr := item.add(entries.ItemBuilder(), i)
			if err := errors.Join(keyErr, itemErr); err != nil {
				return 0, err
			}
			total += keySize + itemSize
		}
		return total, nil
	}}, nil
}
