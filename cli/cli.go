// Package cli turns jobs into a program, with commands to run them and to serve
// and read their features:
//
//	func main() { cli.Main(cli.NewJob("shop", Event.Time, 5*time.Second, define)) }
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9"
)

// Main runs the command on the command line, and exits. SIGINT or SIGTERM asks the
// command to stop, and a second signal ends the process at once.
func Main(jobs ...Job) { os.Exit(Run(untilSignal(), os.Args, os.Stdout, os.Stderr, jobs...)) }

// ServeMain is like [Main] for featureserve: the serve command alone, with no jobs.
func ServeMain() { os.Exit(runServe(untilSignal(), os.Args, os.Stdout, os.Stderr)) }

// Run is [Main] within a process. Args starts with the program's name, and ending
// ctx stands for a signal. The status is 0, 1 for a failure or 2 for a usage mistake.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer, jobs ...Job) (status int) {
	var grammar struct {
		commonFlags
		Demo      demoCommand      `cmd:"" help:"Watch features change under generated traffic."`
		Init      initCommand      `cmd:"" help:"Start a project of your own."`
		Run       runCommand       `cmd:"" help:"Compute a job's features from Kafka or files."`
		Backfill  backfillCommand  `cmd:"" help:"Write a training set: features as they were at past times."`
		Audit     auditCommand     `cmd:"" help:"Check a sample of served features against history."`
		Get       getCommand       `cmd:"" help:"Print the features of some keys."`
		Serve     serveCommand     `cmd:"" help:"Serve features over gRPC, apart from the job."`
		Savepoint savepointCommand `cmd:"" help:"Export a job's state, to upgrade, move or roll back from."`
		Plan      planCommand      `cmd:"" help:"Tell what an upgrade would do to each feature and state."`
		Erase     eraseCommand     `cmd:"" help:"Remove entities from a job's state, Redis and samples, for good."`
		Inspect   inspectCommand   `cmd:"" help:"List, read or verify a savepoint or checkpoint."`
	}
	a := &app{program: args[0], jobs: jobs, stdout: stdout, stderr: stderr}
	return a.execute(ctx, &grammar, &grammar.commonFlags, args[1:],
		"Compute features from a stream of events, and serve them.")
}

func runServe(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	var grammar struct {
		commonFlags
		serveFlags
	}
	a := &app{program: args[0], stdout: stdout, stderr: stderr}
	return a.execute(ctx, &grammar, &grammar.commonFlags, args[1:], featureserveHelp)
}

type commonFlags struct {
	LogLevel slog.Level `placeholder:"LEVEL" help:"Log at this level and above: debug, info (the default), warn or error."`
}

// app is what every command needs.
type app struct {
	program        string
	jobs           []Job
	stdout, stderr io.Writer
	log            *slog.Logger
	level          slog.Level
}

// logAbove is the log without what is routine, unless that was asked for with debug.
func (a *app) logAbove(level slog.Level) *slog.Logger {
	if a.level < slog.LevelInfo {
		return a.log
	}
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: max(level, a.level)}))
}

func (a *app) name() string { return filepath.Base(a.program) }

func (a *app) execute(ctx context.Context, grammar any, common *commonFlags, args []string, description string) int {
	helped := false
	parser := kong.Must(grammar,
		kong.Name(a.name()), kong.Description(description), kong.Writers(a.stdout, a.stderr),
		kong.Help(a.printHelp), kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Exit(func(int) { helped = true }),
		kong.Resolvers(kong.ResolverFunc(fromEnvironment)),
		kong.BindTo(ctx, (*context.Context)(nil)))
	parsed, err := parser.Parse(args)
	if err == nil {
		err = refuseEmpty(parsed)
	}
	switch {
	case helped:
		return 0
	case err != nil:
		err = usageError{err}
	default:
		a.log = slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: common.LogLevel}))
		a.level = common.LogLevel
		err = parsed.Run(a)
	}
	if err == nil {
		return 0
	}
	status, line := 1, strings.ReplaceAll(err.Error(), "\n", "; ")
	if errors.As(err, new(usageError)) {
		status, line = 2, line+" (see --help)"
	}
	_, _ = fmt.Fprintf(a.stderr, "%s: %s\n", a.name(), line)
	return status
}

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// printHelp puts this program's name into the examples.
func (a *app) printHelp(options kong.HelpOptions, parsed *kong.Context) error {
	if command := parsed.Selected(); command != nil {
		command.Detail = strings.ReplaceAll(command.Detail, "$0", a.name())
	}
	for _, flag := range parsed.Flags() {
		// The usage line would list alternatives as if all were needed.
		flag.Required = flag.Required && len(flag.Xor) == 0
	}
	if err := kong.DefaultHelpPrinter(options, parsed); err != nil {
		return err
	}
	_, err := fmt.Fprintf(a.stdout, "\nEvery flag can be set in the environment: --log-level is %s.\n", variableOf("log-level"))
	return err
}

// redisLog takes the Redis client's own notes, which repeat errors that it also returns.
type redisLog struct{}

func (redisLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

func init() { redis.SetLogger(redisLog{}) }

func untilSignal() context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		cancel()
		// Some tools signal both a process and its group.
		for time.Sleep(100 * time.Millisecond); len(signals) > 0; {
			<-signals
		}
		os.Exit(128 + int((<-signals).(syscall.Signal)))
	}()
	return ctx
}
