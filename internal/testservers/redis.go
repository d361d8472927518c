package testservers

import (
	"bufio"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"
)

// Redis returns the URL of an empty server that belongs to the test alone.
func Redis(t testing.TB) string {
	t.Helper()
	if Real() {
		return "redis://" + realRedis(t)
	}
	fake := miniredis.RunT(t)
	fake.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		if command != "INFO" || len(args) != 1 || !strings.EqualFold(args[0], "memory") {
			return false
		}
		peer.WriteBulk("# Memory\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n")
		return true
	})
	return "redis://" + fake.Addr()
}

// tethered runs a command until standard input closes, which also happens when
// the test process is killed.
const tethered = `"$@" & exec >&- 2>&-; read -r _; kill -9 $!; wait`

func realRedis(t testing.TB) (address string) {
	t.Helper()
	var log strings.Builder
	for range 3 { // another process may take the port first
		port := freePort(t)
		command := exec.Command("sh", "-c", tethered, "sh", setting(t, envRedisServer),
			"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir())
		tether, err := command.StdinPipe()
		require.NoError(t, err)
		output, err := command.StdoutPipe()
		require.NoError(t, err)
		command.Stderr = command.Stdout
		require.NoError(t, command.Start())
		t.Cleanup(func() {
			require.NoError(t, tether.Close())
			require.NoError(t, command.Wait())
		})
		for lines := bufio.NewScanner(output); lines.Scan(); {
			log.WriteString(lines.Text() + "\n")
			if strings.Contains(lines.Text(), "Ready to accept connections") {
				go func() { _, _ = io.Copy(io.Discard, output) }()
				return "127.0.0.1:" + port
			}
		}
	}
	t.Fatalf("redis-server did not start:\n%s", log.String())
	return ""
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
