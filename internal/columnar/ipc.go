package columnar

import (
	"bufio"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

const (
	ipcMagic    = "ARROW1"
	streamStart = "\xff\xff\xff\xff"
	streamEnd   = streamStart + "\x00\x00\x00\x00"
)

// ipcFormat is Arrow's file or stream form. Each of its batches is read whole.
type ipcFormat struct {
	stored *stored
	memory *allocator
	stream bool
}

func openIPC(f ipcFormat) (_ format, _ *arrow.Schema, err error) {
	if f.stream {
		err = verifyMessage(f.stored)
	} else {
		err = verifyFooter(f.stored)
	}
	if err != nil {
		return nil, nil, err
	}
	b, err := f.open()
	if err != nil {
		return nil, nil, err
	}
	defer b.close()
	return f, b.reader.Schema(), nil
}

func (ipcFormat) rows() int64 { return -1 }

func (f ipcFormat) read(s Selection) (batches, int64, error) {
	b, err := f.open()
	if err != nil {
		return nil, 0, err
	}
	all := b.reader.Schema()
	fields := make([]arrow.Field, len(s.Columns))
	for i, column := range s.Columns {
		fields[i] = all.Field(column)
	}
	b.columns, b.schema = s.Columns, arrow.NewSchema(fields, new(all.Metadata()))
	return b, 0, nil
}

func (f ipcFormat) open() (*ipcBatches, error) {
	options := []ipc.Option{ipc.WithAllocator(f.memory), ipc.WithBodySizeLimit(maxBuffer)}
	if !f.stream {
		file, err := ipc.NewFileReader(f.stored.reader(), options...)
		if err != nil {
			return nil, err
		}
		return &ipcBatches{reader: file, free: func() { _ = file.Close() }, ended: func(read int) bool { return read == file.NumRecords() }}, nil
	}
	source := bufio.NewReaderSize(f.stored.reader(), int(min(f.stored.block, f.stored.Size())))
	stream, err := ipc.NewReader(source, options...)
	if err != nil {
		return nil, err
	}
	return &ipcBatches{reader: stream, free: stream.Release, ended: func(int) bool {
		_, err := source.Peek(1)
		return err == io.EOF && stream.Err() == nil
	}}, nil
}

type ipcBatches struct {
	reader interface {
		Schema() *arrow.Schema
		Read() (arrow.RecordBatch, error)
	}
	ended   func(read int) bool // whether nothing is left after so many batches
	free    func()
	read    int
	columns []int
	schema  *arrow.Schema
}

func (b *ipcBatches) next() (arrow.RecordBatch, error) {
	whole, err := b.reader.Read()
	if err == io.EOF && !b.ended(b.read) {
		return nil, errors.New("its batches stop before its end")
	} else if err != nil {
		return nil, err
	}
	b.read++
	columns := make([]arrow.Array, len(b.columns))
	for i, column := range b.columns {
		columns[i] = whole.Column(column)
		if holds(columns[i].DataType(), arrow.NULL) {
			continue // Arrow's check wants a buffer that its reader does not give that type
		} else if err := array.ValidateFull(columns[i]); err != nil {
			return nil, err
		}
	}
	return array.NewRecordBatch(b.schema, columns, whole.NumRows()), nil
}

func (b *ipcBatches) close() { b.free() }
