package archive_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/featurepipe/featurepipe/internal/testservers"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/archive"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
	"github.com/featurepipe/featurepipe/streaming/files/parquet"
	"github.com/featurepipe/featurepipe/streaming/kafka"
)

// An event's Offset must not be taken for the archive's.
type event struct {
	Offset int              `json:"offset"`
	At     time.Time        `json:"at"`
	Tags   map[string][]int `json:"tags"`
}

type row struct {
	event
	Topic       string    `json:"_topic"`
	Partition   int32     `json:"_partition"`
	KafkaOffset int64     `json:"_offset"`
	Arrival     time.Time `json:"_arrival"`
}

var noon = time.Date(2025, 3, 4, 12, 0, 0, 0, time.UTC)

type topic struct {
	t       *testing.T
	brokers []string
	name    string
	client  *kgo.Client
	rows    []row
}

func newTopic(t *testing.T) *topic {
	brokers := testservers.Kafka(t)
	k := &topic{t: t, brokers: brokers, name: "test-" + strconv.FormatUint(rand.Uint64(), 36), client: testservers.KafkaClient(t, brokers)}
	// The records' timestamps are old, and tomorrow's is far ahead.
	testservers.CreateTopic(t, k.client, k.name, 3, map[string]string{"retention.ms": "-1", "message.timestamp.after.max.ms": "200000000"})
	return k
}

func (k *topic) send(partition int32, count int, arrival time.Time) {
	records, first := make([]*kgo.Record, count), len(k.rows)
	for i := range records {
		e := event{len(k.rows), noon, map[string][]int{"a": {i}}}
		value, err := json.Marshal(e)
		require.NoError(k.t, err)
		records[i] = &kgo.Record{Topic: k.name, Partition: partition, Value: value, Timestamp: arrival}
		k.rows = append(k.rows, row{e, k.name, partition, 0, arrival})
	}
	require.NoError(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
	for i, record := range records {
		k.rows[first+i].KafkaOffset = record.Offset
	}
}

func (k *topic) source(start kafka.Start) kafka.Source[event] {
	return kafka.Source[event]{Config: kafka.Config{Brokers: k.brokers}, Topics: []string{k.name}, Start: start, StopAtEnd: true}
}

// archived returns a new archive of the topic, from start on.
func (k *topic) archived(start kafka.Start) string {
	dir := k.t.TempDir()
	newJob(k.t).reads(archive.To(dir, k.source(start)))
	return dir
}

// A job lists the events that have counted.
type job struct {
	t       *testing.T
	data    string
	batch   bool
	counted []int
}

func newJob(t *testing.T) *job { return &job{t: t, data: t.TempDir()} }

func (j *job) run(source connector.Source[event]) error {
	built := streaming.NewJob("test")
	streaming.From(built, "events", source, func(e event) time.Time { return e.At }, time.Second).To("list", streaming.SinkFunc(func(e event) error {
		j.counted = append(j.counted, e.Offset)
		return nil
	}))
	return built.Run(j.t.Context(), streaming.Config{Data: j.data, Batch: j.batch, Logger: slog.New(slog.DiscardHandler)})
}

func (j *job) reads(source connector.Source[event]) {
	j.t.Helper()
	require.NoError(j.t, j.run(source))
}

func (j *job) hasCountedEach(count int) {
	j.t.Helper()
	want := make([]int, count)
	for i := range want {
		want[i] = i
	}
	require.Equal(j.t, want, slices.Sorted(slices.Values(j.counted)))
}

func from(paths ...string) connector.Source[event] {
	return archive.Source[event](files.Options{}, paths...)
}

func inBothModes(t *testing.T, test func(*testing.T, *topic, *job)) {
	for _, batch := range []bool{true, false} {
		t.Run(fmt.Sprint("batch ", batch), func(t *testing.T) {
			j := newJob(t)
			j.batch = batch
			test(t, newTopic(t), j)
		})
	}
}

func rowsIn(t *testing.T, dir string) (rows []row) {
	reader, err := files.Source[row](dir).Open(t.Context(), nil)
	require.NoError(t, err)
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	for _, split := range splits {
		for err = nil; err == nil; {
			var chunk connector.Chunk[row]
			err = split.Next(t.Context(), &chunk)
			for _, record := range chunk.Records {
				require.Nil(t, record.Bad)
				require.Equal(t, record.Value.Arrival.Format(files.Daily), filepath.Base(filepath.Dir(split.Name)))
				rows = append(rows, record.Value)
			}
		}
		require.Equal(t, io.EOF, err)
	}
	require.NoError(t, reader.Close())
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Offset, b.Offset) })
	return rows
}

