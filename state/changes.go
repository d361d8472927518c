package state

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"
)

// changes are the values that one table set or deleted since a mark.
type changes interface {
	len() int
	// each visits them in order of their stored keys. A deletion has a nil value.
	each(visit func(key, value []byte) error) error
}

// A changeSet is encoded in the background while its task goes on. Whichever of
// the two needs an entry first encodes it, so a barrier copies nothing.
type changeSet[V any] struct {
	table uint16
	codec Codec[V]
	mu    sync.Mutex
	list  []change[V]

	prefetcher prefetcher[V]
}

type change[V any] struct {
	entry *entry[V]
	// value is set once the entry is encoded and free to change again.
	value *[]byte
}

// Values of a change that need no bytes of their own.
var deletion, written = new([]byte), new([]byte)

func (t *Table[V]) newChangeSet(list []change[V]) *changeSet[V] {
	return &changeSet[V]{table: t.id, codec: t.codec, list: list, prefetcher: prefetcher[V]{needs: t.prefetcher.needs}}
}

func (c *changeSet[V]) len() int { return len(c.list) }

// preserve encodes an entry as it was at the barrier.
func (c *changeSet[V]) preserve(e *entry[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if frozen := &c.list[e.dirtyAt]; frozen.value == nil {
		if frozen.value = deletion; e.present {
			frozen.value = new(c.codec.Append([]byte{}, &e.value))
		}
	}
}

func (c *changeSet[V]) take(buf []byte, at int32) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	frozen := &c.list[at]
	preserved := frozen.value
	frozen.value = written
	switch {
	case preserved != nil:
		return *preserved
	case frozen.entry.present:
		return c.codec.Append(buf, &frozen.entry.value)
	}
	return nil
}

// Sorting by a copy of each key's start seldom needs to look at an entry.
type ranked struct {
	start uint64
	at    int32
}

func (c *changeSet[V]) prefetch(next []ranked) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := make([]*entry[V], 0, PrefetchSize)
	for _, r := range next {
		if frozen := c.list[r.at]; frozen.value == nil { // The others may be changing.
			entries = append(entries, frozen.entry)
		}
	}
	c.prefetcher.prefetch(entries)
}

func (c *changeSet[V]) each(visit func(key, value []byte) error) error {
	order := make([]ranked, len(c.list))
	for i := range c.list {
		var start [8]byte
		copy(start[:], c.list[i].entry.key)
		order[i] = ranked{binary.BigEndian.Uint64(start[:]), int32(i)}
	}
	slices.SortFunc(order, func(a, b ranked) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return bytes.Compare(c.list[a.at].entry.key, c.list[b.at].entry.key)
	})
	var key []byte
	buf := []byte{}
	for i, r := range order {
		if i%PrefetchSize == 0 {
			c.prefetch(order[i:min(i+PrefetchSize, len(order))])
		}
		key = appendStoredKey(key[:0], c.table, c.list[r.at].entry.key)
		value := c.take(buf[:0], r.at)
		if err := visit(key, value); err != nil {
			return err
		}
		if cap(value) > cap(buf) {
			buf = value
		}
	}
	return nil
}

func (db *DB) writeSnapshots(ctx context.Context, snapshots []*Snapshot) error {
	var writers errgroup.Group
	writers.SetLimit(runtime.GOMAXPROCS(0))
	for _, snapshot := range snapshots {
		for _, table := range snapshot.tables {
			writers.Go(func() error { return db.write(table) })
		}
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	// Without a log, a copy holds only what was flushed. A flush that fails
	// retries for ever, and it is Options.OnError that ends ctx.
	flushed, err := db.pebble.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// write gives many changes a file of their own, which skips the memtable.
func (db *DB) write(c changes) (err error) {
	defer func() {
		if r := recover(); r != nil { // A value may bring its own marshaller, or be cyclic.
			err = fmt.Errorf("encode a value: %v", r)
		}
	}()
	const worthAFile = 2048
	if c.len() >= worthAFile {
		return db.ingest(c.each)
	}
	batch := db.pebble.NewBatch()
	defer batch.Close()
	err = c.each(func(key, value []byte) error {
		if value == nil {
			return batch.Delete(key, nil)
		}
		return batch.Set(key, value, nil)
	})
	if err != nil {
		return err
	}
	return batch.Commit(pebble.NoSync)
}

func (db *DB) ingest(each func(visit func(key, value []byte) error) error) (err error) {
	defer func() { err = cmp.Or(db.fs.failure(), err) }()
	fs := db.options.FS
	path := fs.PathJoin(db.dir, fmt.Sprintf("incoming-%d", db.files.Add(1)))
	file, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	writer := sstable.NewWriter(objstorageprovider.NewFileWritable(file), db.options.MakeWriterOptions(0, db.pebble.TableFormat()))
	err = each(func(key, value []byte) error {
		if value == nil {
			return writer.Delete(key)
		}
		return writer.Set(key, value)
	})
	if err = errors.Join(err, writer.Close()); err != nil {
		return err
	}
	return db.pebble.Ingest(context.Background(), []string{path})
}
