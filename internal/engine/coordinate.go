package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

var errAbandoned = connector.Permanent(errors.New("stopped before the batch was done, so nothing of it was kept"))

// coordinate takes checkpoints, one at a time, until the last.
func (r *Run) coordinate(stop context.Context) error {
	r.schedule = checkpoint.NewCoordinator(r.Checkpoints, r.Restored.ID, time.Now())
	due := time.NewTimer(r.Checkpoints.Interval)
	defer due.Stop()
	if r.Batch {
		due.Stop()
		defer context.AfterFunc(stop, func() { r.cancel(errAbandoned) })()
		stop = context.Background()
	} else if r.Job.unbounded && (r.Restored.ID == 0 || r.unsavedStart) {
		due.Reset(0) // A start at "latest" must not move with a crash.
	}
	for reading := max(len(r.sources), 1); reading > 0; { // Manual sources never end.
		var outcome chan<- error
		select {
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		case <-stop.Done():
			return r.finish(barrier{stop: true})
		case <-r.ended:
			reading--
			continue
		case serve := <-r.call.requests:
			serve(r)
			continue
		case outcome = <-r.Triggers:
		case <-due.C:
		}
		err := r.checkpoint(barrier{})
		if outcome != nil {
			outcome <- err
		}
		if err != nil {
			return err
		}
		due.Reset(time.Until(r.schedule.Due()))
	}
	r.InputEnded = true
	return r.finish(barrier{stop: true, drain: r.Drain})
}

func (r *Run) finish(last barrier) error {
	if err := r.checkpoint(last); err != nil {
		return err
	}
	var unfinished error
	for _, service := range r.Job.services {
		changed, err := service.Finish(r)
		if unfinished = errors.Join(unfinished, err); changed && err == nil {
			if err := r.checkpoint(last); err != nil {
				return err
			}
		}
	}
	if !r.Replaying || !slices.ContainsFunc(r.sources, source.behind) {
		unfinished = errors.Join(unfinished, r.storage.RecordFinal(r.completed))
	}
	if unfinished != nil {
		return connector.Permanent(unfinished)
	}
	return nil
}

// checkpoint returns an error only if the attempt cannot go on.
func (r *Run) checkpoint(b barrier) error {
	began := time.Now()
	b.id = r.schedule.Begin(began)
	m := &checkpoint.Manifest{
		ID: b.id, Job: r.Job.name, Lineage: r.Lineage, Created: began.UTC(), Newest: MinTime,
		Origins: r.Restored.Origins, Base: r.Restored.Base, Keys: r.keys, Erased: r.tombstones,
		Tables: r.db.Tables(), State: map[string][][]byte{}, Notes: map[string][][]byte{},
	}
	fatal := func(failure error) error {
		r.lastFailure = failure
		if errors.Is(failure, checkpoint.ErrSuperseded) {
			return failure
		} else if err := r.schedule.End(time.Now(), failure); err != nil {
			return err
		} else if b.stop {
			return fmt.Errorf("the last checkpoint failed: %w", failure)
		}
		r.Logger.Warn("checkpoint failed", "id", m.ID, "error", failure)
		return nil
	}
	acks, err := r.gather(b, fatal)
	if err != nil {
		return err
	}
	snapshots, waiting := r.assemble(m, acks)
	if err := r.letters.seal(m.ID); err != nil {
		return fmt.Errorf("write dead letters: %w", err)
	}

	if r.Goal != nil {
		r.complete(m, waiting)
		return nil
	}
	dir := r.workPath(fmt.Sprint("cut-", m.ID))
	defer func() { _ = r.FS.RemoveAll(dir) }() // At worst it goes with the next start.
	var added int64
	if err = r.db.Cut(r.ctx, dir, snapshots); err == nil {
		if err = r.letters.keep(); err == nil {
			added, err = r.storage.Save(m, dir)
		}
	} else if !errors.Is(err, state.ErrCopy) {
		return err
	}
	if err != nil {
		return fatal(err)
	}
	r.Logger.Debug("checkpoint", "id", m.ID, "bytes", added, "took", time.Since(began))
	r.complete(m, waiting)
	return errors.Join(r.commit(), r.schedule.End(time.Now(), nil))
}

