package state

import (
	"context"
	"fmt"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Store is one task's share of a [DB]: a range of key groups.
//
// Its operations return no errors. The first failure goes to the owner's
// callback, after which values may be wrong and must not be used.
type Store struct {
	// KeyParts show a key in the error of a migration.
	KeyParts schemas.KeyParts

	db       *DB
	ctx      context.Context
	from, to int // key groups
	keyType  string
	fail     func(error)

	parts    []part
	names    map[string]bool
	tick     uint32 // counts calls of Settle, and dates each use of an entry
	size     int64
	snapshot *Snapshot // frozen, and not known to be cut yet
}

// A part is a table or a set of timers.
type part interface {
	prefetch(hashes []uint64)
	measure() (bytes int64)
	evict()
	freeze() changes
	thaw()
	discard()
}

// NewStore returns the store of one of so many tasks. It refuses tables that were
// stored with another key type, and stops waiting for anything when ctx ends.
func (db *DB) NewStore(ctx context.Context, task, tasks int, keyType string, fail func(error)) *Store {
	db.stores++
	return &Store{
		db: db, ctx: ctx, keyType: keyType, fail: fail, names: map[string]bool{},
		from: firstGroup(task, tasks), to: firstGroup(task+1, tasks),
	}
}

// Groups returns the store's range of key groups.
func (s *Store) Groups() (from, to int) { return s.from, s.to }

// Discard forgets all values and timers. It is for a store that began empty, and will
// never be asked for those keys again, or be frozen with anything in it.
func (s *Store) Discard() {
	for _, p := range s.parts {
		p.discard()
	}
}

// claim registers a table's name, and reports whether the disk holds none of it.
func (s *Store) claim(name, shape string, contents Contents) (id uint16, empty bool, err error) {
	if s.names[name] {
		return 0, false, fmt.Errorf("state %q is declared twice", name)
	}
	s.names[name] = true
	id, empty = s.db.claim(name, TableInfo{Type: shape, Key: s.keyType, Contents: contents}, s.formatKey), true
	err = s.db.scan(groupPrefix(id, s.from), groupPrefix(id, s.to), func(Key, []byte) bool {
		empty = false
		return false
	})
	return id, empty, err
}

// formatKey leaves out what follows a record's key, such as the number of a page.
func (s *Store) formatKey(key []byte) string {
	if _, size := s.KeyParts.Decode(key); size > 0 {
		key = key[:size]
	}
	return s.KeyParts.Format(key)
}

// PrefetchSize is the most hashes that [Store.Prefetch] takes.
const PrefetchSize = 128

// Prefetch pulls the entries of coming keys into the processor's cache. Misses
// that are taken together overlap, which one lookup after another would not.
func (s *Store) Prefetch(hashes []uint64) {
	for _, p := range s.parts {
		p.prefetch(hashes)
	}
}

// Settle brings the cache back within its budget. The owner calls it between
// records, since it invalidates every pointer that a table has returned.
func (s *Store) Settle() {
	s.tick++
	s.releaseIfCut()
	for s.measure(); s.overBudget(); s.measure() {
		// Nothing newer than a barrier may reach the disk before that barrier's cut.
		if s.snapshot != nil && s.db.cached.Load() < s.db.budget+s.db.budget/8 || !s.awaitCut() {
			return
		}
		before := s.size
		for _, p := range s.parts {
			p.evict()
		}
		if s.measure(); s.size >= before {
			return
		}
	}
}

func (s *Store) measure() {
	var size int64
	for _, p := range s.parts {
		size += p.measure()
	}
	if size != s.size {
		s.db.cached.Add(size - s.size)
		s.size = size
	}
}

// overBudget lets a store grow past its even share while others leave room.
func (s *Store) overBudget() bool {
	return s.size > s.db.budget/s.db.stores && s.db.cached.Load() > s.db.budget
}

// A Snapshot is what a store changed between two barriers.
type Snapshot struct {
	tables []changes
	cut    chan struct{}
}

// Freeze marks a barrier, at a cost that does not depend on the size of the state.
// The snapshot must go to [DB.Cut] before the next one is taken.
func (s *Store) Freeze() *Snapshot {
	s.awaitCut()
	s.snapshot = &Snapshot{cut: make(chan struct{})}
	for _, p := range s.parts {
		s.snapshot.tables = append(s.snapshot.tables, p.freeze())
	}
	return s.snapshot
}

// awaitCut reports false if the job ended first.
func (s *Store) awaitCut() bool {
	if s.snapshot != nil {
		select {
		case <-s.snapshot.cut:
			s.releaseIfCut()
		case <-s.ctx.Done():
			s.fail(context.Cause(s.ctx))
			return false
		}
	}
	return true
}

func (s *Store) releaseIfCut() {
	if s.snapshot == nil {
		return
	}
	select {
	case <-s.snapshot.cut:
		s.snapshot = nil
		for _, p := range s.parts {
			p.thaw()
		}
	default:
	}
}
