package backfill_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/backfill"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/window"
)

type order struct {
	User   schemas.Optional[string]
	Shop   schemas.Optional[string] `json:",omitempty"`
	Amount float64                  `json:",omitempty"`
	TS     time.Time
}

func (o order) time() time.Time                { return o.TS }
func (o order) user() schemas.Optional[string] { return o.User }
func (o order) amount() float64                { return o.Amount }

var quiet = backfill.Options{Logger: slog.New(slog.DiscardHandler)}

func write(t *testing.T, name string, lines ...string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

func ordersIn(path string, options files.Options) (*streaming.Job, streaming.DataStream[order]) {
	job := streaming.NewJob("orders")
	return job, streaming.From(job, "orders", files.SourceWith[order](options, path), order.time, 0)
}

func userView(orders streaming.DataStream[order]) *features.View[order] {
	return features.NewView("user", streaming.KeyBy(orders, order.user), "user")
}

// hourly counts the orders in some lines of user,ts.
func hourly(t *testing.T, lines ...string) *streaming.Job {
	job, orders := ordersIn(write(t, "orders.csv", append([]string{"user,ts"}, lines...)...), files.Options{})
	features.Count(userView(orders), "orders").Over(time.Hour)
	return job
}

func request(t *testing.T, spine ...string) backfill.Request {
	r := backfill.Request{Output: filepath.Join(t.TempDir(), "out.csv"), Options: quiet}
	if spine != nil {
		r.Spine.Paths = []string{write(t, "spine.csv", spine...)}
	}
	return r
}

func lines(t *testing.T, job *streaming.Job, r backfill.Request) []string {
	t.Helper()
	_, err := backfill.Run(t.Context(), job, r)
	require.NoError(t, err)
	text, err := os.ReadFile(r.Output)
	require.NoError(t, err)
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
}

// lastCells gives the last column, without its name.
func lastCells(lines []string) (cells []string) {
	for _, line := range lines[1:] {
		cells = append(cells, line[strings.LastIndex(line, ",")+1:])
	}
	return cells
}

func TestAnEventCountsOnlyAfterItsTime(t *testing.T) {
	got := lines(t, hourly(t, "a,2026-01-01 10:00:00"), request(t, "user,ts",
		"a,2026-01-01 09:59:59.999", "a,2026-01-01 10:00:00", "a,2026-01-01 10:00:00.001"))
	require.Equal(t, []string{"0", "0", "1"}, lastCells(got))
}

func TestAWindowStartsAtAHop(t *testing.T) {
	got := lines(t, hourly(t, "a,2026-01-01 11:35:09", "a,2026-01-01 10:36:00"), request(t, "user,ts",
		"a,2026-01-01 11:35:10", "a,2026-01-01 11:40:00", "a,2026-01-01 12:40:00", "a,2199-01-01 00:00:00"))
	require.Equal(t, []string{"2", "1", "0", "0"}, lastCells(got))
}

func TestEverySpineRowComesBackInOrder(t *testing.T) {
	r := request(t, "note,user,ts,code", "z,a,1767261700,007", "y,new,1767261700,8", "x,a,1767261700,9", "w,,1767261700,10", "v,a,1767261500,11")
	require.Equal(t, []string{
		"note,user,ts,code,user__orders_1h", "z,a,1767261700,007,1", "y,new,1767261700,8,0", "x,a,1767261700,9,1", "w,,1767261700,10,", "v,a,1767261500,11,0",
	}, lines(t, hourly(t, "a,1767261600", ",1767261600"), r))

	summary, err := backfill.Run(t.Context(), hourly(t, "a,1767261600", ",1767261600"), r)
	require.NoError(t, err)
	require.Equal(t, backfill.Summary{Rows: 5, Events: 2, Features: []string{"user__orders_1h"}, Nulls: []int64{1}, NullKeys: 1}, summary)
}

func TestEmptyInputs(t *testing.T) {
	require.Equal(t, []string{"user,ts,user__orders_1h"}, lines(t, hourly(t, "a,1767261600"), request(t, "user,ts")))
}

func TestMissingDataIsNotReadAsEmptyWindows(t *testing.T) {
	for message, events := range map[string]string{
		"no events":                  write(t, "orders.csv", "user,ts"),
		`lacks "user"`:               write(t, "orders.csv", "uid,ts", "a,1767261600"),
		`a null key for view "user"`: write(t, "orders.jsonl", `{"uid":"a","ts":1767261600}`),
	} {
		job, orders := ordersIn(events, files.Options{})
		features.Count(userView(orders), "orders").Over(time.Hour)
		_, err := backfill.Run(t.Context(), job, request(t, "user,ts", "a,1767261700"))
		require.ErrorContains(t, err, message)
	}
}

func TestNothingIsKnownBeforeItArrives(t *testing.T) {
	type total = window.Result[string, float64]
	events := write(t, "orders.csv", "user,amount,ts,seen", "a,1,2026-01-01 10:00,2026-01-01 10:00", "a,999,2026-01-01 10:01,2026-01-01 20:00")
	for name, of := range map[string]func(streaming.Keyed[string, order]) window.Windowed[string, order]{
		"tumbling": func(k streaming.Keyed[string, order]) window.Windowed[string, order] {
			return window.Tumbling(k, time.Hour)
		},
		"pre-aggregated": func(k streaming.Keyed[string, order]) window.Windowed[string, order] {
			return window.Tumbling(k, time.Hour).PreAggregated()
		},
		"sessions": func(k streaming.Keyed[string, order]) window.Windowed[string, order] {
			return window.Sessions(k, time.Hour)
		},
	} {
		job, orders := ordersIn(events, files.Options{Arrival: "seen"})
		totals := window.Aggregate(of(streaming.KeyBy(orders, func(o order) string { return o.User.Value })), "totals", agg.Sum(order.amount))
		features.Sum(features.NewView("user", streaming.KeyBy(totals, func(r total) string { return r.Key }), "user"), "spend", func(r total) float64 { return r.Value }).Over(features.Day)
		r := request(t, "user,ts", "a,2026-01-01 14:00", "a,2026-01-01 21:00")
		r.AsKnown = true
		require.Equal(t, []string{"0.0", "1000.0"}, lastCells(lines(t, job, r)), name)
	}
}

func TestABroadcastFromTheFutureIsRefused(t *testing.T) {
	for dated, leaks := range map[int64]bool{1767261500: false, 1767261900: true} {
		job, orders := ordersIn(write(t, "orders.csv", "user,ts", "a,1767261600"), files.Options{})
		rules := streaming.From(job, "rules", streaming.Slice(order{TS: time.Unix(dated, 0)}), order.time, 0)
		features.Count(userView(streaming.TransformBroadcast(orders, rules, "ruled", func(c *streaming.Context[order]) (func(order) error, func(order) error) {
			return func(o order) error { c.Emit(o); return nil }, func(order) error { return nil }
		})), "orders").Over(time.Hour)
		_, err := backfill.Run(t.Context(), job, request(t, "user,ts", "a,1767261700"))
		require.Equal(t, leaks, err != nil && strings.Contains(err.Error(), "would leak"), err)
	}
}

func TestCompositeKeysAreDistinct(t *testing.T) {
	type pair struct{ User, Shop schemas.Optional[string] }
	var events, spine []string
	for i, key := range []string{`"u1","shop":null`, `"u1","shop":""`, `"u1","shop":"null"`, `"a:b","shop":"c"`, `"a","shop":"b:c"`} {
		for range i + 1 {
			events = append(events, `{"user":`+key+`,"ts":1767261600}`)
		}
		spine = append(spine, `{"user":`+key+`,"ts":1767261601}`)
	}
	job, orders := ordersIn(write(t, "orders.jsonl", events...), files.Options{})
	features.Count(features.NewView("visit", streaming.KeyBy(orders, func(o order) pair { return pair{o.User, o.Shop} })), "orders").Over(time.Hour)
	r := request(t)
	r.Spine.Paths = []string{write(t, "spine.jsonl", spine...)}
	require.Equal(t, []string{"", "2", "3", "4", "5"}, lastCells(lines(t, job, r)))
}

func TestASumRecoversFromAHugeValue(t *testing.T) {
	events := []string{"user,amount,ts", "a,1e16,2026-01-01 10:00", "a,NaN,2026-01-01 10:30"}
	for minute := 5; minute < 60; minute += 5 {
		events = append(events, fmt.Sprintf("a,0.25,2026-01-01 10:%02d", minute))
	}
	job, orders := ordersIn(write(t, "orders.csv", events...), files.Options{})
	features.Sum(userView(orders), "spend", order.amount).Over(time.Hour)
	require.Equal(t, "2.75", lastCells(lines(t, job, request(t, "user,ts", "a,2026-01-01 11:00", "a,2026-01-01 11:05")))[1])
}

func TestAsKnownCountsAnEventOnceItHasArrived(t *testing.T) {
	events := write(t, "orders.csv", "user,ts,seen", "a,2026-01-01 10:00,2026-01-01 12:00", "a,2026-01-01 10:30,2026-01-01 10:30")
	for _, asKnown := range []bool{false, true} {
		job, orders := ordersIn(events, files.Options{Arrival: "seen"})
		features.Count(userView(orders), "orders").Over(features.Day)
		r := request(t, "user,ts", "a,2026-01-01 11:00", "a,2026-01-01 12:00", "a,2026-01-01 12:01", "a,2026-01-02 11:00")
		r.AsKnown = asKnown
		require.Equal(t, map[bool][]string{false: {"2", "2", "2", "0"}, true: {"1", "1", "2", "0"}}[asKnown], lastCells(lines(t, job, r)))
	}
}

func TestAGridHasEveryKeyAtEveryStep(t *testing.T) {
	r, start := request(t), time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC)
	r.Grid = backfill.Grid{From: start, To: start.Add(2 * time.Hour), Every: time.Hour}
	require.ElementsMatch(t, []string{
		"user,ts,user__orders_1h",
		"a,2026-01-01T10:00:00Z,1", "a,2026-01-01T11:00:00Z,2", "a,2026-01-01T12:00:00Z,0",
		"b,2026-01-01T10:00:00Z,0", "b,2026-01-01T11:00:00Z,0", "b,2026-01-01T12:00:00Z,1",
	}, lines(t, hourly(t, "a,2026-01-01 09:59:59.999", "a,2026-01-01 10:00", "a,2026-01-01 10:10", "b,2026-01-01 11:00", "b,2026-01-01 15:00"), r))
}

