package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/archive"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// inputFlags say where a job's events come from.
type inputFlags struct {
	Input []string `group:"Input (one of these)" xor:"input" required:"" sep:"none" placeholder:"PATH" help:"Read a CSV, JSON Lines, Parquet or Arrow file, a directory or a glob, local or on s3://. Repeat it for more."`
	Kafka []string `group:"Input (one of these)" xor:"input" required:"" placeholder:"HOSTS" help:"Read JSON messages from these brokers, as HOST:PORT,HOST:PORT."`
	fileFlags

	Topic        []string `group:"Kafka" placeholder:"TOPIC" help:"The topic to read. Repeat it for more."`
	Group        string   `group:"Kafka" placeholder:"NAME" help:"The consumer group that lag tools can watch. Default: featurepipe-JOB."`
	Start        start    `group:"Kafka" default:"earliest" placeholder:"WHERE" help:"Where the first run on Kafka begins, unless an archive was read: earliest (the default), latest, committed or a time."`
	TLS          bool     `group:"Kafka" name:"kafka-tls" help:"Connect with TLS. --kafka-ca and --kafka-cert imply it."`
	CA           string   `group:"Kafka" name:"kafka-ca" placeholder:"FILE" help:"Trust these PEM certificates in place of the system's."`
	Cert         string   `group:"Kafka" name:"kafka-cert" placeholder:"FILE" help:"Present this PEM client certificate."`
	Key          string   `group:"Kafka" name:"kafka-key" placeholder:"FILE" help:"Its private key, if that is in another file."`
	SASL         string   `group:"Kafka" name:"kafka-sasl" placeholder:"MECHANISM" help:"Log in with PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."`
	SASLUser     string   `group:"Kafka" name:"kafka-user" placeholder:"NAME" help:"The user to log in as."`
	SASLPassword string   `group:"Kafka" name:"kafka-password" placeholder:"SECRET" help:"The password. Better set as FEATUREPIPE_KAFKA_PASSWORD."`

	archive string // where to keep what Kafka brings; only run sets it
}

func sourceOf[T any](f *inputFlags, job string) (connector.Source[T], error) {
	if len(f.Kafka) == 0 {
		return archive.Source[T](f.fileOptions(), f.Input...), nil
	}
	switch {
	case f.Arrival != "" && f.Arrival != archive.Arrival:
		return nil, usagef("with --kafka, --arrival can only be %s, the message's timestamp", archive.Arrival)
	case len(f.Topic) == 0:
		return nil, usagef("--kafka needs --topic")
	case (f.SASL == "") != (f.SASLUser == ""):
		return nil, usagef("--kafka-sasl and --kafka-user go together")
	case f.Key != "" && f.Cert == "":
		return nil, usagef("--kafka-key needs --kafka-cert")
	}
	encryption, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	source := kafka.Source[T]{
		Config: kafka.Config{
			Brokers: f.Kafka,
			TLS:     encryption,
			SASL:    kafka.SASL{Mechanism: kafka.Mechanism(strings.ToUpper(f.SASL)), User: f.SASLUser, Password: f.SASLPassword},
		},
		Topics: f.Topic,
		Group:  cmp.Or(f.Group, "featurepipe-"+job),
		Start:  f.Start.Start,
	}
	if f.archive != "" {
		return archive.To(f.archive, source), nil
	}
	return source, nil
}

func (f *inputFlags) tlsConfig() (*tls.Config, error) {
	if !f.TLS && f.CA == "" && f.Cert == "" {
		return nil, nil
	}
	config := &tls.Config{}
	if f.CA != "" {
		roots, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, fmt.Errorf("--kafka-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("--kafka-ca: %s holds no PEM certificate", f.CA)
		}
	}
	if f.Cert != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, cmp.Or(f.Key, f.Cert))
		if err != nil {
			return nil, fmt.Errorf("--kafka-cert: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// start is the flag of a [kafka.Start].
type start struct{ kafka.Start }

func (s *start) UnmarshalText(text []byte) error {
	switch string(text) {
	case "earliest":
		s.Start = kafka.Earliest()
	case "latest":
		s.Start = kafka.Latest()
	case "committed":
		s.Start = kafka.Committed()
	default:
		since, err := schemas.ParseTime(string(text))
		if err != nil {
			return fmt.Errorf("want earliest, latest, committed or a time, not %q", text)
		}
		s.Start = kafka.Since(since)
	}
	return nil
}
