package window_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// A Visit to a page was made so many minutes after noon.
type Visit struct {
	Page   string
	Minute int
}

func (v Visit) Time() time.Time { return time.Date(2026, 1, 1, 12, v.Minute, 0, 0, time.UTC) }

// byPage keys visits that may be half an hour out of order.
func byPage(all ...Visit) streaming.Keyed[string, Visit] {
	visits := streaming.From(streaming.NewJob("example"), "visits", streaming.Slice(all...), Visit.Time, 30*time.Minute)
	return streaming.KeyBy(visits, func(v Visit) string { return v.Page })
}

// show runs a job until every window has fired, and prints a line for each result.
func show[T any](results streaming.DataStream[T], line func(T) string) {
	results.To("print", streaming.SinkFunc(func(result T) error {
		_, err := fmt.Println(line(result))
		return err
	}))
	if err := results.Job().Run(context.Background(), streaming.Config{Parallelism: 1, Drain: true}); err != nil {
		log.Fatal(err)
	}
}

func clockSpan(w window.Window) string {
	return w.Start.UTC().Format("15:04") + "-" + w.End.UTC().Format("15:04")
}

func countLine(r window.Result[string, int64]) string {
	return fmt.Sprintf("%s %s: %d", clockSpan(r.Window), r.Key, r.Value)
}

func ExampleTumbling() {
	visits := byPage(Visit{"home", 1}, Visit{"home", 12}, Visit{"home", 9}, Visit{"cart", 25})

	windows := window.Tumbling(visits, 10*time.Minute)
	show(window.Aggregate(windows, "count", agg.Count[Visit]()), countLine)
	// Output:
	// 12:00-12:10 home: 2
	// 12:10-12:20 home: 1
	// 12:20-12:30 cart: 1
}

func ExampleSliding() {
	visits := byPage(Visit{"home", 1}, Visit{"home", 7})

	windows := window.Sliding(visits, 10*time.Minute, 5*time.Minute)
	show(window.Aggregate(windows, "count", agg.Count[Visit]()), countLine)
	// Output:
	// 11:55-12:05 home: 1
	// 12:00-12:10 home: 2
	// 12:05-12:15 home: 1
}

// The visit at 12:08 arrives out of order, and merges the two before it into one session.
func ExampleSessions() {
	visits := byPage(Visit{"home", 0}, Visit{"home", 15}, Visit{"home", 8}, Visit{"home", 40})

	sessions := window.Sessions(visits, 10*time.Minute)
	show(window.Aggregate(sessions, "count", agg.Count[Visit]()), countLine)
	// Output:
	// 12:00-12:25 home: 3
	// 12:40-12:50 home: 1
}

// A trigger of your own: report a page early, as soon as it has had three visits.
// The window still fires at its end.
func ExampleTrigger() {
	visits := byPage(Visit{"home", 1}, Visit{"home", 2}, Visit{"home", 3}, Visit{"home", 4})

	busy := window.Trigger[Visit]{OnRecord: func(w *window.State, _ Visit) window.Action {
		if w.Unfired() >= 3 {
			return window.Fire
		}
		return window.Continue
	}}
	windows := window.Tumbling(visits, time.Hour).Trigger(busy)
	show(window.Aggregate(windows, "count", agg.Count[Visit]()), func(r window.Result[string, int64]) string {
		return fmt.Sprintf("%s (%s)", countLine(r), r.Timing)
	})
	// Output:
	// 12:00-13:00 home: 3 (early)
	// 12:00-13:00 home: 4 (on time)
}

func ExampleTopN() {
	visits := byPage(Visit{"cart", 1}, Visit{"home", 2}, Visit{"help", 3}, Visit{"home", 4}, Visit{"cart", 5}, Visit{"home", 6},
		Visit{"help", 11})

	counts := window.Aggregate(window.Tumbling(visits, 10*time.Minute), "count", agg.Count[Visit]())
	show(window.TopN(counts, "top", 2, cmp.Compare), func(r window.Ranking[string, int64]) string {
		return fmt.Sprintf("%s %v", clockSpan(r.Window), r.Top)
	})
	// Output:
	// 12:00-12:10 [{home 3} {cart 2}]
	// 12:10-12:20 [{help 1}]
}
