package streaming_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/console"
)

// A Payment is the record of these examples. It was made so many minutes after noon.
type Payment struct {
	Card   string
	Minute int
	Cents  int64
}

func (p Payment) Time() time.Time { return time.Date(2026, 1, 1, 12, p.Minute, 0, 0, time.UTC) }
func (p Payment) CardID() string  { return p.Card }

// newPayments returns a job that reads the given payments, which may be five minutes out of order.
func newPayments(all ...Payment) (*streaming.Job, streaming.DataStream[Payment]) {
	job := streaming.NewJob("example")
	return job, streaming.From(job, "payments", streaming.Slice(all...), Payment.Time, 5*time.Minute)
}

// runToEnd keeps state in memory. With one task, the order of the output is fixed.
func runToEnd(job *streaming.Job) {
	if err := job.Run(context.Background(), streaming.Config{Parallelism: 1, Drain: true}); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	job := streaming.NewJob("shout")
	words := streaming.FromArrivals(job, "words", streaming.Slice("a", "stream", "of", "words"))
	long := words.Filter(func(word string) bool { return len(word) > 2 })
	streaming.Map(long, strings.ToUpper).To("print", console.Print[string]())

	if err := job.Run(context.Background(), streaming.Config{}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// "STREAM"
	// "WORDS"
}

// Each card has a running total of its own.
func ExampleKeyBy() {
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"bob", 1, 50}, Payment{"ada", 2, 200})

	byCard := streaming.KeyBy(payments, Payment.CardID)
	streaming.Process(byCard, "totals", func(op *streaming.Op[string, string]) func(Payment) error {
		total := streaming.Value[int64](op, "total")
		return func(p Payment) error {
			total.Set(total.Get() + p.Cents)
			op.Emit(fmt.Sprint(op.Key(), " has spent ", total.Get()))
			return nil
		}
	}).To("print", console.Print[string]())

	runToEnd(job)
	// Output:
	// "ada has spent 300"
	// "bob has spent 50"
	// "ada has spent 500"
}

// A timer reports a card's payments once it has been quiet for ten minutes.
func ExampleProcess() {
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"bob", 1, 50}, Payment{"ada", 8, 200})

	byCard := streaming.KeyBy(payments, Payment.CardID)
	streaming.Process(byCard, "bursts", func(op *streaming.Op[string, string]) func(Payment) error {
		amounts := streaming.List[int64](op, "amounts")
		quiet := op.Timer("quiet", streaming.EventTime, func() error {
			op.Emit(fmt.Sprintf("%s: %s paid %v", op.Time().UTC().Format("15:04"), op.Key(), amounts.Get()))
			amounts.Clear()
			return nil
		})
		return func(p Payment) error {
			amounts.Add(p.Cents)
			quiet.Extend(p.Time().Add(10 * time.Minute))
			return nil
		}
	}).To("print", console.Print[string]())

	runToEnd(job)
	// Output:
	// "12:11: bob paid [50]"
	// "12:18: ada paid [300 200]"
}

// Refunds leave by a second stream, of another type.
func ExampleSideOutput() {
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"bob", 1, -50})

	refunds := streaming.NewSideOutput[string](job)
	charges := streaming.Transform(payments, "split", func(c *streaming.Context[Payment]) func(Payment) error {
		refund := refunds.Emitter(c)
		return func(p Payment) error {
			if p.Cents < 0 {
				refund(fmt.Sprintf("%s gets %d back", p.Card, -p.Cents))
			} else {
				c.Emit(p)
			}
			return nil
		}
	})
	charges.To("charges", console.Print[Payment]())
	refunds.Stream().To("refunds", console.Print[string]())

	runToEnd(job)
	// Unordered output:
	// {"card":"ada","minute":0,"cents":300}
	// "bob gets 50 back"
}

// Every task learns the limits. Two sources run side by side, so a payment could
// overtake its limit: a timer puts the check off until both have reached its time.
func ExampleBroadcastState() {
	type limit struct {
		From  time.Time
		Cents int64
	}
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"bob", 1, 900})
	limits := streaming.From(job, "limits", streaming.Slice(limit{time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), 500}),
		func(l limit) time.Time { return l.From }, 0)

	byCard := streaming.KeyBy(payments, Payment.CardID)
	streaming.ProcessBroadcast(byCard, limits, "check", func(op *streaming.Op[string, string]) (func(Payment) error, func(limit) error) {
		newest, spent := streaming.BroadcastState[limit](op, "limit"), streaming.Value[int64](op, "spent")
		check := op.Timers("check", streaming.EventTime, func(time.Time) error {
			if spent.Get() > newest.Cents {
				op.Emit(fmt.Sprintf("%s is over the limit of %d", op.Key(), newest.Cents))
			}
			return nil
		})
		onPayment := func(p Payment) error {
			spent.Set(spent.Get() + p.Cents)
			check.Add(p.Time())
			return nil
		}
		onLimit := func(l limit) error {
			*newest = l
			return nil
		}
		return onPayment, onLimit
	}).To("print", console.Print[string]())

	runToEnd(job)
	// Output: "bob is over the limit of 500"
}

// A card that pays the same amount again within ten minutes is taken to be retrying.
func ExampleKeyed_Deduplicate() {
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"ada", 1, 300}, Payment{"ada", 2, 50}, Payment{"ada", 15, 300})

	type attempt struct {
		Card  string
		Cents int64
	}
	byAttempt := streaming.KeyBy(payments, func(p Payment) attempt { return attempt{p.Card, p.Cents} })
	byAttempt.Deduplicate("retries", 10*time.Minute).To("print", console.Print[Payment]())

	runToEnd(job)
	// Output:
	// {"card":"ada","minute":0,"cents":300}
	// {"card":"ada","minute":2,"cents":50}
	// {"card":"ada","minute":15,"cents":300}
}

// Lookups run at the same time, and their results keep the order of the payments.
func ExampleAsync() {
	job, payments := newPayments(Payment{"ada", 0, 300}, Payment{"bob", 1, 50})
	countries := map[string]string{"ada": "GB", "bob": "NZ"} // in place of a slow service

	options := streaming.AsyncOptions{Concurrency: 10, Timeout: 5 * time.Second}
	streaming.Async(payments, "country", options, func(_ context.Context, p Payment) (string, error) {
		return p.Card + " pays from " + countries[p.Card], nil
	}).To("print", console.Print[string]())

	runToEnd(job)
	// Output:
	// "ada pays from GB"
	// "bob pays from NZ"
}
