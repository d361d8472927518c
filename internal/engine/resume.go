package engine

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A choice is how a run came by its state.
type choice struct {
	survey checkpoint.Survey
	// Either makes the state a checkpoint of its own, before anything is shown.
	savepoint *checkpoint.Savepoint
	damaged   []int64
	// covered is the last checkpoint whose dead letters stay.
	covered int64
}

func (c *choice) renumbered() bool { return c.savepoint != nil || c.damaged != nil }

func refusal(format string, args ...any) error {
	return connector.Permanent(fmt.Errorf(format, args...))
}

func newLineage() string { return rand.Text()[:12] }

// choose finds what a plan compares the job with: From, or else the newest manifest
// that can be read. It writes nothing.
func (r *Run) choose() (err error) {
	if r.storage, err = checkpoint.Open(r.ctx, r.FS, r.Dir, r.Location); err != nil {
		return err
	} else if r.From != "" {
		if r.savepoint, err = r.openSavepoint(); err == nil {
			r.Restored = &r.savepoint.Manifest
		}
		return err
	}
	r.RepeatOutput = true
	return r.chooseBy(func(*checkpoint.Manifest) error { return nil })
}

// chooseBy finds what the run resumes from. It writes nothing, but for what load does
// with each checkpoint that it tries.
func (r *Run) chooseBy(load func(*checkpoint.Manifest) error) (err error) {
	if r.survey, err = r.storage.Survey(); err != nil {
		return err
	}
	last := r.survey.Last
	if r.Restarted && last.Supersedes(r.call.claim) {
		return refusal("%s: %w", r.storage.Location(), checkpoint.ErrSuperseded)
	} else if r.survey.RunDamage != nil {
		r.Logger.Error("going on as after a crash", "error", r.survey.RunDamage)
	}
	// The clock also orders processes that share no directory.
	r.Epoch, r.LastEpoch = max(last.Epoch+1, time.Now().UnixMilli()), last.Epoch
	switch empty := len(r.survey.IDs) == 0; {
	case r.From != "" && (r.Rollback || empty):
		err = r.takeSavepoint()
	case empty:
		r.Lineage, r.Replaying = cmp.Or(last.Lineage, newLineage()), last.Final != 0
		err = r.checkNotMoved()
	default:
		err = r.takeCheckpoint(load)
	}
	r.completed = r.Restored.ID
	return err
}

// checkNotMoved keeps a mistyped location from starting the job afresh.
func (r *Run) checkNotMoved() error {
	if r.Location == "" {
		return nil
	}
	before, err := checkpoint.Open(r.ctx, r.FS, r.Dir, "")
	if err != nil {
		return err
	}
	ids, err := before.IDs()
	if len(ids) > 0 {
		return refusal("the checkpoints of %s are in %s, and %s has none: copy them there, or start --from a savepoint", r.Dir, before.Location(), r.Location)
	}
	return err
}

func (r *Run) openSavepoint() (*checkpoint.Savepoint, error) {
	savepoint, err := checkpoint.OpenSavepoint(r.ctx, r.From)
	if err == nil && savepoint.Job != r.Job.name {
		return nil, refusal("%s is a savepoint of job %q, not %q", r.From, savepoint.Job, r.Job.name)
	}
	return savepoint, err
}

func (r *Run) read(id int64) (*checkpoint.Manifest, error) {
	m, err := r.storage.Read(id)
	if errors.Is(err, checkpoint.ErrNewer) {
		return nil, connector.Permanent(err)
	} else if err == nil && m.Job != r.Job.name {
		return nil, refusal("%s holds the state of job %q, not %q: choose another data directory", r.storage.Location(), m.Job, r.Job.name)
	}
	return m, err
}

