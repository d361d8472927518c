// Package testservers gives tests a Kafka cluster, a Redis and an S3 bucket. They are
// in-process protocol fakes, or real servers when integration/run runs the tests.
package testservers

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The variables that integration/run sets.
const (
	envReal        = "TESTSERVERS_REAL"
	envKafka       = "TESTSERVERS_KAFKA"
	envSecureKafka = "TESTSERVERS_SECURE_KAFKA"
	envKafkaCA     = "TESTSERVERS_KAFKA_CA"
	envKafkaJava   = "TESTSERVERS_KAFKA_JAVA" // the command that runs Kafka's classes, a word on each line
	envRedisServer = "TESTSERVERS_REDIS_SERVER"
)

// Real reports whether the servers are real ones.
func Real() bool { return os.Getenv(envReal) != "" }

func setting(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	require.NotEmpty(t, value, "%s is set but %s is not; use integration/run", envReal, name)
	return value
}
