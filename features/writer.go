package features

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A mark identifies one write to a view in Redis.
type mark struct {
	Generation string `json:"generation"`
	Epoch      int64  `json:"epoch"`
	Sequence   int64  `json:"sequence"`
}

func (m mark) before(other mark) bool {
	return cmp.Or(cmp.Compare(m.Epoch, other.Epoch), cmp.Compare(m.Sequence, other.Sequence)) < 0
}

// A writerRecord changes with every write, and a write happens only if the record
// is as its writer left it. So a writer notices at once that it was replaced, or
// that Redis lost something, and a write that was delayed does nothing.
type writerRecord struct {
	Job string `json:"job"`
	mark
	// Littered says that rows of other generations may remain.
	Littered bool `json:"littered"`
	// Erased is the fingerprint of the tombstones whose rows are known to be gone.
	Erased uint64 `json:"erased,omitempty,string"`
}

// ARGV: the expected record, the new one, n, n keys and values to set, keys to delete.
// A full Redis lets a script go on once it has written, so one that adds no rows
// starts with a deletion. That is how room gets made.
var fencedWrite = redis.NewScript(`
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
local last = 3 + 2 * tonumber(ARGV[3])
if last == 3 then redis.call('DEL', KEYS[1]) end
redis.call('MSET', KEYS[1], ARGV[2], unpack(ARGV, 4, last))
if #ARGV > last then redis.call('DEL', unpack(ARGV, last + 1)) end
return 1`)

// A writer is the one that may write a view to Redis.
type writer struct {
	client    *redis.Client
	job, view string
	epoch     int64
	record    writerRecord
	sealed    string // the record as Redis has it
}

var errUnexpected = errors.New("another process wrote to Redis, or it lost data")

// write applies all of its changes or none. Sets alternates keys and values.
func (w *writer) write(ctx context.Context, record writerRecord, sets, deletes []any) error {
	record.Sequence++
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	sealed := seal(text, 0)
	args := append(make([]any, 0, 3+len(sets)+len(deletes)), w.sealed, sealed, len(sets)/2)
	applied, err := fencedWrite.Run(ctx, w.client, []string{writerKey(w.view)}, append(append(args, sets...), deletes...)...).Bool()
	if err != nil {
		return err
	} else if !applied {
		return errUnexpected
	}
	w.record, w.sealed = record, string(sealed)
	return nil
}

// read returns Redis's record, which is zero if it has none, and its head, if it has one.
func (w *writer) read(ctx context.Context) (record writerRecord, served *head, err error) {
	values, err := w.client.MGet(ctx, writerKey(w.view), headKey(w.view)).Result()
	if err != nil {
		return record, nil, err
	}
	if sealed, ok := values[1].(string); ok {
		if h, err := readHead(w.view, sealed); err == nil {
			served = &h
		}
	}
	w.sealed, _ = values[0].(string)
	// A record that is damaged is as good as lost.
	if text, err := unseal(writerKey(w.view), []byte(w.sealed)); connector.IsPermanent(err) {
		return record, nil, err
	} else if err == nil && json.Unmarshal(text, &record) == nil && record.Job != w.job {
		return record, nil, connector.Permanent(fmt.Errorf(
			"view %q in this Redis belongs to job %q: rename the view, or use another Redis database", w.view, record.Job))
	}
	return record, served, nil
}

// claim makes this the view's writer. Known is the last write that Redis confirmed,
// and since then only epochs up to trusted were this job's own.
//
// It reports whether known's generation is intact. If not, it begins a new one.
func (w *writer) claim(ctx context.Context, known mark, trusted int64) (intact bool, served *head, err error) {
	record, served, err := w.read(ctx)
	if err != nil {
		return false, nil, err
	} else if record.Epoch > w.epoch {
		return false, nil, connector.Permanent(fmt.Errorf("a newer process now publishes view %q to Redis, so this one stops", w.view))
	}
	var deletes []any
	lostWrites := record.before(known)
	if lostWrites {
		deletes, served = []any{headKey(w.view)}, nil
	}
	intact = known.Generation != "" && record.Generation == known.Generation && !lostWrites && record.Epoch <= max(trusted, known.Epoch)
	if !intact {
		record.Generation, record.Littered = newGeneration(), true
	}
	record.Job, record.Epoch, record.Sequence = w.job, w.epoch, max(record.Sequence, known.Sequence)
	return intact, served, w.write(ctx, record, nil, deletes)
}

const generationLength = 6

func newGeneration() string { return rand.Text()[:generationLength] }
