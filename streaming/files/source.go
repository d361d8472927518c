// Package files reads JSON Lines and CSV files as the input of a job, once or as they
// appear, and writes its output to files exactly once.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	firstChunk = 16
	maxChunk   = 2048
	// chunkBudget is the number of records in one chunk of every file together.
	chunkBudget = 1 << 17
)

// Source reads the JSON Lines, CSV and TSV files that paths name as files, directories
// or globs; each may be compressed with gzip or zstd. A job that runs again reads only
// what is new. docs/input.md has the rules.
//
// Each file is a split named by its absolute path, and offsets are line numbers from 1.
func Source[T any](paths ...string) connector.Source[T] {
	return SourceWith[T](Options{}, paths...)
}

// SourceWith is [Source] for files that need options.
func SourceWith[T any](options Options, paths ...string) connector.Source[T] {
	return source[T]{options, slices.Clone(paths)}
}

type source[T any] struct {
	options Options
	paths   []string
}

func (source[T]) Bounded() bool { return true }

// Open checks every file, so that a wrong one stops the job before any record counts.
func (s source[T]) Open(ctx context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	if err := s.options.check(); err != nil {
		return nil, err
	}
	inputs, err := findInputs(s.paths)
	if err != nil {
		return nil, connector.Permanent(err)
	}
	past, err := newHistory(saved)
	if err != nil {
		return nil, connector.Permanent(err)
	}
	r := new(reader[T])
	turns := newTurns()
	for _, in := range inputs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		file := newSplit[T](in, s.options, turns, len(inputs))
		if err := file.resume(past); err != nil {
			return nil, fmt.Errorf("%s: %w", in.path, err)
		}
		r.files = append(r.files, file)
	}
	return r, nil
}

func newTurns() chan struct{} { return make(chan struct{}, 2*runtime.GOMAXPROCS(0)) }

// newSplit returns the split of a file that is one of so many being read.
func newSplit[T any](in input, options Options, turns chan struct{}, files int) *split[T] {
	return &split[T]{input: in, options: options, turns: turns, size: firstChunk, limit: min(max(chunkBudget/files, firstChunk), maxChunk)}
}

type reader[T any] struct {
	files      []*split[T]
	discovered atomic.Bool
}

func (r *reader[T]) Discover(context.Context) ([]connector.Split[T], error) {
	if r.discovered.Swap(true) {
		return nil, io.EOF
	}
	splits := make([]connector.Split[T], len(r.files))
	for i, file := range r.files {
		splits[i] = connector.Split[T]{Name: file.path, Start: file.at.position(), Backlog: math.MaxInt64, Next: file.next}
	}
	return splits, nil
}

func (*reader[T]) Commit(context.Context, map[string]connector.Position) error { return nil }

func (r *reader[T]) Close() error {
	for _, file := range r.files {
		file.close()
	}
	return nil
}

// refusal is an error that only the user can cure.
func refusal(message string) error { return connector.Permanent(errors.New(message)) }