func TestOnlyTheChosenFeaturesAreComputed(t *testing.T) {
	job, orders := ordersIn(write(t, "orders.csv", "user,amount,ts", "a,2.5,1767261600"), files.Options{})
	users := userView(orders)
	features.Count(users, "orders").Over(time.Hour, features.Day)
	features.Max(users, "most", order.amount).Over(time.Hour)
	features.Sum(users, "other", func(order) int64 { panic("not chosen") }).Over(time.Hour)
	features.Count(features.NewView("shop", streaming.KeyBy(orders, func(order) string { panic("not chosen") })), "orders").Over(time.Hour)
	orders.To("sink", streaming.SinkFunc(func(order) error { return errors.New("a backfill writes to no sink") }))
	features.PublishTo(job, "not a URL")

	r := request(t, "user,ts", "a,1767261601")
	r.Features = []string{"user__most_1h", "user__orders_24h", "user__most_1h"}
	require.Equal(t, []string{"user,ts,user__most_1h,user__orders_24h", "a,1767261601,2.5,1"}, lines(t, job, r))

	text, err := os.ReadFile(filepath.Join(filepath.Dir(r.Output), "_out.csv.featurepipe.json"))
	require.NoError(t, err)
	var made struct {
		Job      string
		Features []json.RawMessage
	}
	require.NoError(t, json.Unmarshal(text, &made))
	require.Equal(t, "orders", made.Job)
	require.JSONEq(t, `{"column":"user__most_1h","key":[{"name":"user","type":"string"}],"aggregate":"max","type":"float64",
		"window_ms":3600000,"hop_ms":300000,"version":1}`, string(made.Features[0]))
}

