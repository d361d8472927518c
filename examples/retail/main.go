// Retail serves each customer's orders and spend, from the order lines of the Online
// Retail data set (Daqing Chen, UCI Machine Learning Repository, doi 10.24432/C5BW33).
//
//	go run ./examples/retail run --data data --input 'by-day/*.csv'
//	go run ./examples/retail get --data data --view customer 17850
package main

import (
	"time"

	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
)

func main() { cli.Main(job) }

var job = cli.NewJob("retail", Line.time, time.Minute, define)

// A Line is one product on an invoice. A cancellation is an invoice too, with
// negative quantities.
type Line struct {
	Invoice
	InvoiceDate time.Time
	Quantity    int64
	UnitPrice   float64

	opensInvoice bool
}

// An Invoice is an order. That of a guest has no customer, and is skipped.
type Invoice struct {
	InvoiceNo  string
	CustomerID schemas.Optional[int64]
}

func (l Line) time() time.Time                   { return l.InvoiceDate }
func (l Line) invoice() Invoice                  { return l.Invoice }
func (l Line) customer() schemas.Optional[int64] { return l.CustomerID }
func (l Line) amount() float64                   { return float64(l.Quantity) * l.UnitPrice }
func (l Line) isFirst() bool                     { return l.opensInvoice }

func define(lines streaming.DataStream[Line]) {
	const week, month = 7 * features.Day, 30 * features.Day

	lines = streaming.Process(streaming.KeyBy(lines, Line.invoice), "invoices", markFirstLines)
	customer := features.NewView("customer", streaming.KeyBy(lines, Line.customer))
	features.Count(customer.Where(Line.isFirst), "orders").Over(week, month)
	features.Sum(customer, "spend", Line.amount).Over(week, month)
}

// markFirstLines lets a plain count, which featureserve can serve, count invoices.
func markFirstLines(op *streaming.Op[Invoice, Line]) func(Line) error {
	seen := streaming.Value[bool](op, "seen")
	forget := op.Timer("forget", streaming.EventTime, func() error {
		seen.Clear()
		return nil
	})
	return func(line Line) error {
		line.opensInvoice = !seen.Get()
		seen.Set(true)
		forget.Extend(line.InvoiceDate.Add(31 * features.Day)) // when it has left every window
		op.Emit(line)
		return nil
	}
}
