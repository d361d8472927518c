package testservers

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// The account of [SecureKafka]. integration/run creates the same one.
const (
	KafkaUser     = "tester"
	KafkaPassword = "tester-secret"
)

// SecureKafka returns brokers that demand TLS and SASL (PLAIN, SCRAM-SHA-256 or
// SCRAM-SHA-512), a configuration that trusts them, and a new topic whose one
// partition holds the values.
func SecureKafka(t testing.TB, values ...[]byte) (brokers []string, trust *tls.Config, topic string) {
	t.Helper()
	trust = &tls.Config{RootCAs: x509.NewCertPool()}
	if Real() {
		brokers = []string{setting(t, envSecureKafka)}
		pem, err := os.ReadFile(setting(t, envKafkaCA))
		require.NoError(t, err)
		require.True(t, trust.RootCAs.AppendCertsFromPEM(pem))
	} else {
		certificate := loopbackCertificate(t)
		trust.RootCAs.AddCert(certificate.Leaf)
		brokers = FakeKafka(t,
			kfake.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}}),
			kfake.EnableSASL(),
			kfake.Superuser("PLAIN", KafkaUser, KafkaPassword),
			kfake.Superuser("SCRAM-SHA-256", KafkaUser, KafkaPassword),
			kfake.Superuser("SCRAM-SHA-512", KafkaUser, KafkaPassword),
		).ListenAddrs()
	}
	account := plain.Auth{User: KafkaUser, Pass: KafkaPassword}
	client := KafkaClient(t, brokers, kgo.DialTLSConfig(trust), kgo.SASL(account.AsMechanism()))
	defer client.Close()
	topic = newTopicName()
	CreateTopic(t, client, topic, 1, nil)
	produce(t, client, topic, 0, values)
	return brokers, trust, topic
}

func loopbackCertificate(t testing.TB) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}
