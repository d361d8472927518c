package features

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// EraseStopped is [streaming.Job.Erase] for the data directory of a job that is not running,
// and needs none of its code. If redisURL is empty, the job's next run removes the rows there.
func EraseStopped(ctx context.Context, dataDir, redisURL, column string, keys ...string) (streaming.Erasure, error) {
	var client *redis.Client
	if redisURL != "" {
		var err error
		if client, err = newRedisClient(redisURL); err != nil {
			return streaming.Erasure{}, err
		}
		defer func() { _ = client.Close() }() // Nothing is buffered.
	}
	sieves := map[string]*checkpoint.Sieve{}
	e, m, err := engine.EraseStopped(ctx, vfs.Default, dataDir, streaming.DefaultMemory(), column, keys, func(run *engine.Run) error {
		for table := range run.Restored.Tables {
			if view, ok := ViewOfTable(table); ok && run.Sieve(stageID(view)) != nil {
				sieves[view] = run.Sieve(stageID(view))
				if err := siftOutboxes(run.Restored.Notes[outboxNote(view)], sieves[view]); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return e, err
	}
	for view, sieve := range sieves {
		if client == nil {
			e.RedisPending = e.RedisPending || m.Notes[outboxNote(view)] != nil
		} else if err := eraseRows(ctx, &writer{client: client, job: m.Job, view: view}, sieve); err != nil {
			return e, fmt.Errorf("the state is erased, but not Redis; erase again, or leave it to the job's next run: %w", err)
		}
	}
	return e, nil
}

func outboxNote(view string) string { return checkpoint.OutboxPrefix + stageID(view) }

func siftOutboxes(parts [][]byte, sieve *checkpoint.Sieve) (err error) {
	for i, part := range parts {
		var saved savedOutbox
		if err := json.Unmarshal(part, &saved); err != nil {
			return err
		}
		sifted := savedOutbox{Mark: saved.Mark}
		for key := range eachKey(saved.Keys) {
			if !sieve.Catches(key.Encoding()) {
				sifted.Keys = appendKey(sifted.Keys, key)
			}
		}
		if parts[i], err = json.Marshal(sifted); err != nil {
			return err
		}
	}
	return nil
}

// eraseRows leaves the writer's record alone, so that the job's next run finds its rows intact.
func eraseRows(ctx context.Context, w *writer, sieve *checkpoint.Sieve) error {
	if _, _, err := w.read(ctx); err != nil { // It may be another job's view.
		return err
	}
	for cursor := uint64(0); ; {
		rows, next, err := w.findErased(ctx, sieve, cursor)
		if err == nil && rows != nil {
			err = w.client.Do(ctx, append([]any{"DEL"}, rows...)...).Err()
		}
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
	}
}

// findErased takes one step of a scan through all generations.
func (w *writer) findErased(ctx context.Context, sieve *checkpoint.Sieve, cursor uint64) (rows []any, next uint64, err error) {
	keys, next, err := w.client.Scan(ctx, cursor, rowPattern(w.view), 1000).Result()
	start := len(rowPrefix(w.view, "")) + generationLength
	for _, key := range keys {
		if sieve.Catches([]byte(key[start:])) {
			rows = append(rows, key)
		}
	}
	return rows, next, err
}

// purge deletes some rows of erased entities, unless Redis is known to have none.
func (p *publisher) purge(ctx context.Context) (more bool, err error) {
	record, sieve := p.record, p.run.Sieve(stageID(p.view))
	if sieve == nil || record.Erased == sieve.Fingerprint() {
		p.purged.Store(true)
		return false, nil
	}
	rows, next, err := p.findErased(ctx, sieve, p.purgeCursor)
	if err != nil {
		return false, err
	}
	for ; len(rows) > mostDeletes; rows = rows[mostDeletes:] {
		if err := p.commit(ctx, p.record, nil, rows[:mostDeletes]); err != nil {
			return false, err
		}
	}
	if record = p.record; next == 0 {
		record.Erased = sieve.Fingerprint()
	}
	if err := p.commit(ctx, record, nil, rows); err != nil {
		return false, err
	}
	p.purgeCursor = next
	return true, nil
}

// AwaitErasure implements [engine.Eraser]. It waits as long as Redis takes writes.
func (s *service) AwaitErasure(ctx context.Context, run *engine.Run) error {
	const patience = 30 * time.Second
	for name, v := range s.started.Load().views {
		p, progress := v.publisher, time.Now()
		for p != nil && !p.purged.Load() {
			if p.reached.Load() {
				progress = time.Now()
			} else if time.Since(progress) > patience {
				return fmt.Errorf("could not delete the rows of view %q from Redis for %v", name, patience)
			}
			select {
			case <-time.After(5 * time.Millisecond):
			case <-run.Context().Done():
				return context.Cause(run.Context())
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}
