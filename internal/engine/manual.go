package engine

import "sync"

// A Manual source does what a test tells it to, when the next barrier comes.
type Manual[T any] struct {
	Stream Stream[T]

	mu      sync.Mutex
	actions []func(t *Task, emit func(T))
	offset  int64
	idle    bool
}

// NewManual adds a manual source.
func NewManual[T any](j *Job, id string) *Manual[T] {
	m := &Manual[T]{Stream: NewStream[T](j)}
	j.unbounded = true
	j.NewStage(id, StageOptions{Single: true}, func(t *Task) error {
		emit, split := m.Stream.Link(t), t.Run.addSplit(id, id)
		t.control, t.Progress.CaughtUp = make(chan barrier, 1), true
		t.loop = func() {
			for t.err == nil {
				select {
				case b := <-t.control:
					t.step(func() {
						t.Progress.Wakings = j.wakings.Load()
						for _, act := range m.take() {
							t.Meta.Split = split
							act(t, emit)
						}
						t.pass(b)
					})
				case <-t.Run.ctx.Done():
					return
				}
			}
		}
		return nil
	})
	return m
}

func (m *Manual[T]) take() (actions []func(*Task, func(T))) {
	m.mu.Lock()
	defer m.mu.Unlock()
	actions, m.actions = m.actions, nil
	return actions
}

func (m *Manual[T]) add(idle bool, act func(*Task, func(T))) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.idle && !idle { // now, so that every source knows it at the barrier
		m.Stream.Job().wakings.Add(1)
	}
	m.idle = idle
	m.actions = append(m.actions, act)
}

// Emit sends a record.
func (m *Manual[T]) Emit(at int64, value T) {
	m.add(false, func(t *Task, emit func(T)) {
		t.Meta.Time, t.Meta.Arrival, t.Meta.Offset = at, t.Run.Now(), m.offset
		t.Progress.Idle = false
		t.observe(at)
		t.counts.Records++
		m.offset++
		emit(value)
	})
}

// Advance raises the watermark.
func (m *Manual[T]) Advance(watermark int64) {
	m.add(false, func(t *Task, _ func(T)) {
		if watermark != MaxTime {
			t.Progress.Newest = max(t.Progress.Newest, watermark)
		}
		t.Progress.Idle = false
		t.advance(watermark)
	})
}

// Idle stops the source from holding watermarks back.
func (m *Manual[T]) Idle() { m.add(true, func(t *Task, _ func(T)) { t.Progress.Idle = true }) }
