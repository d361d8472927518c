package streaming_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// twoCheckpoints covers one round and then two. It returns the paths of the newest one's
// manifest, of a file that is its own, and of one that both have.
func twoCheckpoints(t *testing.T, output ...string) (config streaming.Config, paths map[string]string) {
	config = streaming.Config{Data: t.TempDir(), Parallelism: 1}
	storage := engine.Checkpoints(vfs.Default, config.Data)
	paths = map[string]string{"manifest": filepath.Join(storage.Location(), "00000002.manifest")}
	for round, name := range []string{"shared file", "own file"} {
		requireTally(t, config, round, round+1, output...)
		m, err := storage.Newest()
		require.NoError(t, err)
		require.Len(t, m.Files, round+1)
		paths[name] = filepath.Join(storage.Location(), "files", m.Files[round].Hash)
	}
	return config, paths
}

func rewrite(path string, change func([]byte) []byte) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, change(content), 0o600)
}

func flipBit(path string) error {
	return rewrite(path, func(content []byte) []byte {
		content[len(content)/2] ^= 4
		return content
	})
}

func eachDamage(t *testing.T, test func(t *testing.T, target string, harm func(string) error)) {
	for how, harm := range map[string]func(string) error{"flipped": flipBit, "missing": os.Remove} {
		for _, target := range []string{"manifest", "own file"} {
			t.Run(how+" "+target, func(t *testing.T) { test(t, target, harm) })
		}
	}
}

func TestADamagedCheckpointGivesWayToTheOneBefore(t *testing.T) {
	eachDamage(t, func(t *testing.T, target string, harm func(string) error) {
		config, paths := twoCheckpoints(t)
		require.NoError(t, harm(paths[target]))
		var log bytes.Buffer
		config.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
		requireTally(t, config, 1, 2) // which makes the damaged file again
		require.Contains(t, log.String(), paths[target])

		storage := engine.Checkpoints(vfs.Default, config.Data)
		ids, err := storage.IDs()
		require.NoError(t, err)
		require.Equal(t, []int64{1, 3, 4}, ids)
		require.NoError(t, storage.Verify(ids...))
		require.FileExists(t, filepath.Join(storage.Location(), "00000002.damaged"))
		log.Reset()
		requireTally(t, config, 2, 3)
		require.Empty(t, log.String())
	})
}

func TestFallingBackAsksBeforeItRepeatsOutput(t *testing.T) {
	eachDamage(t, func(t *testing.T, target string, harm func(string) error) {
		output := t.TempDir()
		config, paths := twoCheckpoints(t, output)
		require.NoError(t, harm(paths[target]))
		before := filesIn(t, config.Data)
		_, err := tryTally(t, config, 3, output)
		require.ErrorContains(t, err, paths[target])
		require.ErrorContains(t, err, "--repeat-output")
		require.Equal(t, before, filesIn(t, config.Data))

		config.RepeatOutput = true
		requireTally(t, config, 1, 3, output)
		require.ElementsMatch(t, slices.Concat(rounds(0, 2), rounds(1, 3)), committedTicks(t, output))
		storage := engine.Checkpoints(vfs.Default, config.Data)
		first, err := storage.Read(1)
		require.NoError(t, err)
		last, err := storage.Newest()
		require.NoError(t, err)
		require.NotEqual(t, first.Lineage, last.Lineage)
	})
}

func TestWhatNoFallbackCuresIsRefused(t *testing.T) {
	for target, harm := range map[string]func(string) error{
		"shared file": flipBit,
		"manifest": func(path string) error {
			return rewrite(path, func(content []byte) []byte {
				return bytes.Replace(content, fmt.Append(nil, " ", checkpoint.FormatVersion, " "), []byte(" 99 "), 1)
			})
		},
	} {
		config, paths := twoCheckpoints(t)
		require.NoError(t, harm(paths[target]))
		before := filesIn(t, config.Data)
		_, err := tryTally(t, config, 3)
		require.ErrorContains(t, err, paths[target])
		require.Equal(t, before, filesIn(t, config.Data))
	}
}

func TestAFailedReadIsNoDamage(t *testing.T) {
	config, paths := twoCheckpoints(t)
	config.Logger = quiet
	for _, target := range []string{"manifest", "own file"} {
		job := newTally(streaming.Slice(rounds(0, 3)...))
		(*engine.Job)(job.Job).Adjust(func(c *engine.Config) {
			c.FS = errorfs.Wrap(c.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, filepath.Base(paths[target])) {
					return errorfs.ErrInjected
				}
				return nil
			}))
		})
		require.ErrorIs(t, job.Run(t.Context(), config), errorfs.ErrInjected)
	}
	requireTally(t, config, 2, 3)
}

func TestADamagedRecordOfTheLastRunIsReplaced(t *testing.T) {
	config, _ := twoCheckpoints(t)
	require.NoError(t, flipBit(filepath.Join(config.Data, "checkpoints", "run")))
	requireTally(t, config, 2, 3)
	last, err := engine.Checkpoints(vfs.Default, config.Data).LastRun()
	require.NoError(t, err)
	require.EqualValues(t, 3, last.Final)
}

func TestFallingBackNeverUndoesARollback(t *testing.T) {
	data := t.TempDir()
	path := savepointAfter(t, data, 1)
	requireTally(t, streaming.Config{Data: data}, 1, 5)
	rollback := streaming.Config{Data: data, From: path, Rollback: true}
	requireTally(t, rollback, 1, 2)
	for _, name := range []string{"00000003.manifest", "00000004.manifest"} {
		require.NoError(t, flipBit(filepath.Join(data, "checkpoints", name)))
	}
	_, err := tryTally(t, streaming.Config{Data: data}, 6)
	require.ErrorContains(t, err, "is whole")
	requireTally(t, rollback, 1, 3)
}
