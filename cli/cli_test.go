package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming"
)

func TestUsageMistakesAreOneLine(t *testing.T) {
	t.Chdir(t.TempDir())
	run := func(args ...string) []string {
		return append([]string{"run", "--data", "d", "--input", "f.jsonl"}, args...)
	}
	for want, args := range map[string][]string{
		`expected one of`:                  {},
		`did you mean "serve"`:             {"serv"},
		`--data=DIR`:                       {"run", "--input", "f.jsonl"},
		`--input=PATH or --kafka=HOSTS`:    {"run", "--data", "d"},
		`--kafka needs --topic`:            {"run", "--data", "d", "--kafka", "127.0.0.1:1"},
		`can't be used together`:           run("--kafka", "127.0.0.1:1"),
		`--mode must be one of`:            run("--mode", "fast"),
		`this program has searches`:        run("--job", "shop"),
		`--memory: want a size`:            run("--memory", "lots"),
		`at least 16 MiB`:                  run("--memory", "512"),
		`--data is empty`:                  run("--data", ""),
		`--parallelism: want a whole`:      run("--parallelism", "0"),
		`--restarts: want a whole`:         run("--restarts=-1"),
		`--checkpoint-interval: want a`:    run("--checkpoint-interval", "10"),
		`--redis=URL or --server=ADDR`:     {"get", "--view", "user", "1"},
		`--at`:                             {"get", "--data", "d", "--view", "user", "--at", "noon", "1"},
		`needs a token: set --token`:       {"serve", "--data", "d", "--grpc", "0.0.0.0:99999"}, // a port that cannot be bound
		`--data and --redis can't be used`: {"serve", "--data", "d", "--redis", "redis://127.0.0.1:1"},
	} {
		require.Contains(t, prog.fails(t, 2, args...), want)
	}
	require.NoDirExists(t, "d")

	other := NewJob("other", search.at, time.Second, func(streaming.DataStream[search]) {})
	require.Contains(t, withJobs(searches, other).fails(t, 2, run()...), "--job: searches, other")
	require.Contains(t, featureserve.fails(t, 2), "--data=DIR or --redis=URL")
	require.Contains(t, prog.fails(t, 1, "demo"), "no demo traffic")
}

func TestHelpHasExamplesAndKeepsSecrets(t *testing.T) {
	t.Setenv("FEATUREPIPE_TOKEN", "sesame")
	for _, command := range []string{"demo", "init", "run", "get", "serve"} {
		help := prog.ok(t, command, "--help")
		require.Regexp(t, `Examples?:\s+prog `+command, help)
		require.NotContains(t, help, "sesame")
	}
	require.Contains(t, featureserve.ok(t, "--help"), "featureserve --data")
}

func TestFlagsWinOverTheEnvironment(t *testing.T) {
	t.Setenv("FEATUREPIPE_DATA", t.TempDir())
	t.Setenv("FEATUREPIPE_INPUT", inputFile(t, event(1, "a")))
	t.Setenv("FEATUREPIPE_MEMORY", "")
	t.Setenv("FEATUREPIPE_AT", "only get reads this")
	prog.ok(t, "run")
	other := t.TempDir()
	prog.ok(t, "run", "--data", other, "--input", inputFile(t, event(1, "a"), event(1, "b")))
	t.Setenv("FEATUREPIPE_AT", "")
	awaitCount(t, 1)

	t.Setenv("FEATUREPIPE_TOKEN", "sesame")
	addr := prog.start(t, "serve", "--data", other).addr(t)
	awaitCount(t, 2, "--server", addr)
	require.Contains(t, prog.fails(t, 1, "get", "--server", addr, "--token", "x", "--view", "user", "1"), "token is missing or wrong")
}

func startProgram(t *testing.T, args ...string) (*exec.Cmd, *transcript) {
	output := &transcript{}
	program := exec.CommandContext(t.Context(), os.Args[0], args...)
	program.Env = append(os.Environ(), asProgram+"=1")
	program.Stdout, program.Stderr = output, output
	require.NoError(t, program.Start())
	return program, output
}

func TestASignalStopsTheJobWithACheckpoint(t *testing.T) {
	topic, data := newTopic(t), t.TempDir()
	for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		topic.send(event(1, "a"))
		program, output := startProgram(t, topic.run(data, "--checkpoint-interval", "1h")...)
		awaitCount(t, i+1, "--server", output.await(t, `"serving gRPC" addr=(\S+)`))
		require.NoError(t, program.Process.Signal(signal))
		require.NoError(t, program.Wait(), "%s", output)
		require.Contains(t, output.String(), "stopped at a checkpoint")
		require.NoFileExists(t, filepath.Join(data, "job.sock"))
		awaitCount(t, i+1, "--data", data)
	}
}

func TestASecondSignalEndsTheProcess(t *testing.T) {
	program, output := startProgram(t, "run", "--data", t.TempDir(), "--input", inputFile(t, event(1, "hang")))
	output.await(t, "hanging")
	require.NoError(t, program.Process.Signal(syscall.SIGINT))
	go func() { // One that follows the first at once counts as the same.
		for program.Process.Signal(syscall.SIGTERM) == nil {
			time.Sleep(poll)
		}
	}()
	require.Error(t, program.Wait())
	require.Contains(t, []int{130, 143}, program.ProcessState.ExitCode())
}
