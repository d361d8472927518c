package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

const spoolMemory = 64 << 20

// A chunk is some rows of one file, in that file's order of columns.
type chunk struct {
	layout     *layout
	rows       arrow.RecordBatch // nil while they are in the spool's file
	start, end int64             // there
}

func newChunk(l *layout, arrays []arrow.Array, rows int) chunk {
	fields := make([]arrow.Field, len(arrays))
	for i, values := range arrays {
		fields[i] = arrow.Field{Name: l.columns[i].name, Type: values.DataType(), Nullable: true}
	}
	return chunk{layout: l, rows: array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, int64(rows))}
}

// A spool is a queue of chunks. Those that its room does not hold go to a file, each as an Arrow stream.
type spool struct {
	dir    string
	room   int64
	chunks []chunk
	file   *os.File
	size   int64
}

func (s *spool) add(c chunk) error {
	for _, values := range c.rows.Columns() {
		s.room -= int64(values.Data().SizeInBytes())
	}
	if s.room < 0 {
		c.start = s.size
		if err := recovered(func() error { return s.write(c.rows) }); err != nil {
			return fmt.Errorf("cannot keep the spine's rows in a temporary file: %w", err)
		}
		c.rows.Release()
		c.rows, c.end = nil, s.size
	}
	s.chunks = append(s.chunks, c)
	return nil
}

func (s *spool) write(rows arrow.RecordBatch) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "spine-*"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // so that a kill leaves nothing; close does it where this cannot
	}
	buffered := bufio.NewWriter(s.file)
	stream := ipc.NewWriter(buffered, ipc.WithSchema(rows.Schema()))
	if err := errors.Join(stream.Write(rows), stream.Close(), buffered.Flush()); err != nil {
		return err
	}
	s.size, err = s.file.Seek(0, io.SeekCurrent)
	return err
}

// take returns the oldest chunk, or io.EOF.
func (s *spool) take() (c chunk, err error) {
	if len(s.chunks) == 0 {
		return c, io.EOF
	}
	c, s.chunks[0] = s.chunks[0], chunk{}
	if s.chunks = s.chunks[1:]; c.rows != nil {
		return c, nil
	}
	stream, err := ipc.NewReader(io.NewSectionReader(s.file, c.start, c.end-c.start))
	if err == nil {
		c.rows, err = stream.Read()
	}
	if err != nil {
		return c, fmt.Errorf("cannot read the spine's rows back from a temporary file: %v", err)
	}
	return c, nil
}

func (s *spool) close() {
	if s.chunks = nil; s.file != nil {
		_, _ = s.file.Close(), os.Remove(s.file.Name()) // nothing in it is wanted
		s.file = nil
	}
}
