package window

import (
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// An Action is what a [Trigger] wants done with a window.
type Action uint8

const (
	// Fire emits the window's result, unless it is empty.
	Fire Action = 1 << iota
	// Purge then empties it.
	Purge
	Continue Action = 0
)

// A Trigger decides when windows fire. Unlike in Flink, it adds to the usual
// firings: leave a function nil to keep its default, so that no record goes unreported.
type Trigger[T any] struct {
	// OnRecord runs after a record is added. The default fires a window that has ended.
	OnRecord func(w *State, record T) Action
	// OnTimer runs for [State.SetTimer]. The default fires.
	OnTimer func(w *State, domain streaming.TimeDomain) Action
	// OnEnd runs when the window ends. The default fires, except for a global
	// window with no record since it last fired.
	OnEnd func(w *State) Action
}

func (t Trigger[T]) withDefaults() Trigger[T] {
	if t.OnRecord == nil {
		t.OnRecord = func(w *State, _ T) Action { return fireIf(w.Ended()) }
	}
	if t.OnTimer == nil {
		t.OnTimer = func(*State, streaming.TimeDomain) Action { return Fire }
	}
	if t.OnEnd == nil {
		t.OnEnd = func(w *State) Action { return fireIf(w.span != globalSpan || w.Unfired() > 0) }
	}
	return t
}

func fireIf(due bool) Action {
	if due {
		return Fire
	}
	return Continue
}

// EveryCount also fires a window early, on every n records.
func EveryCount[T any](n int) Trigger[T] {
	return Trigger[T]{OnRecord: func(w *State, _ T) Action { return fireIf(w.Ended() || w.Unfired() >= int64(n)) }}
}

// Every also fires a window early, at each multiple of interval before which it got records.
func Every[T any](domain streaming.TimeDomain, interval time.Duration) Trigger[T] {
	step := max(interval.Milliseconds(), 1)
	return Trigger[T]{
		OnRecord: func(w *State, _ T) Action {
			if !w.Ended() && !w.HasTimer(domain) {
				w.SetTimer(domain, engine.ToTime(floor(w.Now(domain).UnixMilli(), step, 0)+step))
			}
			return fireIf(w.Ended())
		},
		OnTimer: func(w *State, _ streaming.TimeDomain) Action { return fireIf(!w.Ended() && w.Unfired() > 0) },
	}
}

// Purging empties a window whenever it fires, so that each result covers only new records.
func (t Trigger[T]) Purging() Trigger[T] {
	t = t.withDefaults()
	purge := func(action Action) Action {
		if action&Fire != 0 {
			action |= Purge
		}
		return action
	}
	return Trigger[T]{
		OnRecord: func(w *State, record T) Action { return purge(t.OnRecord(w, record)) },
		OnTimer:  func(w *State, domain streaming.TimeDomain) Action { return purge(t.OnTimer(w, domain)) },
		OnEnd:    func(w *State) Action { return purge(t.OnEnd(w)) },
	}
}

// State is one key's window, as a [Trigger] sees it during one call.
type State struct {
	task   *engine.Task
	timers [2]*state.Timers
	span   span
	ended  bool
	status *status
}

// status is the stored part of a State.
type status struct {
	unfired int64
	timers  [2]schemas.Optional[int64]
	memo    []byte
}

// merge keeps the earlier timers, and the earlier window's memo.
func (s *status) merge(later *status) {
	s.unfired += later.unfired
	for domain, timer := range later.timers {
		if timer.Valid {
			s.timers[domain] = schemas.Some(min(timer.Value, s.timers[domain].Or(timer.Value)))
		}
	}
	if s.memo == nil {
		s.memo = later.memo
	}
}

// Window returns the window's span.
func (w *State) Window() Window { return w.span.window() }

// Ended reports whether time has reached the window's end.
func (w *State) Ended() bool { return w.ended }

// Unfired counts the records since the window last fired.
func (w *State) Unfired() int64 { return w.status.unfired }

// Now is the time of the current record or timer, or that of the wall clock.
func (w *State) Now(domain streaming.TimeDomain) time.Time {
	if domain == streaming.ProcessingTime {
		return engine.ToTime(w.task.Run.Now())
	}
	return engine.ToTime(w.task.Meta.Time)
}

// SetTimer sets or moves the window's one timer in a domain.
func (w *State) SetTimer(domain streaming.TimeDomain, at time.Time) {
	w.status.timers[domain] = schemas.Some(at.UnixMilli())
	w.timers[domain].Add(at.UnixMilli(), timerKey(w.task.Key, w.span.end))
}

// HasTimer reports whether that timer is set, and has not fired.
func (w *State) HasTimer(domain streaming.TimeDomain) bool { return w.status.timers[domain].Valid }

// A Memo is a value of a trigger's own that is kept with each window. When sessions
// merge, the earliest one's is kept.
type Memo[V any] struct {
	codec *schemas.Codec[V]
	err   error
}

// NewMemo returns a trigger's memo. A trigger may have only one.
func NewMemo[V any]() Memo[V] {
	codec, err := schemas.NewCodec[V]()
	return Memo[V]{codec, err}
}

// Get returns the window's value, and whether it has one.
func (m Memo[V]) Get(w *State) (value V, ok bool) {
	err := m.err
	if ok = err == nil && w.status.memo != nil; ok {
		_, err = m.codec.Decode(w.status.memo, &value)
	}
	if err != nil {
		w.task.Fail(fmt.Errorf("a trigger's memo: %w", err))
	}
	return value, ok
}

// Set replaces the window's value.
func (m Memo[V]) Set(w *State, value V) {
	if w.task.Fail(m.err); m.err == nil {
		w.status.memo = m.codec.Append([]byte{}, &value)
	}
}
