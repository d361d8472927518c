// Package checkpoint stores consistent snapshots of a job, and decides when to take them.
package checkpoint

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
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
	// Origins are the savepoints that the state descends from.
	Origins []Origin `json:"origins,omitempty"`
	// Base is the checkpoint that the last of them was imported as. Those before it were given up.
	Base int64 `json:"base,omitempty"`

	// Files and SmallFiles make up a Pebble database, which holds Tables.
	KeyGroups  int                        `json:"key_groups"`
	Files      []File                     `json:"files,omitempty"`
	SmallFiles map[string][]byte          `json:"small_files,omitempty"`
	Tables     map[string]state.TableInfo `json:"tables"`
	// Keys names the key of each keyed stage, by its id. None of those holds what is Erased.
	Keys   map[string]schemas.KeyParts `json:"keys,omitempty"`
	Erased Tombstones                  `json:"erased,omitempty"`

	// State is what operators keep outside Pebble, by name, one part per task.
	State map[string][][]byte `json:"state"`
	// Sources names the entries of State that are positions.
	Sources []string `json:"sources"`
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
	// Quick is what a restart checks, as it is many times faster.
	Quick uint64 `json:"xxh3,string"`
}

// An Origin is a savepoint, and where it lay when a job started from it.
type Origin struct {
	Identity string `json:"identity"`
	Path     string `json:"path"`
}

// Identity is the same for a checkpoint and its savepoints, and for nothing else.
func (m *Manifest) Identity() string {
	return fmt.Sprintf("%s/%d/%d", m.Lineage, m.ID, m.Created.UnixNano())
}

func (m *Manifest) check(path string) error {
	if m.KeyGroups != state.Groups {
		return fmt.Errorf("%s has %d key groups, and this release needs %d", path, m.KeyGroups, state.Groups)
	}
	names := slices.Collect(maps.Keys(m.SmallFiles))
	for _, file := range m.Files {
		names = append(names, file.Name, file.Hash)
	}
	return checkNames(path, names)
}

// checkNames keeps a manifest from leading to files outside their directory.
func checkNames(path string, names []string) error {
	for _, name := range names {
		if name != filepath.Base(name) || name == "." || !filepath.IsLocal(name) {
			return fmt.Errorf("%s lists %q, which is not the name of a file", path, name)
		}
	}
	return nil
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
	// Owner is random, and tells apart two processes that chose the same epoch.
	Owner string `json:"owner"`
	// Newest and Base are those of the last checkpoint, and outlast the loss of its manifest.
	Newest int64 `json:"newest"`
	Base   int64 `json:"base"`
	// Final is the checkpoint past which no process has shown any result.
	Final int64 `json:"final"`
}

// NotFinal is [Run.Final] while a process runs, and after a crash.
const NotFinal = -1

// Supersedes reports whether this is the record of a process that took over from another.
func (r Run) Supersedes(other Run) bool { return r.Owner != other.Owner && r.Epoch >= other.Epoch }