func TestABadEventStopsItUnlessSetAside(t *testing.T) {
	events := []string{"a,1767261600", "a,yesterday", "a,1767261601"}
	r := request(t, "user,ts", "a,1767261700")
	r.TempDir = t.TempDir()
	_, err := backfill.Run(t.Context(), hourly(t, events...), r)
	require.ErrorIs(t, err, backfill.ErrBadRecord)
	require.Regexp(t, `orders.csv:3: .*"ts".*yesterday.*--skip-bad`, err.Error())
	for _, dir := range []string{filepath.Dir(r.Output), r.TempDir} {
		left, _ := os.ReadDir(dir)
		require.Empty(t, left)
	}

	r.SkipBad = true
	summary, err := backfill.Run(t.Context(), hourly(t, events...), r)
	require.NoError(t, err)
	require.Equal(t, map[string]int64{"bad": 1}, summary.SetAside)
	letters, err := os.ReadFile(summary.DeadLetters)
	require.NoError(t, err)
	require.Contains(t, string(letters), `"record":"a,yesterday"`)

	require.Equal(t, []string{"1"}, lastCells(lines(t, hourly(t, events[0]), r)))
	require.NoFileExists(t, summary.DeadLetters)
	_, err = backfill.Run(t.Context(), hourly(t, events[1]), r)
	require.ErrorContains(t, err, "every event")
}

