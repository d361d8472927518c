package registry_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/registry"
)

type order struct {
	OrderID int64
	Price   schemas.Optional[float64]
	At      time.Time `json:"ts,omitzero"`
	Tags    []string
}

var anyJSON = sr.Schema{Type: sr.TypeJSON, Schema: `{}`}

func decode(t *testing.T, client *registry.Client, message string) error {
	decoder, err := registry.JSON[order]{Registry: client}.NewDecoder("orders")
	if err != nil {
		return err
	}
	return decoder(t.Context(), nil, []byte(message), new(order))
}

func TestTheSinkRegistersItsSchemas(t *testing.T) {
	fake, brokers := testservers.FakeRegistry(t), testservers.Kafka(t)
	config, topic, client := kafka.Config{Brokers: brokers}, testservers.Topic(t, brokers, 1), &registry.Client{URL: fake.URL()}
	type change = connector.Change[string, order]
	format := kafka.Table[string, order]{Key: registry.JSON[string]{Registry: client}, Value: registry.JSON[order]{Registry: client}}
	changes := []change{{Key: "a", Value: order{OrderID: 1, Price: schemas.Some(2.5), At: time.Unix(1e9, 0).UTC()}}, {Key: "a", Deleted: true}}
	for _, change := range changes {
		testservers.WriteAll(t, kafka.Sink[connector.Change[string, order]]{Config: config, Topic: topic, Format: format}, change)
	}

	key, ok := fake.GetSchema(topic+"-key", 1)
	require.True(t, ok)
	require.Equal(t, fmt.Sprintf("\x00\x00\x00\x00%c\"a\"", key.ID), string(testservers.Committed(t, brokers, topic)[0].Key))
	value, _ := fake.GetSchema(topic+"-value", 1)
	require.JSONEq(t, `{
		"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "required": ["order_id"], "additionalProperties": false,
		"properties": {"order_id": {"type": "integer"}, "price": {"type": ["number", "null"]}, "ts": {"type": "string"}, "tags": {}}
	}`, value.Schema.Schema)

	read, bad := testservers.ReadAll(t, kafka.Source[change]{Config: config, Topics: []string{topic}, StopAtEnd: true, Format: format})
	require.Empty(t, bad)
	require.Equal(t, changes, read)
}

func TestOnlyAMessagesOwnFaultsMakeDeadLetters(t *testing.T) {
	fake, brokers := testservers.FakeRegistry(t), testservers.Kafka(t)
	good := testservers.Register(t, fake, "json", anyJSON)
	avro := testservers.Register(t, fake, "avro", sr.Schema{Schema: `"long"`})
	topic := testservers.Topic(t, brokers, 1)
	for _, message := range []string{
		good + `{"order_id":1}`, `{"order_id":2}`, "\x00\x00", "\x00\x00\x00\x01\x00{}", avro + "\x02", good + `{}`, good + `{"order_id":3}`,
	} {
		testservers.Produce(t, brokers, topic, 0, []byte(message))
	}
	outage := []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>back soon</html>") },
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	}
	var requests atomic.Int64
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		n := int(requests.Add(1))
		if n <= len(outage) {
			outage[n-1](w, r)
		}
		return n <= len(outage)
	})

	client := &registry.Client{URL: fake.URL()}
	read, bad := testservers.ReadAll(t, kafka.Source[order]{
		Config: kafka.Config{Brokers: brokers}, Topics: []string{topic}, StopAtEnd: true, Format: registry.JSON[order]{Registry: client},
	})
	require.Equal(t, []order{{OrderID: 1}, {OrderID: 3}}, read)
	causes := []string{"zero byte", "zero byte", "no schema with id 256", "it is AVRO, not JSON", `"order_id" is missing`}
	require.Len(t, bad, len(causes))
	for i, cause := range causes {
		require.ErrorContains(t, bad[i], cause)
	}

	require.NoError(t, decode(t, client, good+`{"order_id":4}`))
	require.EqualValues(t, len(outage)+3, requests.Load(), "each id is fetched once")
}

func TestTLSAndBasicAuthentication(t *testing.T) {
	fake := srfake.NewRegistry(srfake.WithAuth("Basic bWU6czNjcmV0")) // me:s3cret
	message := testservers.Register(t, fake, "json", anyJSON) + `{"order_id":1}`
	server := httptest.NewUnstartedServer(fake.Handler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(server.Certificate())

	require.NoError(t, decode(t, &registry.Client{URL: server.URL, User: "me", Password: "s3cret", TLS: trust}, message))
	for cause, client := range map[string]*registry.Client{
		"403":                {URL: server.URL, User: "you", Password: "s3cret", TLS: trust},
		"certificate":        {URL: strings.Replace(server.URL, "//", "//me:s3cret@", 1)},
		"404":                {URL: server.URL + "/elsewhere", User: "me", Password: "s3cret", TLS: trust},
		"must have the form": {URL: "me:s3cret@" + server.Listener.Addr().String()},
		"needs a Registry":   nil,
	} {
		_, encoding := registry.JSON[order]{Registry: client}.NewEncoder(t.Context(), "orders-value")
		for _, err := range []error{decode(t, client, message), encoding} {
			require.ErrorContains(t, err, cause)
			require.True(t, connector.IsPermanent(err), cause)
			require.NotContains(t, fmt.Sprint(err, client), "s3cret")
		}
	}
}

func TestRegisteringDuringAnOutageIsWorthARestart(t *testing.T) {
	fake := testservers.FakeRegistry(t)
	fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	_, err := registry.JSON[order]{Registry: &registry.Client{URL: fake.URL()}}.NewEncoder(t.Context(), "orders-value")
	require.ErrorIs(t, err, kafka.ErrUnavailable)
	require.False(t, connector.IsPermanent(err))
}
