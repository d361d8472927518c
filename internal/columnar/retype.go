package columnar

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"
)

// arrowReader returns a reader and the schema that its columns have after [retyped].
// Left to itself, Arrow gives JSON as bytes and fails to read durations.
func (p parquetFormat) arrowReader(properties pqarrow.ArrowReadProperties) (*pqarrow.FileReader, *arrow.Schema, error) {
	reader, err := pqarrow.NewFileReader(p.file, properties, p.memory)
	if err != nil {
		return nil, nil, err
	}
	described, err := reader.Schema()
	if err != nil {
		return nil, nil, err
	}
	fields := described.Fields()
	for i, f := range reader.Manifest.Fields {
		if f.Field.Type.ID() == arrow.BINARY && p.column(f.ColIndex).LogicalType().Equals(schema.JSONLogicalType{}) {
			f.Field.Type = arrow.BinaryTypes.String
			if fields[i].Type, err = extensions.NewJSONType(f.Field.Type); err != nil {
				return nil, nil, err
			}
		}
		eachLeaf(f, func(leaf pqarrow.SchemaField) {
			if leaf.Field.Type.ID() == arrow.DURATION {
				leaf.Field.Type = arrow.PrimitiveTypes.Int64
			}
		})
	}
	return reader, arrow.NewSchema(fields, new(described.Metadata())), nil
}

func eachLeaf(field pqarrow.SchemaField, visit func(pqarrow.SchemaField)) {
	if len(field.Children) == 0 {
		visit(field)
	}
	for _, child := range field.Children {
		eachLeaf(child, visit)
	}
}

// retyped takes over an array, and returns it as a type that has the same layout.
func retyped(values arrow.Array, typ arrow.DataType) arrow.Array {
	if values.DataType().ID() == typ.ID() && !holds(typ, arrow.DURATION) {
		return values
	}
	defer values.Release()
	data := retypedData(values.Data(), typ)
	defer data.Release()
	return array.MakeFromData(data)
}

func retypedData(data arrow.ArrayData, typ arrow.DataType) arrow.ArrayData {
	if data.DataType().ID() == arrow.DICTIONARY {
		data.Retain()
		return data
	}
	children := slices.Clone(data.Children())
	if nested, ok := typ.(arrow.NestedType); ok {
		for i, field := range nested.Fields() {
			children[i] = retypedData(children[i], field.Type)
			defer children[i].Release()
		}
	}
	return array.NewData(typ, data.Len(), data.Buffers(), children, data.NullN(), data.Offset())
}

// holds reports whether a type is of the given kind, or has a part that is.
func holds(typ arrow.DataType, kind arrow.Type) bool {
	switch t := typ.(type) {
	case *arrow.DictionaryType:
		return holds(t.ValueType, kind)
	case arrow.NestedType:
		return slices.ContainsFunc(t.Fields(), func(f arrow.Field) bool { return holds(f.Type, kind) })
	}
	return typ.ID() == kind
}
