package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/bench/workload"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/serving"
)

type key struct {
	view string
	id   int64
}

// A table has every feature of many keys.
type table map[key]workload.Row

// oracle is the table of all keys that have events, at the time that at gives for each.
func oracle(events []workload.Event, at func(key) time.Time) table {
	rows := table{}
	for _, view := range workload.Views {
		for id, own := range view.Group(events) {
			k := key{view.Name, id}
			rows[k] = view.Row(own, at(k))
		}
	}
	return rows
}

func atEnd(key) time.Time { return end }

func (want table) check(got table) error {
	for k, row := range want {
		if err := row.Check(got[k]); err != nil {
			return fmt.Errorf("%s %d: %w", k.view, k.id, err)
		}
	}
	return nil
}

// noCountAbove returns an error if a count is greater here than in the other table.
func (rows table) noCountAbove(other table) error {
	for k, row := range rows {
		for name, value := range row {
			kind, _, _ := strings.Cut(name, "_")
			if slices.Contains([]string{"views", "carts", "buys"}, kind) && value.(float64) > other[k][name].(float64) {
				return fmt.Errorf("%s of %s %d: %v, then %v", name, k.view, k.id, value, other[k][name])
			}
		}
	}
	return nil
}

// noCountFalls returns a judge for [reader.watch] that compares each answer with the one before.
func noCountFalls() func(table) error {
	var seen table
	return func(got table) error {
		if err := seen.noCountAbove(got); err != nil {
			return fmt.Errorf("a count fell: %w", err)
		}
		seen = got
		return nil
	}
}

func (rows table) ids(view string) (ids []int64) {
	for k := range rows {
		if k.view == view {
			ids = append(ids, k.id)
		}
	}
	return ids
}

// A reader asks a gRPC server.
type reader struct {
	t      *testing.T
	client *serving.Client
}

func dial(server *process) reader {
	client, err := serving.Dial(server.address())
	require.NoError(server.t, err)
	server.t.Cleanup(func() { require.NoError(server.t, client.Close()) })
	return reader{server.t, client}
}

// featureserve starts that program on a store.
func featureserve(t *testing.T, store ...string) reader {
	return dial(start(t, "featureserve", append([]string{"--grpc", "127.0.0.1:0"}, store...)...))
}

// lookup reads the keys of a table in one request, and says which time each row is for.
func (r reader) lookup(keys table, at time.Time) (table, map[key]time.Time, error) {
	request := features.Request{At: at}
	for _, view := range workload.Views {
		query := features.Query{View: view.Name}
		for _, id := range keys.ids(view.Name) {
			query.Keys = append(query.Keys, features.Key{id})
		}
		request.Queries = append(request.Queries, query)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	results, err := r.client.Lookup(ctx, request)
	rows, times := table{}, map[key]time.Time{}
	for q, result := range results {
		for i, row := range result.Rows {
			k := key{request.Queries[q].View, request.Queries[q].Keys[i][0].(int64)}
			rows[k], times[k] = workload.Row{}, row.Time
			for f, value := range row.Values {
				if integer, ok := value.(int64); ok {
					value = float64(integer)
				}
				rows[k][result.Features[f]] = value
			}
		}
	}
	return rows, times, err
}

// serves returns nil if the server's answer is want.
func (r reader) serves(want table) error {
	got, _, err := r.lookup(want, end)
	if err != nil {
		return err
	}
	return want.check(got)
}

// await waits until the server's answer is that of exactly these events.
func (r reader) await(events []workload.Event) {
	r.t.Helper()
	want := oracle(events, atEnd)
	eventually(r.t, func() error { return r.serves(want) })
}

// watch keeps reading the keys of a table, and fails the test on any error but
// UNAVAILABLE, or on an answer that judge refuses. Stop returns the number of answers.
func (r reader) watch(keys table, judge func(table) error) (stop func() int) {
	ctx, cancel := context.WithCancel(r.t.Context())
	answers := make(chan int, 1)
	go func() {
		count := 0
		for ctx.Err() == nil && !r.t.Failed() {
			got, _, err := r.lookup(keys, end)
			if err == nil {
				count, err = count+1, judge(got)
			}
			if err != nil && !errors.Is(err, features.ErrUnavailable) {
				r.t.Errorf("the watching reader: %v", err)
			}
			time.Sleep(2 * time.Millisecond) // leaves the job some processor
		}
		answers <- count
	}()
	stop = sync.OnceValue(func() int {
		cancel()
		return <-answers
	})
	r.t.Cleanup(func() { stop() })
	return stop
}

// get reads the keys of a table with the get command.
func get(t *testing.T, keys table, args ...string) table {
	t.Helper()
	rows := table{}
	for _, view := range workload.Views {
		command := append([]string{"get", "--view", view.Name, "--timeout", patience.String()}, args...)
		for _, id := range keys.ids(view.Name) {
			command = append(command, fmt.Sprint(id))
		}
		for line := range strings.Lines(featurepipe(t, command...)) {
			var row workload.Row
			require.NoError(t, json.Unmarshal([]byte(line), &row))
			rows[key{view.Name, int64(row[view.Name+"_id"].(float64))}] = row
		}
	}
	return rows
}
