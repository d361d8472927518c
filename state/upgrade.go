package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
)

// TableInfo says where a table is stored, and in what shape.
type TableInfo struct {
	ID uint16 `json:"id"`
	// Type is that of the table's [Codec], and Key that of its store's keys.
	Type string `json:"type"`
	Key  string `json:"key,omitempty"`
	Contents
	// Migrations are the old shapes for which the job that wrote the table had one.
	Migrations []string `json:"migrations,omitempty"`
}

// Contents describe a table as its user knows it.
type Contents struct {
	// Of names the state, if this table is only a part of it.
	Of string `json:"of,omitempty"`
	// Kind, such as "a list", can never change, and Aggregate only by a migration.
	Kind      string `json:"kind,omitempty"`
	Aggregate string `json:"aggregate,omitempty"`
	// Value is the shape of the user's values. Without it, the table's type cannot change.
	Value string `json:"value,omitempty"`
	// Path leads to them from the table's values, as for [schemas.NewConverterAt].
	Path string `json:"path,omitempty"`
}

// Holding describes a kind of state whose user's values are of type V.
func Holding[V any](kind string) Contents {
	contents := Contents{Kind: kind}
	if codec, err := schemas.NewCodec[V](); err == nil { // Opening the table reports the error.
		contents.Value = codec.Type()
	}
	return contents
}

// In describes the same values in one more wrapper, within which a path leads to them.
func (c Contents) In(path string) Contents {
	c.Path = path + c.Path
	return c
}

// A Change says what declaring a state means for what was stored under its name.
type Change struct {
	Table string
	// Action is "kept", "added", "migrated" or "refused".
	Action, Reason string
}

const kept, added, migrated, refused = "kept", "added", "migrated", "refused"

// A declaration is a table as the job wants it.
type declaration struct {
	info      TableInfo
	convert   schemas.ConvertFunc // nil if the stored bytes will do
	formatKey func([]byte) string
}

// claim finds or assigns a table's id, and works out what becomes of its contents.
func (db *DB) claim(name string, now TableInfo, formatKey func([]byte) string) uint16 {
	if d, ok := db.declared[name]; ok {
		return d.info.ID
	}
	state := cmp.Or(now.Of, name)
	d, change := declaration{info: db.Declare(state, now), formatKey: formatKey}, Change{Table: state, Action: added}
	if stored, known := db.tables[name]; known {
		d.info.ID = stored.ID
		change, d.convert = db.Compare(state, stored, d.info)
	} else {
		for _, other := range db.tables {
			d.info.ID = max(d.info.ID, other.ID+1)
		}
		db.tables[name] = d.info
	}
	db.declared[name] = d
	if first, ok := db.changes[state]; !ok || change.Action == refused && first.Action != refused {
		db.changes[state] = change
	}
	return d.info.ID
}

// Declare completes the description of a state. Like [DB.Compare], it needs calling
// only for state that is kept outside the database.
func (db *DB) Declare(state string, info TableInfo) TableInfo {
	if info.Value != "" {
		db.migratable[state] = true
		for _, m := range db.migrations[state] {
			info.Migrations = append(info.Migrations, m.From)
		}
	}
	return info
}

// Compare tells what becomes of stored values, and how to rewrite them if they need it.
func (db *DB) Compare(state string, stored, now TableInfo) (Change, schemas.ConvertFunc) {
	reasons, convert, err := follow(stored, now, db.migrations[state])
	if err != nil {
		return Change{state, refused, err.Error()}, nil
	} else if reasons == nil {
		return Change{Table: state, Action: kept}, convert
	}
	return Change{state, migrated, strings.Join(reasons, ", ")}, convert
}

func follow(stored, now TableInfo, migrations []Migration) (reasons []string, convert schemas.ConvertFunc, err error) {
	const afresh = "change that back, or give the state or its operator a new name to start afresh"
	switch {
	case stored.Key != now.Key:
		return nil, nil, fmt.Errorf("its key was %s, and is now %s: %s", stored.Key, now.Key, afresh)
	case stored.Kind != now.Kind:
		return nil, nil, fmt.Errorf("it was %s, and is now %s: %s", cmp.Or(stored.Kind, stored.Type), cmp.Or(now.Kind, now.Type), afresh)
	case stored.Type == now.Type && stored.Aggregate == now.Aggregate:
		return nil, nil, nil
	case stored.Value == "" || now.Value == "":
		return nil, nil, fmt.Errorf("it was stored as %s, and cannot be read as %s", stored.Type, now.Type)
	}
	r, err := findRoute(stored, now, migrations)
	if err != nil {
		return nil, nil, err
	}
	whole, err := schemas.NewConverterAt(stored.Type, now.Type, now.Path, r.converter())
	if err != nil || !whole.Rewrites() {
		return r.reasons, nil, err
	}
	return r.reasons, whole.Convert, nil
}

// Changes covers, in order of their names, every state that was declared, and every
// migration that is for none. If one is refused, no table may be used.
func (db *DB) Changes() []Change {
	changes := maps.Clone(db.changes)
	for state := range db.migrations {
		if !db.migratable[state] {
			changes[state] = Change{state, refused, fmt.Sprintf("a migration names it, but the job's states that can have one are %q", slices.Sorted(maps.Keys(db.migratable)))}
		}
	}
	return slices.SortedFunc(maps.Values(changes), func(a, b Change) int { return cmp.Compare(a.Table, b.Table) })
}

// Unclaimed names what is stored, but no store has asked for.
func (db *DB) Unclaimed() []string {
	var names []string
	for name, info := range db.tables {
		// A part goes the way of its state, unless that lives on without it.
		owner, declared := db.changes[info.Of]
		if _, claimed := db.declared[name]; !claimed && (info.Of == "" || declared && owner.Action != refused) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
