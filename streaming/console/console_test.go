package console_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/console"
)

var config = streaming.Config{Parallelism: 4, Logger: slog.New(slog.DiscardHandler)}

func now[T any](T) time.Time { return time.Now() }

// An echo is a job that passes on the lines that the test sends it.
type echo struct {
	*streaming.Job
	net.Conn
	lines chan string
	done  chan error
}

func startEcho(ctx context.Context, t *testing.T) echo {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	e := echo{Job: streaming.NewJob("echo"), lines: make(chan string, 10), done: make(chan error, 1)}
	streaming.From(e.Job, "lines", console.Socket(listener.Addr().String()), now, 0).To("out", streaming.SinkFunc(func(line string) error {
		e.lines <- line
		return nil
	}))
	go func() { e.done <- e.Run(ctx, config) }()
	e.Conn, err = listener.Accept()
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return e
}

func (e echo) send(t *testing.T, text string) {
	_, err := io.WriteString(e, text)
	require.NoError(t, err)
}

func TestSocketReadsLinesAsTheyCome(t *testing.T) {
	e, longest := startEcho(t.Context(), t), strings.Repeat("x", 1<<20)
	e.send(t, "one\r\ntw")
	require.Equal(t, "one", <-e.lines)
	e.send(t, "o\n\n\xff\n"+longest+"\r\n"+longest+"x\n"+longest+longest+longest+"\n café ")
	require.NoError(t, e.Close())
	require.NoError(t, <-e.done)
	for _, want := range []string{"two", "", longest, " café "} {
		require.Equal(t, want, <-e.lines)
	}
	require.Empty(t, e.lines)
	require.Equal(t, map[string]int64{"bad": 3}, e.Stats().DeadLetters)
}

func TestSocketStopsWithTheJob(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	e := startEcho(ctx, t)
	e.send(t, "one\nhalf")
	require.Equal(t, "one", <-e.lines)
	stop()
	require.NoError(t, <-e.done)
	require.Empty(t, e.lines)
	require.NoError(t, e.Close())
}

func TestSocketNeedsAPort(t *testing.T) {
	_, err := console.Socket("127.0.0.1").Open(t.Context(), nil)
	require.ErrorContains(t, err, "missing port")
}

// writes keeps what each call was given. It is not safe for concurrent use.
type writes []string

func (w *writes) Write(data []byte) (int, error) {
	*w = append(*w, string(data))
	return len(data), nil
}

func TestPrintKeepsLinesWhole(t *testing.T) {
	ids := make([]int, 20_000)
	for i := range ids {
		ids[i] = i
	}
	job, out := streaming.NewJob("print"), new(writes)
	byID := streaming.KeyBy(streaming.From(job, "ids", streaming.Slice(ids...), now, 0), func(id int) int { return id })
	spread := streaming.Process(byID, "spread", func(op *streaming.Op[int, int]) func(int) error {
		return func(id int) error { op.Emit(id); return nil }
	})
	spread.To("a", console.PrintTo[int](out))
	spread.To("b", console.PrintTo[int](out))
	require.NoError(t, job.Run(t.Context(), config))

	counts := map[int]int{}
	for _, write := range *out {
		require.True(t, strings.HasSuffix(write, "\n"))
		for line := range strings.Lines(write) {
			var id int
			require.NoError(t, json.Unmarshal([]byte(line), &id))
			counts[id]++
		}
	}
	for _, id := range ids {
		require.Equal(t, 2, counts[id])
	}
}

func ExamplePrint() {
	type click struct {
		UserID int
		At     time.Time
	}
	job := streaming.NewJob("clicks")
	source := streaming.Slice(click{7, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)})
	streaming.From(job, "clicks", source, func(c click) time.Time { return c.At }, 0).To("print", console.Print[click]())
	if err := job.Run(context.Background(), config); err != nil {
		panic(err)
	}
	// Output: {"user_id":7,"at":"2026-01-02T03:04:05Z"}
}
