package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Sink writes a stream to a topic. Consumers that read only committed records see
// each one exactly once, after the checkpoint that covers it.
type Sink[T any] struct {
	Config
	Topic string
	// Format encodes the values. The default is [JSON].
	Format Encoding[T]
	// Key, made by [Key], gives each message a key, which chooses its partition as
	// in Kafka's Java client. Without it, messages spread over the partitions.
	Key Encoding[T]

	// AtLeastOnce writes without transactions: records appear at once, and those
	// since the last checkpoint appear again after a crash.
	AtLeastOnce bool
	// TransactionTimeout is when the broker aborts a transaction, so it must cover a
	// checkpoint interval and the time that a crashed job stays down. The default is
	// 15 min, the most that a broker allows unless transaction.max.timeout.ms is raised.
	TransactionTimeout time.Duration
	// AcceptLossBefore lets a job go on although a transaction that began before
	// this time was lost, or may have been. Each is logged.
	AcceptLossBefore time.Time
}

// Open implements [connector.Sink].
func (s Sink[T]) Open(ctx context.Context, task connector.Task) (connector.Writer[T], error) {
	if s.Format == nil {
		s.Format = JSON[T]{}
	}
	s.TransactionTimeout = cmp.Or(s.TransactionTimeout, 15*time.Minute)
	if err := s.validate(); err != nil {
		return nil, connector.Permanent(fmt.Errorf("kafka: %w", err))
	}
	w, err := newWriter(ctx, s, task)
	if err != nil {
		// What has never worked is a mistake in the settings. What once did may come back.
		if task.Checkpoint == 0 && (denied(err) || errors.Is(err, errNoTopic)) {
			err = connector.Permanent(err)
		}
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return w, nil
}

func (s Sink[T]) validate() error {
	_, hasKeys := s.Format.(keyed[T])
	switch {
	case s.Topic == "":
		return errors.New("no topic given")
	case hasKeys && s.Key != nil:
		return errors.New("a Table writes its own keys, so leave out the sink's Key")
	case s.TransactionTimeout < time.Millisecond || s.TransactionTimeout.Milliseconds() > math.MaxInt32:
		return fmt.Errorf("the transaction timeout is %v, but must be between 1ms and 24 days", s.TransactionTimeout)
	}
	return s.Config.validate()
}

// Commit implements [connector.Committer].
func (s Sink[T]) Commit(ctx context.Context, token []byte) error {
	var t transaction
	if err := json.Unmarshal(token, &t); err != nil || t.ID == "" {
		return connector.Permanent(errors.New("kafka: the checkpoint holds the output of another kind of sink under this id"))
	}
	if err := s.Config.validate(); err != nil {
		return connector.Permanent(fmt.Errorf("kafka: %w", err))
	}
	c := newCluster(s.Config)
	defer c.close()
	err := t.commit(ctx, c)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("kafka: topic %q: the transaction of %s that began at %s: %w", s.Topic, t.ID, t.Began.Format(time.RFC3339), err)
	switch {
	case !isAny(err, errAborted, errForgotten):
		return err
	case t.Began.Before(s.AcceptLossBefore):
		slog.Error("kafka: going on, as Sink.AcceptLossBefore allows", "error", err)
		return nil
	}
	return connector.Permanent(fmt.Errorf("%w; to write its records again, run from older or fresh state, "+
		"and to go on without them, set Sink.AcceptLossBefore to a later time", err))
}
