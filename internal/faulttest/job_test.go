package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/window"
)

// An event with no amount cannot be read, and becomes a dead letter.
type event struct{ User, Amount, At int64 }

func (e event) user() int64     { return e.User }
func (e event) amount() int64   { return e.Amount }
func (e event) time() time.Time { return time.UnixMilli(e.At) }

const (
	users      = 200
	disorder   = 5 * time.Minute
	windowSize = time.Hour
)

func randomEvents(r *rand.Rand, count int) []event {
	popular, events := rand.NewZipf(r, 1.1, 4, users-1), make([]event, count)
	for i := range events {
		at := time.Date(2026, 1, 1, 0, i, 0, 0, time.UTC).UnixMilli() - r.Int64N(disorder.Milliseconds())
		events[i] = event{int64(popular.Uint64()), r.Int64N(30), at}
	}
	return events
}

type total = window.Result[int64, int64]

func newJob(in source, out *ledger) *streaming.Job {
	job := streaming.NewJob("faults")
	byUser := streaming.KeyBy(streaming.From(job, "events", in, event.time, disorder), event.user)
	view := features.NewView("user", byUser)
	features.Count(view, "events").Over(features.Lifetime)
	features.Sum(view, "amount", event.amount).Over(6 * time.Hour).Hop(time.Hour)
	window.Aggregate(window.Tumbling(byUser, windowSize), "hourly", agg.Sum(event.amount)).To("ledger", out)
	return job
}

// A source asks for a checkpoint with each chunk, so that their number does not depend on the clock.
type source struct {
	events   []event
	chunk    int
	triggers chan chan<- error
}

func (source) Bounded() bool { return true }

func (s source) Open(_ context.Context, saved map[string]connector.Position) (connector.Reader[event], error) {
	start, end := saved["events"], int64(len(s.events))
	at := start.Offset
	next := func(ctx context.Context, chunk *connector.Chunk[event]) error {
		if at == end {
			return io.EOF
		} else if s.triggers != nil && at > start.Offset {
			select {
			case s.triggers <- make(chan error, 1):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		for ; at < end && len(chunk.Records) < s.chunk; at++ {
			record := connector.Record[event]{Value: s.events[at], Offset: at}
			if record.Value.Amount == 0 {
				record.Bad = &connector.BadRecord{Raw: []byte("?"), Err: errors.New("no amount")}
			}
			chunk.Records = append(chunk.Records, record)
		}
		chunk.End.Offset = at
		return nil
	}
	return connector.Splits[event]{{Name: "events", Start: start, Backlog: end, Next: next}}, nil
}

// A line is what the sink keeps of a total.
type line struct{ user, start, amount int64 }

// A ledger is a transactional system outside the job, which no crash harms.
type ledger struct {
	mu        sync.Mutex
	prepared  map[string][]line
	committed map[line]int
	refusal   error
}

func (l *ledger) clone() *ledger {
	return &ledger{prepared: maps.Clone(l.prepared), committed: maps.Clone(l.committed)}
}

func (l *ledger) Open(context.Context, connector.Task) (connector.Writer[total], error) {
	return &ledgerWriter{ledger: l}, nil
}

func (l *ledger) Commit(_ context.Context, token []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, known := l.prepared[string(token)]
	if !known {
		return fmt.Errorf("token %q was never prepared", token)
	} else if l.refusal != nil {
		return l.refusal
	}
	for _, line := range lines {
		l.committed[line]++
	}
	l.prepared[string(token)] = nil
	return nil
}

type ledgerWriter struct {
	*ledger
	written []line
}

func (w *ledgerWriter) Write(t total, _ int64) error {
	w.written = append(w.written, line{t.Key, t.Start.UnixMilli(), t.Value})
	return nil
}

func (w *ledgerWriter) Prepare() ([]byte, error) {
	if w.written == nil {
		return nil, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	token := strconv.Itoa(len(w.prepared))
	w.prepared[token], w.written = w.written, nil
	return []byte(token), nil
}

func (*ledgerWriter) Flush() error { return nil }
func (*ledgerWriter) Close() error { return nil }
