// Before is the job of docs/upgrading.md before its upgrade.
package main

import (
	"time"

	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/examples/upgrading/orders"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
)

func main() { cli.Main(cli.NewJob("orders", orders.Order.Time, 5*time.Second, define)) }

func define(all streaming.DataStream[orders.Order]) {
	const week = 7 * features.Day

	customer := features.NewView("customer", streaming.KeyBy(all, orders.Order.Customer))
	features.Count(customer, "orders").Over(week)
	features.Sum(customer, "spend", orders.Order.Amount).Over(week)
}
