// Package columnar reads Parquet and Arrow IPC files, local or on S3, as Arrow record batches.
package columnar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/internal/objects"
)

const (
	defaultBatchRows = 4096

	// A file's fingerprint covers so much of each end.
	headSize, tailSize = 4 << 10, 64 << 10
)

// ErrUnreadable marks a fault in a file's content, which trying again cannot cure.
var ErrUnreadable = errors.New("unreadable file")

var suffixes = []string{".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc"}

// Named reports whether path is named like a Parquet or Arrow file.
func Named(path string) bool { return slices.Contains(suffixes, strings.ToLower(filepath.Ext(path))) }

// A File is an open Parquet or Arrow file. It is not safe for concurrent use.
// All its errors name its path.
type File struct {
	path   string
	stored stored
	sum    uint64
	memory allocator
	schema *arrow.Schema
	format format

	selection Selection
	batches   batches           // of the selection, once reading has begun
	row       int64             // at which the next of them begins
	whole     arrow.RecordBatch // the last of them
	taken     int64             // of its rows
	piece     arrow.RecordBatch // the part of it that was returned last
	err       error
}

// A format is Parquet or Arrow IPC.
type format interface {
	// rows is the number that the footer states, or -1.
	rows() int64
	// read starts at s.From or an earlier row, which it returns.
	read(s Selection) (batches, int64, error)
}

// batches are of any size, and belong to the caller.
type batches interface {
	next() (arrow.RecordBatch, error)
	close()
}

// Open reads a file's schema. Its content, not its name, tells its format. The context covers all reading.
func Open(ctx context.Context, path string) (*File, error) {
	object, err := objects.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, stored: stored{Object: object, block: 32 << 10}}
	if objects.IsRemote(path) {
		f.stored.block = 2 << 20
	}
	if err := f.guard(f.inspect); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) inspect() (err error) {
	if err := f.stored.readEnds(); err != nil {
		return err
	}
	head, tail := string(f.stored.head), string(f.stored.tail)
	f.sum = xxhash.Sum64String(head + tail)
	switch {
	case head == "":
		return refusal("it is empty, without even a schema: write or copy it again, or remove it")
	case strings.HasPrefix(head, "PARE"):
		return refusal("it is encrypted: write it without encryption")
	case strings.HasPrefix(head, "FEA1"):
		return refusal("it is in Feather version 1: write it as version 2 or as Parquet")
	case strings.HasPrefix(head, parquetMagic) && strings.HasSuffix(tail[len(parquetMagic):], parquetMagic):
		f.format, f.schema, err = openParquet(&f.stored, &f.memory)
	case strings.HasPrefix(head, ipcMagic) && strings.HasSuffix(tail[len(ipcMagic):], ipcMagic):
		f.format, f.schema, err = openIPC(ipcFormat{&f.stored, &f.memory, false})
	case strings.HasPrefix(head, streamStart) && strings.HasSuffix(tail, streamEnd):
		f.format, f.schema, err = openIPC(ipcFormat{&f.stored, &f.memory, true})
	case strings.HasPrefix(head, parquetMagic), strings.HasPrefix(head, ipcMagic), strings.HasPrefix(head, streamStart):
		return refusal("its end is missing, so it is cut off or still being written: supply the whole file")
	default:
		return refusal("it is neither Parquet nor Arrow: check that it is whole, and that its name ends in the right type")
	}
	return err
}

// Schema describes all the columns, and holds the file's metadata.
func (f *File) Schema() *arrow.Schema { return f.schema }

// Rows is the number of rows in a Parquet file, and -1 for Arrow, which does not state it.
func (f *File) Rows() int64 { return f.format.rows() }

// Fingerprint returns the file's size, and a hash of its first 4 KiB and last 64 KiB.
func (f *File) Fingerprint() (size int64, sum uint64) { return f.stored.Size(), f.sum }

// Held is about how many bytes of memory the file takes at present.
func (f *File) Held() int64 { return f.memory.held.Load() + headSize + tailSize }

// A Selection says what to read. The zero value is everything.
type Selection struct {
	// Columns are distinct indexes in the schema, in the order wanted. Empty means all.
	Columns []int
	// From is the number of rows to pass over.
	From int64
	// BatchRows is the most rows in a batch: by default, 4096.
	BatchRows int
	// Dictionaries lets a text column with few values come as a dictionary, unlike its type in the schema.
	Dictionaries bool
}

// Select makes [File.Next] start again, with a part of the file.
func (f *File) Select(s Selection) {
	f.stop()
	f.selection, f.err = s, nil
}

// Next returns the next rows, at least one, or io.EOF. The batch, and any string taken
// from it, is valid until the next call, unless the caller retains the batch.
func (f *File) Next() (arrow.RecordBatch, error) { return f.NextUpTo(math.MaxInt) }

// NextUpTo is [File.Next] for no more than so many rows, which must be at least one.
func (f *File) NextUpTo(rows int) (arrow.RecordBatch, error) {
	if f.err == nil {
		f.err = f.guard(func() error { return f.advance(rows) })
	}
	if f.err != nil {
		return nil, f.err
	}
	return f.piece, nil
}

func (f *File) advance(rows int) (err error) {
	release(&f.piece)
	s := &f.selection
	if f.batches == nil {
		s.BatchRows = cmp.Or(s.BatchRows, defaultBatchRows)
		if len(s.Columns) == 0 {
			s.Columns = make([]int, f.schema.NumFields())
			for i := range s.Columns {
				s.Columns[i] = i
			}
		}
		if f.batches, f.row, err = f.format.read(*s); err != nil {
			return err
		}
	}
	for f.whole == nil || f.taken >= f.whole.NumRows() {
		release(&f.whole)
		if f.whole, err = f.batches.next(); err != nil {
			return err
		}
		f.taken = max(0, s.From-f.row)
		f.row += f.whole.NumRows()
	}
	from := f.taken
	if f.taken = min(from+int64(min(rows, s.BatchRows)), f.whole.NumRows()); f.taken-from == f.whole.NumRows() {
		f.piece, f.whole = f.whole, nil
	} else {
		f.piece = f.whole.NewSlice(from, f.taken)
	}
	return nil
}

// Rest gives up the file's descriptor until it is next needed.
func (f *File) Rest() { _ = f.stored.Close() }

// Close frees the file's descriptor and memory.
func (f *File) Close() {
	f.stop()
	f.Rest()
	f.err = &fs.PathError{Op: "read", Path: f.path, Err: fs.ErrClosed}
}

func (f *File) stop() {
	release(&f.piece)
	release(&f.whole)
	if f.batches != nil {
		f.batches.close()
		f.batches = nil
	}
}

func release(batch *arrow.RecordBatch) {
	if *batch != nil {
		(*batch).Release()
		*batch = nil
	}
}

// guard runs a step of reading, in which Arrow may panic at damage, and explains its failure.
func (f *File) guard(step func() error) error {
	err := recovered(step)
	switch {
	case f.stored.err != nil: // Arrow may have hidden it
		return f.stored.err
	case err == nil || err == io.EOF:
		return err
	case !errors.Is(err, ErrUnreadable):
		err = refusal(fmt.Sprintf("it is damaged, or uses a feature that cannot be read (%v): write or copy it again", err))
	}
	return fmt.Errorf("%s: %w", f.path, err)
}

func recovered(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return step()
}

// A refusal is an [ErrUnreadable] with its cause and remedy.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrUnreadable }
