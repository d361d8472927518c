package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	pq "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/files/parquet"
)

// place holds the columns that an archive adds to an event's own.
type place struct {
	Topic     string    `json:"_topic"`
	Partition int32     `json:"_partition"`
	Offset    int64     `json:"_offset"`
	Arrival   time.Time `json:"_arrival"`
	TopicID   string    `json:"_topic_id"`
}

// A row cannot embed T, so its first column is a struct that [flatten] takes apart.
type row[T any] struct {
	Event T
	place
}

func encoding[T any]() files.Encoding[connector.Logged[T]] {
	events, rows := parquet.Encoding[T](), parquet.Encoding[row[T]]()
	return files.Encoding[connector.Logged[T]]{Extension: rows.Extension, NewEncoder: func(w io.Writer) (files.Encoder[connector.Logged[T]], error) {
		if _, err := events.NewEncoder(io.Discard); err != nil {
			return nil, err
		}
		e := &encoder[T]{encoding: rows, out: output{to: struct{ io.Writer }{w}}} // Arrow would close w.
		return e, e.begin()
	}}
}

// An encoder makes each row group in memory, and then copies it to the file with flat columns.
type encoder[T any] struct {
	encoding files.Encoding[row[T]]
	files.Encoder[row[T]]
	group bytes.Buffer
	out   output

	row   row[T]
	split string // that the row's topic and partition are of
}

func (e *encoder[T]) begin() (err error) {
	e.group.Reset()
	e.Encoder, err = e.encoding.NewEncoder(&e.group)
	return err
}

func (e *encoder[T]) Encode(record *connector.Logged[T]) error {
	if record.Split != e.split {
		partition, err := strconv.ParseInt(path.Base(record.Split), 10, 32)
		if err != nil {
			return connector.Permanent(fmt.Errorf("the split %q is not named topic/partition", record.Split))
		}
		e.split, e.row.Topic, e.row.Partition = record.Split, path.Dir(record.Split), int32(partition)
	}
	e.row.Event, e.row.Offset, e.row.TopicID, e.row.Arrival = record.Value, record.Offset, record.Mark, time.UnixMilli(record.Arrival)
	return e.Encoder.Encode(&e.row)
}

func (e *encoder[T]) Flush() error {
	if err := e.copyGroup(); err != nil {
		return err
	}
	return e.begin()
}

func (e *encoder[T]) Close() error {
	if err := e.copyGroup(); err != nil || e.out.FileWriter == nil {
		return err
	}
	return e.out.Close()
}

func (e *encoder[T]) copyGroup() error {
	if err := e.Encoder.Close(); err != nil {
		return err
	}
	stored, err := file.NewParquetReader(bytes.NewReader(e.group.Bytes()))
	if err != nil {
		return err
	}
	reader, err := pqarrow.NewFileReader(stored, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		return err
	}
	table, err := reader.ReadTable(context.Background())
	if err != nil {
		return err
	}
	defer table.Release()
	batches := array.NewTableReader(table, 0)
	defer batches.Release()
	for batches.Next() {
		flat, err := flatten(batches.RecordBatch())
		if err != nil {
			return err
		}
		if err = e.out.open(flat.Schema()); err == nil {
			err = e.out.Write(flat)
		}
		if flat.Release(); err != nil {
			return err
		}
	}
	return batches.Err()
}

func flatten(rows arrow.RecordBatch) (arrow.RecordBatch, error) {
	events, added := rows.Column(0).(*array.Struct), rows.Schema().Fields()[1:]
	fields := events.DataType().(*arrow.StructType).Fields()
	var columns []arrow.Array
	for i, field := range fields {
		if columns = append(columns, events.Field(i)); slices.ContainsFunc(added, func(f arrow.Field) bool { return f.Name == field.Name }) {
			return nil, connector.Permanent(errors.New("the events have a field named " + field.Name + ", as a column of the archive is: give it another json tag"))
		}
	}
	return array.NewRecordBatch(arrow.NewSchema(append(fields, added...), nil), append(columns, rows.Columns()[1:]...), rows.NumRows()), nil
}

// groupRows is the most rows in a row group.
const groupRows = 128 << 10

// An output is a Parquet file that begins once its schema is known.
type output struct {
	to io.Writer
	*pqarrow.FileWriter
}

func (o *output) open(schema *arrow.Schema) error {
	if o.FileWriter != nil {
		return nil
	}
	stored, err := pqarrow.ToParquet(schema, nil, pqarrow.DefaultWriterProps())
	if err != nil {
		return err
	}
	properties := pq.NewWriterProperties(append(parquet.Properties(stored), pq.WithMaxRowGroupLength(groupRows))...)
	o.FileWriter, err = pqarrow.NewFileWriter(schema, o.to, properties, pqarrow.DefaultWriterProps())
	return err
}
