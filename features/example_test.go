package features_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
)

func january(day, hour int) time.Time { return time.Date(2026, 1, day, hour, 0, 0, 0, time.UTC) }

// runAndGet runs a job to the end of its input, and looks keys up as of its last event.
func runAndGet[Row any](job *streaming.Job, view string, keys ...any) []Row {
	ctx := context.Background()
	store := features.Embedded(job)
	if err := job.Run(ctx, streaming.Config{}); err != nil {
		log.Fatal(err)
	}
	rows, err := features.Get[Row](ctx, store, view, keys...)
	if err != nil {
		log.Fatal(err)
	}
	return rows
}

func Example() {
	type order struct {
		Customer string
		At       time.Time
		Cents    int64
	}
	job := streaming.NewJob("example")
	orders := streaming.From(job, "orders", streaming.Slice(
		order{"ada", january(1, 9), 9000},
		order{"bob", january(2, 9), 700},
		order{"ada", january(5, 9), 250},
	), func(o order) time.Time { return o.At }, time.Minute)

	customer := features.NewView("customer", streaming.KeyBy(orders, func(o order) string { return o.Customer }))
	features.Sum(customer, "spend", func(o order) int64 { return o.Cents }).Over(features.Day, 7*features.Day)
	features.Count(customer.Where(func(o order) bool { return o.Cents >= 5000 }), "large_orders").Over(features.Lifetime)

	ctx := context.Background()
	store := features.Embedded(job)
	if err := job.Run(ctx, streaming.Config{}); err != nil {
		log.Fatal(err)
	}

	type row struct {
		Today       int64 `json:"spend_24h"`
		Week        int64 `json:"spend_7d"`
		LargeOrders int64
	}
	rows, err := features.Get[row](ctx, store, "customer", "ada", "bob", "eve")
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range rows {
		fmt.Printf("%+v\n", r)
	}
	// Output:
	// {Today:250 Week:9250 LargeOrders:1}
	// {Today:0 Week:700 LargeOrders:0}
	// {Today:0 Week:0 LargeOrders:0}
}

// Where each courier was last seen, if that was within a day.
func ExampleLatest() {
	type ping struct {
		Courier, City string
		At            time.Time
	}
	job := streaming.NewJob("example")
	pings := streaming.From(job, "pings", streaming.Slice(
		ping{"bob", "Hull", january(1, 9)},
		ping{"ada", "York", january(3, 10)},
		ping{"ada", "Leeds", january(3, 9)}, // It comes last, but is older.
	), func(p ping) time.Time { return p.At }, time.Hour)

	courier := features.Latest("courier", streaming.KeyBy(pings, func(p ping) string { return p.Courier }), features.Day)
	features.Field(courier, "city", func(p ping) string { return p.City })

	type row struct {
		City       *string
		CityStatus features.Status
	}
	rows := runAndGet[row](job, "courier", "ada", "bob")
	fmt.Println("ada:", *rows[0].City)
	fmt.Println("bob:", rows[1].CityStatus)
	// Output:
	// ada: York
	// bob: key not found
}

// A catalogue of upserts and deletes is served as it now stands.
func ExampleFromTable() {
	type change struct {
		Item      string
		Cents     int64
		Withdrawn bool
		At        time.Time
	}
	job := streaming.NewJob("example")
	catalogue := streaming.FromRows(job, "catalogue", streaming.Slice(
		change{Item: "cup", Cents: 250, At: january(1, 0)},
		change{Item: "lamp", Cents: 4000, At: january(1, 0)},
		change{Item: "cup", Cents: 300, At: january(2, 0)},
		change{Item: "lamp", Withdrawn: true, At: january(3, 0)},
	), func(c change) string { return c.Item }, func(c change) bool { return c.Withdrawn }, func(c change) time.Time { return c.At })

	item := features.FromTable("item", catalogue, features.Lifetime)
	features.Field(item, "cents", func(c change) int64 { return c.Cents })

	type row struct {
		Cents       *int64
		CentsStatus features.Status
	}
	rows := runAndGet[row](job, "item", "cup", "lamp")
	fmt.Println("cup:", *rows[0].Cents)
	fmt.Println("lamp:", rows[1].CentsStatus)
	// Output:
	// cup: 300
	// lamp: key not found
}
