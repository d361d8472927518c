// Package files reads JSON Lines, CSV, Parquet and Arrow files as the input of a job,
// and writes its output to files exactly once.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	firstChunk = 16
	maxChunk   = 2048
	// chunkBudget is the number of records in one chunk of every file together.
	chunkBudget = 1 << 17
	// inspectors is the number of files checked at once, which hides the latency of S3.
	inspectors = 16
)

// Source reads the JSON Lines, CSV, TSV, Parquet and Arrow files that paths name as files,
// directories or globs, local or at s3://. Text may be compressed with gzip or zstd. A job
// that runs again reads only what is new. docs/input.md has the rules.
//
// Each file is a split named by its absolute path, and offsets are line or row numbers from 1.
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
	inputs, err := findInputs(ctx, s.paths)
	if err != nil {
		return nil, unlessNetwork(err)
	}
	past, err := recall(ctx, saved, inputs)
	if err != nil {
		return nil, unlessNetwork(err)
	}
	r := new(reader[T])
	turns, shelf := newTurns(), newShelf(shelfBytes)
	for _, in := range inputs {
		if in.columnar {
			r.files = append(r.files, newColumnarSplit[T](in, s.options, turns, shelf))
		} else {
			r.files = append(r.files, textSplit[T]{newSplit[T](in, s.options, turns, len(inputs))})
		}
	}
	if err := r.resume(ctx, past, len(saved) == 0); err != nil {
		return nil, err
	}
	return r, nil
}

func newTurns() chan struct{} { return make(chan struct{}, 2*runtime.GOMAXPROCS(0)) }

// newSplit returns the split of a file that is one of so many being read.
func newSplit[T any](in input, options Options, turns chan struct{}, files int) *split[T] {
	return &split[T]{input: in, options: options, turns: turns, size: firstChunk, limit: min(max(chunkBudget/files, firstChunk), maxChunk)}
}

// A sourceFile is a file of any format.
type sourceFile[T any] interface {
	// Resume checks the file and finds where earlier runs left off. It leaves nothing open.
	Resume(past *history) error
	Split() connector.Split[T]
	Close()
}

type textSplit[T any] struct{ *split[T] }

func (s textSplit[T]) Resume(past *history) error {
	if err := s.resume(past); err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	return nil
}

func (s textSplit[T]) Close() { s.close() }

func (s textSplit[T]) Split() connector.Split[T] {
	return connector.Split[T]{Name: s.path, Start: s.at.position(), Backlog: math.MaxInt64, Next: s.next}
}

type reader[T any] struct {
	files      []sourceFile[T]
	discovered atomic.Bool
}

// resume returns the fault of the first file that has one. Files claim their past in order.
func (r *reader[T]) resume(ctx context.Context, past *history, firstRun bool) error {
	group, stopped := errgroup.WithContext(ctx)
	if group.SetLimit(1); firstRun {
		group.SetLimit(inspectors)
	}
	faults := make([]error, len(r.files))
	for i := 0; i < len(r.files) && stopped.Err() == nil; i++ {
		group.Go(func() (err error) {
			defer func() { // a record type may bring its own decoder
				if cause := recover(); cause != nil {
					err = connector.Permanent(fmt.Errorf("decoding a record panicked: %v\n%s", cause, debug.Stack()))
				}
				faults[i] = err
			}()
			return r.files[i].Resume(past)
		})
	}
	_ = group.Wait() // faults has them in order
	return cmp.Or(cmp.Or(faults...), ctx.Err())
}

func (r *reader[T]) Discover(context.Context) ([]connector.Split[T], error) {
	if r.discovered.Swap(true) {
		return nil, io.EOF
	}
	splits := make([]connector.Split[T], len(r.files))
	for i, file := range r.files {
		splits[i] = file.Split()
	}
	return splits, nil
}

func (*reader[T]) Commit(context.Context, map[string]connector.Position) error { return nil }

func (r *reader[T]) Close() error {
	for _, file := range r.files {
		file.Close()
	}
	return nil
}

// refusal is an error that only the user can cure.
func refusal(message string) error { return connector.Permanent(errors.New(message)) }
