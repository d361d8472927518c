package window

import (
	"encoding/binary"
	"slices"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
)

// panes keeps each window on its own: those that merge, are uneven or have a trigger.
type panes[T, Acc any] struct {
	base[Acc]
	trigger Trigger[T]
	panes   *state.Sorted[int64, pane[Acc]] // by end
	ends    *state.Timers
	current State
	spans   []span
}

type pane[Acc any] struct {
	start  int64
	acc    Acc
	filled bool
	status status
}

func newPanes[T, Acc any](b base[Acc], trigger *Trigger[T]) *panes[T, Acc] {
	p := &panes[T, Acc]{base: b, trigger: Trigger[T]{}.withDefaults(), current: State{task: b.task}}
	if trigger != nil {
		p.trigger = trigger.withDefaults()
	}
	if b.kind == aligned { // Without its trigger, it would be kept in slices.
		b.contents.Kind += " with a trigger"
	}
	if b.kind == session { // A record at the very end of a session extends it.
		b.task.Linger()
	}
	p.panes = engine.NewSorted[int64, pane[Acc]](b.task, stateName, b.contents.In(".acc"))
	p.ends = b.task.NewWindowTimers(stateName+"/timers", b.domain, p.onEnd)
	for domain, name := range []string{"trigger's event-time timers", "trigger's processing-time timers"} {
		p.current.timers[domain] = b.task.NewTimers(stateName+"/"+name, engine.Domain(domain), func(at int64) error {
			p.onTimer(streaming.TimeDomain(domain), at)
			return nil
		})
	}
	return p
}

func (p *panes[T, Acc]) add(record T, fill func(*Acc)) (accepted bool) {
	key, watermark := p.task.Key, p.watermark()
	p.panes.Of(key)
	p.spans = p.assign(p.spans[:0], p.now())
	for _, s := range p.spans {
		var merged pane[Acc]
		armed := false
		if p.kind == session {
			s, merged, armed = p.mergeSessions(s)
		}
		if s.end-1 <= watermark-p.lateness {
			continue
		}
		window, isNew := p.panes.Update(s.end)
		ended := s.end-1 <= watermark
		if isNew {
			*window = merged
			if ended {
				p.remind(s.end-1+p.lateness, key)
			} else if !armed {
				p.remind(s.end-p.lead(), key)
			}
		}
		fill(&window.acc)
		window.start, window.filled, accepted = s.start, true, true
		window.status.unfired++
		p.act(s, window, ended, p.trigger.OnRecord(p.state(s, window, ended), record))
	}
	return accepted
}

// remind sets a timer for an end. Only that of a global window is ever removed.
func (p *panes[T, Acc]) remind(at int64, key state.Key) {
	if p.kind == global {
		p.ends.Add(at, key)
	} else {
		p.ends.Remind(at, key)
	}
}

// mergeSessions takes out the sessions that a new one touches, and returns them as
// one. Armed says that a timer of theirs is still to come, and will find it.
func (p *panes[T, Acc]) mergeSessions(s span) (_ span, merged pane[Acc], armed bool) {
	from, first := s.start, true
	for item := p.panes.Ceiling(from); item != nil && item.Value.start <= s.end; item = p.panes.Ceiling(from) {
		end, old := item.Rank, &item.Value
		s, armed = span{min(s.start, old.start), max(s.end, end)}, armed || end-1 > p.watermark()
		if first {
			merged, first = *old, false
		} else {
			p.merge(&merged.acc, &old.acc)
			merged.status.merge(&old.status)
		}
		p.panes.Delete(end)
	}
	return s, merged, armed
}

func (p *panes[T, Acc]) state(s span, window *pane[Acc], ended bool) *State {
	p.current.span, p.current.status, p.current.ended = s, &window.status, ended
	return &p.current
}

func (p *panes[T, Acc]) act(s span, window *pane[Acc], ended bool, action Action) {
	timing := Early
	if ended {
		timing = Late
	}
	if s == globalSpan {
		timing = OnTime
	}
	p.actAs(timing, s, window, action)
}

func (p *panes[T, Acc]) actAs(timing Timing, s span, window *pane[Acc], action Action) {
	if action&Fire != 0 && window.filled {
		p.fire(s, timing, &window.acc)
		window.status.unfired = 0
	}
	if action&Purge == 0 {
		return
	}
	window.acc, window.filled, window.status.unfired = *new(Acc), false, 0
	// Nothing else would ever remove the global window of a key that stays away.
	if s == globalSpan && window.status.memo == nil && window.status.timers == [2]schemas.Optional[int64]{} {
		p.panes.Delete(s.end)
		p.ends.Remove(s.end-p.lead(), p.task.Key)
	}
}

func (p *panes[T, Acc]) onEnd(at int64) error {
	key, end := p.task.Key, at+p.lead()
	if !p.panes.Of(key).Mark(at) {
		return nil
	}
	if p.panes.Get(end) != nil {
		window, _ := p.panes.Update(end)
		s := span{window.start, end}
		if p.actAs(OnTime, s, window, p.trigger.OnEnd(p.state(s, window, true))); p.lateness > 0 {
			p.remind(at+p.lateness, key)
		}
	}
	if end == globalSpan.end {
		p.panes.Clear()
	} else {
		p.panes.DeleteBefore(end - p.lateness + 1)
	}
	// A session that grew left its timer behind.
	if p.kind == session {
		if next := p.panes.Ceiling(end + 1); next != nil {
			p.remind(next.Rank-p.lead(), key)
		}
	}
	return nil
}

func (p *panes[T, Acc]) onTimer(domain streaming.TimeDomain, at int64) {
	key, end := splitTimerKey(p.task.Key)
	p.task.Key = key
	// A session may have grown since.
	item := p.panes.Of(key).Ceiling(end)
	if item == nil || item.Value.status.timers[domain] != schemas.Some(at) {
		return
	}
	s := span{item.Value.start, item.Rank}
	window, _ := p.panes.Update(s.end)
	window.status.timers[domain] = schemas.Optional[int64]{}
	// The watermark may have jumped past the end, whose own timer is yet to fire.
	ended := s.end-1 <= p.watermark() && (domain == streaming.ProcessingTime || s.end-1 <= max(at, p.task.Sent()))
	p.act(s, window, ended, p.trigger.OnTimer(p.state(s, window, ended), domain))
}

// A trigger's timer has its window's end after its key.

func timerKey(key state.Key, end int64) state.Key {
	return state.GroupedKey(binary.BigEndian.AppendUint64(slices.Clip(key.Bytes), uint64(end)))
}

func splitTimerKey(key state.Key) (state.Key, int64) {
	at := len(key.Bytes) - 8
	return state.GroupedKey(key.Bytes[:at]), int64(binary.BigEndian.Uint64(key.Bytes[at:]))
}
