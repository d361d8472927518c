package main

import (
	"math"
	"time"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// Each workload has a twin in flink/Jobs.java. Its event type names only the fields that it needs.
var workloads = map[string]func(job *streaming.Job, input string) streaming.DataStream[row]{
	"tumbling": tumbling,
	"sliding":  sliding,
	"session":  session,
	"dedup":    dedup,
	"join":     viewsBeforeBuys,
}

// Stamp is the part that all events share.
type Stamp struct {
	TS int64 `json:"ts"`
}

func (s Stamp) time() time.Time { return time.UnixMilli(s.TS) }

func read[T interface{ time() time.Time }](job *streaming.Job, input string) streaming.DataStream[T] {
	return streaming.From(job, "events", files.Source[T](input), T.time, 5*time.Second)
}

func tumbling(job *streaming.Job, input string) streaming.DataStream[row] {
	type event struct {
		Stamp
		User  int64   `json:"user_id"`
		Price float64 `json:"price"`
	}
	type totals struct {
		Count int64
		Price float64
	}
	countAndSum := agg.Aggregate[event, totals, totals]{
		Add:    func(t *totals, e event, _ int64) { t.Count, t.Price = t.Count+1, t.Price+e.Price },
		Merge:  func(t, from *totals) { t.Count, t.Price = t.Count+from.Count, t.Price+from.Price },
		Result: func(t *totals) (totals, bool) { return *t, true },
	}
	byUser := streaming.KeyBy(read[event](job, input), func(e event) int64 { return e.User })
	hourly := window.Aggregate(window.Tumbling(byUser, time.Hour), "totals", countAndSum)
	return streaming.Map(hourly, func(r window.Result[int64, totals]) row {
		return row{r.Key, r.End.UnixMilli(), r.Value.Count, int64(math.Round(r.Value.Price * 100))}
	})
}

func sliding(job *streaming.Job, input string) streaming.DataStream[row] {
	type event struct {
		Stamp
		Item     int64  `json:"item_id"`
		Behavior string `json:"behavior"`
	}
	views := read[event](job, input).Filter(func(e event) bool { return e.Behavior == "pv" })
	byItem := streaming.KeyBy(views, func(e event) int64 { return e.Item })
	return count(window.Sliding(byItem, time.Hour, 5*time.Minute))
}

func session(job *streaming.Job, input string) streaming.DataStream[row] {
	type event struct {
		Stamp
		User int64 `json:"user_id"`
	}
	byUser := streaming.KeyBy(read[event](job, input), func(e event) int64 { return e.User })
	return count(window.Sessions(byUser, 30*time.Minute))
}

func count[T any](windows window.Windowed[int64, T]) streaming.DataStream[row] {
	return streaming.Map(window.Aggregate(windows, "count", agg.Count[T]()), func(r window.Result[int64, int64]) row {
		return row{r.Key, r.Start.UnixMilli(), r.End.UnixMilli(), r.Value}
	})
}

func dedup(job *streaming.Job, input string) streaming.DataStream[row] {
	type event struct {
		Stamp
		User int64 `json:"user_id"`
		Item int64 `json:"item_id"`
	}
	type pair struct{ User, Item int64 }
	byPair := streaming.KeyBy(read[event](job, input), func(e event) pair { return pair{e.User, e.Item} })
	return streaming.Map(byPair.Deduplicate("first", time.Hour), func(e event) row { return row{e.User, e.Item, e.TS} })
}

func viewsBeforeBuys(job *streaming.Job, input string) streaming.DataStream[row] {
	type event struct {
		Stamp
		User     int64  `json:"user_id"`
		Behavior string `json:"behavior"`
		Item     int64  `json:"item_id"`
	}
	events, user := read[event](job, input), func(e event) int64 { return e.User }
	views := streaming.KeyBy(events.Filter(func(e event) bool { return e.Behavior == "pv" }), user)
	buys := streaming.KeyBy(events.Filter(func(e event) bool { return e.Behavior == "buy" }), user)
	return join.Pairs(join.Interval(views, buys, 0, time.Hour), "pairs", func(view, buy event) row {
		return row{view.User, view.Item, buy.Item, buy.TS - view.TS}
	})
}
