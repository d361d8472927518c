package shop

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/cli"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

func command(t *testing.T, args ...string) string {
	var stdout, stderr strings.Builder
	require.Zero(t, cli.Run(t.Context(), append([]string{"featurepipe"}, args...), &stdout, &stderr, Job()), "%s", &stderr)
	return stdout.String()
}

func TestFeaturesOfEventsWithNulls(t *testing.T) {
	data, input := t.TempDir(), filepath.Join(t.TempDir(), "events.jsonl")
	require.NoError(t, os.WriteFile(input, []byte(`{"user_id":1,"item_id":10,"behavior":"buy","price":50,"ts":"2026-01-02T12:00:00Z"}
{"user_id":1,"item_id":10,"behavior":"pv","price":99,"ts":"2026-01-03T12:00:00Z"}
{"user_id":1,"item_id":10,"behavior":"pv","price":10,"ts":"2026-01-05T06:00:00Z"}
{"user_id":1,"item_id":10,"behavior":"buy","price":7.5,"ts":"2026-01-05T07:00:00Z"}
{"user_id":1,"item_id":11,"behavior":"buy","ts":"2026-01-05T08:00:00Z"}
{"user_id":null,"item_id":10,"behavior":"pv","price":1,"ts":"2026-01-05T11:40:00Z"}
{"user_id":1,"item_id":12,"behavior":"cart","price":3,"ts":"2026-01-05T11:50:00Z"}
{"user_id":1,"item_id":11,"behavior":"pv","price":null,"ts":"2026-01-05T11:50:00Z"}
{"user_id":1,"behavior":"pv","price":20,"category_id":4,"ts":1767614400000}
`), 0o600))
	command(t, "run", "--job", "shop", "--data", data, "--input", input)
	require.Equal(t, `{"user_id":1,"views_1h":2,"views_24h":3,"views_7d":4,"carts_24h":1,"buys_7d":3,`+
		`"spend_24h":7.5,"spend_7d":57.5,"avg_price_24h":15,"max_price_7d":50,"last_item_7d":12}`+"\n",
		command(t, "get", "--data", data, "--view", "user", "1"))
	require.Equal(t, `{"item_id":10,"views_1h":1,"views_24h":2,"buys_24h":1,"buys_7d":2}`+"\n",
		command(t, "get", "--data", data, "--view", "item", "10"))
}

func TestTrafficReplaysAfterARestart(t *testing.T) {
	open := func(saved map[string]connector.Position) func() connector.Chunk[Event] {
		reader, err := traffic{}.Open(t.Context(), saved)
		require.NoError(t, err)
		splits, err := reader.Discover(t.Context())
		require.NoError(t, err)
		return func() (chunk connector.Chunk[Event]) {
			require.NoError(t, splits[0].Next(t.Context(), &chunk))
			return chunk
		}
	}
	next := open(nil)
	saved := map[string]connector.Position{splitName: next().End}
	require.Equal(t, next(), open(saved)())
}

func TestDemoServesChangingValuesAndCleansUp(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	output, stdout := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- cli.Run(ctx, []string{"featurepipe", "demo", "--grpc", "127.0.0.1:0"}, stdout, t.Output(), Job())
		_ = stdout.Close()
	}()

	var suggested []string
	rows := map[string]bool{}
	lines := bufio.NewScanner(output)
	for len(rows) < 2 && lines.Scan() {
		require.NotContains(t, lines.Text(), "\x1b")
		switch words := strings.Fields(lines.Text()); {
		case len(words) > 1 && words[1] == "get":
			suggested = words[1:]
		case len(words) > 1 && words[0] == "1":
			rows[lines.Text()] = true
		}
	}
	require.Len(t, rows, 2, "the row of user 1 changes")
	go func() { _, _ = io.Copy(io.Discard, output) }()

	var row struct {
		Status map[string]string `json:"_status"`
	}
	require.NoError(t, json.NewDecoder(strings.NewReader(command(t, append(suggested, "--status")...))).Decode(&row))
	require.Equal(t, "present", row.Status["views_7d"])

	stop()
	require.Zero(t, <-status)
	command(t, "demo", "--grpc", "127.0.0.1:0", "--duration", "1ms")
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
}
