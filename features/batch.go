package features

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"strings"

	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A batch is one write of a publisher.
type batch struct {
	sets, deletes []any
	completes     bool // the generation
}

// collect takes the next batch of rows from the tasks.
func (p *publisher) collect() (more bool, err error) {
	const batchKeys, batchBytes = 512, 1 << 20
	type taken struct{ key, row, end int }
	var rows []taken
	p.rows = p.rows[:0]
	fill, filled, overflowed := p.mustFill, true, false
	err = p.eachTask(func(v *viewTask) {
		if fill {
			v.outbox.refill(v.rows)
		}
		limit := len(p.rows) + batchBytes/len(p.tasks)
		v.outbox.take(v.rows, max(batchKeys/len(p.tasks), 1), func(key state.Key) bool {
			t := taken{key: len(p.rows), row: len(p.rows) + len(key.Encoding())}
			p.rows, _ = v.rows.Encoded(append(p.rows, key.Encoding()...), key)
			t.end = len(p.rows)
			rows = append(rows, t)
			return t.end > limit
		})
		p.clock = p.clock.merge(v.clock())
		filled, overflowed = filled && !v.outbox.refilling(), overflowed || v.outbox.overflowed
		more = more || v.outbox.end() > v.outbox.taken
	})
	if p.mustFill = false; err != nil {
		return false, err
	}
	if overflowed {
		if !p.run.Batch {
			p.run.Logger.Warn("Redis fell far behind, so every row is written again", "view", p.view)
		}
		p.record.Generation, p.record.Littered, p.mustFill, p.serving = newGeneration(), true, true, false
		p.batch = &batch{}
		return true, nil
	}

	p.batch, p.out = &batch{completes: filled && !p.serving}, p.out[:0]
	prefix := rowPrefix(p.view, p.record.Generation)
	for _, t := range rows {
		if err := p.addRow(prefix, p.rows[t.key:t.row], p.rows[t.row:t.end]); err != nil {
			return false, connector.Permanent(err)
		}
	}
	return more || !filled, nil
}

func (p *publisher) addRow(prefix string, key, stored []byte) error {
	start := len(p.out)
	p.out = append(append(p.out, prefix...), key...)
	name, start := p.out[start:], len(p.out)
	newest, log, err := splitRow(stored)
	if len(stored) == 0 || p.layout.expired(newest, p.clock.Horizon) {
		p.batch.deletes = append(p.batch.deletes, name)
		return nil
	} else if err != nil {
		return err
	}
	if p.out, err = p.compactor.compact(binary.AppendVarint(p.out, newest), log, p.clock.Horizon); err != nil {
		return err
	}
	p.out = seal(p.out, start)
	p.batch.sets = append(p.batch.sets, name, p.out[start:])
	return nil
}

// send writes the batch, with the head that makes it readable.
func (p *publisher) send(ctx context.Context) error {
	sets, serves := p.batch.sets, p.serving || p.batch.completes
	if serves {
		if p.sealedLayout == nil {
			text, err := json.Marshal(p.layout)
			if err != nil {
				return err
			}
			p.sealedLayout = seal(text, 0)
		}
		h := head{p.record.Generation, checksumOf(p.sealedLayout), p.clock}
		if sets = append(sets, headKey(p.view), seal(headCodec.Append(nil, &h), 0)); !p.hasLayout {
			sets = append(sets, layoutKey(p.view), p.sealedLayout)
		}
	}
	record := p.record
	if p.batch.completes && p.served != "" {
		record.Littered, p.litter = true, 0
	}
	if err := p.commit(ctx, record, sets, p.batch.deletes); err != nil {
		return err
	}
	notify(p.wrote)
	if serves {
		p.served = record.Generation
	}
	p.batch, p.serving, p.hasLayout = nil, serves, serves
	confirmed := p.known
	if !serves {
		confirmed.Generation = ""
	}
	return p.eachTask(func(v *viewTask) { v.outbox.confirm(confirmed) })
}

// mostDeletes bounds a write, as SCAN may return more than it is asked for.
const mostDeletes = 2000

// tidy deletes some of the rows of generations that are neither written nor served.
func (p *publisher) tidy(ctx context.Context) error {
	keys, cursor, err := p.client.Scan(ctx, p.litter, rowPattern(p.view), 1000).Result()
	if err != nil {
		return err
	}
	var deletes []any
	for _, key := range keys {
		if strings.HasPrefix(key, rowPrefix(p.view, p.record.Generation)) || strings.HasPrefix(key, rowPrefix(p.view, p.served)) {
			continue
		} else if deletes = append(deletes, key); len(deletes) == mostDeletes {
			return p.commit(ctx, p.record, nil, deletes)
		}
	}
	record := p.record
	record.Littered = cursor != 0
	if err = p.commit(ctx, record, nil, deletes); err == nil {
		p.litter = cursor
		notify(p.wrote)
	}
	return err
}
