// Package connector holds the contracts between a job and the systems that it
// reads and writes. Only authors of new connectors need it.
package connector

import (
	"context"
	"errors"
	"io"
)

// A Source is a replayable input made of splits, such as files or partitions.
// The job merges the splits in event-time order and keeps their positions.
type Source[T any] interface {
	// Bounded reports whether the input ends by itself.
	Bounded() bool
	// Open starts reading after the saved positions, which are keyed by split
	// name and empty on a job's first start. It runs again on every restart.
	Open(ctx context.Context, saved map[string]Position) (Reader[T], error)
}

// A Log is a [Source], such as Kafka, that may repeat what the job has read from files.
// Its splits are named "topic/partition". The positions that it is opened with may come
// from an archive of it, and may include those of files, which it must ignore.
type Log[T any] interface {
	Source[T]
	IsLog()
}

// An Archived log has its job write each record that has a value and a time to a sink.
type Archived[T any] interface {
	Log[T]
	Archive() Sink[Logged[T]]
}

// Logged is a record on its way to an archive. Arrival is in epoch milliseconds.
type Logged[T any] struct {
	Value T
	Origin
	Arrival int64
}

// An Origin is the place of a record in a [Log]. Its Offset is the record's own.
type Origin struct {
	Split string
	Position
}

// A Reader is an opened [Source]. Its methods may be called concurrently.
type Reader[T any] interface {
	// Discover returns the splits that it has not returned before. The first
	// call returns promptly, even with none; later calls wait for new ones, or
	// return io.EOF once there can be no more. The last splits may come with io.EOF.
	Discover(ctx context.Context) ([]Split[T], error)
	// Commit learns the positions of a completed checkpoint. A restart does not
	// depend on it, so an error is only logged.
	Commit(ctx context.Context, positions map[string]Position) error
	// Close runs after every other call has returned.
	Close() error
}

// Splits is the [Reader] of a fixed list of splits that need no closing.
type Splits[T any] []Split[T]

func (s Splits[T]) Discover(context.Context) ([]Split[T], error)    { return s, io.EOF }
func (Splits[T]) Commit(context.Context, map[string]Position) error { return nil }
func (Splits[T]) Close() error                                      { return nil }

// A Split is one ordered sequence of records.
type Split[T any] struct {
	// Name identifies the split across restarts, and in messages.
	Name string
	// Start is where reading begins.
	Start Position
	// Backlog is the offset at which the split ended when it was discovered, or
	// math.MaxInt64 if it simply has to be read to its end. A job that crashed
	// serves nothing new until it is past this offset.
	Backlog int64
	// Next fills an emptied chunk with the next records, or returns io.EOF and no
	// records at the split's end. It waits for records, except that it returns an
	// empty chunk to report a change of Chunk.End or Chunk.CaughtUp. Each split is
	// read on a goroutine of its own, so this is the place to decode.
	Next func(ctx context.Context, chunk *Chunk[T]) error
}

// A Position is a place in a split at which reading can resume.
type Position struct {
	// Offset is above that of every record read, and at most that of the next.
	Offset int64 `json:"offset"`
	// Mark is the connector's own note, such as a byte offset or a topic's id. In
	// the middle of a chunk, it is still the mark from before that chunk.
	Mark string `json:"mark,omitempty"`
}

// A Chunk is a run of consecutive records of one split.
type Chunk[T any] struct {
	// Records arrives empty. Its spare capacity may hold earlier records.
	Records []Record[T]
	// Origins stays nil, except in an archive of a [Log], where it gets an entry for
	// each record. The job counts each origin once.
	Origins []Origin
	// End is the position after the chunk.
	End Position
	// CaughtUp says that the split had nothing more to give. Only such a split
	// can become idle, and the job does not wait for it when it merges splits.
	CaughtUp bool
}

// A Record is one value of a split, or the reason why there is none.
type Record[T any] struct {
	Value T
	// Offset rises within a split: a Kafka offset, or a line number.
	Offset int64
	// Arrival is when the record reached the source system, in epoch
	// milliseconds. Zero means now.
	Arrival int64
	// Bad is set instead of Value for a record that could not be read.
	Bad *BadRecord
}

// A BadRecord becomes a dead letter, or is only counted if Err is [ErrTombstone].
type BadRecord struct {
	Raw []byte
	Err error
}

// ErrTombstone marks a record that has no value on purpose.
var ErrTombstone = errors.New("tombstone")

// Permanent marks an error that a restart cannot cure, so that the job ends at once.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err, or an error that it wraps, came from [Permanent].
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }
