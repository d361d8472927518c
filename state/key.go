// Package state keeps keyed state and timers in Pebble, behind a write-back cache.
// Jobs reach it through the state handles of package streaming.
//
// A job has one [DB]. Each of its keyed tasks owns a [Store], which holds the
// task's [Table]s and [Timers] and is used by one goroutine at a time. On disk, a
// value lies under its table's id, its key's group and its key.
package state

import "github.com/zeebo/xxh3"

// Groups is the number of key groups, and so the greatest parallelism.
const Groups = 256

// A Key is an encoded key, ready for a lookup.
type Key struct {
	// Bytes holds the key's group, and then its encoding.
	Bytes []byte
	// Hash covers the encoding.
	Hash uint64
}

// NewKey assigns a group to the encoding in buf[1:], and writes it to buf[0].
func NewKey(buf []byte) Key {
	key := GroupedKey(buf)
	buf[0] = byte(key.Hash >> 56)
	return key
}

// GroupedKey is for bytes that already start with their group: a stored key, or
// one made by adding a suffix to another key, beside which it must stay.
func GroupedKey(buf []byte) Key { return Key{buf, xxh3.Hash(buf[1:])} }

// Encoding returns the key without its group.
func (k Key) Encoding() []byte { return k.Bytes[1:] }

// Owner returns which of so many tasks owns the key.
func (k Key) Owner(tasks int) int { return int(k.Bytes[0]) * tasks / Groups }

// firstGroup is the lowest group for which [Key.Owner] returns task.
func firstGroup(task, tasks int) int { return (task*Groups + tasks - 1) / tasks }

// newScratch returns a buffer for keys that shares no cache line with another task's.
func newScratch() []byte { return make([]byte, 0, 128) }
