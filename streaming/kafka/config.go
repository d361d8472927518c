package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// Config says how to reach a cluster.
type Config struct {
	// Brokers are host:port addresses, of which one must answer.
	Brokers []string
	// TLS, if set, encrypts connections. An empty one trusts the system's roots.
	TLS *tls.Config
	// SASL, if set, logs in.
	SASL SASL
}

// SASL is an account on a cluster.
type SASL struct {
	Mechanism      Mechanism
	User, Password string
}

// String leaves out the password.
func (s SASL) String() string { return fmt.Sprintf("%s user %q", s.Mechanism, s.User) }

// A Mechanism is a way to log in, by the name that Kafka gives it.
type Mechanism string

// The supported mechanisms.
const (
	Plain       Mechanism = sarama.SASLTypePlaintext
	ScramSHA256 Mechanism = sarama.SASLTypeSCRAMSHA256
	ScramSHA512 Mechanism = sarama.SASLTypeSCRAMSHA512
)

var scramHashes = map[Mechanism]scram.HashGeneratorFcn{ScramSHA256: scram.SHA256, ScramSHA512: scram.SHA512}

// protocol is the first version with topic ids. Requests are lowered to suit older brokers.
var protocol = sarama.V2_8_0_0

func (c Config) validate() error {
	if len(c.Brokers) == 0 {
		return errors.New("no brokers given")
	}
	for _, broker := range c.Brokers {
		if _, _, err := net.SplitHostPort(broker); err != nil {
			return fmt.Errorf("a broker must be given as host:port: %w", err)
		}
	}
	switch account := c.SASL; {
	case account == SASL{}:
	case account.Mechanism != Plain && scramHashes[account.Mechanism] == nil:
		return fmt.Errorf("the SASL mechanism is %q, but must be %s, %s or %s", account.Mechanism, Plain, ScramSHA256, ScramSHA512)
	case account.User == "" || account.Password == "":
		return errors.New("SASL needs a user and a password")
	}
	return nil
}

func (c Config) sarama() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = "featurepipe"
	config.Version = sarama.V3_0_0_0 // above protocol, to allow the requests that describe transactions
	config.Net.TLS.Enable, config.Net.TLS.Config = c.TLS != nil, c.TLS

	sasl := &config.Net.SASL
	sasl.Enable = c.SASL != SASL{}
	sasl.Mechanism = sarama.SASLMechanism(c.SASL.Mechanism)
	sasl.User, sasl.Password = c.SASL.User, c.SASL.Password
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		return &scramClient{hash: scramHashes[c.SASL.Mechanism]}
	}
	return config
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (s *scramClient) Begin(user, password, authzID string) error {
	// Brokers hash a password as it was typed, without SASLprep.
	client, err := s.hash.NewClientUnprepped(user, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}
