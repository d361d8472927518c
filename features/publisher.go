package features

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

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
	served       string    // the generation that the head names
	holdBack     bool      // readers may have seen more than the tasks have processed
	clock        clock
	batch        *batch // taken, and not confirmed
	hasLayout    bool
	sealedLayout []byte
	litter       uint64 // a cursor
	purgeCursor  uint64

	compactor *compactor
	rows      []byte
	out       []byte

	wake      chan struct{}
	reached   atomic.Bool // Redis, in the last step
	purged    atomic.Bool // of erased rows
	flowing   atomic.Bool
	finishing atomic.Bool
	finished  chan struct{}
	wrote     chan struct{}
}

func newPublisher(s *service, run *engine.Run, v *liveView) *publisher {
	return &publisher{
		writer:   writer{job: v.layout.Job, view: v.layout.Name},
		liveView: v, service: s, run: run, holdBack: run.Replaying || run.Batch, clock: noClock, compactor: newCompactor(v.layout),
		wake: make(chan struct{}, 1), finished: make(chan struct{}), wrote: make(chan struct{}, 1),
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
		// A Redis that works but is slow slows the job, for too short to hold a barrier up.
		for pauses := 0; pauses < 50 && len(o.queue) > o.limit/2 && p.flowing.Load(); pauses++ {
			t.Pause(time.Millisecond)
		}
		return nil
	})
	parts := t.Note(outboxNote(p.view), func() ([]byte, error) { return json.Marshal(savedOutbox{o.mark, o.queue}) })
	for i, part := range parts {
		var saved savedOutbox
		if err := json.Unmarshal(part, &saved); err != nil {
			return err
		}
		for key := range eachKey(saved.Keys) {
			if key.Owner(t.Count) == t.Index && !t.Run.Sieve(stageID(p.view)).Catches(key.Encoding()) {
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
	// A replay redoes all that was published only if it reads the same input, which
	// the files of the next run need not be.
	if t.Run.Replaying && t.Run.Bounded() {
		o.mark.Generation = ""
	}
	p.known = o.mark
	return nil
}

func (p *publisher) signal() { notify(p.wake) }

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// heartbeat is how often an idle publisher writes, and so checks that Redis is whole.
const heartbeat = 250 * time.Millisecond

func (p *publisher) publish() (err error) {
	defer engine.Recover(&err, "an aggregate of "+stageID(p.view))
	ctx := p.run.Context()
	tick := time.NewTicker(heartbeat)
	defer tick.Stop()
	for failing := false; ctx.Err() == nil; {
		finishing := p.finishing.Load()
		more, err := p.step(ctx)
		if err == nil {
			var purging bool
			purging, err = p.purge(ctx)
			more = more || purging
		}
		p.reached.Store(err == nil)
		p.flowing.Store(err == nil && !p.holdBack)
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
	if p.record.Littered && !p.serving { // A refill needs the room.
		return true, p.tidy(ctx)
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
	if p.record.Littered {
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
	if err := p.client.SAdd(ctx, viewsKey, names...).Err(); err != nil && !redis.IsOOMError(err) {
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
	p.claimed, p.known, p.hasLayout, p.purgeCursor = true, p.record.mark, false, 0
	if p.served = ""; served != nil {
		p.served = served.Generation
	}
	if !intact {
		p.litter = 0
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
