package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
)

// A group reads and writes a consumer group's offsets without joining it.
type group struct {
	name    string
	busy    chan struct{} // a lock that a context can give up on
	cluster *cluster
}

func (g *group) offsets(ctx context.Context, where layout) (map[partitionID]int64, error) {
	request := sarama.NewOffsetFetchRequest(protocol, g.name, nil)
	for id := range where {
		request.AddPartition(id.topic, id.index)
	}
	offsets := map[partitionID]int64{}
	return offsets, g.atCoordinator(ctx, func(address string) error {
		response, err := ask(ctx, g.cluster, address, (*sarama.Broker).FetchOffset, request)
		if err != nil {
			return err
		}
		if response.Err != sarama.ErrNoError {
			return response.Err
		}
		for topic, blocks := range response.Blocks {
			for index, block := range blocks {
				if block.Err != sarama.ErrNoError {
					return block.Err
				}
				if block.Offset >= 0 {
					offsets[partitionID{topic, index}] = block.Offset
				}
			}
		}
		return nil
	})
}

func (g *group) commit(ctx context.Context, offsets map[partitionID]int64) error {
	const noEpoch = -1
	request := sarama.NewOffsetCommitRequest(g.cluster.config.sarama(), g.name)
	for id, offset := range offsets {
		request.AddBlockWithLeaderEpoch(id.topic, id.index, offset, noEpoch, 0, "")
	}
	return g.atCoordinator(ctx, func(address string) error {
		response, err := ask(ctx, g.cluster, address, (*sarama.Broker).CommitOffset, request)
		if err != nil {
			return err
		}
		for topic, codes := range response.Errors {
			for index, code := range codes {
				if code == sarama.ErrUnknownMemberId {
					return errors.New("other consumers are using it")
				}
				if code != sarama.ErrNoError {
					return fmt.Errorf("partition %v: %w", partitionID{topic, index}, code)
				}
			}
		}
		return nil
	})
}

// atCoordinator waits for a coordinator that is starting or moving, and for nothing else.
func (g *group) atCoordinator(ctx context.Context, do func(address string) error) error {
	select {
	case g.busy <- struct{}{}:
		defer func() { <-g.busy }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	final := func(err error) bool {
		return !isAny(err, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer, sarama.ErrOffsetsLoadInProgress)
	}
	err := retry(ctx, patience, final, func() error {
		address, err := g.cluster.coordinator(ctx, sarama.CoordinatorGroup, g.name)
		if err != nil {
			return err
		}
		return do(address)
	})
	if err != nil {
		return fmt.Errorf("group %q: %w", g.name, err)
	}
	return nil
}
