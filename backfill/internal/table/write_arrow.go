package table

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// An arrowFile is uncompressed, so that readers can map it into memory.
type arrowFile struct{ file *ipc.FileWriter }

func startArrow(to io.Writer, schema *arrow.Schema) (format, error) {
	file, err := ipc.NewFileWriter(to, ipc.WithSchema(schema))
	return arrowFile{file}, err
}

func (a arrowFile) encode(batch arrow.RecordBatch) (func() error, error) {
	return func() error { return a.file.Write(batch) }, nil
}

func (a arrowFile) finish() error { return a.file.Close() }
