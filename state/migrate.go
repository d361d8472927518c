package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// Migrate rewrites the tables that need it, and records the new shapes. It comes before
// any use of them. After an error the database must be thrown away.
func (db *DB) Migrate(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(db.declared)) {
		d := db.declared[name]
		if d.convert != nil {
			if err := db.rewrite(ctx, d); err != nil {
				return fmt.Errorf("migrate state %q: %w", cmp.Or(d.info.Of, name), err)
			}
		}
		d.convert = nil
		db.tables[name], db.declared[name] = d.info, d
	}
	return nil
}

// rewrite streams a table through files that replace its values, one after the other.
func (db *DB) rewrite(ctx context.Context, d declaration) error {
	for r := (&rewriter{d, ctx, db, groupPrefix(d.info.ID, 0)}); r.next != nil; {
		if err := db.ingest(r.each); err != nil {
			return err
		}
	}
	return nil
}

// A rewriter gives a table's next converted values, a file's worth at a time.
type rewriter struct {
	declaration
	ctx  context.Context
	db   *DB
	next []byte // nil at the end
}

func (r *rewriter) each(set func(key, value []byte) error) (err error) {
	from, room := r.next, 4*int(r.db.options.MemTableSize)
	r.next = nil
	var key []byte
	value := []byte{} // Nil would be a deletion.
	scanErr := r.db.scan(from, groupPrefix(r.info.ID, Groups), func(k Key, stored []byte) bool {
		if key = appendStoredKey(key[:0], r.info.ID, k.Bytes); room <= 0 {
			r.next = key
		} else if r.ctx.Err() != nil {
			err = context.Cause(r.ctx)
		} else if value, _, err = r.convert(value[:0], stored); err != nil {
			err = fmt.Errorf("key %s: %w", r.formatKey(k.Encoding()), err)
		} else {
			room, err = room-len(key)-len(value), set(key, value)
		}
		return r.next == nil && err == nil
	})
	return cmp.Or(err, scanErr)
}
