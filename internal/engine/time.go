package engine

import (
	"math"
	"time"
)

// Times are epoch milliseconds, between these two.
const (
	MinTime int64 = math.MinInt64
	MaxTime int64 = math.MaxInt64
)

// ToTime gives a time to users.
func ToTime(millis int64) time.Time { return time.UnixMilli(millis).UTC() }

// FormatTime shows a time in a message.
func FormatTime(millis int64) string { return ToTime(millis).Format(time.RFC3339Nano) }
