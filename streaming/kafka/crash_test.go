package kafka_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

const envChild = "KAFKA_TEST_CHILD"

func TestMain(m *testing.M) {
	settings := os.Getenv(envChild)
	if settings == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(2) // the test has gone
	}()
	var c child
	err := json.Unmarshal([]byte(settings), &c)
	if err == nil {
		err = c.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A child is a job, in a process of its own, that numbers the events of each key.
type child struct {
	Brokers       []string
	In, Out, Data string
	Parallelism   int
	// It asks to be killed when it has reached Moment this many Times. Without one, it reads to the end.
	Moment string
	Times  int32
}

type ranked struct{ N, Rank int }

const crashKeys = 31

func (c child) run() error {
	config := kafka.Config{Brokers: c.Brokers}
	job := streaming.NewJob("rank")
	events := streaming.From(job, "in", kafka.Source[event]{Config: config, Topics: []string{c.In}, StopAtEnd: c.Moment == ""},
		func(event) time.Time { return time.Now() }, time.Second)
	byKey := streaming.KeyBy(events, func(e event) int { return e.N % crashKeys })
	streaming.Process(byKey, "rank", func(op *streaming.Op[int, ranked]) func(event) error {
		count := streaming.Value[int](op, "count")
		return func(e event) error {
			op.Emit(ranked{e.N, count.Get()})
			count.Set(count.Get() + 1)
			return nil
		}
	}).To("out", &doomedSink{child: c, Sink: kafka.Sink[ranked]{
		Config: config, Topic: c.Out, Key: kafka.Key(func(r ranked) int { return r.N % crashKeys }, kafka.Decimal[int]{}),
	}})
	return job.Run(context.Background(), streaming.Config{
		Data: c.Data, Parallelism: c.Parallelism, Memory: 64 << 20, CheckpointInterval: 20 * time.Millisecond,
		Restarts: -1, Logger: slog.New(slog.DiscardHandler),
	})
}

// A doomedSink reports the moments that are worst for a crash.
type doomedSink struct {
	kafka.Sink[ranked]
	child   child
	reached atomic.Int32
}

var moments = []string{"prepared", "before commit", "after commit", "running"}

func (s *doomedSink) reach(moment string) {
	if moment == s.child.Moment && s.reached.Add(1) == s.child.Times {
		fmt.Println(moment)
		if moment != "running" {
			time.Sleep(time.Hour) // until it is killed
		}
	}
}

func (s *doomedSink) Commit(ctx context.Context, token []byte) error {
	s.reach("before commit")
	defer s.reach("after commit")
	return s.Sink.Commit(ctx, token)
}

func (s *doomedSink) Open(ctx context.Context, task connector.Task) (connector.Writer[ranked], error) {
	w, err := s.Sink.Open(ctx, task)
	return doomedWriter{w, s}, err
}

type doomedWriter struct {
	connector.Writer[ranked]
	sink *doomedSink
}

func (w doomedWriter) Prepare() ([]byte, error) {
	w.sink.reach("running")
	token, err := w.Writer.Prepare()
	if token != nil {
		w.sink.reach("prepared")
	}
	return token, err
}

// start returns the process, and a channel that closes when it asks to be killed or has ended.
func (c child) start(t *testing.T) (*exec.Cmd, <-chan struct{}) {
	settings, err := json.Marshal(c)
	require.NoError(t, err)
	process := exec.CommandContext(patient(t), os.Args[0])
	process.Env, process.Stderr = append(os.Environ(), envChild+"="+string(settings)), t.Output()
	_, err = process.StdinPipe()
	require.NoError(t, err)
	out, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	ready := make(chan struct{})
	go func() {
		defer close(ready)
		bufio.NewScanner(out).Scan()
	}()
	return process, ready
}

func TestExactlyOnceAcrossKills(t *testing.T) {
	const kills, burst = 24, 50
	random := rand.New(rand.NewPCG(1, 2))
	in := newTopic(t, 1)
	c := child{Brokers: in.Brokers, In: in.name, Out: testservers.Topic(t, in.Brokers, 3), Data: t.TempDir()}
	written := 0
	for kill := range kills {
		c.Parallelism, c.Moment, c.Times = 1+random.IntN(4), moments[kill%len(moments)], 1+random.Int32N(10)
		process, ready := c.start(t)
		// The kill comes up to a burst or two later, so that it finds other tasks at random places.
		for more := 1 + random.IntN(3); more > 0; {
			in.send(in.client, in.records(0, events(written, written+burst))...)
			written += burst
			select {
			case <-ready:
				more--
			case <-time.After(5 * time.Millisecond):
			}
		}
		require.NoError(t, process.Process.Kill())
		require.EqualError(t, process.Wait(), "signal: killed")
	}
	c.Parallelism, c.Moment = 1, ""
	process, ended := c.start(t)
	<-ended
	require.NoError(t, process.Wait())

	// Each key's events come once, in order, and with the rank that exact state gives.
	records, next := testservers.Committed(t, c.Brokers, c.Out), map[int]int{}
	for _, record := range records {
		var got ranked
		require.NoError(t, json.Unmarshal(record.Value, &got))
		key := got.N % crashKeys
		require.Equal(t, ranked{next[key]*crashKeys + key, next[key]}, got)
		next[key]++
	}
	require.Equal(t, written, len(records))
	t.Logf("%d records across %d kills", written, kills)
}
