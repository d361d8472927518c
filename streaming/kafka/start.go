package kafka

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Start is where a job's first run begins. A partition that it gives no offset,
// or that appears later, is read from its oldest record.
type Start struct {
	kind    startKind
	time    time.Time
	offsets map[string]int64
}

type startKind int

const (
	startOffsets startKind = iota
	startLatest
	startTime
	startCommitted
)

// Earliest starts at the oldest record.
func Earliest() Start { return Start{} }

// Latest starts after the newest committed record.
func Latest() Start { return Start{kind: startLatest} }

// Since starts at the first record whose Kafka timestamp is at or after t.
func Since(t time.Time) Start { return Start{kind: startTime, time: t} }

// Committed starts at the offsets of the source's Group.
func Committed() Start { return Start{kind: startCommitted} }

// Offsets starts at the given offsets, which are keyed by "topic/partition".
func Offsets(offsets map[string]int64) Start { return Start{offsets: maps.Clone(offsets)} }

// resolve returns the offsets that differ from the earliest ones.
func (s Start) resolve(ctx context.Context, c *cluster, group *group, where layout) (map[partitionID]int64, error) {
	switch s.kind {
	case startLatest:
		return c.offsets(ctx, where, sarama.OffsetNewest, sarama.ReadCommitted)
	case startTime:
		// The ends come first, so that a record written between the two requests is read.
		offsets, err := Latest().resolve(ctx, c, group, where)
		if err != nil {
			return nil, err
		}
		found, err := c.offsets(ctx, where, max(s.time.UnixMilli(), 0), sarama.ReadCommitted)
		maps.Copy(offsets, found)
		return offsets, err
	case startCommitted:
		return group.offsets(ctx, where)
	}
	offsets := map[partitionID]int64{}
	for name, offset := range s.offsets {
		id, ok := parsePartitionID(name)
		if _, exists := where[id]; !ok || !exists {
			return nil, connector.Permanent(fmt.Errorf("there is a start offset for %q, which is not a topic/partition of this source", name))
		}
		offsets[id] = offset
	}
	return offsets, nil
}
