package socket

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func listening(t *testing.T, path string) bool {
	live, err := Listening(path)
	require.NoError(t, err)
	return live
}

func TestAnyPathGivesAPrivateSocket(t *testing.T) {
	t.Chdir(t.TempDir())
	deep := filepath.Join(strings.Repeat("d", 150), "a b,%3f#")
	for _, dir := range []string{"@relative", deep, filepath.Join(t.TempDir(), deep)} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
		path := filepath.Join(dir, "job.sock")
		require.False(t, listening(t, path))
		listener, err := Listen(path)
		require.NoError(t, err)
		require.True(t, listening(t, path))
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, os.ModeSocket|0o600, info.Mode())

		require.NoError(t, listener.Close())
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	first, err := Listen(path)
	require.NoError(t, err)
	_, err = Listen(path)
	require.ErrorContains(t, err, "in use")

	require.NoError(t, first.(listener).Listener.Close()) // as a crash leaves it
	require.False(t, listening(t, path))
	second, err := Listen(path)
	require.NoError(t, err)
	require.NoError(t, second.Close())

	require.NoError(t, os.WriteFile(path, []byte("precious"), 0o600))
	_, err = Listen(path)
	require.ErrorContains(t, err, "in use")
}

func TestCloseSparesASuccessor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	var listeners [2]net.Listener
	for i := range listeners {
		require.NoError(t, os.RemoveAll(path))
		var err error
		listeners[i], err = Listen(path)
		require.NoError(t, err)
	}
	require.NoError(t, listeners[0].Close())
	require.True(t, listening(t, path))
	require.NoError(t, listeners[1].Close())
}
