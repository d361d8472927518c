package kafka_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

func TestATableTopicGivesChanges(t *testing.T) {
	type change = connector.Change[int8, event]
	tp := newTopic(t, 1)
	value := events(1, 2)[0]
	for _, m := range [][2][]byte{
		{[]byte("7"), value}, {[]byte("-7"), nil},
		{nil, value}, {nil, nil}, {[]byte("300"), nil}, {[]byte("7"), {}},
	} {
		tp.send(tp.client, &kgo.Record{Topic: tp.name, Key: m[0], Value: m[1]})
	}
	changes, bad := testservers.ReadAll(t, kafka.Source[change]{
		Config: tp.Config, Topics: tp.Topics, StopAtEnd: true, Format: kafka.Table[int8, event]{Key: kafka.Decimal[int8]{}},
	})
	require.Equal(t, []change{{Key: 7, Value: event{N: 1}}, {Key: -7, Deleted: true}}, changes)
	require.Len(t, bad, 4)
	for i, cause := range []string{"no key", "no key", `"300" is not a decimal integer that fits in int8`, `the value of key "7"`} {
		require.ErrorContains(t, bad[i], cause)
	}
}

func tableRoundTrip[K any](t *testing.T, key kafka.Format[K], first, second K, wantKeys ...string) {
	t.Helper()
	type change = connector.Change[K, string]
	tp := newTopic(t, 1)
	format := kafka.Table[K, string]{Key: key, Value: kafka.Text[string]{}}
	changes := []change{{Key: first, Value: ""}, {Key: second, Deleted: true}}
	testservers.WriteAll(t, kafka.Sink[change]{Config: tp.Config, Topic: tp.name, Format: format}, changes...)

	records := testservers.Committed(t, tp.Brokers, tp.name)
	require.Equal(t, wantKeys, []string{string(records[0].Key), string(records[1].Key)})
	require.NotNil(t, records[0].Value)
	require.Nil(t, records[1].Value)
	read, bad := testservers.ReadAll(t, kafka.Source[change]{Config: tp.Config, Topics: tp.Topics, StopAtEnd: true, Format: format})
	require.Empty(t, bad)
	require.Equal(t, changes, read)
}

func TestATableIsWrittenWithKeysAndTombstones(t *testing.T) {
	type stock struct{ ShopID, Item int }
	tableRoundTrip(t, kafka.Text[string]{}, "", "é", "", "é")
	tableRoundTrip(t, kafka.Decimal[int64]{}, 0, math.MinInt64, "0", "-9223372036854775808")
	tableRoundTrip(t, kafka.Decimal[uint64]{}, 1, math.MaxUint64, "1", "18446744073709551615")
	tableRoundTrip(t, kafka.JSON[stock]{}, stock{1, 2}, stock{}, `{"shop_id":1,"item":2}`, `{"shop_id":0,"item":0}`)
}
