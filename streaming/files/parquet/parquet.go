// Package parquet lets a [files.Sink] write Parquet.
package parquet

import (
	"cmp"
	"fmt"
	"io"
	"reflect"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/featurepipe/featurepipe/streaming/files"
)

// Encoding writes a column for each field of the struct T, compressed with Snappy.
// docs/files.md lists the types.
func Encoding[T any]() files.Encoding[T] {
	fields, refused := recordFields(reflect.TypeFor[T]())
	schema := arrow.NewSchema(fields.schema(), nil)
	return files.Encoding[T]{Extension: ".parquet", NewEncoder: func(w io.Writer) (files.Encoder[T], error) {
		properties, err := propertiesFor(schema)
		if err = cmp.Or(refused, err); err != nil {
			return nil, fmt.Errorf("cannot write %s as Parquet: %w", reflect.TypeFor[T](), err)
		}
		file, err := pqarrow.NewFileWriter(schema, w, properties, pqarrow.DefaultWriterProps())
		return &encoder[T]{fields: fields, rows: array.NewRecordBuilder(memory.DefaultAllocator, schema), file: file}, err
	}}
}

func propertiesFor(schema *arrow.Schema) (*parquet.WriterProperties, error) {
	stored, err := pqarrow.ToParquet(schema, nil, pqarrow.DefaultWriterProps())
	if err != nil {
		return nil, err
	}
	return parquet.NewWriterProperties(Properties(stored)...), nil
}

// Properties returns the settings with which files of the given columns are written.
func Properties(stored *schema.Schema) []parquet.WriterProperty {
	// A small dictionary is given up early on ids and times, where it only costs.
	properties := []parquet.WriterProperty{parquet.WithCompression(compress.Codecs.Snappy), parquet.WithDictionaryPageSizeLimit(256 << 10)}
	for i := range stored.NumColumns() {
		// The range of a float column leaves out NaN, so DuckDB's filters would skip those rows.
		if c := stored.Column(i); c.PhysicalType() == parquet.Types.Float || c.PhysicalType() == parquet.Types.Double {
			properties = append(properties, parquet.WithStatsFor(c.Path(), false))
		}
	}
	return properties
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
