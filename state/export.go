package state

import (
	"bytes"
	"errors"
)

// Rows visits, in order, the stored rows of a table whose keys start with a prefix.
// A key starts with its group. The bytes are valid only during the visit.
func (db *DB) Rows(table string, prefix []byte, visit func(key, value []byte) error) (err error) {
	id := db.tables[table].ID
	scanErr := db.scan(appendStoredKey(nil, id, prefix), groupPrefix(id, Groups), func(key Key, stored []byte) bool {
		if !bytes.HasPrefix(key.Bytes, prefix) {
			return false
		}
		err = visit(key.Bytes, stored)
		return err == nil
	})
	return errors.Join(scanErr, err)
}

// Import adds rows, as [DB.Rows] gave them, to a table that no store uses yet. Calls may
// be concurrent. If rows fails, none of them is added.
func (db *DB) Import(table string, rows func(put func(key, value []byte) error) error) error {
	id := db.tables[table].ID
	return db.ingest(func(visit func(key, value []byte) error) error {
		var stored []byte
		return rows(func(key, value []byte) error {
			if stored = appendStoredKey(stored[:0], id, key); value == nil {
				value = []byte{} // Nil would delete.
			}
			return visit(stored, value)
		})
	})
}

// TimerOf splits the key of a row of [Timers] into its time and the encoding of its owner.
func TimerOf(key []byte) (time int64, encoding []byte) { return readTime(key[1:]), key[9:] }
