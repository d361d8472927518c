// Package archive keeps what a job reads from Kafka as Parquet, and reads it back, so
// that another job can start from it and go on from Kafka at exactly the next offset.
// docs/history.md has the rules.
package archive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// Arrival is the column of Kafka's timestamp, for [files.Options].
const Arrival = "_arrival"

// To returns a source that reads log, and writes each of its events to dir exactly once.
func To[T any](dir string, log connector.Log[T]) connector.Source[T] {
	return archived[T]{log, sink[T]{dir, files.Sink(encoding[T](), files.Output{Dir: dir, Partition: files.Daily})}}
}

type archived[T any] struct {
	connector.Log[T]
	sink sink[T]
}

func (a archived[T]) Archive() connector.Sink[connector.Logged[T]] { return a.sink }

// A sink files records by their arrival, and merges the small files that checkpoints leave.
type sink[T any] struct {
	dir   string
	files connector.Sink[connector.Logged[T]]
}

func (s sink[T]) Open(ctx context.Context, task connector.Task) (connector.Writer[connector.Logged[T]], error) {
	if strings.Contains(s.dir, "://") {
		return nil, connector.Permanent(errors.New("an archive is written to a local directory, not to a URL"))
	}
	w, err := s.files.Open(ctx, task)
	if err == nil {
		s.tidy(ctx) // A crash may have interrupted a merge.
	}
	return writer[T]{w}, err
}

func (s sink[T]) Commit(ctx context.Context, token []byte) error {
	if err := s.files.(connector.Committer).Commit(ctx, token); err != nil {
		return fmt.Errorf("archive: %w", err)
	}
	s.tidy(ctx)
	return nil
}

// tidy does not fail the job, as the archive is whole without it.
func (s sink[T]) tidy(ctx context.Context) {
	if err := mergeSome(ctx, s.dir); err != nil && ctx.Err() == nil {
		slog.Warn("archive: could not merge small files", "dir", s.dir, "error", err)
	}
}

type writer[T any] struct {
	connector.Writer[connector.Logged[T]]
}

func (w writer[T]) Write(record connector.Logged[T], _ int64) error {
	return w.Writer.Write(record, record.Arrival)
}
