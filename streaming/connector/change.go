package connector

// A Change is one record of a table's log: an upsert or a delete.
type Change[K, V any] struct {
	Key K
	// Value is zero for a delete.
	Value   V
	Deleted bool
}
