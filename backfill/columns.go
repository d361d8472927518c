package backfill

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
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

// columns returns a column for each of the view's features.
func (a answers) columns(view features.ViewInfo) (columns []arrow.Array) {
	var builders []array.Builder
	var readers []func(*history.Values)
	for _, f := range view.Features {
		builder := array.NewBuilder(memory.DefaultAllocator, arrowType(f.Type))
		builder.Reserve(len(a))
		builders, readers = append(builders, builder), append(readers, reader(builder))
	}
	for row := range a {
		for i, read := range readers {
			if values := &a[row]; len(*values) > 0 && values.Next() {
				read(values)
			} else {
				builders[i].AppendNull()
			}
		}
	}
	for _, builder := range builders {
		columns = append(columns, builder.NewArray())
	}
	return columns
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
