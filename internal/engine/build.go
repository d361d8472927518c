package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/featurepipe/featurepipe/state"
)

// build makes the tasks of every stage, and links them.
func (r *Run) build() error {
	if r.Batch {
		r.preparePiles()
	}
	for _, stage := range r.Job.stages {
		count := r.Parallelism
		if stage.options.Single && (!stage.options.shares || r.Goal == nil || r.Job.sequential) {
			count = 1
		}
		for index := range count {
			t := &Task{
				Run: r, Index: index, Count: count, Progress: noProgress, stage: stage, checkpoint: r.Restored.ID + 1,
				linked: map[any]any{}, handlers: map[any]func(*batch){}, wake: make(chan struct{}, 1),
			}
			if t.loop = t.receive; r.Batch {
				t.spilled, t.replayers, t.fanouts = r.Pool.NewFile(len(r.Job.stages)*state.Groups), map[any]func([]byte){}, map[any]any{}
			}
			if stage.options.Keyed {
				t.Store = r.db.NewStore(r.ctx, index, count, stage.options.Key.Types(), t.Fail)
			}
			r.tasks[stage], r.all = append(r.tasks[stage], t), append(r.all, t)
		}
	}
	r.acks, r.ended = make(chan ack, len(r.all)), make(chan struct{}, len(r.all))
	for _, t := range r.all {
		r.leaveSpace()
		t.NewOperator(t.stage.id)
		t.step(func() {
			t.keepProgress()
			t.Fail(t.stage.build(t))
		})
		if t.err != nil {
			return t.err
		}
	}
	if r.Goal != nil {
		r.prune()
	}
	for _, t := range r.all {
		if t.source != nil {
			r.sources = append(r.sources, t.source)
		} else if len(t.inputs) == 0 && t.control == nil {
			return fmt.Errorf("operator %q: nothing feeds its input", t.stage.id)
		}
		t.inbox = make(chan *batch, len(t.inputs)*batchesPerLink)
		for _, l := range t.inputs {
			if l.handle = t.handlers[l.edge]; r.Batch {
				l.pile.replay = t.replayers[l.edge]
			}
		}
	}
	if !r.Batch {
		r.alignSources()
	}
	return nil
}

// prune drops the stages that the goal does not depend on.
func (r *Run) prune() {
	needed := map[*Stage]bool{}
	for _, stage := range r.Goal {
		r.tasks[stage][0].upstreamSources(true, needed, map[*alignment]bool{})
	}
	maps.DeleteFunc(r.tasks, func(stage *Stage, _ []*Task) bool { return !needed[stage] })
	r.all = slices.DeleteFunc(r.all, func(t *Task) bool { return !needed[t.stage] })
	for _, t := range r.all {
		t.outputs = slices.DeleteFunc(t.outputs, func(out *output) bool { return !needed[out.link.receiver.stage] })
	}
}
