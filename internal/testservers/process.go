package testservers

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// tethered runs a command until standard input closes, which also happens when
// the test process is killed.
const tethered = `"$@" & exec >&- 2>&-; read -r _; kill -9 $!; wait`

// launch starts a server, and waits until it prints ready. Kill is kill -9, and
// happens at the end of the test at the latest.
func launch(t testing.TB, ready string, args ...string) (kill func()) {
	t.Helper()
	command := exec.Command("sh", append([]string{"-c", tethered, "sh"}, args...)...)
	tether, err := command.StdinPipe()
	require.NoError(t, err)
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = command.Stdout
	require.NoError(t, command.Start())
	kill = sync.OnceFunc(func() {
		require.NoError(t, tether.Close())
		require.NoError(t, command.Wait())
	})
	t.Cleanup(kill)
	defer time.AfterFunc(3*patience, kill).Stop()

	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), ready) {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return kill
		}
		fmt.Fprintln(&log, lines.Text())
	}
	t.Fatalf("%s did not start:\n%s", args[0], log.String())
	return nil
}

var portsTaken sync.Map

// freePort chooses among the ports that systems do not hand out by themselves, so
// that it stays free while its server restarts.
func freePort(t testing.TB) (port int) {
	t.Helper()
	eventually(t, func() error {
		port = 10_000 + rand.IntN(20_000)
		if _, taken := portsTaken.LoadOrStore(port, true); taken {
			return fmt.Errorf("port %d is another test's", port)
		}
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return err
		}
		return listener.Close()
	})
	return port
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
