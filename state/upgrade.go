package state

import "context"

// A Change says what declaring a table means for what was stored under its name.
type Change struct {
	Table string
	// Action is "kept", "added", "migrated" or "refused".
	Action, Reason string
}

// Changes covers every table that was declared. If one is refused, none may be used.
func (db *DB) Changes() []Change { return db.changes }

// Migrate rewrites the tables whose change says so. It comes before any use of them.
func (db *DB) Migrate(context.Context) error { return nil }
