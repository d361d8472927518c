package table

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	sink "github.com/featurepipe/featurepipe/streaming/files/parquet"
)

const parquetMagic = "PAR1"

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A parquetFile has a row group for each batch. The library encodes a file on one
// goroutine, so each batch becomes a file in memory, and their row groups are joined.
type parquetFile struct {
	to         io.Writer
	schema     *arrow.Schema
	properties *parquet.WriterProperties
	footer     *metadata.FileMetaData
	size       int64
}

func startParquet(to io.Writer, given *arrow.Schema) (format, error) {
	schema := replaceInSchema(given, parquetType)
	for _, field := range schema.Fields() {
		if _, err := pqarrow.ToParquet(arrow.NewSchema([]arrow.Field{field}, nil), nil, pqarrow.DefaultWriterProps()); err != nil {
			return nil, fmt.Errorf("column %q is of type %s, which Parquet cannot hold: write an .arrow file, or convert the column", field.Name, field.Type)
		}
	}
	properties, err := parquetProperties(schema)
	if err != nil {
		return nil, err
	}
	p := &parquetFile{to: to, schema: schema, properties: properties, size: int64(len(parquetMagic))}
	if _, p.footer, err = p.file(new(bytes.Buffer)); err != nil {
		return nil, err
	}
	p.describe(given)
	_, err = io.WriteString(to, parquetMagic)
	return p, err
}

// describe lets Arrow's readers tell durations from the integers that they are stored as.
func (p *parquetFile) describe(given *arrow.Schema) {
	durations := false
	schema := replaceInSchema(given, func(typ arrow.DataType) arrow.DataType {
		if typ.ID() != arrow.DURATION {
			return parquetType(typ)
		}
		durations = true
		return typ
	})
	for _, entry := range p.footer.FileMetaData.KeyValueMetadata {
		if durations && entry.Key == "ARROW:schema" {
			entry.Value = new(base64.StdEncoding.EncodeToString(flight.SerializeSchema(schema, memory.DefaultAllocator)))
		}
	}
}

// parquetType returns the nearest type that the library writes.
func parquetType(typ arrow.DataType) arrow.DataType {
	switch typ.ID() {
	case arrow.STRING_VIEW:
		return arrow.BinaryTypes.String
	case arrow.BINARY_VIEW:
		return arrow.BinaryTypes.Binary
	case arrow.DURATION:
		return arrow.PrimitiveTypes.Int64
	}
	return typ
}

// parquetProperties packs 64-bit integers as differences. For counts, ids and times that
// is about as small as a dictionary with Snappy, at a third of the cost.
func parquetProperties(schema *arrow.Schema) (*parquet.WriterProperties, error) {
	stored, err := pqarrow.ToParquet(schema, nil, pqarrow.DefaultWriterProps())
	if err != nil {
		return nil, err
	}
	properties := append(sink.Properties(stored), parquet.WithBatchSize(16<<10))
	for i := range stored.NumColumns() {
		switch column := stored.Column(i); column.PhysicalType() {
		case parquet.Types.Int64:
			properties = append(properties, parquet.WithDictionaryFor(column.Path(), false),
				parquet.WithEncodingFor(column.Path(), parquet.Encodings.DeltaBinaryPacked),
				parquet.WithCompressionFor(column.Path(), compress.Codecs.Uncompressed))
		case parquet.Types.Double:
			properties = append(properties, parquet.WithDictionaryFor(column.Path(), false))
		}
	}
	return parquet.NewWriterProperties(properties...), nil
}

// file writes a whole file to an empty buffer, and returns its row groups and its footer.
func (p *parquetFile) file(buffer *bytes.Buffer, batches ...arrow.RecordBatch) ([]byte, *metadata.FileMetaData, error) {
	w, err := pqarrow.NewFileWriter(p.schema, buffer, p.properties, pqarrow.NewArrowWriterProperties(pqarrow.WithStoreSchema()))
	if err != nil {
		return nil, nil, err
	}
	for _, batch := range batches {
		if err := w.Write(batch); err != nil {
			return nil, nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, nil, err
	}
	data := buffer.Bytes()
	end := len(data) - len(parquetMagic) - 4
	start := end - int(binary.LittleEndian.Uint32(data[end:]))
	footer, err := metadata.NewFileMetaData(data[start:end], nil)
	return data[len(parquetMagic):start], footer, err
}

func (p *parquetFile) encode(batch arrow.RecordBatch) (func() error, error) {
	batch, err := convertBatch(batch, p.schema)
	if err != nil {
		return nil, err
	}
	defer batch.Release()
	buffer := buffers.Get().(*bytes.Buffer)
	buffer.Reset()
	groups, footer, err := p.file(buffer, batch)
	return func() error {
		defer buffers.Put(buffer)
		moveRowGroups(footer, p.size-int64(len(parquetMagic)))
		p.size += int64(len(groups))
		if _, err := p.to.Write(groups); err != nil {
			return err
		}
		return p.footer.AppendRowGroups(footer)
	}, err
}

func moveRowGroups(footer *metadata.FileMetaData, by int64) {
	move := func(offsets ...*int64) {
		for _, offset := range offsets {
			if offset != nil && *offset > 0 {
				*offset += by
			}
		}
	}
	for _, group := range footer.RowGroups {
		group.Ordinal = nil // only encryption needs it
		move(group.FileOffset)
		for _, column := range group.Columns {
			move(&column.FileOffset, &column.MetaData.DataPageOffset, column.MetaData.DictionaryPageOffset)
		}
	}
}

func (p *parquetFile) finish() error {
	footer, err := p.footer.Serialize(context.Background())
	if err == nil {
		_, err = p.to.Write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), parquetMagic...))
	}
	return err
}
