package cli

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

type topic struct {
	t       *testing.T
	brokers []string
	name    string
}

func newTopic(t *testing.T) topic {
	brokers := testservers.Kafka(t)
	return topic{t, brokers, testservers.Topic(t, brokers, 1)}
}

func (k topic) send(line string) { testservers.Produce(k.t, k.brokers, k.name, 0, []byte(line)) }

// run is the command line of a job that reads the topic.
func (k topic) run(data string, flags ...string) []string {
	return append([]string{"run", "--data", data, "--kafka", strings.Join(k.brokers, ","), "--topic", k.name, "--group", k.name}, flags...)
}

func TestRunOnFilesSummarizesAndResumes(t *testing.T) {
	data := t.TempDir()
	first := inputFile(t, event(1, "a"), "not json", strings.Replace(event(1, "a"), `"user":1`, `"user":null`, 1))
	run := prog.start(t, "run", "--data", data, "--input", first)
	require.Zero(t, run.wait(), "%s", &run.stderr)
	require.Regexp(t, `^searches: read 3 events in .*/s\)
dead letters: 1 bad, in \S+dead-letters; the first: .*tuesday.jsonl.*
null keys skipped: 2
$`, run.stdout.String())
	require.NotContains(t, run.stderr.String(), "serving gRPC")

	again := prog.ok(t, "run", "--data", data, "--input", first, "--input", inputFile(t, event(1, "b")), "--grpc", "127.0.0.1:0")
	require.Regexp(t, `^searches: read 1 event in .*\n$`, again)
	awaitCount(t, 2, "--data", data)
}

func TestRunSaysWhenWindowsStayOpen(t *testing.T) {
	timed := withJobs(NewJob("timed", search.at, time.Second, func(events streaming.DataStream[search]) {
		byQuery := streaming.KeyBy(events, func(s search) string { return s.Query })
		streaming.Process(byQuery, "wait", func(op *streaming.Op[string, string]) func(search) error {
			timer := op.Timer("hour", streaming.EventTime, func() error { return nil })
			return func(s search) error {
				timer.Extend(s.TS.Add(time.Hour))
				return nil
			}
		})
	}))
	run := []string{"run", "--data", t.TempDir(), "--input", inputFile(t, event(1, "a"))}
	require.Contains(t, timed.ok(t, run...), "left open")
	require.NotContains(t, timed.ok(t, append(run, "--drain")...), "left open")
}

func TestRunFailsIfEveryRecordIsBad(t *testing.T) {
	line := prog.fails(t, 1, "run", "--data", t.TempDir(), "--input", inputFile(t, `{"user":"ada","ts":1}`, "{"))
	require.Regexp(t, `every record was bad.*tuesday.jsonl.*user`, line)
}

func TestRunNamesAMissingInput(t *testing.T) {
	require.Contains(t, prog.fails(t, 1, "run", "--data", t.TempDir(), "--input", "absent.jsonl"), "absent.jsonl")
}

func TestARunningJobAnswersInADeepRelativeDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	topic, data := newTopic(t), filepath.Join(strings.Repeat("deep", 40), "a, b")
	topic.send(event(1, "a"))
	job := prog.start(t, topic.run(data, "--checkpoint-interval", "1h")...)
	awaitCount(t, 1, "--server", job.addr(t))

	require.Contains(t, prog.fails(t, 1, topic.run(data)...), "in use")
	topic.send(event(1, "b"))
	awaitCount(t, 2, "--data", data) // the refused run left the socket alone
	require.Zero(t, job.stop())
}

func TestOnlyTheDefaultPortMayBeTaken(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func(old string) {
		defaultAddr = old
		require.NoError(t, taken.Close())
	}(defaultAddr)
	defaultAddr = taken.Addr().String()

	topic, data := newTopic(t), t.TempDir()
	require.Contains(t, prog.fails(t, 1, topic.run(data, "--grpc", defaultAddr)...), "address already in use")
	topic.send(event(1, "a"))
	job := prog.start(t, topic.run(data)...)
	job.stderr.await(t, "WARN.*not serving gRPC")
	awaitCount(t, 1, "--data", data)
	require.Zero(t, job.stop())
}

func TestRunPublishesToRedis(t *testing.T) {
	url := testservers.Redis(t)
	addr := featureserve.start(t, "--redis", url).addr(t)
	prog.ok(t, "run", "--data", t.TempDir(), "--redis", url, "--input", inputFile(t, event(1, "a"), event(1, "b")))
	awaitCount(t, 2, "--redis", url)
	awaitCount(t, 2, "--server", addr)
}

func TestRunLogsInToKafkaOverTLS(t *testing.T) {
	brokers, trust, name := testservers.SecureKafka(t, []byte(event(1, "a")))
	conn, err := tls.Dial("tcp", brokers[0], trust)
	require.NoError(t, err)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	root := &pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw}
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(root), 0o600))
	require.NoError(t, conn.Close())

	data := t.TempDir()
	run := topic{t, brokers, name}.run(data, "--kafka-ca", ca, "--kafka-sasl", "scram-sha-512", "--kafka-user", testservers.KafkaUser)
	t.Setenv("FEATUREPIPE_KAFKA_PASSWORD", testservers.KafkaPassword)
	require.NotContains(t, prog.fails(t, 1, append(run, "--kafka-password", "hunter2", "--restarts", "0")...), "hunter2")
	prog.start(t, run...)
	awaitCount(t, 1, "--data", data)
}

func TestKafkaFlagsReachTheSource(t *testing.T) {
	for text, want := range map[string]kafka.Start{
		"earliest":   kafka.Earliest(),
		"latest":     kafka.Latest(),
		"committed":  kafka.Committed(),
		"2026-01-02": kafka.Since(time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)),
	} {
		flags := inputFlags{Kafka: []string{"127.0.0.1:1"}, Topic: []string{"a", "b"}}
		require.NoError(t, flags.Start.UnmarshalText([]byte(text)))
		source, err := sourceOf[search](&flags, "shop")
		require.NoError(t, err)
		require.Equal(t, kafka.Source[search]{
			Config: kafka.Config{Brokers: flags.Kafka}, Topics: flags.Topic, Group: "featurepipe-shop", Start: want,
		}, source)
	}
}
