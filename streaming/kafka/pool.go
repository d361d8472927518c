package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A pool is the transactional ids of one task, named "job.operator.lineage.task.slot".
// It needs two slots, and one more for each checkpoint in a row that fails.
type pool struct {
	cluster *cluster
	topic   string
	task    connector.Task
	timeout time.Duration
	// taken holds, by id, the transactions that are not known to be committed.
	taken map[string]transaction
}

func (p *pool) prefix() string {
	return fmt.Sprintf("%s.%s.%s.", p.task.Job, p.task.Operator, p.task.Lineage)
}

func (p *pool) id(slot int) string { return fmt.Sprintf("%s%d.%d", p.prefix(), p.task.Index, slot) }

// owns shares out the ids of an earlier run, which may have had more tasks.
func (p *pool) owns(id string) bool {
	var task, slot int
	rest, ours := strings.CutPrefix(id, p.prefix())
	_, err := fmt.Sscanf(rest, "%d.%d", &task, &slot)
	return ours && err == nil && task%p.task.Count == p.task.Index
}

// open aborts what an earlier run left open, which would block consumers. The job
// has by now committed all that its checkpoint holds.
func (p *pool) open(ctx context.Context) error {
	// Claiming an id at once finds a wrong timeout or a missing right before the first record does.
	ids := map[string]bool{p.id(0): true}
	err := retry(ctx, deliveryPatience, refused, func() error { return p.findOpen(ctx, ids) })
	if errors.Is(err, sarama.ErrUnsupportedVersion) {
		return connector.Permanent(errors.New("writing exactly once needs Kafka 3.0 or later: upgrade, or set Sink.AtLeastOnce"))
	} else if err != nil {
		return fmt.Errorf("listing open transactions: %w", err)
	}
	for id := range ids {
		if err := p.abort(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (p *pool) findOpen(ctx context.Context, ids map[string]bool) error {
	metadata, err := askAny(ctx, p.cluster, (*sarama.Broker).GetMetadata, sarama.NewMetadataRequest(protocol, []string{p.topic}))
	if err != nil {
		return err
	}
	request := sarama.NewListTransactionsRequest(protocol)
	request.StateFilters = []string{sarama.TransactionStateOngoing}
	for _, broker := range metadata.Brokers {
		response, err := ask(ctx, p.cluster, broker.Addr(), (*sarama.Broker).ListTransactions, request)
		if err != nil {
			return err
		}
		if err := check(response.ErrorCode); err != nil {
			return err
		}
		for _, open := range response.TransactionStates {
			if p.owns(open.TransactionalID) {
				ids[open.TransactionalID] = true
			}
		}
	}
	return nil
}

func (p *pool) abort(ctx context.Context, id string) error {
	_, err := claim(ctx, p.cluster, id, p.timeout)
	return err
}

// begin uses the first free slot.
func (p *pool) begin(ctx context.Context) (*transaction, error) {
	for slot := 0; ; slot++ {
		if _, taken := p.taken[p.id(slot)]; !taken {
			t, err := begin(ctx, p.cluster, p.id(slot), p.timeout)
			if err != nil {
				return nil, err
			}
			p.taken[t.ID] = t
			return &t, nil
		}
	}
}

// review frees the slots of committed transactions. It fails on an aborted one, to
// keep it out of the next checkpoint: a restart can then still write its records again.
func (p *pool) review(ctx context.Context) error {
	for id, t := range p.taken {
		switch now, err := t.status(ctx, p.cluster); {
		case err != nil:
			return fmt.Errorf("the transaction of %s: %w", id, err)
		case now.steps != 0 || now.aborted():
			return fmt.Errorf("the transaction of %s: %w", id, errFenced)
		case now.state != sarama.TransactionStateOngoing:
			delete(p.taken, id)
		}
	}
	return nil
}
