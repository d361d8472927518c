package columnar

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"
)

const (
	parquetMagic = "PAR1"

	// smallDictionary is the stored size up to which copying a dictionary into each batch pays.
	smallDictionary = 4 << 10
	// batchBytes makes batches of wide rows shorter.
	batchBytes = 8 << 20
	// footerGrowth is about how much larger a footer is in memory than in the file.
	footerGrowth = 8
)

type parquetFormat struct {
	file   *file.Reader
	memory *allocator
	block  int64
}

func openParquet(s *stored, memory *allocator) (format, *arrow.Schema, error) {
	properties := parquet.NewReaderProperties(pageAllocator{memory})
	properties.BufferedStreamEnabled, properties.BufferSize = true, s.block // a page at a time, not a row group
	properties.MaxCompressedPageSize, properties.MaxUncompressedPageSize = maxBuffer, maxBuffer
	opened, err := file.NewParquetReader(s.reader(), file.WithReadProps(properties))
	if err != nil {
		return nil, nil, err
	}
	var rows int64
	for _, group := range opened.MetaData().RowGroups {
		rows += max(group.NumRows, 0)
	}
	// Some writers leave the total at zero.
	if stated := opened.NumRows(); stated != rows && stated != 0 {
		return nil, nil, fmt.Errorf("its footer counts %d rows, and its row groups %d", stated, rows)
	}
	opened.MetaData().NumRows = rows
	memory.held.Add(footerGrowth * int64(opened.MetaData().Size()))

	if encoded := opened.MetaData().KeyValueMetadata().FindValue("ARROW:schema"); encoded != nil {
		message, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*encoded, "="))
		if err = cmp.Or(err, verifyMessage(bytes.NewReader(message))); err != nil {
			return nil, nil, err
		}
	}
	p := parquetFormat{opened, memory, s.block}
	_, described, err := p.arrowReader(pqarrow.ArrowReadProperties{})
	return p, described, err
}

func (p parquetFormat) column(leaf int) *schema.Column { return p.file.MetaData().Schema.Column(leaf) }

func (p parquetFormat) rows() int64 { return p.file.NumRows() }

func (p parquetFormat) read(s Selection) (_ batches, first int64, err error) {
	var properties pqarrow.ArrowReadProperties
	stored := p.file.MetaData().Schema
	for leaf := range stored.NumColumns() {
		if s.Dictionaries && p.hasFewValues(leaf) {
			properties.SetReadDict(leaf, true)
		}
	}
	b := &parquetBatches{parquetFormat: p, selection: s, leaves: map[int]bool{}}
	var all *arrow.Schema
	if b.reader, all, err = p.arrowReader(properties); err != nil {
		return nil, 0, err
	}
	fields := make([]arrow.Field, len(s.Columns))
	for i, column := range s.Columns {
		fields[i] = all.Field(column)
		eachLeaf(b.reader.Manifest.Fields[column], func(leaf pqarrow.SchemaField) { b.leaves[leaf.ColIndex] = true })
	}
	b.schema = arrow.NewSchema(fields, new(all.Metadata()))
	for _, group := range p.file.MetaData().RowGroups {
		if first+group.NumRows > s.From {
			break
		}
		first += group.NumRows
		b.group++
	}
	return b, first, nil
}

// hasFewValues reports whether a leaf is a whole column of text with a small dictionary in every row group.
func (p parquetFormat) hasFewValues(leaf int) bool {
	column := p.column(leaf)
	if !column.LogicalType().Equals(schema.StringLogicalType{}) || len(column.ColumnPath()) > 1 || column.MaxRepetitionLevel() > 0 {
		return false
	}
	for _, group := range p.file.MetaData().RowGroups {
		chunk := group.Columns[leaf].MetaData
		if chunk == nil || chunk.GetDictionaryPageOffset() <= 0 || chunk.DataPageOffset-chunk.GetDictionaryPageOffset() > smallDictionary {
			return false
		}
	}
	return true
}

// parquetBatches reads one row group at a time, and checks each column against its count of rows.
type parquetBatches struct {
	parquetFormat
	selection Selection
	reader    *pqarrow.FileReader
	leaves    map[int]bool
	schema    *arrow.Schema

	group      int // the next
	columns    []*pqarrow.ColumnReader
	left, step int64 // rows in the present group, and in each of its batches
	buffered   int64 // bytes that its columns hold outside the allocator
}

func (b *parquetBatches) next() (arrow.RecordBatch, error) {
	for b.left <= 0 {
		if err := b.nextGroup(); err != nil {
			return nil, err
		}
	}
	rows := min(b.left, b.step)
	arrays := make([]arrow.Array, len(b.columns))
	for i, column := range b.columns {
		err := recovered(func() (err error) {
			if arrays[i], err = b.readColumn(column, rows); err == nil {
				arrays[i] = retyped(arrays[i], b.schema.Field(i).Type)
			}
			return err
		})
		if err != nil {
			return nil, b.columnFault(i, err)
		}
		defer arrays[i].Release()
	}
	b.left -= rows
	return array.NewRecordBatch(b.schema, arrays, rows), nil
}

func (b *parquetBatches) nextGroup() error {
	if b.close(); b.group == b.file.NumRowGroups() {
		return io.EOF
	}
	group, index := b.file.MetaData().RowGroups[b.group], b.group
	if b.left, b.group = group.NumRows, index+1; b.left <= 0 {
		return nil
	}
	var size int64
	for leaf := range b.leaves {
		chunk := group.Columns[leaf].MetaData
		size += chunk.TotalUncompressedSize
		b.buffered += min(b.block, chunk.TotalCompressedSize)
	}
	b.memory.held.Add(b.buffered)
	b.step = max(1, min(int64(b.selection.BatchRows), batchBytes/max(1, size/b.left)))
	for i, field := range b.selection.Columns {
		column, err := b.reader.GetFieldReader(context.Background(), field, b.leaves, []int{index})
		if err != nil {
			return b.columnFault(i, err)
		}
		b.columns = append(b.columns, column)
	}
	return nil
}

func (b *parquetBatches) readColumn(column *pqarrow.ColumnReader, rows int64) (arrow.Array, error) {
	chunks, err := column.NextBatch(rows)
	if err != nil {
		return nil, err
	}
	defer chunks.Release()
	if int64(chunks.Len()) != rows {
		return nil, fmt.Errorf("it ends %d rows short of the footer's count", b.left-int64(chunks.Len()))
	} else if len(chunks.Chunks()) > 1 {
		return array.Concatenate(chunks.Chunks(), b.memory)
	}
	chunks.Chunk(0).Retain()
	return chunks.Chunk(0), nil
}

func (b *parquetBatches) columnFault(i int, cause error) error {
	field := b.reader.Manifest.Fields[b.selection.Columns[i]]
	if len(field.Children) == 0 && b.column(field.ColIndex).PhysicalType() == parquet.Types.Int96 {
		return refusal(fmt.Sprintf("column %q of type INT96 is damaged or has a time outside the years 1678 to 2261 (%v): "+
			"write it as TIMESTAMP_MICROS, in Spark with spark.sql.parquet.outputTimestampType", field.Field.Name, cause))
	}
	return fmt.Errorf("column %q of type %s, in row group %d: %w", field.Field.Name, field.Field.Type, b.group, cause)
}

func (b *parquetBatches) close() {
	for _, column := range b.columns {
		column.Release()
	}
	b.memory.held.Add(-b.buffered)
	b.columns, b.buffered = b.columns[:0], 0
}
