package cli

import (
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

func TestGet(t *testing.T) {
	data := t.TempDir()
	prog.ok(t, "run", "--data", data, "--input", inputFile(t,
		`{"user":18446744073709551615,"query":"a,b","cost":2.5,"ts":"2026-01-01T10:00:00Z"}`,
		`{"user":7,"query":"<é>","cost":1,"ts":"2026-01-01T12:00:00Z"}`,
		`{"user":18446744073709551615,"query":"a,b","cost":0.25,"ts":"2026-01-01T12:00:01Z"}`,
	))
	for _, store := range [][]string{{"--data", data}, {"--server", featureserve.start(t, "--data", data).addr(t)}} {
		get := func(args ...string) []string { return append(append([]string{"get"}, store...), args...) }

		require.Equal(t, `{"user_id":18446744073709551615,"n_1h":1,"cost_1h":0.25,"query_1h":"a,b"}
{"user_id":8,"n_1h":0,"cost_1h":0,"query_1h":null}
{"user_id":7,"n_1h":1,"cost_1h":1,"query_1h":"<é>"}
`, prog.ok(t, get("--view", "user", "18446744073709551615", "8", "007")...))

		require.Equal(t, `{"user":18446744073709551615,"query":"a,b","n_1h":1}`+"\n",
			prog.ok(t, get("--view", "pair", `18446744073709551615,"a,b"`)...))

		for _, at := range []string{"2026-01-01T15:00:00+01:00", "1767276000", "1767276000000"} {
			require.Equal(t, `{"user_id":7,"n_1h":0}`+"\n", prog.ok(t, get("--view", "user", "--features", "n_1h", "--at", at, "7")...))
		}

		require.Equal(t, `{"user_id":7,"n_1h":1,"query_1h":"<é>","_status":{"n_1h":"present","query_1h":"present"}}
{"user_id":8,"n_1h":0,"query_1h":null,"_status":{"n_1h":"key not found","query_1h":"key not found"}}
`, prog.ok(t, get("--view", "user", "--features", "query_1h,n_1h", "--status", "7", "8")...))

		many := get("--view", "user")
		for key := range serving.MaxKeys + 1 {
			many = append(many, strconv.Itoa(key))
		}
		lines := strings.Split(prog.ok(t, many...), "\n")
		require.Len(t, lines, serving.MaxKeys+2)
		require.Contains(t, lines[serving.MaxKeys], `"user_id":10000,`)

		require.Contains(t, prog.fails(t, 1, get("--view", "users", "7")...), "which has: pair, user")
		require.Contains(t, prog.fails(t, 1, get("--view", "user", "--features", "n_2h", "7")...), "n_2h")
		require.Contains(t, prog.fails(t, 1, get("--view", "user", "--at", "2026-01-01T11:00:00Z", "7")...), "time out of range")
		require.Contains(t, prog.fails(t, 2, get("--view", "user", "ada")...), "user_id has the type uint64")
		require.Contains(t, prog.fails(t, 2, get("--view", "pair", "7,a,b")...), "one CSV record of user,query")
	}
}

func TestCustomAggregatesNeedTheUsersProgram(t *testing.T) {
	mine := withJobs(NewJob("letters", search.at, time.Second, func(events streaming.DataStream[search]) {
		view := features.NewView("query", streaming.KeyBy(events, func(s search) string { return s.Query }), "query")
		features.Aggregate(view, "letters", agg.Aggregate[search, uint64, uint64]{
			Add:    func(n *uint64, s search, _ int64) { *n += uint64(len(s.Query)) },
			Merge:  func(into, from *uint64) { *into += *from },
			Result: func(n *uint64) (uint64, bool) { return *n, true },
		}).Over(features.Lifetime)
	}))
	data := t.TempDir()
	mine.ok(t, "run", "--data", data, "--input", inputFile(t, event(1, "-a,b"), event(2, "-a,b")))
	get := func(flag, value string) []string {
		return []string{"get", flag, value, "--view", "query", "--", "-a,b"}
	}
	const want = `{"query":"-a,b","letters":8}` + "\n"
	require.Equal(t, want, mine.ok(t, get("--data", data)...))
	require.Equal(t, want, prog.ok(t, get("--server", mine.start(t, "serve", "--job", "letters", "--data", data).addr(t))...))
	require.Contains(t, prog.fails(t, 1, get("--server", featureserve.start(t, "--data", data).addr(t))...), `"letters" of view "query" is a custom aggregate`)
}

func TestGetWaitsForAStore(t *testing.T) {
	data := t.TempDir()
	require.Contains(t, prog.fails(t, 1, "get", "--data", filepath.Join(data, "typo"), "--view", "user", "1"), "no such file")

	addr := "unix:" + filepath.Join(t.TempDir(), "s")
	get := []string{"get", "--server", addr, "--view", "user", "--features", "n_1h", "1", "--timeout"}
	require.Contains(t, prog.fails(t, 1, append(get, "10ms")...), "no answer within --timeout 10ms")
	waiting := prog.start(t, append(get, "1m")...)
	prog.start(t, "serve", "--data", data, "--grpc", addr)
	prog.ok(t, "run", "--data", data, "--input", inputFile(t, event(2, "a")))
	require.Zero(t, waiting.wait(), "%s", &waiting.stderr)
	require.Equal(t, `{"user_id":1,"n_1h":0}`+"\n", waiting.stdout.String())
}

func TestFloatsThatJSONLacksAreStrings(t *testing.T) {
	require.Equal(t, `["NaN","Infinity","-Infinity",0.1]`, jsonOf([]float64{math.NaN(), math.Inf(1), math.Inf(-1), 0.1}))
}
