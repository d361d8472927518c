package streaming

import (
	"fmt"

	"github.com/featurepipe/featurepipe/schemas"
)

// TaskList declares operator state: a list that belongs to the task, not to a key.
// It is kept in memory, and written whole to each checkpoint. When the parallelism
// changes, the elements of all tasks are dealt out among the new ones.
//
// The list holds what was restored from the time that the open hooks run.
func TaskList[V any](op Operator, name string) *[]V {
	c, list := op.base(), new([]V)
	parts := keep(c, name, list)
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
	if parts := keep(c, name, value); len(parts) > 0 {
		*value = parts[c.index%len(parts)]
	}
	return value
}

// keep saves a value in each checkpoint, and returns what all tasks saved last time.
func keep[V any](c *operator, name string, value *V) []V {
	name = c.id + "/" + name
	codec, err := schemas.NewCodec[V]()
	if err != nil {
		c.task.Fail(fmt.Errorf("state %q: %w", name, err))
		return nil
	}
	// As with a map's keys, the type in the name keeps another type from reading it.
	stored := c.task.Keep(name+" "+codec.Type(), func() ([]byte, error) { return codec.Append(nil, value), nil })
	parts := make([]V, len(stored))
	for i := range parts {
		_, err := codec.Decode(stored[i], &parts[i])
		c.task.Fail(err)
	}
	return parts
}
