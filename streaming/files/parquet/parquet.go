// Package parquet lets a [files.Sink] write Parquet. It is a package of its own so
// that other jobs do not link Apache Arrow.
package parquet

import (
	"fmt"
	"io"
	"reflect"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/featurepipe/featurepipe/streaming/files"
)

// Encoding writes a column for each field of the struct T, compressed with Snappy.
// docs/files.md lists the types.
func Encoding[T any]() files.Encoding[T] {
	fields, refused := recordFields(reflect.TypeFor[T]())
	return files.Encoding[T]{Extension: ".parquet", NewEncoder: func(w io.Writer) (files.Encoder[T], error) {
		if refused != nil {
			return nil, fmt.Errorf("cannot write %s as Parquet: %w", reflect.TypeFor[T](), refused)
		}
		schema := arrow.NewSchema(fields.schema(), nil)
		properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Snappy))
		file, err := pqarrow.NewFileWriter(schema, w, properties, pqarrow.DefaultWriterProps())
		return &encoder[T]{fields: fields, rows: array.NewRecordBuilder(memory.DefaultAllocator, schema), file: file}, err
	}}
}

// An encoder collects rows, and makes a row group of them at each flush.
type encoder[T any] struct {
	fields fields
	rows   *array.RecordBuilder
	held   int
	file   *pqarrow.FileWriter
}

func (e *encoder[T]) Encode(value *T) error {
	size, err := e.fields.add(e.rows.Field, reflect.ValueOf(value).Elem())
	e.held += size
	return err
}

func (e *encoder[T]) Held() int { return e.held }

func (e *encoder[T]) Flush() error {
	if e.held == 0 {
		return nil
	}
	e.held = 0
	batch := e.rows.NewRecordBatch()
	defer batch.Release()
	return e.file.Write(batch)
}

func (e *encoder[T]) Close() error {
	if err := e.Flush(); err != nil {
		return err
	}
	return e.file.Close()
}
