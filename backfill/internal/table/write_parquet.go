package table

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/klauspost/compress/s2"

	sink "github.com/featurepipe/featurepipe/streaming/files/parquet"
)

const parquetMagic = "PAR1"

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// quickSnappy writes ordinary Snappy, a little larger than the library's and in less time.
type quickSnappy struct{ compress.Codec }

func (quickSnappy) EncodeLevel(dst, src []byte, _ int) []byte { return s2.EncodeSnappy(dst, src) }

func init() {
	if snappy, err := compress.GetCodec(compress.Codecs.Snappy); err == nil {
		compress.RegisterCodec(compress.Codecs.Snappy, quickSnappy{snappy})
	}
}

// A parquetFile has a row group for each batch. The library encodes a file on one
// goroutine, so each batch becomes a file in memory, and their row groups are joined.
type parquetFile struct {
	to         io.Writer
	schema     *arrow.Schema
	properties []parquet.WriterProperty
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
	if _, p.footer, err = p.file(new(bytes.Buffer), nil); err != nil {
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

// parquetProperties leaves 64-bit numbers without a dictionary, which costs more time than all else.
func parquetProperties(schema *arrow.Schema) ([]parquet.WriterProperty, error) {
	stored, err := pqarrow.ToParquet(schema, nil, pqarrow.DefaultWriterProps())
	if err != nil {
		return nil, err
	}
	// The library allocates its buffers anew for each column, so small pages make less garbage.
	properties := append(sink.Properties(stored), parquet.WithBatchSize(4<<10), parquet.WithDataPageSize(64<<10))
	for i := range stored.NumColumns() {
		if c := stored.Column(i); c.PhysicalType() == parquet.Types.Int64 || c.PhysicalType() == parquet.Types.Double {
			properties = append(properties, parquet.WithDictionaryFor(c.Path(), false))
		}
	}
	return properties, nil
}

// maxSpread keeps differences within 28 bits, beyond which fastparquet misreads them without an error.
const maxSpread = 1 << 27

// integerProperties packs counts and times as differences, which is as small as a dictionary
// with Snappy at a third of the cost. Scattered ids gain too little from either, and stay plain.
func integerProperties(batch arrow.RecordBatch) (properties []parquet.WriterProperty) {
	for i, column := range batch.Columns() {
		if id := column.DataType().ID(); id != arrow.INT64 && id != arrow.UINT64 && id != arrow.TIMESTAMP {
			continue
		}
		name, values := batch.ColumnName(i), arrow.GetValues[int64](column.Data(), 1)
		properties = append(properties, parquet.WithCompressionFor(name, compress.Codecs.Uncompressed))
		low, high := int64(math.MaxInt64), int64(math.MinInt64)
		for _, n := range values {
			low, high = min(low, n), max(high, n)
		}
		spread := uint64(high - low)
		if stamp, ok := column.DataType().(*arrow.TimestampType); ok && stamp.Unit == arrow.Second {
			spread = min(spread, maxSpread) * 1000 // stored as milliseconds
		}
		if spread < maxSpread {
			properties = append(properties, parquet.WithEncodingFor(name, parquet.Encodings.DeltaBinaryPacked))
		}
	}
	return properties
}

// file writes a whole file, of one batch or none, to an empty buffer, and returns its row groups and its footer.
func (p *parquetFile) file(buffer *bytes.Buffer, batch arrow.RecordBatch) ([]byte, *metadata.FileMetaData, error) {
	properties := p.properties
	if batch != nil {
		properties = slices.Concat(properties, integerProperties(batch))
	}
	w, err := pqarrow.NewFileWriter(p.schema, buffer, parquet.NewWriterProperties(properties...), pqarrow.NewArrowWriterProperties(pqarrow.WithStoreSchema()))
	if err != nil {
		return nil, nil, err
	}
	if batch != nil {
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
