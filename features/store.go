package features

import (
	"context"
	"errors"
	"time"
)

// A Store answers lookups. The embedded store, Redis and the gRPC client are all
// stores, and all are safe for concurrent use.
type Store interface {
	// Catalogue describes every view, in order of name.
	Catalogue(ctx context.Context) ([]ViewInfo, error)
	// Lookup returns one result for each query, in order.
	Lookup(ctx context.Context, request Request) ([]Result, error)
}

// The kinds of error that a [Store] returns, for errors.Is.
var (
	// ErrUnknown is a view or feature that the catalogue does not have.
	ErrUnknown = errors.New("not in the catalogue")
	// ErrInvalid is a key that does not fit its view, or a request past a limit.
	ErrInvalid = errors.New("invalid request")
	// ErrPast is a time that the stored tiles cannot answer.
	ErrPast = errors.New("time out of range")
	// ErrNeedsCode is a custom aggregate, asked of a program that lacks its code.
	ErrNeedsCode = errors.New("needs the job's code")
	// ErrUnavailable is a store that cannot give a right answer now. Try again.
	ErrUnavailable = errors.New("store unavailable")
)

// A Request asks for many keys of many views at once.
type Request struct {
	// At is the time of the lookup. If zero, it is now, or just after a key's
	// newest event if that is later.
	At      time.Time
	Queries []Query
}

// A Query asks for some features of one view.
type Query struct {
	View string
	// Features are short names, such as "views_1h". None means all.
	Features []string
	Keys     []Key
}

// A Key has one value for each key column of its view: an integer, a string or
// nil. Decimal text is accepted for an integer column, and an integer for a
// string column.
type Key []any

// A Result answers a [Query].
type Result struct {
	// Features names the values of each row.
	Features []string
	// Rows follow the order of the query's keys.
	Rows []Row
}

// A Row holds the features of one key.
type Row struct {
	// Time is the moment that the values are for.
	Time time.Time
	// Values are nil, int64, uint64, float64, string, bool, or a slice of one of
	// these five types.
	Values   []any
	Statuses []Status
}

// A Status qualifies a value, and never replaces it.
type Status uint8

const (
	// Present is an ordinary value.
	Present Status = iota + 1
	// Null is an aggregate with no result, such as the mean of no events.
	Null
	// KeyNotFound comes with the value of an empty window, or nil for a null key.
	KeyNotFound
	// Warming is a value whose window is longer than the feature's history.
	Warming
)

func (s Status) String() string {
	return [...]string{"unknown", "present", "null", "key not found", "warming"}[s]
}

// ViewInfo is a view's entry in the catalogue.
type ViewInfo struct {
	Name, Job string
	Key       []Column
	Features  []FeatureInfo
}

// A Column is one part of a key.
type Column struct {
	Name string `json:"name"`
	// Type is "int64", "uint64" or "string".
	Type string `json:"type"`
}

// FeatureInfo describes one aggregate over one window.
type FeatureInfo struct {
	Name string
	// Aggregate is "count", "sum" and so on, "latest" for a [Field], or "custom".
	Aggregate string
	// Type is "int64", "uint64", "float64", "string" or "bool", after "[]" for a list.
	Type string
	// Window and Hop are zero for a lifetime feature.
	Window, Hop time.Duration
	Version     int
	// Since is the start of the feature's history, or zero before any event.
	Since time.Time
}
