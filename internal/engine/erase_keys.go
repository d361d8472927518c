package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/schemas"
)

// A keyOrigin is the same for streams that are keyed alike.
type keyOrigin unsafe.Pointer

// ByUser says that the key function is the user's, and so means the same wherever it is
// used. Closures that capture variables are the same only as the very same value.
func (k Keyed[K, T]) ByUser() Keyed[K, T] {
	k.origin = *(*keyOrigin)(unsafe.Pointer(&k.key))
	return k
}

// Named gives the key's columns their names.
func (k Keyed[K, T]) Named(columns ...string) Keyed[K, T] {
	if k.codec != nil && (len(columns) != len(k.Parts()) || slices.Contains(columns, "")) {
		k.stream.Job().Mistake("%s: Named needs %d names for this key, not %q", k.name, len(k.Parts()), columns)
	} else {
		k.columns = columns
	}
	return k
}

// Columns returns what [Keyed.Named] was given.
func (k Keyed[K, T]) Columns() []string { return k.columns }

// LendKey names a stage's key, and the keys of the stages that are keyed alike and have no name.
func (s *Stage) LendKey(key schemas.KeyParts) {
	s.columns, s.lends = nil, true
	for _, part := range key {
		s.columns = append(s.columns, part.Name)
	}
}

// keyedBy notes one of the stage's inputs.
func (s *Stage) keyedBy(origin keyOrigin, columns []string) {
	if s.origins = append(s.origins, origin); s.columns == nil {
		s.columns = columns
	}
}

// borrowedColumns is nil if the lenders disagree.
func (s *Stage) borrowedColumns() (columns []string) {
	for _, other := range s.job.stages {
		if !other.lends || !slices.ContainsFunc(other.origins, func(o keyOrigin) bool { return slices.Contains(s.origins, o) }) {
			continue
		} else if columns != nil && !slices.Equal(columns, other.columns) {
			return nil
		}
		columns = other.columns
	}
	return columns
}

// keys describes the key of each keyed stage, by its id.
func (j *Job) keys() map[string]schemas.KeyParts {
	keys := map[string]schemas.KeyParts{}
	for _, stage := range j.stages {
		if !stage.options.Keyed {
			continue
		}
		key, columns := slices.Clone(stage.options.Key), stage.columns
		if columns == nil {
			columns = stage.borrowedColumns()
		}
		for i := range min(len(key), len(columns)) {
			key[i].Name = columns[i]
		}
		keys[stage.id] = key
	}
	return keys
}

// stageOf returns the id that starts a table's name. Ids may have slashes too.
func stageOf(table string, keys map[string]schemas.KeyParts) (stage string) {
	for id := range keys {
		if strings.HasPrefix(table, id+"/") && len(id) > len(stage) {
			stage = id
		}
	}
	return stage
}

// An Erasure tells what erasing did. Each keyed operator or view is in one of its lists, by id.
type Erasure struct {
	// Rows of state were deleted, timers included.
	Rows int64
	// Searched have the column in their key.
	Searched []string
	// Others have only other columns.
	Others []string
	// Unnamed have a key without a name, which may be the entity's.
	Unnamed []string
	// RedisPending says that a stopped job has published to a Redis that was not given.
	// Its next run removes the rows there.
	RedisPending bool
}

// bury adds the tombstones of an erasure to a storage, if it makes sense for stages with these keys.
func bury(storage *checkpoint.Storage, keys map[string]schemas.KeyParts, column string, values []string) (e Erasure, err error) {
	const mostValues = 100_000
	if len(values) == 0 || len(values) > mostValues {
		return e, fmt.Errorf("erase takes from 1 to %d keys at once, not %d", mostValues, len(values))
	}
	known, forms := map[string]bool{}, map[schemas.KeyPart]bool{}
	for _, id := range slices.Sorted(maps.Keys(keys)) {
		list := &e.Unnamed
		for _, part := range keys[id] {
			if part.Name == "" {
				continue
			} else if known[part.Name] = true; part.Name == column {
				list, forms[part] = &e.Searched, true
			} else if list != &e.Searched {
				list = &e.Others
			}
		}
		*list = append(*list, id)
	}
	if e.Searched == nil {
		return e, fmt.Errorf("no key has the column %q: the job's keys have %q, and the operators whose key has no name are %q",
			column, slices.Sorted(maps.Keys(known)), e.Unnamed)
	}
	var texts []string
	for _, value := range values { // As in a lookup, "42.0" may stand for an integer.
		var misfit error
		before := len(texts)
		for part := range forms {
			if encoded, _, err := (schemas.KeyParts{part}).Append(nil, []any{value}); err != nil {
				misfit = err
			} else {
				decoded, _ := schemas.KeyParts{part}.Decode(encoded)
				texts = append(texts, fmt.Sprint(decoded[0]))
			}
		}
		if len(texts) == before {
			return e, misfit
		}
	}
	kept, err := storage.Tombstones()
	if err != nil {
		return e, err
	}
	return e, storage.AddTombstones(kept.With(column, texts))
}
