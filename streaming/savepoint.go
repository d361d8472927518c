package streaming

import (
	"context"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
)

// ErrNotRunning is a request for a savepoint outside [Job.Run]. Use [ExportCheckpoint].
var ErrNotRunning = engine.ErrNotRunning

// Savepoint writes the state of the running job to an empty or missing directory, or to
// s3://bucket/prefix, for [Config.From]. The job goes on meanwhile.
func (j *Job) Savepoint(ctx context.Context, path string) error {
	return j.engine().Savepoint(ctx, path)
}

// StopWithSavepoint is like [Job.Savepoint], but the job processes no record after it,
// and Run returns nil. If the export fails, the job goes on.
func (j *Job) StopWithSavepoint(ctx context.Context, path string) error {
	return j.engine().StopWithSavepoint(ctx, path)
}

// ExportCheckpoint writes the newest checkpoint of a data directory as a savepoint.
func ExportCheckpoint(ctx context.Context, dataDir, path string) error {
	storage, err := checkpoint.Open(ctx, vfs.Default, dataDir, "")
	if err != nil {
		return err
	}
	return storage.ExportNewest(ctx, path)
}
