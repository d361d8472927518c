package state

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Options configure a [DB].
type Options struct {
	FS  vfs.FS
	Dir string
	// Memory is the whole process's allowance, of which state takes its share.
	Memory int64
	// Tables describes what Dir already holds.
	Tables   map[string]TableInfo
	ReadOnly bool
	Logger   *slog.Logger
	// OnError learns of failures in the background, such as a full disk.
	OnError func(error)
}

// A DB is the state of all of a job's tasks. It has no write-ahead log: only a
// checkpoint outlives the process.
type DB struct {
	pebble  *pebble.DB
	options *pebble.Options
	fs      *workFS
	dir     string

	// By the name of a table: what is stored, and what the job wants.
	tables   map[string]TableInfo
	declared map[string]declaration
	// By the name of a state, which may have several tables or none.
	changes    map[string]Change
	migrations map[string][]Migration
	migratable map[string]bool

	stores int64
	budget int64        // for the caches of all stores
	cached atomic.Int64 // what they hold
	files  atomic.Int64 // numbers the files that wait to be ingested
}

// Open opens or creates a database.
func Open(o Options) (*DB, error) {
	fs := &workFS{FS: o.FS, dir: o.Dir, onError: o.OnError}
	options := &pebble.Options{
		FS:                 fs,
		ReadOnly:           o.ReadOnly,
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatTableFormatV6,
		CacheSize:          max(o.Memory/16, 1<<20),
		MemTableSize:       uint64(min(max(o.Memory/256, 256<<10), 4<<20)),
		// Each eviction spans all keys, as does each checkpoint, so compacting one rewrites much. Let several gather.
		L0CompactionThreshold: 20,
		L0StopWritesThreshold: 1000,
		Logger:                logger{o.Logger},
		EventListener: &pebble.EventListener{
			BackgroundError: o.OnError,
			DataCorruption:  func(info pebble.DataCorruptionInfo) { o.OnError(info.Details) },
		},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// Values are compact already, and compressing them took a fifth of the time of a
	// job whose state is mostly on disk.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.EnsureDefaults()
	db, err := pebble.Open(o.Dir, options)
	if err == nil && fs.failure() != nil {
		_ = db.Close()
	}
	if err = cmp.Or(fs.failure(), err); err != nil {
		return nil, fmt.Errorf("open state: %w", err)
	}
	tables := map[string]TableInfo{}
	maps.Copy(tables, o.Tables)
	// The garbage collector needs about as much room again as the caches take.
	return &DB{
		pebble: db, options: options, fs: fs, dir: o.Dir, budget: o.Memory * 3 / 8,
		tables: tables, declared: map[string]declaration{}, changes: map[string]Change{}, migratable: map[string]bool{},
	}, nil
}

// Close releases the database. No store may be in use.
func (db *DB) Close() error { return db.pebble.Close() }

// Tables describes every table, for a checkpoint's manifest.
func (db *DB) Tables() map[string]TableInfo { return db.tables }

// Drop deletes one of [DB.Unclaimed], with all its parts.
func (db *DB) Drop(state string) (err error) {
	for name, info := range db.tables {
		if _, claimed := db.declared[name]; !claimed && (name == state || info.Of == state) {
			delete(db.tables, name)
			err = errors.Join(err, db.pebble.DeleteRange(groupPrefix(info.ID, 0), groupPrefix(info.ID, Groups), pebble.NoSync))
		}
	}
	return err
}

// Read appends the stored form of a value to dst, bypassing every cache.
func (db *DB) Read(dst []byte, table string, key Key) (value []byte, found bool, err error) {
	found, err = db.read(db.tables[table].ID, key, func(stored []byte) error {
		dst = append(dst, stored...)
		return nil
	})
	return dst, found, err
}

func (db *DB) read(table uint16, key Key, use func(stored []byte) error) (found bool, err error) {
	stored, closer, err := db.pebble.Get(appendStoredKey(make([]byte, 0, 32), table, key.Bytes))
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, errors.Join(use(stored), closer.Close())
}

// scan visits stored keys in [from, to) until visit returns false.
func (db *DB) scan(from, to []byte, visit func(key Key, stored []byte) bool) error {
	return db.scanEach(func(yield func(from, to []byte) bool) { yield(from, to) }, visit)
}

// scanEach is scan for several ranges, which share the cost of an iterator.
func (db *DB) scanEach(ranges iter.Seq2[[]byte, []byte], visit func(key Key, stored []byte) bool) error {
	it, err := db.pebble.NewIter(nil)
	if err != nil {
		return err
	}
	for from, to := range ranges {
		it.SetBounds(from, to)
		for ok := it.First(); ok && visit(GroupedKey(it.Key()[tablePrefixLen:]), it.Value()); {
			ok = it.Next()
		}
		if it.Error() != nil {
			break
		}
	}
	return it.Close()
}

// Cut writes back what every store froze at one barrier, and leaves in dir a
// database that holds exactly the state at that barrier. An error that does not
// wrap [ErrCopy] means that the DB is no longer usable.
func (db *DB) Cut(ctx context.Context, dir string, snapshots []*Snapshot) error {
	if err := db.writeSnapshots(ctx, snapshots); err != nil {
		return fmt.Errorf("write state: %w", err)
	}
	err := db.pebble.Checkpoint(dir)
	for _, snapshot := range snapshots {
		close(snapshot.cut)
	}
	if lost := db.fs.failure(); lost != nil {
		return fmt.Errorf("write state: %w", lost)
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrCopy, err)
	}
	return nil
}

// ErrCopy is a failure of [DB.Cut] that spoils only the copy.
var ErrCopy = errors.New("copy state")

const tablePrefixLen = 2

func appendStoredKey(dst []byte, table uint16, key []byte) []byte {
	return append(binary.BigEndian.AppendUint16(dst, table), key...)
}

// groupPrefix accepts Groups too, which gives the end of the table.
func groupPrefix(table uint16, group int) []byte {
	return binary.BigEndian.AppendUint32(nil, uint32(table)*Groups+uint32(group))[1:]
}

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return. The last checkpoint is safe whatever happens here.
func (l logger) Fatalf(format string, args ...any) { panic("state: " + fmt.Sprintf(format, args...)) }
