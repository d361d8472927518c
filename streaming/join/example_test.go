package join_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/console"
	"github.com/featurepipe/featurepipe/streaming/join"
)

func pastNoon(minutes int) time.Time { return time.Date(2026, 1, 1, 12, minutes, 0, 0, time.UTC) }

// Each purchase is paired with its user's page views of the hour before.
func ExampleInterval() {
	type event struct {
		User, Item string
		Minute     int
	}
	job := streaming.NewJob("example")
	byUser := func(id string, all ...event) streaming.Keyed[string, event] {
		events := streaming.From(job, id, streaming.Slice(all...), func(e event) time.Time { return pastNoon(e.Minute) }, 0)
		return streaming.KeyBy(events, func(e event) string { return e.User })
	}
	views := byUser("views", event{"ada", "lamp", 0}, event{"ada", "teapot", 40}, event{"bob", "cup", 50}, event{"ada", "cup", 65})
	buys := byUser("buys", event{"ada", "cup", 70})

	join.Pairs(join.Interval(views, buys, 0, time.Hour), "pairs", func(view, buy event) string {
		return fmt.Sprintf("%s saw a %s %d minutes before buying a %s", view.User, view.Item, buy.Minute-view.Minute, buy.Item)
	}).To("print", console.Print[string]())

	if err := job.Run(context.Background(), streaming.Config{}); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// "ada saw a teapot 30 minutes before buying a cup"
	// "ada saw a cup 5 minutes before buying a cup"
}

// Each order gets the price that its item had at the time.
func ExampleAsOf() {
	type price struct {
		Item          string
		Minute, Cents int
	}
	type order struct {
		Item   string
		Minute int
	}
	job := streaming.NewJob("example")
	prices := streaming.FromRows(job, "prices", streaming.Slice(price{"cup", 0, 250}, price{"cup", 30, 300}),
		func(p price) string { return p.Item }, nil, func(p price) time.Time { return pastNoon(p.Minute) })
	orders := streaming.From(job, "orders", streaming.Slice(order{"cup", 10}, order{"lamp", 20}, order{"cup", 40}),
		func(o order) time.Time { return pastNoon(o.Minute) }, time.Minute)

	byItem := streaming.KeyBy(orders, func(o order) string { return o.Item })
	join.AsOf(byItem, prices, "priced", func(o order, p schemas.Optional[price]) string {
		if !p.Valid {
			return fmt.Sprintf("12:%d %s has no price", o.Minute, o.Item)
		}
		return fmt.Sprintf("12:%d %s costs %d", o.Minute, o.Item, p.Value.Cents)
	}).To("print", console.Print[string]())

	if err := job.Run(context.Background(), streaming.Config{Drain: true}); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// "12:10 cup costs 250"
	// "12:20 lamp has no price"
	// "12:40 cup costs 300"
}
