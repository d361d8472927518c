// Package checkpoint stores consistent snapshots of a job, and decides when to take them.
package checkpoint

import (
	"time"

	"github.com/featurepipe/featurepipe/state"
)

// A Manifest describes a checkpoint, which exists once its manifest is written.
type Manifest struct {
	ID      int64     `json:"id"`
	Job     string    `json:"job"`
	Lineage string    `json:"lineage"`
	Created time.Time `json:"created"`
	// Newest is the greatest event time that the job had read.
	Newest int64 `json:"newest"`

	// Files make up a Pebble database, which holds Tables.
	KeyGroups int                        `json:"key_groups"`
	Files     []File                     `json:"files"`
	Tables    map[string]state.TableInfo `json:"tables"`

	// State is what operators keep outside Pebble, by name, one part per task.
	State map[string][][]byte `json:"state"`
	// Notes are like State, but a job that has no use for one may drop it.
	Notes map[string][][]byte `json:"notes"`
	// Commits are the sinks' prepared outputs, to be revealed in this order.
	Commits []Commit `json:"commits,omitempty"`
}

// A File is stored under the SHA-256 of its content, since Pebble reuses names.
type File struct {
	Name string `json:"name"`
	Hash string `json:"sha256"`
	Size int64  `json:"size"`
}

// A Commit is one token of one sink.
type Commit struct {
	Sink  string `json:"sink"`
	Token []byte `json:"token"`
}

// A Run records the last process that used a storage. It is kept outside the
// checkpoints, because it must not go back with them.
type Run struct {
	Lineage string `json:"lineage"`
	// Epoch rises with every start, and fences the writers of earlier ones.
	Epoch int64 `json:"epoch"`
	// Final is the checkpoint past which no process has shown any result.
	Final int64 `json:"final"`
}

// NotFinal is [Run.Final] while a process runs, and after a crash.
const NotFinal = -1
