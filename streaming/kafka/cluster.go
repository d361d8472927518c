package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// requestTimeout bounds every request but fetches.
const requestTimeout = 10 * time.Second

var (
	errUnreachable = errors.New("cannot reach the cluster")
	errNoTopic     = errors.New("no such topic")
	errNoAnswer    = fmt.Errorf("no answer in %v", requestTimeout)
	errLeftOut     = errors.New("the broker left it out of its answer")
)

type partitionID struct {
	topic string
	index int32
}

func (id partitionID) String() string { return id.topic + "/" + strconv.Itoa(int(id.index)) }

func parsePartitionID(name string) (partitionID, bool) {
	topic, number, _ := strings.Cut(name, "/")
	index, err := strconv.ParseUint(number, 10, 31)
	return partitionID{topic, int32(index)}, err == nil
}

// A layout says where partitions are.
type layout map[partitionID]location

type location struct {
	leader  string // empty while there is none
	epoch   int32
	topicID string // empty before Kafka 2.8
}

func (l layout) byLeader() map[string]layout {
	parts := map[string]layout{}
	for id, at := range l {
		if parts[at.leader] == nil {
			parts[at.leader] = layout{}
		}
		parts[at.leader][id] = at
	}
	return parts
}

// A cluster asks brokers about topics. One goroutine uses it at a time.
type cluster struct {
	config Config
	known  []string // the last broker to answer comes first
	conns  map[string]*conn
}

func newCluster(config Config) *cluster {
	return &cluster{config: config, known: slices.Clone(config.Brokers), conns: map[string]*conn{}}
}

func (c *cluster) close() {
	for _, conn := range c.conns {
		conn.close()
	}
}

func (c *cluster) conn(address string) *conn {
	if c.conns[address] == nil {
		c.conns[address] = &conn{config: c.config, address: address}
	}
	return c.conns[address]
}

func ask[Request, Response any](ctx context.Context, c *cluster, address string, send func(*sarama.Broker, Request) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errNoAnswer)
	defer cancel()
	return call(ctx, c.conn(address), send, request)
}

func askAny[Request, Response any](ctx context.Context, c *cluster, send func(*sarama.Broker, Request) (Response, error), request Request) (response Response, err error) {
	var failures error
	for i, address := range c.known {
		if response, err = ask(ctx, c, address, send, request); err == nil {
			c.known[0], c.known[i] = address, c.known[0]
			return response, nil
		} else if ctx.Err() != nil {
			return response, err
		}
		failures = errors.Join(failures, err)
	}
	return response, fmt.Errorf("%w: %w", errUnreachable, failures)
}

// coordinator returns the address of the broker that looks after a group or a transactional id.
func (c *cluster) coordinator(ctx context.Context, kind sarama.CoordinatorType, key string) (string, error) {
	request := &sarama.FindCoordinatorRequest{Version: 2, CoordinatorType: kind, CoordinatorKey: key}
	response, err := askAny(ctx, c, (*sarama.Broker).FindCoordinator, request)
	if err != nil {
		return "", err
	}
	if response.Err != sarama.ErrNoError {
		return "", response.Err
	}
	return response.Coordinator.Addr(), nil
}

// locate returns the partitions of the topics. With an error, it still returns those it found.
func (c *cluster) locate(ctx context.Context, topics []string) (layout, error) {
	response, err := askAny(ctx, c, (*sarama.Broker).GetMetadata, sarama.NewMetadataRequest(protocol, topics))
	if err != nil {
		return nil, err
	}
	for _, broker := range response.Brokers {
		if !slices.Contains(c.known, broker.Addr()) {
			c.known = append(c.known, broker.Addr())
		}
	}
	return readLayout(response)
}

func readLayout(response *sarama.MetadataResponse) (where layout, err error) {
	addresses := map[int32]string{}
	for _, broker := range response.Brokers {
		addresses[broker.ID()] = broker.Addr()
	}
	where = layout{}
	for _, topic := range response.Topics {
		switch topic.Err {
		case sarama.ErrNoError:
		case sarama.ErrUnknownTopicOrPartition, sarama.ErrInvalidTopic:
			err = errors.Join(err, fmt.Errorf("%w: %q", errNoTopic, topic.Name))
		default:
			err = errors.Join(err, fmt.Errorf("topic %q: %w", topic.Name, topic.Err))
		}
		var topicID string
		if topic.Uuid != (sarama.Uuid{}) {
			topicID = topic.Uuid.String()
		}
		for _, p := range topic.Partitions {
			where[partitionID{topic.Name, p.ID}] = location{addresses[p.Leader], p.LeaderEpoch, topicID}
		}
	}
	return where, err
}

// offsets looks up an epoch millisecond, sarama.OffsetOldest or sarama.OffsetNewest.
// It leaves out partitions that have no record as late as that millisecond.
func (c *cluster) offsets(ctx context.Context, where layout, at int64, isolation sarama.IsolationLevel) (map[partitionID]int64, error) {
	offsets := map[partitionID]int64{}
	for leader, led := range where.byLeader() {
		request := sarama.NewOffsetRequest(protocol)
		request.IsolationLevel = isolation
		for id := range led {
			if leader == "" {
				return nil, fmt.Errorf("partition %v has no leader", id)
			}
			request.AddBlock(id.topic, id.index, at, 1)
		}
		response, err := ask(ctx, c, leader, (*sarama.Broker).GetAvailableOffsets, request)
		if err != nil {
			return nil, err
		}
		for id := range led {
			switch block := response.GetBlock(id.topic, id.index); {
			case block == nil:
				return nil, fmt.Errorf("partition %v: %w", id, errLeftOut)
			case block.Err != sarama.ErrNoError:
				return nil, fmt.Errorf("partition %v: %w", id, block.Err)
			case block.Offset >= 0:
				offsets[id] = block.Offset
			}
		}
	}
	return offsets, nil
}

// An extent is the range of offsets that a partition holds.
type extent struct{ first, stable, end int64 }

func (c *cluster) extents(ctx context.Context, where layout) (map[partitionID]extent, error) {
	first, err := c.offsets(ctx, where, sarama.OffsetOldest, sarama.ReadUncommitted)
	if err != nil {
		return nil, err
	}
	stable, err := c.offsets(ctx, where, sarama.OffsetNewest, sarama.ReadCommitted)
	if err != nil {
		return nil, err
	}
	end, err := c.offsets(ctx, where, sarama.OffsetNewest, sarama.ReadUncommitted)
	if err != nil {
		return nil, err
	}
	extents := map[partitionID]extent{}
	for id := range where {
		extents[id] = extent{first[id], stable[id], end[id]}
	}
	return extents, nil
}

// denied reports whether the cluster turned down the account or its rights.
func denied(err error) bool {
	return isAny(err, sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism,
		sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrTransactionalIDAuthorizationFailed)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// check turns a response's code into an error, or nil.
func check(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

// hopeless reports whether trying again at once cannot help, as it does during an election.
func hopeless(err error) bool {
	return connector.IsPermanent(err) || denied(err) || errors.Is(err, errUnreachable) || errors.Is(err, errNoTopic)
}