// gather sends a barrier through the job, and returns each task's answer in order.
// A barrier cannot be called back, so one that is late is waited for all the same.
func (r *Run) gather(b barrier, fatal func(error) error) ([]ack, error) {
	for _, t := range r.all {
		if t.control != nil {
			t.control <- b
		}
	}
	timeout := time.NewTicker(r.Checkpoints.Timeout)
	defer timeout.Stop()
	acks := make([]ack, len(r.all))
	var stopping <-chan struct{}
	if r.Batch { // The barrier waits for all of the work.
		timeout.Stop()
	} else if b.drain { // Timers that set others may never run out.
		stopping = r.Stopping
	}
	for missing := len(acks); missing > 0; {
		select {
		case a := <-r.acks:
			acks[slices.Index(r.all, a.task)] = a
			missing--
		case <-timeout.C:
			stuck := r.all[slices.IndexFunc(acks, func(a ack) bool { return a.task == nil })]
			if err := fatal(fmt.Errorf("timed out after %v, waiting for operator %q", r.Checkpoints.Timeout, stuck.stage.id)); err != nil {
				return nil, err
			}
		case <-stopping:
			return nil, connector.Permanent(errors.New("stopped while draining; the next run resumes from the last checkpoint"))
		case <-r.ctx.Done():
			return nil, context.Cause(r.ctx)
		}
	}
	return acks, nil
}

// assemble fills a manifest. Commits and counts of failed checkpoints carry over.
func (r *Run) assemble(m *checkpoint.Manifest, acks []ack) (snapshots []*state.Snapshot, waiting bool) {
	for _, a := range acks {
		for name, part := range a.state {
			m.State[name] = append(m.State[name], part)
		}
		for name, part := range a.notes {
			m.Notes[name] = append(m.Notes[name], part)
		}
		if a.task.source != nil {
			m.Sources = append(m.Sources, a.task.stage.id)
		}
		if a.snapshot != nil {
			snapshots = append(snapshots, a.snapshot)
		}
		r.uncommitted = append(r.uncommitted, a.commits...)
		r.uncounted.add(a.counts)
		m.Newest = max(m.Newest, a.newest)
		waiting = waiting || a.waiting
	}
	m.Commits = r.uncommitted
	return snapshots, waiting
}

func (r *Run) complete(m *checkpoint.Manifest, waiting bool) {
	r.completed = m.ID
	if r.uncounted.DeadLetters != nil {
		r.Logger.Warn("records were set aside", "counts", r.uncounted.DeadLetters, "first", r.uncounted.FirstDeadLetter)
	}
	r.Job.updateStats(func(s *Stats) {
		s.add(r.uncounted)
		s.Checkpoints++
		s.AwaitsWatermark = waiting
	})
	r.uncounted = Counts{}
	if r.Goal != nil {
		return
	}
	for _, s := range r.sources {
		if err := s.commit(); err != nil {
			r.Logger.Warn("could not report positions to a source", "error", err)
		}
	}
	if err := r.storage.Retain(r.Checkpoints.Retained); err != nil {
		r.Logger.Warn("could not delete old checkpoints", "error", err)
	}
}

// checkSinks refuses output that no sink of the job can commit.
func (r *Run) checkSinks() error {
	for _, c := range r.uncommitted {
		if _, ok := r.Job.committers[c.Sink]; !ok && !r.DropUnclaimed {
			return fmt.Errorf("the checkpoint has output of sink %q, which the job no longer has; "+
				"restore it, or let it go with --drop-unclaimed-state (Config.DropUnclaimedState)", c.Sink)
		}
	}
	return nil
}

// commit reveals the output that the last checkpoint covers.
func (r *Run) commit() error {
	for _, c := range r.uncommitted {
		commit, ok := r.Job.committers[c.Sink]
		if !ok {
			continue
		}
		if err := commit(r.ctx, c.Token); err != nil {
			return fmt.Errorf("commit the output of sink %q: %w", c.Sink, err)
		}
	}
	r.uncommitted = nil
	return nil
}