func TestRefusals(t *testing.T) {
	start := time.Unix(1767261600, 0)
	for message, change := range map[string]func(*backfill.Request){
		`"user__order" is not in the catalogue, which has user__orders_1h`: func(r *backfill.Request) { r.Features = []string{"user__order"} },
		"out.xlsx":                 func(r *backfill.Request) { r.Output = strings.Replace(r.Output, ".csv", ".xlsx", 1) },
		"either a spine or":        func(r *backfill.Request) { r.Grid.From = start },
		`lacks "user"`:             func(r *backfill.Request) { r.Spine.Paths = []string{write(t, "s.csv", "name,ts", "a,1767261600")} },
		`already has a column "us`: func(r *backfill.Request) { r.Spine.Paths = []string{write(t, "s.csv", "user,ts,user__orders_1h")} },
		"01/02/2026":               func(r *backfill.Request) { r.Spine.Paths = []string{write(t, "s.csv", "user,ts", "a,01/02/2026")} },
		"over the limit": func(r *backfill.Request) {
			r.Spine.Paths, r.Grid = nil, backfill.Grid{From: start, To: start.Add(time.Hour), Every: time.Millisecond}
		},
	} {
		r := request(t, "user,ts", "a,1767261700")
		change(&r)
		_, err := backfill.Run(t.Context(), hourly(t, "a,1767261600"), r)
		require.ErrorContains(t, err, message)
		require.NoFileExists(t, r.Output)
	}
}

func TestAStoppedBackfillLeavesTheOldOutput(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	job, orders := ordersIn(write(t, "orders.csv", "user,ts", "a,1767261600"), files.Options{})
	features.Sum(userView(orders), "spend", func(order) int64 { stop(); return 1 }).Over(time.Hour)
	r := request(t, "user,ts", "a,1767261700")
	r.Output = write(t, "out.csv", "old")
	_, err := backfill.Run(ctx, job, r)
	require.ErrorIs(t, err, context.Canceled)
	text, _ := os.ReadFile(r.Output)
	require.Equal(t, "old\n", string(text))
}
