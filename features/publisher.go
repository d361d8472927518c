package features

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// PublishTo makes the job keep a copy of its views in Redis, for [OpenRedis] and
// featureserve. Rows are written as they change, whatever the checkpoint interval.
// If Redis loses them, the job writes them all again. Call it before Run.
func PublishTo(job *streaming.Job, redisURL string) {
	serviceOf((*engine.Job)(job)).redisURL = redisURL
}

// connectPublishers takes the views over from whichever process wrote them last.
func (s *service) connectPublishers(run *engine.Run) error {
	client, err := newRedisClient(s.redisURL)
	if err != nil {
		return err
	}
	context.AfterFunc(run.Context(), func() { _ = client.Close() }) // Nothing is buffered.
	for _, v := range s.views {
		v.live.publisher.client = client
	}
	// At a restart, the publishers wait for Redis without holding the job up.
	if !run.Restarted {
		s.epoch = run.Epoch
		if err := checkEviction(run.Context(), client); err != nil {
			return err
		}
		for _, v := range s.views {
			record, _, err := v.live.publisher.read(run.Context())
			if err != nil {
				return err
			}
			s.epoch = max(s.epoch, record.Epoch+1)
		}
	}
	for _, v := range s.views {
		v.live.publisher.epoch = s.epoch
		run.Go(v.live.publisher.publish)
	}
	return nil
}

// A publisher copies one view's rows to Redis, on a goroutine of its own.
type publisher struct {
	writer
	*liveView
	service *service
	run     *engine.Run

	known        mark // the last write that Redis confirmed
	claimed      bool
	checked      time.Time // when Redis's policy was
	mustFill     bool      // the generation is new, and the outboxes do not know yet
	serving      bool      // the head names this generation
	holdBack     bool      // readers may have seen more than the tasks have processed
	clock        clock
	batch        *batch // taken, and not confirmed
	hasLayout    bool
	sealedLayout []byte
	litter       uint64 // a cursor

	compactor *compactor
	rows      []byte
	out       []byte

	wake      chan struct{}
	finishing atomic.Bool
	finished  chan struct{}
	writes    atomic.Int64
}

type batch struct {
	sets, deletes []any
	completes     bool // the generation
}

func newPublisher(s *service, run *engine.Run, v *liveView) *publisher {
	return &publisher{
		writer:   writer{job: v.layout.Job, view: v.layout.Name},
		liveView: v, service: s, run: run, holdBack: run.Replaying, clock: noClock, compactor: newCompactor(v.layout),
		wake: make(chan struct{}, 1), finished: make(chan struct{}),
	}
}

// attach gives a task its outbox, with its share of the keys that were waiting.
func (p *publisher) attach(v *viewTask) error {
	t := v.task
	o := &outbox{limit: int(min(max(t.Run.Memory/16/int64(t.Count*len(p.service.views)), 1<<10), 32<<20))}
	v.outbox = o
	t.OnBatch(func() error {
		if o.end() > o.taken {
			p.signal()
		}
		return nil
	})
	parts := t.Note("outbox of "+stageID(p.view), func() ([]byte, error) { return json.Marshal(savedOutbox{o.mark, o.queue}) })
	for i, part := range parts {
		var saved savedOutbox
		if err := json.Unmarshal(part, &saved); err != nil {
			return err
		}
		for key := range eachKey(saved.Keys) {
			if key.Owner(t.Count) == t.Index {
				o.queue = appendKey(o.queue, key)
			}
		}
		agreed := i == 0 || saved.Mark.Generation == o.mark.Generation
		if o.mark.before(saved.Mark) {
			o.mark = saved.Mark
		}
		if !agreed { // The checkpoint came during a refill.
			o.mark.Generation = ""
			break
		}
	}
	p.known = o.mark
	return nil
}

func (p *publisher) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// heartbeat is how often an idle publisher writes, and so checks that Redis is whole.
const heartbeat = 250 * time.Millisecond

func (p *publisher) publish() error {
	ctx := p.run.Context()
	tick := time.NewTicker(heartbeat)
	defer tick.Stop()
	for failing := false; ctx.Err() == nil; {
		finishing := p.finishing.Load()
		more, err := p.step(ctx)
		wake := p.wake
		switch {
		case connector.IsPermanent(err):
			return err
		case err != nil:
			if !failing && ctx.Err() == nil {
				p.run.Logger.Warn("cannot publish to Redis, and will keep trying", "view", p.view, "error", err)
			}
			failing, p.claimed, wake = true, false, nil
		case failing:
			failing = false
			p.run.Logger.Info("publishing to Redis again", "view", p.view)
			continue
		case more:
			continue
		case finishing:
			close(p.finished)
			return nil
		case p.holdBack:
			wake = nil // Each batch would wake it, for nothing.
		}
		select {
		case <-wake:
		case <-tick.C:
		case <-ctx.Done():
		}
	}
	return nil
}

