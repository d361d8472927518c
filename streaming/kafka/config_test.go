package kafka_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

func TestMistakesAreNamed(t *testing.T) {
	good := newTopic(t, 1)
	for want, spoil := range map[string]func(*topic){
		"no brokers given":        func(tp *topic) { tp.Brokers = nil },
		"host:port":               func(tp *topic) { tp.Brokers = []string{"127.0.0.1"} },
		"no topics given":         func(tp *topic) { tp.Topics = nil },
		`no such topic: "absent"`: func(tp *topic) { tp.Topics = []string{tp.name, "absent"} },
		"needs a Group":           func(tp *topic) { tp.Start = kafka.Committed() },
		"is negative":             func(tp *topic) { tp.DiscoveryInterval = -1 },
		`mechanism is "MD5"`:      func(tp *topic) { tp.SASL.Mechanism = "MD5" },
		"a user and a password":   func(tp *topic) { tp.SASL.Mechanism = kafka.Plain },
	} {
		tp := *good
		spoil(&tp)
		require.ErrorContains(t, tp.refusal(nil), want)
	}
}

func TestUnreachableBrokers(t *testing.T) {
	stopped := testservers.FakeKafka(t)
	down := stopped.ListenAddrs()[:1]
	tp := newTopic(t, 1)
	up := tp.Brokers
	stopped.Close()

	tp.Brokers = down
	_, err := tp.Open(patient(t), nil)
	require.ErrorContains(t, err, "cannot reach the cluster: broker "+down[0])
	require.False(t, connector.IsPermanent(err))

	tp.Brokers = append([]string{down[0]}, up...)
	_, cursors := tp.open(nil)
	require.Len(t, cursors, 1)
}

func TestOpenCanBeCancelledWhileABrokerIsSilent(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		socket, err := listener.Accept()
		cancel()
		if err == nil {
			defer socket.Close()
			_, _ = io.Copy(io.Discard, socket)
		}
	}()
	source := kafka.Source[event]{Config: kafka.Config{Brokers: []string{listener.Addr().String()}}, Topics: []string{"any"}}
	_, err = source.Open(ctx, nil)
	require.ErrorIs(t, err, context.Canceled)
}

func TestTLSAndSASL(t *testing.T) {
	brokers, trust, name := testservers.SecureKafka(t, events(0, 3)...)
	tp := &topic{t: t, Source: kafka.Source[event]{Config: kafka.Config{Brokers: brokers, TLS: trust}, Topics: []string{name}}}
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512} {
		tp.SASL = kafka.SASL{Mechanism: mechanism, User: testservers.KafkaUser, Password: testservers.KafkaPassword}
		_, cursors := tp.open(nil)
		require.Equal(t, numbers(0, 3), cursors[0].until(3))
		require.NotContains(t, fmt.Sprintf("%+v", tp.Source), testservers.KafkaPassword)

		tp.SASL.Password = "mistyped-secret"
		_, err := tp.Open(patient(t), nil)
		require.ErrorContains(t, err, "SASL")
		require.NotContains(t, err.Error(), tp.SASL.Password)
		if testservers.Real() { // the fake hangs up instead of answering
			require.True(t, connector.IsPermanent(err), "got %v", err)
		}
	}

	tp.TLS = &tls.Config{}
	_, err := tp.Open(patient(t), nil)
	require.ErrorContains(t, err, "certificate")
	tp.TLS = nil
	_, err = tp.Open(patient(t), nil)
	require.ErrorContains(t, err, "TLS")
}
