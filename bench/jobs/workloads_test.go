package main

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/bench/workload"
)

const minute, hour = 60_000, 3_600_000

// oracles give each workload's rows by brute force.
var oracles = map[string]func(events []workload.Event) []row{
	"tumbling": func(events []workload.Event) []row {
		windows := map[[2]int64]row{}
		for _, e := range events {
			id := [2]int64{e.User, e.TS/hour*hour + hour}
			windows[id] = row{id[0], id[1], windows[id][2] + 1, windows[id][3] + int64(math.Round(e.Price*100))}
		}
		return slices.Collect(maps.Values(windows))
	},
	"sliding": func(events []workload.Event) []row {
		windows := map[[2]int64]row{}
		for _, e := range events {
			for start := e.TS - e.TS%(5*minute); e.Behavior == "pv" && start+hour > e.TS; start -= 5 * minute {
				id := [2]int64{e.Item, start}
				windows[id] = row{e.Item, start, start + hour, windows[id][3] + 1}
			}
		}
		return slices.Collect(maps.Values(windows))
	},
	"session": func(events []workload.Event) (rows []row) {
		times := map[int64][]int64{}
		for _, e := range events {
			times[e.User] = append(times[e.User], e.TS)
		}
		for user, all := range times {
			for i, at := range slices.Sorted(slices.Values(all)) {
				if i == 0 || at > rows[len(rows)-1][2] {
					rows = append(rows, row{user, at})
				}
				last := &rows[len(rows)-1]
				last[2], last[3] = at+30*minute, last[3]+1
			}
		}
		return rows
	},
	"dedup": func(events []workload.Event) (rows []row) {
		until := map[[2]int64]int64{}
		for _, e := range events {
			if pair := [2]int64{e.User, e.Item}; e.TS >= until[pair] {
				until[pair], rows = e.TS+hour, append(rows, row{e.User, e.Item, e.TS})
			}
		}
		return rows
	},
	"join": func(events []workload.Event) (rows []row) {
		for _, buy := range events {
			if buy.Behavior != "buy" {
				continue
			}
			for _, view := range events {
				if delay := buy.TS - view.TS; view.User == buy.User && view.Behavior == "pv" && delay >= 0 && delay <= hour {
					rows = append(rows, row{view.User, view.Item, buy.Item, delay})
				}
			}
		}
		return rows
	},
}

func TestChecksumsEqualBruteForce(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, workload.Generate(dir, workload.Size{Events: 10_000, Users: 200, Items: 50}))
	input := filepath.Join(dir, "events.jsonl")
	text, err := os.ReadFile(input)
	require.NoError(t, err)
	var events []workload.Event
	for line := range strings.Lines(string(text)) {
		var e workload.Event
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}

	for name := range workloads {
		t.Run(name, func(t *testing.T) {
			var want checksum
			for _, r := range oracles[name](events) {
				want.add(1, r)
			}
			require.NotZero(t, want.rows)
			read, got, err := run(t.Context(), name, input)
			require.NoError(t, err)
			require.EqualValues(t, len(events), read)
			require.Equal(t, want, got)
		})
	}
}
