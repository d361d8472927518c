package kafka_test

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

func TestARestartCommitsTheCheckpointAndAbortsTheRest(t *testing.T) {
	for _, tasks := range []int{1, 2, 5} {
		t.Run(fmt.Sprint("3 tasks to ", tasks), func(t *testing.T) {
			o := newOutput(newTopic(t, 3))
			var checkpoint [][]byte
			for i := range 3 {
				w := o.writer(i, 3)
				// The first checkpoint fails, the second is the last to be saved, and the third is under way.
				checkpoint = append(checkpoint, o.prepare(w, 20*i, 20*i+10), o.prepare(w, 20*i+10, 20*i+20))
				o.prepare(w, -10, 0)
			}
			for range 2 { // the first restart crashes too
				o.commit(checkpoint...)
				for i := range tasks {
					o.writer(i, tasks)
				}
				require.Equal(t, numbers(0, 60), sorted(o.seen()))
			}
		})
	}
}

func TestAnOldTokenLeavesALaterTransactionAlone(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	w := o.writer(0, 1)
	old := o.prepare(w, 0, 5)
	o.commit(old, old)
	require.Nil(t, o.prepare(w, 0, 0))

	later := o.prepare(w, 100, 105)
	require.Equal(t, idOf(t, old), idOf(t, later))
	o.commit(old)
	w = o.writer(0, 1) // aborts the later one
	o.commit(old)
	require.Equal(t, numbers(0, 5), o.seen())

	last := o.prepare(w, 5, 10)
	o.commit(old, last, old)
	require.Equal(t, numbers(0, 10), o.seen())
}

func idOf(t *testing.T, token []byte) string {
	var transaction struct{ ID string }
	require.NoError(t, json.Unmarshal(token, &transaction))
	return transaction.ID
}

func TestTransactionalIDsAreReused(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	ids := map[string]bool{}
	for run := range 3 {
		w := o.writer(0, 1)
		for n := 5 * run; n < 5*run+5; n++ {
			token := o.prepare(w, n, n+1)
			ids[idOf(t, token)] = true
			o.commit(token)
		}
	}
	require.Len(t, ids, 2)
	require.Equal(t, numbers(0, 15), o.seen())
}

func TestTokensOutliveTheEpochsOfTheirID(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = new("job.out."+o.lineage+".0.0"), 60_000
	for ctx, epoch := patient(t), int16(0); epoch < math.MaxInt16-8; {
		response, err := request.RequestWith(ctx, o.client)
		require.NoError(t, err)
		epoch = response.ProducerEpoch
	}
	w := o.writer(0, 1)
	var tokens [][]byte
	for n := range 10 {
		tokens = append(tokens, o.prepare(w, n, n+1))
		o.commit(tokens...)
	}
	require.Equal(t, numbers(0, 10), o.seen())
}

// newImpatientOutput returns an output whose transactions time out.
func newImpatientOutput(t *testing.T) (o *output, awaitTimeout func()) {
	var cluster *kfake.Cluster
	if testservers.Real() {
		o = newOutput(newTopic(t, 1))
	} else {
		cluster = testservers.FakeKafka(t)
		o = newOutput(newTopicOn(t, cluster.ListenAddrs(), 1))
	}
	o.sink.TransactionTimeout = 3 * time.Second
	return o, func() {
		o.seen()
		if cluster == nil {
			return
		}
		// The fake calls every finished transaction "Empty", where Kafka says how it ended.
		request := kmsg.NewPtrDescribeTransactionsRequest()
		request.TransactionalIDs = []string{"job.out." + o.lineage + ".0.0"}
		response, err := request.RequestWith(patient(t), o.client)
		require.NoError(t, err)
		response.TransactionStates[0].State = "CompleteAbort"
		cluster.ControlKey(kmsg.DescribeTransactions.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			cluster.KeepControl()
			return response, nil, true
		})
	}
}

func TestATimedOutTransactionIsALoss(t *testing.T) {
	t.Parallel()
	o, awaitTimeout := newImpatientOutput(t)
	w := o.writer(0, 1)
	began := time.Now()
	token := o.prepare(w, 0, 5)
	awaitTimeout()

	// While no checkpoint holds it, a restart loses nothing.
	_, err := w.Prepare()
	require.ErrorContains(t, err, "TransactionTimeout")
	require.False(t, connector.IsPermanent(err))

	for _, accepted := range []time.Time{{}, began} {
		o.sink.AcceptLossBefore = accepted
		err = o.sink.Commit(patient(t), token)
		require.ErrorContains(t, err, "its records are lost")
		require.ErrorContains(t, err, o.name)
		require.True(t, connector.IsPermanent(err))
	}
	o.sink.AcceptLossBefore = time.Now()
	o.commit(token)
	require.Empty(t, o.seen())
}

func TestALaterTimeoutIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	o, awaitTimeout := newImpatientOutput(t)
	w := o.writer(0, 1)
	token := o.prepare(w, 0, 5)
	o.commit(token)
	o.prepare(w, 0, 0)
	require.Equal(t, idOf(t, token), idOf(t, o.prepare(w, 5, 10)))
	awaitTimeout()
	o.commit(token)
	require.Equal(t, numbers(0, 5), o.seen())
}

func TestAForgottenTransactionIsNotTakenForCommitted(t *testing.T) {
	o := newOutput(newTopic(t, 1))
	err := o.sink.Commit(patient(t), fmt.Appendf(nil, `{"id":%q,"producer":1,"epoch":1}`, o.lineage))
	require.ErrorContains(t, err, "may be lost")
	require.True(t, connector.IsPermanent(err))
}
