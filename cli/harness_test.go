package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
)

const patience, poll = time.Minute, 10 * time.Millisecond

// asProgram makes the test binary act as a user's program, for tests of signals.
const asProgram = "CLI_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	defaultAddr = "127.0.0.1:0"
	if os.Getenv(asProgram) != "" {
		Main(searches)
	}
	os.Exit(m.Run())
}

type search struct {
	User  schemas.Optional[uint64] `json:"user"`
	Query string                   `json:"query"`
	Cost  float64                  `json:"cost"`
	TS    time.Time                `json:"ts"`
}

type userQuery struct {
	User  schemas.Optional[uint64]
	Query string
}

func (s search) at() time.Time { return s.TS }

// cost hangs the job when a test asks for it.
func (s search) cost() float64 {
	if s.Query == "hang" {
		fmt.Fprintln(os.Stderr, "hanging")
		time.Sleep(patience)
	}
	return s.Cost
}

var searches = NewJob("searches", search.at, time.Second, func(events streaming.DataStream[search]) {
	user := features.NewView("user", streaming.KeyBy(events, func(s search) schemas.Optional[uint64] { return s.User }))
	features.Count(user, "n").Over(time.Hour)
	features.Sum(user, "cost", search.cost).Over(time.Hour)
	features.Last(user, "query", func(s search) string { return s.Query }).Over(time.Hour)
	pair := features.NewView("pair", streaming.KeyBy(events, func(s search) userQuery { return userQuery{s.User, s.Query} }))
	features.Count(pair, "n").Over(time.Hour)
})

// event is a line of input, dated just now.
func event(user uint64, query string) string {
	return fmt.Sprintf(`{"user":%d,"query":%q,"cost":1.5,"ts":%d}`, user, query, time.Now().UnixMilli())
}

func inputFile(t *testing.T, lines ...string) string {
	path := filepath.Join(t.TempDir(), "monday, tuesday.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

// A transcript can be read while a command writes it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

// await returns the last group of the pattern's first match.
func (w *transcript) await(t *testing.T, pattern string) string {
	t.Helper()
	var match []string
	require.Eventually(t, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(w.String())
		return match != nil
	}, patience, poll, "no %q in:\n%s", pattern, w)
	return match[len(match)-1]
}

// A command runs in this process.
type command struct {
	stdout, stderr transcript
	cancel         func()
	wait           func() (status int)
}

type entry func(ctx context.Context, args []string, stdout, stderr io.Writer) int

func withJobs(jobs ...Job) entry {
	return func(ctx context.Context, args []string, stdout, stderr io.Writer) int {
		return Run(ctx, args, stdout, stderr, jobs...)
	}
}

func (e entry) start(t *testing.T, args ...string) *command {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	done := make(chan int, 1)
	c := &command{cancel: cancel, wait: sync.OnceValue(func() int { return <-done })}
	go func() { done <- e(ctx, append([]string{"prog"}, args...), &c.stdout, &c.stderr) }()
	t.Cleanup(func() { c.stop() })
	return c
}

func (c *command) stop() (status int) {
	c.cancel()
	return c.wait()
}

func (c *command) addr(t *testing.T) string { return c.stderr.await(t, `"serving gRPC" addr=(\S+)`) }

// ok returns the output of a command that must succeed.
func (e entry) ok(t *testing.T, args ...string) string {
	t.Helper()
	c := e.start(t, args...)
	require.Zero(t, c.wait(), "%s", &c.stderr)
	return c.stdout.String()
}

// fails returns the one line, apart from logs, of a command that must end with status.
func (e entry) fails(t *testing.T, status int, args ...string) string {
	t.Helper()
	c := e.start(t, args...)
	require.Equal(t, status, c.wait(), "%v: %s", args, &c.stderr)
	require.Empty(t, c.stdout.String())
	line := regexp.MustCompile(`(?m)^time=.*\n`).ReplaceAllString(c.stderr.String(), "")
	require.Regexp(t, `^prog: .+\n$`, line)
	return line
}

var prog, featureserve = withJobs(searches), entry(runServe)

// awaitCount waits until the store that the flags name has n searches of user 1.
func awaitCount(t *testing.T, n int, store ...string) {
	t.Helper()
	var last transcript
	require.Eventually(t, func() bool {
		c := prog.start(t, append([]string{"get", "--view", "user", "--features", "n_1h", "1"}, store...)...)
		status := c.wait()
		_, _ = io.WriteString(&last, c.stdout.String()+c.stderr.String())
		return status == 0 && c.stdout.String() == fmt.Sprintf("{\"user_id\":1,\"n_1h\":%d}\n", n)
	}, patience, poll, "%s", &last)
}