func glob(t *testing.T, parts ...string) []string {
	paths, err := filepath.Glob(filepath.Join(parts...))
	require.NoError(t, err)
	return paths
}

func TestAnArchiveHoldsEveryEventThatCouldBeRead(t *testing.T) {
	inBothModes(t, func(t *testing.T, k *topic, j *job) {
		k.send(0, 3000, noon)
		testservers.Produce(t, k.brokers, k.name, 0, []byte("{"), nil, []byte(`{"offset":1,"at":"0001-01-01T00:00:00Z"}`))
		k.send(0, 5, noon.AddDate(0, 0, 1))
		k.send(1, 5, noon.AddDate(0, 0, -1)) // Their times are too far ahead of this arrival.
		dir := t.TempDir()
		j.reads(archive.To(dir, k.source(kafka.Earliest())))
		require.Equal(t, k.rows, rowsIn(t, dir))
		j.hasCountedEach(3005)

		next := newJob(t)
		next.batch = j.batch
		next.reads(from(dir))
		next.hasCountedEach(3005)
	})
}

func TestKafkaGoesOnAfterAnArchive(t *testing.T) {
	inBothModes(t, func(t *testing.T, k *topic, j *job) {
		dir, keeper := t.TempDir(), newJob(t)
		k.send(0, 2000, noon)
		k.send(1, 10, noon)
		keeper.reads(archive.To(dir, k.source(kafka.Earliest())))
		j.reads(from(dir, k.archived(kafka.Earliest())))
		j.hasCountedEach(2010)

		k.send(1, 10, noon)
		keeper.reads(archive.To(dir, k.source(kafka.Earliest())))
		j.reads(from(dir))
		j.hasCountedEach(2020)

		for partition := range int32(3) {
			k.send(partition, 10, noon)
		}
		j.reads(k.source(kafka.Latest()))
		j.hasCountedEach(2050)
	})
}

func TestAnArchiveAfterKafka(t *testing.T) {
	inBothModes(t, func(t *testing.T, k *topic, j *job) {
		k.send(0, 10, noon)
		j.reads(k.source(kafka.Latest()))
		k.send(0, 10, noon)
		j.reads(k.source(kafka.Latest()))
		k.send(0, 10, noon)
		j.reads(from(k.archived(kafka.Earliest())))
		j.hasCountedEach(30)

		// This one leaves ten events to Kafka before it.
		k.send(0, 20, noon)
		j.reads(from(k.archived(kafka.Offsets(map[string]int64{k.name + "/0": 40}))))
		k.send(0, 10, noon)
		j.reads(k.source(kafka.Latest()))
		j.hasCountedEach(60)
	})
}

func TestAnArchiveRewrittenInAnyOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, k *topic, j *job) {
		k.send(0, 1500, noon)
		k.send(1, 1500, noon)
		rows := slices.Clone(k.rows)
		rand.New(rand.NewPCG(1, 0)).Shuffle(len(rows), func(a, b int) { rows[a], rows[b] = rows[b], rows[a] })
		j.reads(from(write(t, rows[:2000])))
		j.reads(from(write(t, rows[1000:])))
		k.send(1, 10, noon)
		j.reads(k.source(kafka.Earliest()))
		j.hasCountedEach(3010)
	})
}