func (r *Run) takeSavepoint() (err error) {
	if ids := r.survey.IDs; len(ids) > 0 {
		if _, err := r.read(ids[len(ids)-1]); err != nil && !errors.Is(err, checkpoint.ErrDamaged) {
			return err
		}
	}
	if r.savepoint, err = r.openSavepoint(); err != nil {
		return err
	}
	m := r.savepoint.Manifest
	m.Origins = append(m.Origins, r.originOf(r.savepoint))
	r.Lineage, r.LastEpoch = newLineage(), 0
	err = r.renumber(&m)
	m.Base, r.covered = m.ID, m.ID
	return err
}

func (r *Run) originOf(savepoint *checkpoint.Savepoint) checkpoint.Origin {
	return checkpoint.Origin{Identity: savepoint.Identity(), Path: checkpoint.Absolute(r.From)}
}

// renumber makes m the restored state, under an id above all that exist.
func (r *Run) renumber(m *checkpoint.Manifest) error {
	letters, err := letterFiles(r.FS, r.lettersPath())
	m.ID, m.Lineage, m.Created = slices.Max(append(letters, r.survey.Highest))+1, r.Lineage, time.Now().UTC()
	r.Restored, r.Replaying = m, true
	return err
}

// takeCheckpoint takes the newest one that is whole.
func (r *Run) takeCheckpoint(load func(*checkpoint.Manifest) error) error {
	last := r.survey.Last
	var damage error
	base, repeats := last.Base, false
	for _, id := range slices.Backward(r.survey.IDs) {
		if id < base { // That would undo a rollback.
			break
		}
		m, err := r.read(id)
		if err == nil {
			if err = r.checkDescent(m); err == nil {
				err = load(m)
			}
		}
		if errors.Is(err, checkpoint.ErrDamaged) {
			damage, r.damaged = errors.Join(damage, err), append(r.damaged, id)
			if repeats = repeats || m == nil || len(m.Commits) > 0; m != nil {
				base = max(base, m.Base)
			}
			continue
		} else if err != nil {
			return err
		}
		r.Lineage, r.covered = m.Lineage, m.ID
		if damage != nil {
			return r.fallBack(m, damage, repeats && len(r.Job.committers) > 0)
		}
		r.Restored, r.Replaying = m, last.Final != m.ID
		return nil
	}
	return refusal("no checkpoint in %s is whole: %w; put a good copy back, or start --from a savepoint with --rollback", r.storage.Location(), damage)
}

func (r *Run) fallBack(m *checkpoint.Manifest, damage error, repeats bool) error {
	if repeats && !r.RepeatOutput {
		return refusal("%w; checkpoint %d is whole, but from there the sinks would repeat output that they may have committed: "+
			"put a good copy back, or accept that with --repeat-output (Config.RepeatOutput)", damage, m.ID)
	} else if repeats {
		r.Lineage = newLineage()
	}
	if !repeats || r.survey.Last.Final != checkpoint.NotFinal { // A later checkpoint would have carried them over.
		m.Commits = nil
	}
	r.Logger.Error("falling back from a damaged checkpoint", "to", m.ID, "repeats_output", repeats, "error", damage)
	return r.renumber(m)
}

// checkDescent lets a supervisor repeat a command line that has From.
func (r *Run) checkDescent(m *checkpoint.Manifest) error {
	if r.From == "" {
		return nil
	}
	savepoint, err := r.openSavepoint()
	same := func(o checkpoint.Origin) bool { return o.Identity == savepoint.Identity() }
	if errors.Is(err, checkpoint.ErrNoSavepoint) { // It may be deleted once it has served.
		same = func(o checkpoint.Origin) bool { return o.Path == checkpoint.Absolute(r.From) }
	} else if errors.Is(err, checkpoint.ErrDamaged) {
		return refusal("%v", err) // which is no damage of the checkpoint's
	} else if err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(m.Origins, same):
	case err != nil:
		return err
	case m.Identity() == savepoint.Identity():
		m.Origins = append(m.Origins, r.originOf(savepoint))
	default:
		return refusal("checkpoint %d in %s does not descend from %s: pass --rollback (Config.Rollback) to go back to the savepoint, or leave out --from to resume",
			m.ID, r.storage.Location(), r.From)
	}
	r.Logger.Info("resuming from the job's own checkpoint, which already has the savepoint's state", "checkpoint", m.ID, "savepoint", r.From)
	return nil
}

