package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAuditChecksWhatEachServerServed(t *testing.T) {
	const user = "18446744073709551615"
	line := func(cost float64, at string) string {
		return fmt.Sprintf(`{"user":%s,"query":"hats","cost":%v,"ts":"2026-01-01 %s"}`, user, cost, at)
	}
	first, second, last := line(1, "08:00:00"), line(2, "11:30:00"), line(4, "12:00:00")
	events, data, dir := inputFile(t, first, second, last), t.TempDir(), filepath.Join(t.TempDir(), "samples")
	prog.ok(t, "run", "--data", data, "--input", events)
	sampling := []string{"--data", data, "--grpc", "127.0.0.1:0", "--sample-dir", dir, "--sample-rate", "1"}
	servers := []*command{prog.start(t, append([]string{"serve"}, sampling...)...), featureserve.start(t, sampling...)}
	for _, server := range servers {
		prog.ok(t, "get", "--server", server.addr(t), "--view", "user", user)
		require.Zero(t, server.stop())
	}

	require.Equal(t, `2 samples, against 3 events from 2026-01-01T08:00:00Z to 2026-01-01T12:00:00Z

feature         checked  agree  late arrival  lag  warming  outside history  undecided  retired  real
user__n_1h      2        2      0             0    0        0                0          0        0
user__cost_1h   2        2      0             0    0        0                0          0        0
user__query_1h  2        2      0             0    0        0                0          0        0

assumed, without --arrival: each event was served within 1m0s of its own time; a late arrival counts as lag within that, and as a real difference beyond it
`, prog.ok(t, "audit", "--input", events, "--samples", dir, "--features", "user"))

	corrected, output := inputFile(t, first, line(2.5, "11:30:00"), last), filepath.Join(t.TempDir(), "differences.jsonl")
	c := prog.start(t, "audit", "--input", corrected, "--samples", dir, "--output", output)
	require.Equal(t, 1, c.wait())
	require.Equal(t, "prog: found 2 real differences\n", c.stderr.String())
	require.Contains(t, c.stdout.String(), `user__cost_1h    {"user_id":`+user+`}  2026-01-01T12:00:00.001Z  6       6.5`)
	differences, err := os.ReadFile(output)
	require.NoError(t, err)
	require.Regexp(t, `^(\{"feature":"user__cost_1h","key":\{"user_id":`+user+`\},"time":"2026-01-01T12:00:00.001Z","served_at":"[^"]+",`+
		`"served":6,"recomputed":6.5,"verdict":"real"\}\n){2}$`, string(differences))

	c = prog.start(t, "audit", "--input", corrected, "--samples", dir, "--json")
	require.Equal(t, 1, c.wait())
	var report struct {
		Features map[string]map[string]int
		Examples []struct{ Served, Recomputed float64 }
	}
	require.NoError(t, json.Unmarshal([]byte(c.stdout.String()), &report))
	require.Equal(t, 2, report.Features["user__cost_1h"]["real"])
	require.Equal(t, 2, report.Features["user__n_1h"]["agree"])
	require.Equal(t, 6.5, report.Examples[0].Recomputed)

	require.Contains(t, prog.fails(t, 2, "audit", "--input", events, "--samples", dir, "--output", events), "would replace the input")
	require.Contains(t, prog.fails(t, 1, "audit", "--input", events, "--samples", data), "there are no samples")
	require.Contains(t, prog.fails(t, 2, "serve", "--data", data, "--sample-dir", dir, "--sample-rate", "5"), "at most 1")
	require.Contains(t, prog.fails(t, 2, "serve", "--data", data, "--sample-rate", "1"), "need --sample-dir")
}

func TestAuditChecksAJobAgainstItsOwnArchive(t *testing.T) {
	events, data, history, dir := newTopic(t), t.TempDir(), t.TempDir(), t.TempDir()
	run := prog.start(t, events.run(data, "--archive", history, "--sample-dir", dir, "--sample-rate", "1")...)
	addr := run.addr(t)
	for n := 1; n <= 3; n++ {
		events.send(event(1, "a"))
		awaitCount(t, n, "--server", addr)
	}
	require.Zero(t, run.stop(), "%s", &run.stderr)

	var report struct{ Features map[string]map[string]int }
	require.NoError(t, json.Unmarshal([]byte(prog.ok(t, "audit", "--input", history, "--arrival", "_arrival", "--samples", dir, "--json")), &report))
	counts := report.Features["user__n_1h"]
	require.GreaterOrEqual(t, counts["agree"], 3)
	require.Equal(t, counts["checked"], counts["agree"]+counts["lag"]+counts["late_arrival"])
	require.Zero(t, report.Features["pair__n_1h"]["checked"], "health probes are not sampled")
}
