package features

import (
	"fmt"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A lookup turns the stored rows of one query into its result. Every store uses it.
type lookup struct {
	layout *layout
	// keys has no Bytes for a null key.
	keys    []state.Key
	windows []window
	byID    [][]*window
	at      time.Time
	now     int64
	result  Result
}

type window struct {
	*series
	length, first int64
	fold          fold
}

func unknownView(name string, known []string) error {
	return fmt.Errorf("view %q is %w, which has %s", name, ErrUnknown, strings.Join(known, ", "))
}

func newLookup(l *layout, query Query, at time.Time, now int64) (*lookup, error) {
	q := &lookup{layout: l, at: at, now: now, byID: make([][]*window, l.NextID)}
	if q.result.Features = query.Features; len(query.Features) == 0 {
		q.result.Features = l.columnNames()
	}
	q.windows = make([]window, len(q.result.Features))
	for i, name := range q.result.Features {
		place := i
		if len(query.Features) > 0 {
			place = l.column(name)
		}
		if place < 0 {
			return nil, fmt.Errorf("feature %q of view %q is %w, which has %s", name, l.Name, ErrUnknown, strings.Join(l.columnNames(), ", "))
		}
		s := l.Series[l.Columns[place].Series]
		if s.code == nil {
			return nil, fmt.Errorf("feature %q of view %q is a custom aggregate, and %w: use `serve` or `get` of the program that defines job %q",
				name, l.Name, ErrNeedsCode, l.Job)
		}
		q.windows[i] = window{series: s, length: l.Columns[place].Window, fold: s.code.newFold()}
		for _, id := range s.ids() {
			q.byID[id] = append(q.byID[id], &q.windows[i])
		}
	}

	q.keys, q.result.Rows = make([]state.Key, len(query.Keys)), make([]Row, len(query.Keys))
	width := len(q.windows)
	values, statuses := make([]any, width*len(q.keys)), make([]Status, width*len(q.keys))
	buf := make([]byte, 0, 12*len(q.keys))
	for i, key := range query.Keys {
		start := len(buf)
		encoded, notNull, err := l.Key.Append(append(buf, 0), key)
		if err != nil {
			return nil, fmt.Errorf("%w: key of view %q: %w", ErrInvalid, l.Name, err)
		} else if notNull {
			buf, q.keys[i] = encoded, state.NewKey(encoded[start:])
		}
		from, to := i*width, (i+1)*width
		q.result.Rows[i] = Row{Values: values[from:to:to], Statuses: statuses[from:to:to]}
	}
	return q, nil
}

func (l *layout) columnNames() []string {
	names := make([]string, len(l.Columns))
	for i, c := range l.Columns {
		names[i] = c.Name
	}
	return names
}

// answer fills in the i-th row, from its stored form, which is empty if it has none.
func (q *lookup) answer(i int, stored []byte, c clock) (err error) {
	defer engine.Recover(&err, "an aggregate")
	newest, log, found := engine.MinTime, stored, false
	if len(stored) > 0 {
		if newest, log, err = splitRow(stored); err != nil {
			return err
		}
		// A row that has expired reads the same before it is deleted and after.
		found = !q.layout.expired(newest, c.Horizon)
	}
	at, err := q.time(q.keys[i], newest, c)
	if err != nil {
		return err
	}
	for w := range q.windows {
		q.windows[w].first = q.windows[w].firstTile(at, q.windows[w].length)
	}
	var t tile
	for t.next(log) {
		if t.id >= len(q.byID) {
			continue
		}
		for _, w := range q.byID[t.id] {
			if t.index >= w.first {
				if err := w.fold.add(log[t.body:t.end]); err != nil {
					return fmt.Errorf("%w: %w", errDamagedRow, err)
				}
			}
		}
	}
	if t.end != len(log) {
		return errDamagedRow
	}

	row := &q.result.Rows[i]
	row.Time = time.UnixMilli(at).UTC()
	for i := range q.windows {
		w := &q.windows[i]
		isField := w.Spec.Kind == fieldKind
		missing := !found || isField && w.fold.missing()
		row.Values[i] = w.fold.result()
		switch {
		case missing && (isField || !w.Unfilled || !w.warming(at, w.length, c)): // Otherwise it may have had events.
			row.Statuses[i] = KeyNotFound
		case !isField && w.warming(at, w.length, c):
			row.Statuses[i] = Warming
		case row.Values[i] == nil:
			row.Statuses[i] = Null
		default:
			row.Statuses[i] = Present
		}
	}
	if q.keys[i].Bytes == nil {
		clear(row.Values)
	}
	return nil
}

// time chooses the moment of one key's lookup.
func (q *lookup) time(key state.Key, newest int64, c clock) (int64, error) {
	if q.at.IsZero() {
		now := q.now
		if c.Bounded && c.Newest != engine.MinTime {
			now = c.Newest + 1
		}
		return max(now, c.Horizon, newest+1), nil
	}
	const remedy = "the online store only looks forward, and past values come from a backfill"
	at := q.at.UnixMilli()
	if at < c.Horizon {
		return 0, fmt.Errorf("%w: %s is before the watermark of view %q, %s; %s",
			ErrPast, engine.FormatTime(at), q.layout.Name, engine.FormatTime(c.Horizon), remedy)
	} else if at <= newest {
		return 0, fmt.Errorf("%w: %s is not after the newest event of key %s in view %q, %s; %s",
			ErrPast, engine.FormatTime(at), q.layout.Key.Format(key.Encoding()), q.layout.Name, engine.FormatTime(newest), remedy)
	}
	return at, nil
}
