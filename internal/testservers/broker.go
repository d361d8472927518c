package testservers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

// A Broker is a Kafka cluster of one that belongs to the test alone. A real one
// takes seconds to start, so use [Kafka] unless the test restarts it.
type Broker struct {
	Address string
	// Kill is kill -9 for a real broker, and a shutdown for a fake one.
	Kill func()
	// Start starts a killed broker, with the address and the data that it had.
	Start func()
}

// After a crash, a broker may have to wait until its old session has timed out.
const brokerSettings = `process.roles=broker,controller
node.id=1
log.dirs=%[1]s
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[3]s
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=3000
`

// NewBroker starts a broker with no topics.
func NewBroker(t testing.TB) *Broker {
	t.Helper()
	port, data := freePort(t), t.TempDir()
	b := &Broker{Address: loopback(port)}
	if Real() {
		java, settings := strings.Split(setting(t, envKafkaJava), "\n"), filepath.Join(t.TempDir(), "server.properties")
		require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, brokerSettings, data, b.Address, loopback(freePort(t))), 0o600))
		format := slices.Concat(java, []string{"kafka.tools.StorageTool", "format", "-c", settings, "-t", "ZmVhdHVyZXBpcGUtdGVzdA"})
		output, err := exec.CommandContext(t.Context(), format[0], format[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		b.Start = func() { b.Kill = launch(t, "Kafka Server started", append(java, "kafka.Kafka", settings)...) }
	} else {
		b.Start = func() {
			cluster, err := kfake.NewCluster(kfake.Ports(port), kfake.DataDir(data))
			require.NoError(t, err)
			b.Kill = sync.OnceFunc(cluster.Close)
			t.Cleanup(b.Kill)
		}
	}
	b.Start()
	return b
}