// finish waits until Redis has every row, as long as it makes progress.
func (p *publisher) finish() error {
	p.finishing.Store(true)
	p.signal()
	patience := 3 * time.Second
	if p.run.InputEnded {
		patience = 30 * time.Second
	}
	for writes := int64(-1); writes != p.writes.Load(); {
		writes = p.writes.Load()
		select {
		case <-p.finished:
			return nil
		case <-p.run.Context().Done():
			return context.Cause(p.run.Context())
		case <-time.After(patience):
		}
	}
	if !p.run.InputEnded {
		p.run.Logger.Warn("Redis lacks some rows, which the next run will write", "view", p.view)
		return nil
	}
	return fmt.Errorf("could not write view %q to Redis for %v; its state is safe, and running again will publish it", p.view, patience)
}

// step makes one write, and reports whether there is more to do at once.
func (p *publisher) step(ctx context.Context) (more bool, err error) {
	if !p.claimed || time.Since(p.checked) > 5*time.Second {
		if err := checkEviction(ctx, p.client); err != nil {
			return false, err
		}
		p.checked = time.Now()
	}
	if !p.claimed {
		if err := p.reclaim(ctx); err != nil {
			return false, err
		}
	}
	if p.holdBack {
		caughtUp := true
		if err := p.eachTask(func(v *viewTask) { caughtUp = caughtUp && v.task.Progress.CaughtUp }); err != nil {
			return false, err
		}
		if p.holdBack = !caughtUp; p.holdBack {
			return false, p.commit(ctx, p.record, nil, nil)
		}
	}
	if p.batch == nil {
		if more, err = p.collect(); err != nil {
			return false, err
		}
	} else {
		more = true
	}
	if err := p.send(ctx); err != nil {
		return false, err
	}
	if p.serving && p.record.Littered {
		return true, p.tidy(ctx)
	}
	return more, nil
}

func (p *publisher) commit(ctx context.Context, record writerRecord, sets, deletes []any) error {
	err := p.write(ctx, record, sets, deletes)
	if err == nil {
		p.known = p.record.mark
	}
	return err
}

// reclaim finds out what Redis holds, at the start and after any error.
func (p *publisher) reclaim(ctx context.Context) error {
	var names []any
	for _, v := range p.service.views {
		names = append(names, v.name)
	}
	if err := p.client.SAdd(ctx, viewsKey, names...).Err(); err != nil {
		return err
	}
	first, trusted := p.record.Epoch == 0, p.run.LastEpoch
	if !first || p.run.Restarted {
		trusted = p.epoch
	}
	intact, served, err := p.claim(ctx, p.known, trusted)
	if err != nil {
		return err
	}
	p.claimed, p.known, p.hasLayout = true, p.record.mark, false
	if !intact {
		p.mustFill, p.serving, p.batch = true, false, nil
		// Readers keep another run's rows until this one has caught up.
		p.holdBack = p.holdBack || first && served != nil
	} else if first {
		if p.serving = true; served != nil {
			p.clock = served.Clock
		}
	}
	return nil
}

func (p *publisher) eachTask(fn func(*viewTask)) error {
	for _, v := range p.tasks {
		if err := v.task.Inspect(func() { fn(v) }); err != nil {
			p.run.Fail(err)
			return err
		}
	}
	return nil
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
		p.run.Logger.Warn("Redis fell far behind, so every row is written again", "view", p.view)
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
	if err := p.commit(ctx, p.record, sets, p.batch.deletes); err != nil {
		return err
	}
	p.writes.Add(1)
	p.batch, p.serving, p.hasLayout = nil, serves, serves
	confirmed := p.known
	if !serves {
		confirmed.Generation = ""
	}
	return p.eachTask(func(v *viewTask) { v.outbox.confirm(confirmed) })
}

// tidy deletes some of the rows of other generations.
func (p *publisher) tidy(ctx context.Context) error {
	pattern := viewPrefix(p.view) + strings.Repeat("?", generationLength) + ":*"
	keys, cursor, err := p.client.Scan(ctx, p.litter, pattern, 1000).Result()
	if err != nil {
		return err
	}
	const mostDeletes = 2000 // SCAN may return more than it is asked for.
	var deletes []any
	for _, key := range keys {
		if strings.HasPrefix(key, rowPrefix(p.view, p.record.Generation)) {
			continue
		} else if deletes = append(deletes, key); len(deletes) == mostDeletes {
			return p.commit(ctx, p.record, nil, deletes)
		}
	}
	record := p.record
	record.Littered = cursor != 0
	if err = p.commit(ctx, record, nil, deletes); err == nil {
		p.litter = cursor
	}
	return err
}
