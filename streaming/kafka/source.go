// Package kafka connects jobs to Apache Kafka.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Source reads the committed records of topics. Each partition is a split named
// "topic/partition".
type Source[T any] struct {
	Config
	Topics []string
	// Group, if set, is the consumer group that is told the offsets of each
	// checkpoint, so that lag tools work. A job resumes from its checkpoint, not
	// from the group.
	Group string
	// Start is where a job's first run on Kafka begins, unless it has read an archive.
	// The default is [Earliest].
	Start Start
	// StopAtEnd ends the input at the offsets where the partitions ended when
	// the source was opened.
	StopAtEnd bool
	// DiscoveryInterval is how often to look for new partitions. The default is 10s.
	DiscoveryInterval time.Duration
	// Format decodes messages. The default is [JSON].
	Format Format[T]
}

// Bounded implements [connector.Source].
func (s Source[T]) Bounded() bool { return s.StopAtEnd }

// IsLog implements [connector.Log].
func (Source[T]) IsLog() {}

// Open implements [connector.Source].
func (s Source[T]) Open(ctx context.Context, saved map[string]connector.Position) (connector.Reader[T], error) {
	if s.Format == nil {
		s.Format = JSON[T]{}
	}
	if s.DiscoveryInterval == 0 {
		s.DiscoveryInterval = 10 * time.Second
	}
	if err := s.validate(); err != nil {
		return nil, connector.Permanent(fmt.Errorf("kafka: %w", err))
	}
	r := newReader(ctx, s)
	if err := r.open(ctx, saved); err != nil {
		_ = r.Close()
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return r, nil
}

func (s Source[T]) validate() error {
	switch {
	case len(s.Topics) == 0:
		return errors.New("no topics given")
	case s.Start.kind == startCommitted && s.Group == "":
		return errors.New("starting at the committed offsets needs a Group")
	case s.DiscoveryInterval < 0:
		return fmt.Errorf("the discovery interval %v is negative", s.DiscoveryInterval)
	}
	return s.Config.validate()
}