func write[T any](t *testing.T, rows []T) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "rows.parquet"))
	require.NoError(t, err)
	defer file.Close()
	encoder, err := parquet.Encoding[T]().NewEncoder(struct{ io.Writer }{file})
	require.NoError(t, err)
	for i := range rows {
		require.NoError(t, encoder.Encode(&rows[i]))
	}
	require.NoError(t, encoder.Close())
	return file.Name()
}

func TestOtherHistoryLeavesTheStartToKafka(t *testing.T) {
	k := newTopic(t)
	k.send(0, 20, noon)
	history := write(t, []event{k.rows[0].event, k.rows[1].event})
	for count, start := range map[int]kafka.Start{20: kafka.Earliest(), 2: kafka.Latest()} {
		j := newJob(t)
		j.reads(from(history))
		j.reads(k.source(start))
		j.reads(from(history))
		j.hasCountedEach(count)
	}
}

func TestWhatOffsetsCannotSettleIsRefused(t *testing.T) {
	k, other := newTopic(t), newTopic(t)
	k.send(0, 10, noon)
	dir := k.archived(kafka.Earliest())

	j := newJob(t)
	j.reads(other.source(kafka.Earliest()))
	require.ErrorContains(t, j.run(from(dir)), "the archive is of the topics")

	j = newJob(t)
	j.reads(from(dir))
	require.ErrorContains(t, j.run(other.source(kafka.Earliest())), "the archive is of the topics")

	type namesake struct {
		row
		TopicID string `json:"_topic_id"`
	}
	require.ErrorContains(t, j.run(from(write(t, []namesake{{k.rows[0], "other"}}))), "another topic of the same name")
	recreated := newJob(t)
	recreated.reads(from(write(t, []namesake{{k.rows[0], "other"}})))
	require.ErrorContains(t, recreated.run(k.source(kafka.Earliest())), "deleted and created again")

	k.send(0, 10, noon)
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: k.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 11}}}}
	_, err := request.RequestWith(t.Context(), k.client)
	require.NoError(t, err)
	require.ErrorContains(t, j.run(k.source(kafka.Earliest())), "cannot read from offset 10")
	j.hasCountedEach(10)

	k.rows[0].KafkaOffset = -1
	require.ErrorContains(t, j.run(from(write(t, k.rows))), "row 1: its partition or offset is negative")
}

func TestTheFilesOfPastDaysAreMerged(t *testing.T) {
	k, dir, keeper, j := newTopic(t), t.TempDir(), newJob(t), newJob(t)
	tomorrow := time.Now().UTC().AddDate(0, 0, 1).Truncate(time.Second)
	past := noon.Format(files.Daily)
	grow := func() {
		k.send(0, 3, noon)
		k.send(1, 3, tomorrow)
		keeper.reads(archive.To(dir, k.source(kafka.Earliest())))
	}
	for range 15 {
		grow()
	}
	j.reads(from(dir))
	parts := glob(t, dir, past, "*")
	require.Len(t, parts, 15)
	first, err := os.ReadFile(parts[0])
	require.NoError(t, err)

	grow()
	merged := glob(t, dir, past, "*")
	require.Len(t, merged, 1)
	require.Len(t, glob(t, dir, tomorrow.Format(files.Daily), "*"), 16)
	require.Equal(t, k.rows, rowsIn(t, dir))
	j.reads(from(dir))
	j.hasCountedEach(len(k.rows))

	// A crash may come before the draft has its name, or after.
	for _, named := range []bool{false, true} {
		if !named {
			require.NoError(t, os.Rename(merged[0], filepath.Join(dir, ".merge-draft")))
		}
		require.NoError(t, os.WriteFile(parts[0], first, 0o600))
		plan := fmt.Appendf(nil, `{"into":%q,"parts":[%q]}`, past+"/"+filepath.Base(merged[0]), past+"/"+filepath.Base(parts[0]))
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".merge-plan"), plan, 0o600))
		keeper.reads(archive.To(dir, k.source(kafka.Earliest())))
		require.Equal(t, k.rows, rowsIn(t, dir))
	}
}
