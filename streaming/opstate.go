package streaming

import (
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// TaskList declares operator state: a list that belongs to the task, not to a key.
// It is kept in memory, and written whole to each checkpoint. When the parallelism
// changes, the elements of all tasks are dealt out among the new ones.
//
// The list holds what was restored from the time that the open hooks run.
func TaskList[V any](op Operator, name string) *[]V {
	c, list := op.base(), new([]V)
	parts := engine.KeepValue(c.task, c.id+"/"+name, state.Holding[V]("a task's list").In("[]"), list)
	c.restore = append(c.restore, func(index, count int) {
		if len(parts) == count {
			*list = parts[index]
			return
		}
		dealt := 0
		for _, part := range parts {
			for _, element := range part {
				if dealt++; dealt%count == index {
					*list = append(*list, element)
				}
			}
		}
	})
	return list
}

// BroadcastState declares a value, such as a map of rules, of which every task has
// a copy. It is kept in memory, and written whole to each checkpoint. Change it
// only for records of a broadcast stream, so that the copies stay alike.
func BroadcastState[V any](op Operator, name string) *V {
	c, value := op.base(), new(V)
	if parts := engine.KeepValue(c.task, c.id+"/"+name, state.Holding[V]("broadcast state"), value); len(parts) > 0 {
		*value = parts[c.index%len(parts)]
	}
	return value
}
