package table

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// An arrowFile is uncompressed, so that readers can map it into memory.
type arrowFile struct {
	file   *ipc.FileWriter
	schema *arrow.Schema
}

func startArrow(to io.Writer, schema *arrow.Schema) (format, error) {
	// The format cannot change a dictionary from one batch to the next.
	schema = replaceInSchema(schema, func(typ arrow.DataType) arrow.DataType {
		if dictionary, ok := typ.(*arrow.DictionaryType); ok {
			return dictionary.ValueType
		}
		return typ
	})
	file, err := ipc.NewFileWriter(to, ipc.WithSchema(schema))
	return arrowFile{file, schema}, err
}

func (a arrowFile) encode(batch arrow.RecordBatch) (func() error, error) {
	batch, err := convertBatch(batch, a.schema)
	return func() error {
		defer batch.Release()
		return a.file.Write(batch)
	}, err
}

func (a arrowFile) finish() error { return a.file.Close() }
