package files

import (
	"io"

	"github.com/featurepipe/featurepipe/schemas"
)

// An Encoding is a type of file that a [Sink] writes: [JSONLines], or that of package parquet.
type Encoding[T any] struct {
	// Extension ends each file's name, and includes the dot.
	Extension string
	// NewEncoder starts a file, or says why T cannot be written. The writer is buffered.
	NewEncoder func(io.Writer) (Encoder[T], error)
}

// An Encoder writes one file.
type Encoder[T any] interface {
	// Encode adds a record, and keeps no reference to it.
	Encode(*T) error
	// Held is about how many bytes of records it holds in memory.
	Held() int
	// Flush writes what it holds.
	Flush() error
	// Close completes the file.
	Close() error
}

// JSONLines writes one JSON value a line, as a [schemas.JSONEncoder] does.
func JSONLines[T any]() Encoding[T] {
	json, err := schemas.NewJSONEncoder[T]()
	return Encoding[T]{".jsonl", func(w io.Writer) (Encoder[T], error) {
		return &lineEncoder[T]{json: json, to: w}, err
	}}
}

type lineEncoder[T any] struct {
	json *schemas.JSONEncoder[T]
	to   io.Writer
	line []byte
}

func (e *lineEncoder[T]) Encode(value *T) (err error) {
	if e.line, err = e.json.Append(e.line[:0], value); err == nil {
		e.line = append(e.line, '\n')
		_, err = e.to.Write(e.line)
	}
	return err
}

func (*lineEncoder[T]) Held() int    { return 0 }
func (*lineEncoder[T]) Flush() error { return nil }
func (*lineEncoder[T]) Close() error { return nil }
