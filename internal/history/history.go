// Package history joins package features, which can replay a view, to package backfill,
// which asks it for the values of past moments.
package history

import "github.com/featurepipe/featurepipe/internal/engine"

// Views is the service of a job that has feature views.
type Views interface {
	// Rewind makes a view answer questions about the past in the job's next batch run,
	// instead of keeping rows. Setup runs in each task of the stage that it returns.
	Rewind(view string, features []string, setup func(t *engine.Task, past Past)) *engine.Stage
}

// Past is what one task knows of its current key.
type Past interface {
	// Append appends the features' values at a time, which is after that of every
	// event of the key so far. [Values] reads them.
	Append(values []byte, at int64) []byte
	// OnEvent runs fn after each event.
	OnEvent(fn func())
}
