package streaming

import (
	"errors"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A TTL makes keyed state expire: a value, or each element of a list or entry of a
// map on its own. What has expired is never returned, and is soon deleted.
type TTL struct {
	// After is how long a value lives once it is written.
	After time.Duration
	// In [EventTime], the default, a value's life runs from the time of the record
	// that wrote it, or from the watermark if that is later. It has expired for records that are past its end, and for all
	// once the watermark is.
	Domain TimeDomain
	// RefreshOnRead starts a value's life again when it is read, too.
	RefreshOnRead bool
}

// A lifetime applies a TTL, which is zero for state that has none.
type lifetime struct {
	task *engine.Task
	ttl  TTL
}

// An expiring value is what all keyed state stores, so that a TTL can be added or
// changed later. That affects each value from its next write on.
type expiring[V any] struct {
	value V
	until int64 // zero for never
}

// expiringValue is the path to the user's value.
const expiringValue = ".value"

func newLifetime(t *engine.Task, ttl []TTL) lifetime {
	if len(ttl) == 0 {
		return lifetime{task: t}
	} else if len(ttl) > 1 || ttl[0].After < time.Millisecond {
		t.Fail(errors.New("state takes at most one TTL, of at least a millisecond"))
	}
	return lifetime{t, ttl[0]}
}

// passed is the time that no later record can be before.
func (l *lifetime) passed() int64 {
	if l.ttl.Domain == ProcessingTime {
		return l.task.Run.Now()
	}
	// A timer must see what was alive at its time, however far the watermark jumped.
	return min(l.task.Sent(), l.task.Progress.Newest)
}

func (l *lifetime) now() int64 {
	if l.ttl.Domain == ProcessingTime {
		return l.task.Run.Now()
	}
	return max(l.task.Meta.Time, l.passed())
}

func (l *lifetime) alive(until int64) bool { return until == 0 || l.ttl.After == 0 || until > l.now() }

// renew never shortens a life, which a record out of order would.
func (l *lifetime) renew(until *int64) {
	if l.ttl.After == 0 {
		*until = 0
	} else if end := l.now() + l.ttl.After.Milliseconds(); end > *until || *until == 0 {
		if *until = end; end == 0 {
			*until = 1
		}
	}
}

// sweep has drop visit the keys of a table, with a test for what is to be deleted.
func sweep[V any](l *lifetime, name string, table *state.Table[V], drop func(key state.Key, value *V, dead func(until int64) bool)) {
	var passed int64
	dead := func(until int64) bool { return until != 0 && until <= passed }
	now := func() int64 {
		passed = l.passed()
		return passed
	}
	if l.ttl.After != 0 {
		engine.Sweep(l.task, name, table, l.ttl.After.Milliseconds(), now, func(key state.Key, value *V) { drop(key, value, dead) })
	}
}
