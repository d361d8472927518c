package connector

import "context"

// A Sink takes a stream out of the job. After a crash it sees again what was
// written since the last checkpoint, unless it is also a [Committer].
type Sink[T any] interface {
	// Open returns the writer of one task. It runs again on every restart. The
	// context lasts as long as the writer.
	Open(ctx context.Context, task Task) (Writer[T], error)
}

// Task identifies one parallel instance of a sink.
type Task struct {
	Job, Operator string
	// Lineage is random, and the same for all runs that continue one another.
	Lineage      string
	Index, Count int
	// Checkpoint is the one that the job resumed from, or zero. Each call of
	// Writer.Prepare belongs to the next number.
	Checkpoint int64
}

// A Writer is used by one goroutine at a time.
type Writer[T any] interface {
	// Write takes a value and its event time in epoch milliseconds. It may block,
	// which slows the sources.
	Write(value T, eventTime int64) error
	// Flush says that no record is waiting, so buffering would only add delay.
	Flush() error
	// Prepare makes all that was written durable, for a checkpoint. The writer of
	// a [Committer] keeps it hidden and returns a token that names it; other
	// writers, and those with nothing to commit, return nil.
	Prepare() (token []byte, err error)
	// Close discards what was not prepared, and leaves alone what was.
	Close() error
}

// A Committer is a [Sink] whose output appears exactly once.
type Committer interface {
	// Commit reveals what a token names, once a checkpoint holds that token. It is
	// called in order, concurrently with the writers, and again before Open when a
	// job resumes from that checkpoint, so repeating it must be harmless.
	Commit(ctx context.Context, token []byte) error
}
