// Sessions serves what each user of a shop did in their last finished session, for a
// day after its end. It reads [shop.Event] from files or Kafka:
//
//	go run ./examples/sessions run --data data --input events.jsonl
//	go run ./examples/sessions get --data data --view last_session 42
package main

import (
	"time"

	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/examples/shop"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/window"
)

func main() { cli.Main(cli.NewJob("sessions", shop.Event.Time, shop.Disorder, define)) }

// A session ends once its user has been quiet for this long.
const gap = 30 * time.Minute

type (
	userID  = schemas.Optional[int64]
	session = window.Result[userID, int64]
)

func define(events streaming.DataStream[shop.Event]) {
	byUser := streaming.KeyBy(events, func(e shop.Event) userID { return e.UserID })
	sessions := window.Aggregate(window.Sessions(byUser, gap), "sessions", agg.Count[shop.Event]())

	last := features.Latest("last_session", streaming.KeyBy(sessions, func(s session) userID { return s.Key }), features.Day, "user_id")
	features.Field(last, "events", func(s session) int64 { return s.Value })
	// A session's window runs on for the gap after its last event.
	features.Field(last, "seconds", func(s session) float64 { return (s.End.Sub(s.Start) - gap).Seconds() })
}
