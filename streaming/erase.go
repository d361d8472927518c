package streaming

import (
	"context"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// An Erasure tells what [Job.Erase] deleted, and which operators it did not search.
type Erasure = engine.Erasure

// Erase removes entities from the running job's state and from Redis, and drops their
// records from then on. It finds every key that has one of the values in a column, with
// numbers given in decimal. For a stopped job, see features.EraseStopped. What remains
// elsewhere is listed in docs/erasing.md.
func (j *Job) Erase(ctx context.Context, column string, keys ...string) (Erasure, error) {
	return j.engine().Erase(ctx, column, keys)
}

// Named names the key's columns, so that [Job.Erase] finds the state of the operators on this
// stream. Without it they have the names of a view with the same key function, or else
// those of a composite key's fields.
func (k Keyed[K, T]) Named(columns ...string) Keyed[K, T] {
	return Keyed[K, T](k.engine().Named(columns...))
}

// Named is as [Keyed.Named].
func (t Table[K, V]) Named(columns ...string) Table[K, V] {
	return Table[K, V](engine.Keyed[K, connector.Change[K, V]](t).Named(columns...))
}
