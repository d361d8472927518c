// Package workload makes the shop workload's data, and computes its features by
// brute force. It uses none of the product's code, so that it can check the product.
package workload

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// An Event is one line of events.jsonl.
type Event struct {
	User     int64   `json:"user_id"`
	Item     int64   `json:"item_id"`
	Behavior string  `json:"behavior"`
	Price    float64 `json:"price"`
	TS       int64   `json:"ts"` // epoch milliseconds
}

// A Row holds a key's features by name. Each is a float64, or nil for null, as in
// decoded JSON.
type Row map[string]any

// A View defines the features of one entity.
type View struct {
	Name string
	Key  func(Event) int64
	// Row computes the features at a time from all of one key's events.
	Row func(events []Event, at time.Time) Row
}

// Views are those of the job "shop".
var Views = []View{
	{"user", func(e Event) int64 { return e.User }, userRow},
	{"item", func(e Event) int64 { return e.Item }, itemRow},
}

// Group sorts events by key.
func (v View) Group(events []Event) map[int64][]Event {
	groups := map[int64][]Event{}
	for _, e := range events {
		groups[v.Key(e)] = append(groups[v.Key(e)], e)
	}
	return groups
}

func userRow(events []Event, at time.Time) Row {
	hour, day, week := windows(events, at)
	return Row{
		"views_1h":      hour.of("pv").count(),
		"views_24h":     day.of("pv").count(),
		"views_7d":      week.of("pv").count(),
		"carts_24h":     day.of("cart").count(),
		"buys_7d":       week.of("buy").count(),
		"spend_24h":     day.of("buy").sum(),
		"spend_7d":      week.of("buy").sum(),
		"avg_price_24h": day.of("pv").orNull(window.mean),
		"max_price_7d":  week.of("buy").orNull(window.max),
		"last_item_7d":  week.orNull(window.lastItem),
	}
}

func itemRow(events []Event, at time.Time) Row {
	hour, day, week := windows(events, at)
	return Row{
		"views_1h":  hour.of("pv").count(),
		"views_24h": day.of("pv").count(),
		"buys_24h":  day.of("buy").count(),
		"buys_7d":   week.of("buy").count(),
	}
}

type window []Event

func windows(all window, at time.Time) (hour, day, week window) {
	last := func(length, hop time.Duration) window {
		from, to := at.Add(-length).Truncate(hop).UnixMilli(), at.UnixMilli()
		return all.where(func(e Event) bool { return from <= e.TS && e.TS < to })
	}
	return last(time.Hour, 5*time.Minute), last(24*time.Hour, time.Hour), last(7*24*time.Hour, time.Hour)
}

func (w window) where(keep func(Event) bool) (kept window) {
	for _, e := range w {
		if keep(e) {
			kept = append(kept, e)
		}
	}
	return kept
}

func (w window) of(behavior string) window {
	return w.where(func(e Event) bool { return e.Behavior == behavior })
}

func (w window) orNull(aggregate func(window) float64) any {
	if len(w) == 0 {
		return nil
	}
	return aggregate(w)
}

func (w window) count() float64 { return float64(len(w)) }
func (w window) mean() float64  { return w.sum() / w.count() }

func (w window) sum() (sum float64) {
	for _, e := range w {
		sum += e.Price
	}
	return sum
}

func (w window) max() float64 {
	return slices.MaxFunc(w, func(a, b Event) int { return cmp.Compare(a.Price, b.Price) }).Price
}

func (w window) lastItem() float64 {
	return float64(slices.MaxFunc(w, func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.TS, b.TS), cmp.Compare(a.Item, b.Item))
	}).Item)
}

// Check returns an error that names the first feature in which got differs from r.
// Sums and means of prices may differ by rounding.
func (r Row) Check(got Row) error {
	for _, name := range slices.Sorted(maps.Keys(r)) {
		value, present := got[name]
		if !present {
			return fmt.Errorf("%s is missing", name)
		}
		want, wantsNumber := r[name].(float64)
		number, isNumber := value.(float64)
		rounds := strings.HasPrefix(name, "spend_") || strings.HasPrefix(name, "avg_")
		near := rounds && wantsNumber && isNumber && math.Abs(number-want) <= 1e-9*math.Abs(want)
		if value != r[name] && !near {
			return fmt.Errorf("%s is %v, and should be %v", name, value, r[name])
		}
	}
	return nil
}
