package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A transaction is all that it takes to finish one, even in another process. As
// JSON it is the token in a checkpoint.
//
// Transactional ids are used again and again, each time with a higher epoch, so an
// old token cannot commit a later transaction. The broker refuses it just as it
// refuses one that timed out, though, and two rules tell the cases apart:
//
//   - An id is taken again only once its checkpointed transaction is committed.
//   - A timeout raises the epoch by at most abortStep, and leaves the id aborted.
//     Taking the id raises it by at least as much, so any later abort lies further on.
type transaction struct {
	ID       string    `json:"id"`
	Producer int64     `json:"producer"`
	Epoch    int16     `json:"epoch"`
	Began    time.Time `json:"began"`
}

// abortStep allows for brokers that raise the epoch both to fence and to abort.
const abortStep = 2

var (
	errAborted   = errors.New("its records are lost, because the broker aborted it, as it does after Sink.TransactionTimeout")
	errForgotten = errors.New("its records may be lost: the broker no longer knows whether it was committed, as happens after transactional.id.expiration.ms")
	errFenced    = errors.New("the broker aborted it before a checkpoint committed it: either it outlived Sink.TransactionTimeout, or a copy of this job has started")
)

// fenced reports whether the broker refused a transaction that is no longer open.
func fenced(err error) bool {
	return isAny(err, sarama.ErrProducerFenced, sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidProducerIDMapping, sarama.ErrInvalidTxnState)
}

// refused reports whether a sink's request is not worth repeating.
func refused(err error) bool {
	return connector.IsPermanent(err) || denied(err) || fenced(err) ||
		isAny(err, sarama.ErrUnsupportedVersion, sarama.ErrOutOfOrderSequenceNumber, sarama.ErrUnknownProducerID, sarama.ErrTransactionalIDNotFound)
}

// coordinate sends a request to the coordinator of an id, until it is settled.
func coordinate[Request, Response any](ctx context.Context, c *cluster, id string,
	send func(*sarama.Broker, Request) (Response, error), request Request, outcome func(Response) error,
) (response Response, err error) {
	err = retry(ctx, deliveryPatience, refused, func() error {
		address, err := c.coordinator(ctx, sarama.CoordinatorTransaction, id)
		if err != nil {
			return err
		}
		if response, err = ask(ctx, c, address, send, request); err != nil {
			return err
		}
		return outcome(response)
	})
	return response, err
}

// claim raises the epoch of an id, and so aborts its open transaction. It is the only
// way in which the sink aborts: an abort at the same epoch could pass for a timeout.
func claim(ctx context.Context, c *cluster, id string, timeout time.Duration) (transaction, error) {
	request := &sarama.InitProducerIDRequest{Version: 4, TransactionalID: &id, TransactionTimeout: timeout, ProducerID: -1, ProducerEpoch: -1}
	response, err := coordinate(ctx, c, id, (*sarama.Broker).InitProducerID, request, func(r *sarama.InitProducerIDResponse) error {
		if r.Err == sarama.ErrInvalidTransactionTimeout {
			return connector.Permanent(fmt.Errorf("the transaction timeout of %v is above the broker's transaction.max.timeout.ms: raise that, or lower Sink.TransactionTimeout", timeout))
		}
		return check(r.Err)
	})
	if err != nil {
		return transaction{}, fmt.Errorf("transactional id %s: %w", id, err)
	}
	return transaction{id, response.ProducerID, response.ProducerEpoch, time.Now().UTC()}, nil
}

// begin takes an id for a new transaction, which the broker opens with its first partition.
func begin(ctx context.Context, c *cluster, id string, timeout time.Duration) (t transaction, err error) {
	// When the epochs run out, they start again from zero under a new producer.
	for claims := 0; err == nil && (claims < abortStep || t.Epoch+1 < abortStep); claims++ {
		t, err = claim(ctx, c, id, timeout)
	}
	return t, err
}

func (t transaction) add(ctx context.Context, c *cluster, topic string, partitions []int32) error {
	request := &sarama.AddPartitionsToTxnRequest{
		Version: 2, TransactionalID: t.ID, ProducerID: t.Producer, ProducerEpoch: t.Epoch,
		TopicPartitions: map[string][]int32{topic: partitions},
	}
	_, err := coordinate(ctx, c, t.ID, (*sarama.Broker).AddPartitionsToTxn, request, func(r *sarama.AddPartitionsToTxnResponse) error {
		for _, p := range r.Errors[topic] {
			if p.Err != sarama.ErrNoError && p.Err != sarama.ErrOperationNotAttempted {
				return p.Err
			}
		}
		return nil
	})
	return err
}

// A status is what the broker knows of a transaction's id.
type status struct {
	state string
	// steps is how far the epoch has risen since the transaction began, at least.
	steps int
}

func (t transaction) status(ctx context.Context, c *cluster) (status, error) {
	request := &sarama.DescribeTransactionsRequest{TransactionalIDs: []string{t.ID}}
	response, err := coordinate(ctx, c, t.ID, (*sarama.Broker).DescribeTransactions, request, func(r *sarama.DescribeTransactionsResponse) error {
		if len(r.TransactionStates) == 0 {
			return errLeftOut
		}
		return check(r.TransactionStates[0].ErrorCode)
	})
	if err != nil {
		return status{}, err
	}
	now := response.TransactionStates[0]
	if now.ProducerID != t.Producer {
		return status{now.TransactionState, int(now.ProducerEpoch) + 1}, nil
	}
	return status{now.TransactionState, int(now.ProducerEpoch - t.Epoch)}, nil
}

func (s status) aborted() bool {
	return s.state == sarama.TransactionStatePrepareAbort || s.state == sarama.TransactionStateCompleteAbort ||
		s.state == sarama.TransactionStatePrepareEpochFence
}

// commit may be repeated.
func (t transaction) commit(ctx context.Context, c *cluster) error {
	request := &sarama.EndTxnRequest{Version: 2, TransactionalID: t.ID, ProducerID: t.Producer, ProducerEpoch: t.Epoch, TransactionResult: true}
	end := func() error {
		_, err := coordinate(ctx, c, t.ID, (*sarama.Broker).EndTxn, request, func(r *sarama.EndTxnResponse) error { return check(r.Err) })
		return err
	}
	err := end()
	if err == nil {
		err = end() // the broker accepts a commit at once, but a repeat only when consumers can see it
	}
	if !fenced(err) {
		return err
	}
	switch now, err := t.status(ctx, c); {
	case errors.Is(err, sarama.ErrTransactionalIDNotFound):
		return errForgotten
	case err != nil:
		return err
	case now.steps <= 0 || now.aborted() && now.steps <= abortStep:
		return errAborted
	}
	return nil
}
