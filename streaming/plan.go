package streaming

import (
	"context"

	"github.com/featurepipe/featurepipe/internal/engine"
)

// A Change says what resuming would do to one feature, or to one state of an operator.
// Its Action is "kept", "added", "removed", "migrated", "needs history" or "refused".
type Change = engine.Change

// Plan makes the check that [Job.Run] makes before it resumes, and changes nothing.
// Run would fail if any change is refused.
func (j *Job) Plan(ctx context.Context, config Config) ([]Change, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	return j.engine().Plan(ctx, j.complete(config))
}
