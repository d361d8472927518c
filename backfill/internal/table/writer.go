// Package table reads the spine of a backfill and writes its output.
package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/featurepipe/featurepipe/internal/objects"
)

// MetadataKey is the entry of a schema's metadata that says what made a table. Text has
// no place for it, so it goes into _NAME.featurepipe.json beside the output.
const MetadataKey = "featurepipe"

// A format turns batches into a file.
type format interface {
	// encode does the part of the work that batches can do at once. The function that
	// it returns writes the result, and is called in the order of the batches.
	encode(arrow.RecordBatch) (write func() error, err error)
	finish() error
}

// A fileType is what the name of an output asks for.
type fileType struct {
	start    func(io.Writer, *arrow.Schema) (format, error)
	text     bool
	compress func(io.Writer) (io.WriteCloser, error)
}

var fileTypes = map[string]fileType{
	".parquet": {start: startParquet},
	".arrow":   {start: startArrow},
	".feather": {start: startArrow},
	".ipc":     {start: startArrow},
	".csv":     {start: startSeparated(','), text: true},
	".tsv":     {start: startSeparated('\t'), text: true},
	".jsonl":   {start: startJSONLines, text: true},
	".ndjson":  {start: startJSONLines, text: true},
}

var compressors = map[string]func(io.Writer) (io.WriteCloser, error){
	".gz":  func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
	".zst": func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) },
}

func fileTypeOf(name string) (fileType, error) {
	rest := strings.ToLower(name)
	compress := compressors[path.Ext(rest)]
	if compress != nil {
		rest = strings.TrimSuffix(rest, path.Ext(rest))
	}
	kind, known := fileTypes[path.Ext(rest)]
	if !known || compress != nil && !kind.text {
		return kind, fmt.Errorf("%s: unknown type of output: end the name in .parquet, .arrow, .feather or .ipc, "+
			"or in .csv, .tsv, .jsonl or .ndjson, which .gz or .zst may follow", name)
	}
	kind.compress = compress
	return kind, nil
}

// CheckPath refuses a name whose type [Create] does not know.
func CheckPath(path string) error {
	_, err := fileTypeOf(path)
	return err
}

// A Writer writes a table that appears whole at Commit, or not at all. It encodes
// several batches at once in the background. Its methods are for one goroutine.
type Writer struct {
	path       string
	schema     *arrow.Schema
	format     format
	file, note *objects.Writer
	compressor io.WriteCloser

	pending []chan error // the outcome of each batch under way, oldest first
	turn    chan bool    // tells the next batch whether those before it were written
	err     error
}

var errEnded = errors.New("the output is already committed or aborted")

// Create starts a local or S3 file, in the format that its name ends in.
func Create(ctx context.Context, path string, schema *arrow.Schema) (*Writer, error) {
	kind, err := fileTypeOf(path)
	if err != nil {
		return nil, err
	}
	w := &Writer{path: path, schema: schema, turn: make(chan bool, 1)}
	w.turn <- true
	if w.file, err = objects.Create(ctx, path); err != nil {
		return nil, err
	}
	if err := w.start(ctx, kind); err != nil {
		w.Abort()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return w, nil
}

func (w *Writer) start(ctx context.Context, kind fileType) (err error) {
	if note, ok := w.schema.Metadata().GetValue(MetadataKey); ok && kind.text {
		dir, name := path.Split(w.path)
		if w.note, err = objects.Create(ctx, dir+"_"+name+".featurepipe.json"); err != nil {
			return err
		}
		if _, err := io.WriteString(w.note, note+"\n"); err != nil {
			return err
		}
	}
	var to io.Writer = struct{ io.Writer }{w.file} // formats must not close it
	if kind.compress != nil {
		if w.compressor, err = kind.compress(to); err != nil {
			return err
		}
		to = w.compressor
	}
	w.format, err = kind.start(to, w.schema)
	return err
}

// Write adds a batch, and returns before it is written unless every processor has one
// already. It retains the batch, so the caller may release it but not reuse its memory.
// A failure is returned by a later call, or by Commit.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if w.wait(runtime.GOMAXPROCS(0)); w.err == nil && !batch.Schema().Equal(w.schema) {
		w.err = fmt.Errorf("%s: a batch has %s, and the file has %s", w.path, batch.Schema(), w.schema)
	}
	if w.err != nil || batch.NumRows() == 0 {
		return w.err
	}
	batch.Retain()
	turn, next, outcome := w.turn, make(chan bool, 1), make(chan error, 1)
	w.turn, w.pending = next, append(w.pending, outcome)
	go func() {
		defer batch.Release()
		var write func() error
		err := recovered(func() (err error) {
			write, err = w.format.encode(batch)
			return err
		})
		intact := <-turn
		if intact && err == nil {
			err = recovered(write)
		}
		next <- intact && err == nil
		outcome <- err
	}()
	return nil
}

// recovered runs a step in which Arrow may panic at a rare type of column.
func recovered(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a column cannot be written (%v): give those of unusual types a plain one", cause)
		}
	}()
	return step()
}

// wait returns once no more than limit batches are under way.
func (w *Writer) wait(limit int) {
	for ; len(w.pending) > limit; w.pending = w.pending[1:] {
		if err := <-w.pending[0]; err != nil && w.err == nil {
			w.err = fmt.Errorf("%s: %w", w.path, err)
		}
	}
}

// Commit completes the file and makes it appear, in place of any other of its name.
func (w *Writer) Commit() error {
	defer w.Abort()
	if w.wait(0); w.err != nil {
		return w.err
	}
	err := w.format.finish()
	if err == nil && w.compressor != nil {
		err = w.compressor.Close()
	}
	if err == nil && w.note != nil {
		err = w.note.Commit()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.path, err)
	}
	return w.file.Commit()
}

// Abort discards what was written. After Commit it does nothing.
func (w *Writer) Abort() {
	w.wait(0)
	w.err = errEnded
	w.file.Abort()
	if w.note != nil {
		w.note.Abort()
	}
}
