package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/featurepipe/featurepipe/bench/workload"
)

// A load never runs out, however slow the machine: it repeats the events of the last two days.
type load struct {
	topic *topic
	pool  []workload.Event
	keys  table
	sent  []workload.Event // not to be read within during
	buys  atomic.Int64     // among those sent
	turn  int
}

func newLoad(r *rand.Rand, topic *topic) *load {
	pool := traffic(r, 10_000, 100)[5000:]
	return &load{topic: topic, pool: pool, keys: oracle(pool, atEnd)}
}

// send writes events to the next partition, and waits until the broker has them.
func (l *load) send(count int) error {
	partition := l.turn % len(l.topic.ends)
	l.turn++
	records, buys := make([]*kgo.Record, count), int64(0)
	for i := range records {
		event := l.pool[len(l.sent)%len(l.pool)]
		value, err := json.Marshal(event)
		if err != nil {
			return err
		}
		if event.Behavior == "buy" {
			buys++
		}
		records[i], l.sent = &kgo.Record{Topic: l.topic.name, Partition: int32(partition), Value: value}, append(l.sent, event)
	}
	err := l.topic.client.ProduceSync(l.topic.t.Context(), records...).FirstErr()
	l.topic.ends[partition] += int64(count)
	l.buys.Add(buys)
	return err
}

// during keeps sending, up to 4,000 events a second, while faults runs.
func (l *load) during(faults func()) {
	ctx, stop := context.WithCancel(l.topic.t.Context())
	defer stop()
	var sender sync.WaitGroup
	l.topic.t.Cleanup(sender.Wait) // A test that has failed may have left no broker to wait for.
	sender.Go(func() {
		for ctx.Err() == nil && assert.NoError(l.topic.t, l.send(20)) {
			time.Sleep(5 * time.Millisecond)
		}
	})
	faults()
	stop()
	sender.Wait()
}

// awaitProgress waits until a server has counted more than was sent before the call.
func (l *load) awaitProgress(server reader) {
	l.topic.t.Helper()
	before := float64(l.buys.Load())
	eventually(l.topic.t, func() error {
		got, _, err := server.lookup(l.keys, end)
		counted := 0.0
		for _, id := range got.ids("user") {
			counted += got[key{"user", id}]["buys_7d"].(float64)
		}
		if err == nil && counted <= before {
			return fmt.Errorf("%v purchases are counted, and %v were sent a while ago", counted, before)
		}
		return err
	})
}
