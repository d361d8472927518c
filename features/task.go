package features

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A clock says for which times a view's rows can answer.
type clock struct {
	// Horizon is the earliest: tiles that no window covers then may be gone. It is the
	// watermark, but never ahead of the wall clock, where lookups are by default.
	Horizon int64 `json:"horizon"`
	// Oldest and Newest bound the job's events.
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`
	// Bounded says that the events came from finished files, so that now is after Newest.
	Bounded bool `json:"bounded"`
}

var noClock = clock{Horizon: engine.MinTime, Oldest: engine.MaxTime, Newest: engine.MinTime}

func (c clock) merge(other clock) clock {
	return clock{max(c.Horizon, other.Horizon), min(c.Oldest, other.Oldest), max(c.Newest, other.Newest), other.Bounded}
}

// A savedView is what each task of a view puts in a checkpoint.
type savedView struct {
	Layout *layout `json:"layout"`
	Clock  clock   `json:"clock"`
}

func stageID(view string) string { return "view " + view }

func readSavedView(parts [][]byte) (savedView, error) {
	all := savedView{Layout: &layout{}, Clock: noClock}
	for _, part := range parts {
		var saved savedView
		if err := json.Unmarshal(part, &saved); err != nil {
			return all, err
		} else if saved.Layout == nil {
			return all, errors.New("a stored view is damaged: it has no layout")
		}
		saved.Clock = all.Clock.merge(saved.Clock)
		all = saved
	}
	return all, nil
}

// A viewTask keeps the rows of some of a view's keys. Other goroutines use it only
// within task.Inspect.
type viewTask struct {
	task      *engine.Task
	layout    *layout
	codec     *rowCodec
	rows      *state.Table[row]
	compactor *compactor
	outbox    *outbox  // nil without Redis
	filling   *filling // nil unless this is history for another

	horizon, wallClock int64

	tileBuf, logBuf []byte
}

const rowsTable = "rows"

func (v *view) newTask(t *engine.Task) (*viewTask, error) {
	live := v.live
	task := &viewTask{
		task: t, layout: live.layout, codec: newRowCodec(live.layout), compactor: newCompactor(live.layout),
		horizon: live.saved.Clock.Horizon, wallClock: t.Run.Now(), tileBuf: make([]byte, 0, 256), logBuf: make([]byte, 0, 1024),
	}
	rows, err := state.NewTableWith[row](t.Store, t.StateName(rowsTable), task.codec)
	if err != nil {
		return nil, err
	}
	task.rows = rows
	task.rows.Prefetches(task.codec.needs)
	t.Keep(stageID(v.name), func() ([]byte, error) {
		return json.Marshal(savedView{task.layout, task.clock()})
	})
	if retention := live.layout.retention(); retention > 0 {
		engine.Sweep(t, rowsTable, rows, retention, func() int64 {
			if c := task.clock(); task.layout.expired(c.Oldest, c.Horizon) {
				return c.Horizon
			}
			return engine.MinTime
		}, task.expire)
	}
	if task.filling = v.filling; v.filling != nil {
		v.filling.collect(task)
	} else {
		t.OnBatch(func() error {
			task.wallClock = t.Run.Now()
			return nil
		})
	}
	t.OnKey(func() { task.horizon = live.saved.Clock.Horizon })
	live.tasks = append(live.tasks, task)
	if live.publisher != nil {
		return task, live.publisher.attach(task)
	}
	return task, nil
}

func (v *viewTask) advance() {
	progress := &v.task.Progress
	v.horizon = max(v.horizon, min(progress.Watermark, progress.Newest, v.wallClock))
}

func (v *viewTask) clock() clock {
	v.advance()
	return clock{v.horizon, v.task.Progress.Oldest, v.task.Progress.Newest, v.task.Run.Job.Bounded()}
}

// counter returns the function that adds an event to its key's row.
func counter[T any](v *viewTask, inputs []*input[T]) func(T) error {
	type filter struct {
		accepts  func(T) bool
		updaters []updater[T]
	}
	var filters []filter
	for _, in := range inputs {
		f := filter{accepts: in.accepts}
		for i, s := range v.layout.Series {
			if feature, ok := in.find(s); ok {
				f.updaters = append(f.updaters, feature.updater(v, s, v.codec.offsets[i]))
			}
		}
		if f.updaters != nil {
			filters = append(filters, f)
		}
	}
	t := v.task
	return func(event T) error {
		at := t.Meta.Time
		if v.filling != nil && at >= v.filling.until {
			return nil
		}
		r := v.rows.Update(t.Key)
		if r.open == nil {
			if r.open = reflect.New(v.codec.openType).UnsafePointer(); r.log == nil {
				r.newest = at
			} else { // It may only ever be in memory for one event at a time.
				r.log = append(r.log[:0], v.compacted(r)...)
			}
		}
		r.newest = max(r.newest, at)
		for _, f := range filters {
			if f.accepts == nil || f.accepts(event) {
				for _, update := range f.updaters {
					update(r, event, at)
				}
			}
		}
		if v.outbox != nil && r.queued <= v.outbox.taken {
			r.queued = v.outbox.add(t.Key)
		}
		return nil
	}
}

// expire deletes a row whose events have all left every window.
func (v *viewTask) expire(key state.Key, r *row) {
	if v.layout.expired(r.newest, v.horizon) {
		if v.rows.Delete(key); v.outbox != nil {
			v.outbox.add(key)
		}
	}
}
