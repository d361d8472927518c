// Package shop is the built-in job: what an online shop knows about each user and
// item, from its stream of page views, carts and purchases.
package shop

import (
	"math"
	"time"

	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
)

// Disorder is how far out of order events may arrive.
const Disorder = 5 * time.Second

// An Event is one thing that a user did with an item.
type Event struct {
	UserID schemas.Optional[int64] `json:"user_id"`
	ItemID schemas.Optional[int64] `json:"item_id"`
	// Behavior is "pv" (a page view), "cart", "fav" or "buy".
	Behavior string                    `json:"behavior"`
	Price    schemas.Optional[float64] `json:"price"`
	TS       time.Time                 `json:"ts"`
}

// Time is when the event happened.
func (e Event) Time() time.Time { return e.TS }

func (e Event) user() schemas.Optional[int64] { return e.UserID }
func (e Event) item() schemas.Optional[int64] { return e.ItemID }
func (e Event) hasItem() bool                 { return e.ItemID.Valid }
func (e Event) itemID() int64                 { return e.ItemID.Value }
func (e Event) isView() bool                  { return e.Behavior == "pv" }
func (e Event) isCart() bool                  { return e.Behavior == "cart" }
func (e Event) isBuy() bool                   { return e.Behavior == "buy" }

// price is NaN when it is null, and aggregates skip NaN.
func (e Event) price() float64 { return e.Price.Or(math.NaN()) }

// Define declares the views "user" and "item".
func Define(events streaming.DataStream[Event]) {
	const hour, day, week = time.Hour, features.Day, 7 * features.Day

	user := features.NewView("user", streaming.KeyBy(events, Event.user))
	views, buys := user.Where(Event.isView), user.Where(Event.isBuy)
	features.Count(views, "views").Over(hour, day, week)
	features.Count(user.Where(Event.isCart), "carts").Over(day)
	features.Count(buys, "buys").Over(week)
	features.Sum(buys, "spend", Event.price).Over(day, week)
	features.Mean(views, "avg_price", Event.price).Over(day)
	features.Max(buys, "max_price", Event.price).Over(week)
	features.Last(user.Where(Event.hasItem), "last_item", Event.itemID).Over(week)

	item := features.NewView("item", streaming.KeyBy(events, Event.item))
	features.Count(item.Where(Event.isView), "views").Over(hour, day)
	features.Count(item.Where(Event.isBuy), "buys").Over(day, week)
}

// Job is the job "shop", for [cli.Main].
func Job() cli.Job {
	return cli.NewJob("shop", Event.Time, Disorder, Define).WithDemo(cli.Demo[Event]{
		Traffic:  traffic{},
		View:     "user",
		Keys:     []string{"1", "2", "3", "10", "50"},
		Features: []string{"views_1h", "views_7d", "carts_24h", "spend_24h", "avg_price_24h", "last_item_7d"},
	})
}
