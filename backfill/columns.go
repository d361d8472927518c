package backfill

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/history"
)

// answers are one view's values for each row of a page. A row with a null key has none.
type answers []history.Values

// arrowType takes a type as the catalogue names it.
func arrowType(name string) arrow.DataType {
	if element, isList := strings.CutPrefix(name, "[]"); isList {
		return arrow.ListOf(arrowType(element))
	}
	return map[string]arrow.DataType{
		"int64": arrow.PrimitiveTypes.Int64, "uint64": arrow.PrimitiveTypes.Uint64, "float64": arrow.PrimitiveTypes.Float64,
		"string": arrow.BinaryTypes.String, "bool": arrow.FixedWidthTypes.Boolean,
	}[name]
}

// columns returns a column for each of the view's features, and uses the answers up.
func (a answers) columns(view features.ViewInfo) (columns []arrow.Array) {
	for _, f := range view.Features {
		switch f.Type {
		case "int64":
			columns = append(columns, numbers(a, f.Type, (*history.Values).Int))
		case "float64":
			columns = append(columns, numbers(a, f.Type, (*history.Values).Float))
		default:
			columns = append(columns, a.column(f.Type))
		}
	}
	return columns
}

// numbers is [answers.column] for the types that most features have, without a builder's costs.
func numbers[N int64 | float64](a answers, typeName string, read func(*history.Values) N) arrow.Array {
	values, valid, nulls := make([]N, len(a)), make([]byte, bitutil.BytesForBits(int64(len(a)))), len(a)
	for row := range a {
		if a[row].Next() {
			values[row], nulls = read(&a[row]), nulls-1
			bitutil.SetBit(valid, row)
		}
	}
	buffers := []*memory.Buffer{memory.NewBufferBytes(valid), memory.NewBufferBytes(arrow.GetBytes(values))}
	return array.MakeFromData(array.NewData(arrowType(typeName), len(a), buffers, nil, nulls, 0))
}

func (a answers) column(typeName string) arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, arrowType(typeName))
	read := reader(builder)
	for row := range a {
		if a[row].Next() {
			read(&a[row])
		} else {
			builder.AppendNull()
		}
	}
	return builder.NewArray()
}

// reader returns what moves one value, which is not null, to a column.
func reader(builder array.Builder) func(*history.Values) {
	switch b := builder.(type) {
	case *array.Int64Builder:
		return func(v *history.Values) { b.Append(v.Int()) }
	case *array.Uint64Builder:
		return func(v *history.Values) { b.Append(v.Uint()) }
	case *array.Float64Builder:
		return func(v *history.Values) { b.Append(v.Float()) }
	case *array.BooleanBuilder:
		return func(v *history.Values) { b.Append(v.Bool()) }
	case *array.StringBuilder:
		return func(v *history.Values) { b.BinaryBuilder.Append(v.Bytes()) }
	}
	list := builder.(*array.ListBuilder)
	readElement := reader(list.ValueBuilder())
	return func(v *history.Values) {
		list.Append(true)
		for range v.Uint() {
			readElement(v)
		}
	}
}
