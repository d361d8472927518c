package table

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// replaceTypes applies replace to a type and to those within it.
func replaceTypes(typ arrow.DataType, replace func(arrow.DataType) arrow.DataType) arrow.DataType {
	inner := func(f arrow.Field) arrow.Field {
		f.Type = replaceTypes(f.Type, replace)
		return f
	}
	switch t := replace(typ).(type) {
	case *arrow.MapType:
		return arrow.MapOfFields(inner(t.KeyField()), inner(t.ItemField()))
	case *arrow.ListType:
		return arrow.ListOfField(inner(t.ElemField()))
	case *arrow.LargeListType:
		return arrow.LargeListOfField(inner(t.ElemField()))
	case *arrow.FixedSizeListType:
		return arrow.FixedSizeListOfField(t.Len(), inner(t.ElemField()))
	case *arrow.StructType:
		fields := t.Fields()
		for i := range fields {
			fields[i] = inner(fields[i])
		}
		return arrow.StructOf(fields...)
	default:
		return t
	}
}

// replaceInSchema is replaceTypes for every column.
func replaceInSchema(schema *arrow.Schema, replace func(arrow.DataType) arrow.DataType) *arrow.Schema {
	fields := schema.Fields()
	for i := range fields {
		fields[i].Type = replaceTypes(fields[i].Type, replace)
	}
	return arrow.NewSchema(fields, new(schema.Metadata()))
}

// convert gives values another type, and refuses to change any of them.
func convert(values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	from := values.Data()
	switch {
	case arrow.TypeEqual(from.DataType(), to):
		return values, nil
	case from.DataType().ID() == arrow.NULL:
		return array.MakeArrayOfNull(memory.DefaultAllocator, to, values.Len()), nil
	case len(from.Children()) == 0:
		return compute.CastArray(context.Background(), values, compute.SafeCastOptions(to))
	}
	children := make([]arrow.ArrayData, len(from.Children()))
	for i, field := range to.(arrow.NestedType).Fields() {
		child, err := convert(array.MakeFromData(from.Children()[i]), field.Type)
		if err != nil {
			return nil, err
		}
		children[i] = child.Data()
	}
	return array.MakeFromData(array.NewData(to, from.Len(), from.Buffers(), children, from.NullN(), from.Offset())), nil
}

func convertBatch(batch arrow.RecordBatch, to *arrow.Schema) (_ arrow.RecordBatch, err error) {
	arrays := make([]arrow.Array, to.NumFields())
	for i, field := range to.Fields() {
		if arrays[i], err = convert(batch.Column(i), field.Type); err != nil {
			return nil, fmt.Errorf("column %q: %w", field.Name, err)
		}
	}
	return array.NewRecordBatch(to, arrays, batch.NumRows()), nil
}