// errMoved is a start that another process overtook with a checkpoint.
var errMoved = errors.New("another process is still writing checkpoints there: stop it first")

func (r *Run) checkUnmoved() error {
	now, err := r.storage.Survey()
	if err == nil && now.Highest != r.survey.Highest {
		return fmt.Errorf("%s: %w", r.storage.Location(), errMoved)
	}
	return err
}

// restore rebuilds the working state, and changes nothing else.
func (r *Run) restore() (err error) {
	if r.storage, err = checkpoint.Open(r.ctx, r.FS, r.Dir, r.Location); err != nil {
		return err
	} else if r.From != "" {
		if err := r.storage.CheckApart(r.From); err != nil {
			return err
		}
	}
	r.working = true
	if err := r.FS.RemoveAll(r.workPath()); err != nil {
		return err
	}
	dir := r.workPath("db")
	err = r.chooseBy(func(m *checkpoint.Manifest) error {
		if err := r.FS.RemoveAll(dir); err != nil {
			return err
		}
		err := r.storage.Restore(m, dir)
		if errors.Is(err, checkpoint.ErrDamaged) { // unless a running job has cleaned it up
			return cmp.Or(r.checkUnmoved(), err)
		}
		return err
	})
	if err != nil {
		return err
	}
	r.db, err = r.openState(dir)
	if err == nil && r.savepoint != nil {
		err = r.savepoint.Import(r.db)
	}
	if err == nil {
		err = r.sift(dir)
	}
	if err != nil || !r.renumbered() {
		return err
	}
	// The copy is from before the upgrade, as the rest of its manifest is.
	return r.db.Cut(r.ctx, r.workPath("restored"), nil)
}

// takeOver makes the first changes outside the working state, once nothing has refused the start.
func (r *Run) takeOver() (err error) {
	last := r.survey.Last
	run := checkpoint.Run{
		Lineage: r.Lineage, Epoch: r.Epoch, Owner: r.call.claim.Owner, Final: checkpoint.NotFinal,
		Newest: slices.Max(append(r.survey.IDs, 0)), Base: last.Base,
	}
	if !r.Replaying {
		run.Final = r.Restored.ID // Nothing is shown yet, and a service may still refuse.
	}
	if r.renumbered() { // Readers go by the old checkpoint until the new one is saved.
		run.Lineage = last.Lineage
	}
	r.call.claim = run
	if err := r.storage.Claim(run); err != nil {
		return err
	} else if err := r.checkUnmoved(); err != nil {
		return err
	} else if err := r.storage.AddTombstones(r.tombstones); err != nil {
		return err
	}
	if r.letters, err = openDeadLetters(r.FS, r.lettersPath(), r.storage, r.covered); err != nil {
		return err
	}
	if err := r.commit(); err != nil || !r.renumbered() {
		return err
	}
	r.Restored.Commits = nil
	if _, err := r.storage.Save(r.Restored, r.workPath("restored")); err != nil {
		return err
	}
	for _, id := range r.damaged {
		err = errors.Join(err, r.storage.SetAside(id))
	}
	if r.savepoint != nil {
		r.Logger.Info("imported the savepoint", "savepoint", r.From, "checkpoint", r.Restored.ID)
	}
	return errors.Join(err, r.FS.RemoveAll(r.workPath("restored")))
}

func (r *Run) openState(dir string) (*state.DB, error) {
	return state.Open(state.Options{
		FS: r.FS, Dir: dir, Memory: r.Memory, Tables: r.Restored.Tables, Logger: r.Logger,
		OnError: func(err error) { r.Fail(fmt.Errorf("state: %w", err)) },
	})
}
