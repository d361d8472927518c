// Package orders has the events of the two programs that docs/upgrading.md goes between.
package orders

import "time"

// An Order is paid, or refunded.
type Order struct {
	CustomerID string    `json:"customer_id"`
	Cents      int64     `json:"cents"`
	Refunded   bool      `json:"refunded"`
	TS         time.Time `json:"ts"`
}

func (o Order) Time() time.Time  { return o.TS }
func (o Order) Customer() string { return o.CustomerID }
func (o Order) Amount() int64    { return o.Cents }
func (o Order) IsPaid() bool     { return !o.Refunded }
