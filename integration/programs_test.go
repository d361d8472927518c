// Package integration tests the built programs from outside, as their users run them.
package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 2 * time.Minute

var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "featurepipe-integration"); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := os.RemoveAll(binaries); err != nil {
		log.Fatal(err)
	}
}

var build = sync.OnceValue(func() error {
	output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binaries, "../cmd/...", "../examples/upgrading/...").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	// go test reuses a result until a file that the test itself looked at changes.
	return filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
})

// A process is a running program. It is killed when its test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr string // paths
	exited         chan struct{}
}

func start(t *testing.T, program string, args ...string) *process {
	t.Helper()
	require.NoError(t, build())
	cmd := exec.CommandContext(t.Context(), filepath.Join(binaries, program), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "FEATUREPIPE_") })
	cmd.SysProcAttr = diesWithTest()
	dir := t.TempDir()
	p := &process{t, cmd, filepath.Join(dir, "out"), filepath.Join(dir, "err"), make(chan struct{})}
	stdout, err := os.Create(p.stdout)
	require.NoError(t, err)
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	require.NoError(t, err)
	defer stderr.Close()
	p.cmd.Stdout, p.cmd.Stderr = stdout, stderr
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome.
		close(p.exited)
	}()
	t.Cleanup(func() {
		if <-p.exited; t.Failed() {
			t.Logf("%.300s\n%s", p.cmd, p.log())
		}
	})
	return p
}

// featurepipe runs a command that must succeed, and returns its standard output.
func featurepipe(t *testing.T, args ...string) string {
	t.Helper()
	return start(t, "featurepipe", args...).succeeds()
}

func (p *process) read(path string) string {
	text, err := os.ReadFile(path)
	require.NoError(p.t, err)
	return string(text)
}

func (p *process) log() string { return p.read(p.stderr) }

// wait returns the exit status, which is -1 after a fatal signal.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%.300s did not exit", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) succeeds() (stdout string) {
	p.t.Helper()
	require.Zero(p.t, p.wait(), "exit status")
	return p.read(p.stdout)
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// freeze sends SIGSTOP, and waits until every thread has obeyed.
func (p *process) freeze() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(p.t, err)
	require.False(p.t, status.Exited(), "it had exited")
}

// kill is kill -9, of a process that must not have failed by itself.
func (p *process) kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	require.Equal(p.t, -1, p.wait(), "exit status")
	require.NotContains(p.t, p.log(), "the job failed")
}

// stop sends SIGTERM, and expects a clean exit.
func (p *process) stop() (stdout string) {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	return p.succeeds()
}

var servingLine = regexp.MustCompile(`msg="serving gRPC" addr=(\S+)\n`)

// address waits until the process serves gRPC.
func (p *process) address() (address string) {
	p.t.Helper()
	eventually(p.t, func() error {
		match := servingLine.FindStringSubmatch(p.log())
		if match == nil {
			return errors.New("it does not serve gRPC")
		}
		address = match[1]
		return nil
	})
	return address
}

// eventually repeats try until it succeeds, or the test has failed elsewhere.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
