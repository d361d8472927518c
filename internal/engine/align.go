package engine

import "sync/atomic"

// An alignment keeps a source from running ahead, in event time, of those that it
// is joined with. What it read early would only pile up in state.
type alignment struct {
	task *Task
	// reached is the source's event time while it has a backlog, and MaxTime otherwise.
	reached   atomic.Int64
	follows   []*alignment
	followers []*alignment
}

func (a *alignment) report(reached int64) {
	if len(a.followers) > 0 && a.reached.Swap(reached) != reached {
		for _, follower := range a.followers {
			follower.task.Wake()
		}
	}
}

func (a *alignment) ahead(newest int64) bool {
	for _, other := range a.follows {
		if newest > other.reached.Load() {
			return true
		}
	}
	return false
}

// alignSources finds the sources that meet in some task. One that only informs that
// task, as a table or a broadcast does, is followed but never made to wait.
func (r *Run) alignSources() {
	type pair struct{ follower, leader *alignment }
	paired := map[pair]bool{}
	for _, stage := range r.Job.stages {
		t := r.tasks[stage][0]
		for follower := range t.upstreamSources(false, map[*Stage]bool{}, map[*alignment]bool{}) {
			for leader := range t.upstreamSources(true, map[*Stage]bool{}, map[*alignment]bool{}) {
				if follower != leader && !paired[pair{follower, leader}] {
					paired[pair{follower, leader}] = true
					follower.follows, leader.followers = append(follower.follows, leader), append(leader.followers, follower)
				}
			}
		}
	}
}

func (t *Task) upstreamSources(passiveToo bool, seen map[*Stage]bool, found map[*alignment]bool) map[*alignment]bool {
	if t.alignment != nil {
		found[t.alignment] = true
	}
	seen[t.stage] = true
	for _, in := range t.inputs {
		if !seen[in.sender.stage] && (passiveToo || !in.passive) {
			in.sender.upstreamSources(passiveToo, seen, found)
		}
	}
	return found
}
