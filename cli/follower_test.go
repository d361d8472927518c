package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
)

func countIn(t *testing.T, store features.Store) (int64, error) {
	type row struct {
		N int64 `json:"n_1h"`
	}
	rows, err := features.Get[row](t.Context(), store, "user", 1)
	if err != nil {
		return 0, err
	}
	return rows[0].N, nil
}

func newFollower(t *testing.T, data string) *follower {
	store := &follower{dir: data}
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestFollowerTakesNewerCheckpoints(t *testing.T) {
	data := t.TempDir()
	store := newFollower(t, data)
	_, err := countIn(t, store)
	require.ErrorIs(t, err, features.ErrUnavailable)
	run := []string{"run", "--data", data}
	for want := range int64(3) {
		run = append(run, "--input", inputFile(t, event(1, "a")))
		prog.ok(t, run...)
		n, err := countIn(t, store)
		require.NoError(t, err)
		require.Equal(t, want+1, n)
	}
}

func TestFollowerNeverGoesBack(t *testing.T) {
	topic, data := newTopic(t), t.TempDir()
	run := topic.run(data, "--checkpoint-interval", "1h")
	store := newFollower(t, data)
	await := func(want int64) {
		require.Eventually(t, func() bool { n, _ := countIn(t, store); return n == want }, patience, poll)
	}

	topic.send(event(1, "a"))
	job := prog.start(t, run...)
	await(1)
	require.Zero(t, job.stop())
	n, err := countIn(t, store)
	require.NoError(t, err, "a job that stopped cleanly left a final checkpoint")
	require.EqualValues(t, 1, n)

	program, _ := startProgram(t, run...)
	topic.send(event(1, "b"))
	await(2)
	require.NoError(t, program.Process.Kill())
	require.Error(t, program.Wait())
	_, err = countIn(t, store)
	require.ErrorIs(t, err, features.ErrUnavailable, "the checkpoint has only the first event")
	awaitCount(t, 1, "--data", data) // a new reader has seen nothing newer

	prog.start(t, run...)
	require.Eventually(t, func() bool { n, err = countIn(t, store); return err == nil }, patience, poll)
	require.EqualValues(t, 2, n)
}
