package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/bench/workload"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

var seed = flag.Uint64("seed", 1, "chooses the events, and the moments of crashes")

func random(t *testing.T) *rand.Rand {
	t.Helper()
	t.Logf("-seed %d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

// pause chooses the moment of a fault. Nothing depends on what has happened by then.
func pause(r *rand.Rand, longest time.Duration) { time.Sleep(time.Duration(r.Int64N(int64(longest)))) }

func TestKillsWithRedis(t *testing.T) {
	t.Parallel()
	testKills(t, 9, testservers.Redis(t))
}

func TestKillsWithTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	testKills(t, 4, "")
}

func testKills(t *testing.T, rounds int, redis string) {
	const perRound = 4000
	r, topic, data := random(t), newTopic(t, 3), t.TempDir()
	events := traffic(r, rounds*perRound, 300)
	want := oracle(events, atEnd)

	flags, store := []string{"--data", data}, []string{"--data", data}
	if redis != "" {
		flags, store = append(flags, "--redis", redis), []string{"--redis", redis}
	}
	parallelism := 0
	run := func(checkpointInterval string) *process {
		parallelism = (parallelism + 1 + r.IntN(3)) % 4 // never the same twice
		return topic.run(append(flags, "--checkpoint-interval", checkpointInterval, "--parallelism", fmt.Sprint(parallelism+1))...)
	}

	server := featureserve(t, store...)
	rising := noCountFalls()
	stopWatching := server.watch(want, func(got table) error {
		if err := got.noCountAbove(want); err != nil {
			return fmt.Errorf("a count is above its final value: %w", err)
		}
		return rising(got)
	})

	var letters []letter
	for round := range rounds {
		from, to := round*perRound, (round+1)*perRound
		calm := from + perRound/4
		crash := calm + r.IntN(to-calm)

		// Odd rounds take no checkpoint, so the next must replay all that readers saw.
		job := run([]string{"30ms", "1h"}[round%2])
		if round == 1 {
			server.await(events[:from]) // The job is running, and must find the partition by itself.
			topic.addPartition()
		}
		topic.spread(events[from:calm])
		letters = append(letters, topic.spoil(r, events[calm])...)
		server.await(events[:calm])
		topic.spread(events[calm:crash])
		pause(r, 5*time.Millisecond)
		job.kill()
		topic.spread(events[crash:to])

		// This one dies as it restores, or catches up.
		job = run("10ms")
		job.address()
		pause(r, 60*time.Millisecond)
		job.kill()
	}

	// The last run resumes from a checkpoint that has dead letters of its own.
	letters = append(letters, topic.spoil(r, events[0])...)
	job := run("1h")
	server.await(events)
	job.stop()

	job = run("100ms")
	topic.awaitCommitted()
	server.await(events)
	job.stop()
	require.Positive(t, stopWatching())
	require.NoError(t, server.serves(want))
	require.ElementsMatch(t, letters, deadLetters(t, data))

	before := time.Now().Truncate(time.Millisecond)
	got, times, err := server.lookup(want, time.Time{})
	require.NoError(t, err)
	require.NoError(t, oracle(events, func(k key) time.Time {
		require.WithinRange(t, times[k], before, time.Now(), "a lookup that names no time is for now")
		return times[k]
	}).check(got))
}

// kills is so many on real servers. Fakes get a fifth, to keep go test quick.
func kills(onRealServers int) int {
	if testservers.Real() {
		return onRealServers
	}
	return onRealServers / 5
}

func TestKillsUnderLoad(t *testing.T) {
	t.Parallel()
	testKillsUnderLoad(t, kills(35), t.TempDir(), false)
}

func TestKillsUnderLoadOnS3(t *testing.T) {
	testKillsUnderLoad(t, kills(15), testservers.S3(t), true)
}

func testKillsUnderLoad(t *testing.T, kills int, checkpoints string, loseDisk bool) {
	r, topic, data, redis := random(t), newTopic(t, 3), t.TempDir(), testservers.Redis(t)
	run := func(parallelism int, checkpointInterval string) *process {
		// Starting at the end, a run that did not resume from a checkpoint would lack events.
		return topic.run("--data", data, "--checkpoints", checkpoints, "--redis", redis, "--start", "latest",
			"--parallelism", fmt.Sprint(parallelism), "--checkpoint-interval", checkpointInterval)
	}
	job := run(2, "20ms")
	topic.awaitCommitted() // The job has chosen where to start.
	load, server := newLoad(r, topic), featureserve(t, "--redis", redis)
	stopWatching := server.watch(load.keys, noCountFalls())

	load.during(func() {
		for kill := range kills {
			if kill%4 == 3 {
				job.address() // This one dies as it restores, or catches up.
			} else {
				load.awaitProgress(server)
			}
			pause(r, 60*time.Millisecond)
			job.kill()
			if loseDisk && kill == kills/2 {
				require.NoError(t, os.RemoveAll(data))
			}
			job = run(1+r.IntN(4), []string{"10ms", "1h", "50ms"}[kill%3])
		}
	})
	server.await(load.sent)
	dial(job).await(load.sent)
	job.stop()
	require.Positive(t, stopWatching())
	featurepipe(t, "inspect", "--verify", checkpoints)
}

type letter struct {
	Cause  string `json:"cause"`
	Split  string `json:"split"`
	Offset int64  `json:"offset"`
}

// spoil writes a tombstone, and variants of an event that must become dead letters.
func (k *topic) spoil(r *rand.Rand, event workload.Event) (letters []letter) {
	write := func(cause string, value []byte) {
		partition := r.IntN(len(k.ends))
		letters = append(letters, letter{cause, fmt.Sprint(k.name, "/", partition), k.write(partition, value)})
	}
	write("bad", encode(k.t, event)[:20])
	write("bad", fmt.Appendf(nil, `{"user_id":%d,"item_id":%d,"behavior":"pv","price":1}`, event.User, event.Item))
	write("bad", []byte("\xff\x00"))
	event.TS = end.AddDate(1, 0, 0).UnixMilli()
	write("future", encode(k.t, event))
	k.write(r.IntN(len(k.ends)), nil)
	return letters
}

func deadLetters(t *testing.T, data string) (letters []letter) {
	paths, err := filepath.Glob(filepath.Join(data, "dead-letters", "*"))
	require.NoError(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			var l letter
			require.NoError(t, json.Unmarshal([]byte(line), &l), path)
			letters = append(letters, l)
		}
	}
	return letters
}
