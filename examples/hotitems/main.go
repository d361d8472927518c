// Hotitems prints, for every five minutes, the three items of a shop that were viewed
// most in the hour before. It reads files of [shop.Event], as JSON Lines or CSV:
//
//	go run ./examples/hotitems events.jsonl
package main

import (
	"cmp"
	"context"
	"log"
	"os"
	"time"

	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/console"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/window"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: hotitems FILE...")
	}
	job := streaming.NewJob("hotitems")
	events := streaming.From(job, "events", files.Source[shop.Event](os.Args[1:]...), shop.Event.Time, shop.Disorder)
	hotItems(events).To("print", console.Print[Ranking]())

	// With one task, rankings are printed in order of time.
	if err := job.Run(context.Background(), streaming.Config{Parallelism: 1, Drain: true}); err != nil {
		log.Fatal(err)
	}
}

// A Ranking holds the ids of items, and their views.
type Ranking = window.Ranking[int64, int64]

func hotItems(events streaming.DataStream[shop.Event]) streaming.DataStream[Ranking] {
	views := events.Filter(func(e shop.Event) bool { return e.Behavior == "pv" && e.ItemID.Valid })
	byItem := streaming.KeyBy(views, func(e shop.Event) int64 { return e.ItemID.Value })
	counts := window.Aggregate(window.Sliding(byItem, time.Hour, 5*time.Minute), "views", agg.Count[shop.Event]())
	return window.TopN(counts, "top", 3, cmp.Compare)
}
