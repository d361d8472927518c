package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
)

type runCommand struct {
	Job   string `placeholder:"NAME" help:"The job to run. Needed only if this program has several."`
	Data  string `required:"" placeholder:"DIR" help:"Where the job keeps its state, checkpoints and dead letters."`
	Redis string `placeholder:"URL" help:"Also publish the features to this Redis."`
	inputFlags
	Archive string `group:"Kafka" placeholder:"DIR" help:"Keep every event here as Parquet, with its offset, for later use as --input."`
	engineFlags
	serverFlags `group:"Serving"`
	sampleFlags
}

type engineFlags struct {
	Mode        string   `group:"Processing" enum:"batch,stream," default:"" placeholder:"MODE" help:"batch sorts the input, which may be in any order, and ends. stream takes it as it comes. Default: batch for files, stream for Kafka."`
	Drain       bool     `group:"Processing" help:"At the end of the files, close every open window."`
	Parallelism count    `group:"Processing" placeholder:"N" help:"Tasks for each keyed stage. Default: one for each CPU."`
	Memory      byteSize `group:"Processing" placeholder:"SIZE" help:"Memory for the process, such as 2GiB. Default: a quarter of the machine's or container's."`
	IdleTimeout duration `group:"Processing" placeholder:"TIME" help:"Stop waiting for a partition that has been quiet this long. Default: 30s."`
	MaxFuture   duration `group:"Processing" placeholder:"TIME" help:"Set aside events dated this far ahead of their arrival. Default: 1h."`
	TrustDates  bool     `group:"Processing" help:"Keep events of old data that are dated far beyond those around them."`

	Checkpoints         string    `group:"Recovery" placeholder:"PATH" help:"Keep checkpoints in this directory, or at s3://bucket/prefix. Default: where they have been, or else within --data."`
	From                string    `group:"Recovery" placeholder:"SAVEPOINT" help:"Start from this savepoint, unless the job's checkpoints already descend from it."`
	Rollback            bool      `group:"Recovery" help:"Go back to --from, whatever checkpoints there are."`
	RepeatOutput        bool      `group:"Recovery" help:"Fall back from a damaged checkpoint even if sinks then repeat what they have committed."`
	CheckpointInterval  duration  `group:"Recovery" placeholder:"TIME" help:"Time between checkpoints. Default: 10s."`
	CheckpointMinPause  duration  `group:"Recovery" placeholder:"TIME" help:"Least time from the end of one checkpoint to the next. Default: a tenth of the interval."`
	CheckpointTimeout   duration  `group:"Recovery" placeholder:"TIME" help:"Count a checkpoint as failed after this long. Default: 5m."`
	TolerableFailures   allowance `group:"Recovery" placeholder:"N" help:"Checkpoints that may fail in a row. Default: 3."`
	RetainedCheckpoints count     `group:"Recovery" placeholder:"N" help:"Checkpoints to keep. Default: 3."`
	Restarts            allowance `group:"Recovery" placeholder:"N" help:"Restarts in a row before a failing job gives up. Default: 10 on Kafka, 2 on files."`
	DropUnclaimedState  bool      `group:"Recovery" help:"Resume even if the checkpoint has state that the job no longer declares, and delete it."`
	KeepState           []string  `group:"Recovery" placeholder:"FEATURES" help:"Let these features, such as user__spend, keep their state although they now treat events differently."`
	Fill                []string  `group:"Recovery" sep:"none" placeholder:"PATH" help:"Before going on, fill the features that need history from these files."`
}

func (runCommand) Help() string {
	return `It resumes from the newest checkpoint in --data. On files it reads what is new, prints a summary
and exits. On Kafka it serves gRPC, on 127.0.0.1:7070 unless --grpc says otherwise, until SIGINT or
SIGTERM stops it with a checkpoint.

Examples:

    $0 run --data data --input events.jsonl --input 'archive/*.csv'
    $0 run --data data --kafka localhost:9092 --topic events --redis redis://localhost:6379`
}

func (c *runCommand) Run(ctx context.Context, a *app) error {
	for _, input := range c.Input {
		if within(c.Data, input) {
			return usagef("--data %s is within --input %s, so the job would read its own files: move one of them", c.Data, input)
		} else if c.Checkpoints != "" && within(c.Checkpoints, input) {
			return usagef("--checkpoints %s is within --input %s, so the job would read its own files: move one of them", c.Checkpoints, input)
		} else if c.SampleDir != "" && within(c.SampleDir, input) {
			return usagef("--sample-dir %s is within --input %s, so the job would read samples as events: move one of them", c.SampleDir, input)
		}
	}
	if c.Rollback && c.From == "" {
		return usagef("--rollback needs --from, the savepoint to go back to")
	}
	if c.archive = c.Archive; c.Archive != "" && len(c.Kafka) == 0 {
		return usagef("--archive keeps what --kafka brings: to read an archive, give it as --input")
	}
	chosen, err := a.jobNamed(c.Job)
	if err != nil {
		return err
	}
	job, err := chosen.build(&c.inputFlags)
	if err != nil {
		return err
	}
	if err := c.fillFrom(chosen, job); err != nil {
		return err
	}
	if c.Redis != "" {
		features.PublishTo(job, c.Redis)
	}
	store, endSampling, err := c.sample(a, features.Embedded(job))
	if err != nil {
		return err
	}
	defer endSampling()
	config := c.config(a)
	defer limitMemory(config.Memory)()

	began := time.Now()
	c.admin = adminOf(job, store)
	err = runServing(ctx, job, store, config, func(serve func(*serving.Server)) error {
		if c.GRPC == "" && (len(c.Kafka) == 0 || c.batch()) {
			return nil
		}
		server, err := c.listen(c.GRPC)
		switch {
		case c.GRPC == "" && errors.Is(err, syscall.EADDRINUSE):
			a.log.Warn("not serving gRPC: the default address is taken, so choose another with --grpc", "addr", defaultAddr)
			return nil
		case err != nil:
			return err
		}
		a.log.Info("serving gRPC", "addr", server.Addr())
		serve(server)
		return nil
	})
	if err != nil {
		return err
	}
	return c.summarize(a.stdout, chosen.jobName(), job.Stats(), time.Since(began), ctx.Err() != nil)
}

func (c *runCommand) batch() bool { return c.Mode == "batch" || c.Mode == "" && len(c.Kafka) == 0 }

// limitMemory covers what Go manages. The rest is for the executable and Pebble's cache.
func limitMemory(memory int64) (undo func()) {
	before := debug.SetMemoryLimit(max(memory/8*7-32<<20, memory/4*3))
	return func() { debug.SetMemoryLimit(before) }
}

func within(path, dir string) bool {
	path, _ = filepath.Abs(path) // Without a working directory, the job fails later.
	dir, _ = filepath.Abs(dir)
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

func (c *runCommand) config(a *app) streaming.Config {
	return streaming.Config{
		Data:                c.Data,
		Checkpoints:         c.Checkpoints,
		From:                c.From,
		Rollback:            c.Rollback,
		RepeatOutput:        c.RepeatOutput,
		Batch:               c.batch(),
		Parallelism:         int(c.Parallelism),
		Memory:              cmp.Or(int64(c.Memory), streaming.DefaultMemory()),
		CheckpointInterval:  time.Duration(c.CheckpointInterval),
		CheckpointMinPause:  time.Duration(c.CheckpointMinPause),
		CheckpointTimeout:   time.Duration(c.CheckpointTimeout),
		TolerableFailures:   int(c.TolerableFailures),
		RetainedCheckpoints: int(c.RetainedCheckpoints),
		Restarts:            int(c.Restarts),
		IdleTimeout:         time.Duration(c.IdleTimeout),
		MaxFuture:           time.Duration(c.MaxFuture),
		TrustDates:          c.TrustDates,
		Drain:               c.Drain,
		DropUnclaimedState:  c.DropUnclaimedState,
		KeepState:           c.KeepState,
		Logger:              a.log,
	}
}

// runServing runs a job and serves its store on the socket in its data directory.
// Once it holds that directory's lock it calls started, which may add servers.
func runServing(ctx context.Context, job *streaming.Job, store features.Store, config streaming.Config, started func(serve func(*serving.Server)) error) error {
	servers, ctx := errgroup.WithContext(ctx) // a server that fails stops the job
	// The socket outlasts the last checkpoint, so that nobody turns to the one before.
	untilEnd, end := context.WithCancel(samples.Exempt(context.Background()))
	serve := func(server *serving.Server) {
		servers.Go(func() error { return server.Serve(untilEnd, store) })
	}
	config.OnStart = func() error {
		path := socketIn(config.Data)
		// The previous run may have given up the lock but not yet the socket.
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		server, err := serving.Listen("unix:"+path, serving.Options{Admin: adminOf(job, store)})
		if err != nil {
			return err
		}
		serve(server)
		return started(serve)
	}
	err := job.Run(ctx, config)
	end()
	return errors.Join(err, servers.Wait())
}

func (c *runCommand) summarize(out io.Writer, job string, stats streaming.Stats, took time.Duration, interrupted bool) error {
	deadLetters := filepath.Join(c.Data, "dead-letters")
	if bad := stats.DeadLetters["bad"]; bad > 0 && bad == stats.Records-stats.Tombstones {
		return fmt.Errorf("every record was bad (%s, kept in %s; to read them again, use a new --data); the first: %s",
			humanize.Comma(bad), deadLetters, stats.FirstDeadLetter)
	}
	lines := []string{fmt.Sprintf("%s: read %s in %v (%s/s)", job, counted(stats.Records, "event"),
		took.Round(time.Millisecond), humanize.Comma(int64(float64(stats.Records)/took.Seconds())))}
	if len(stats.DeadLetters) > 0 {
		lines = append(lines, fmt.Sprintf("dead letters: %s, in %s; the first: %s", byCause(stats.DeadLetters), deadLetters, stats.FirstDeadLetter))
	}
	if stats.Repeats > 0 {
		lines = append(lines, "skipped as already counted: "+humanize.Comma(stats.Repeats))
	}
	if stats.NullKeys > 0 {
		lines = append(lines, "null keys skipped: "+humanize.Comma(stats.NullKeys))
	}
	if stats.Erased > 0 {
		lines = append(lines, "erased keys skipped: "+humanize.Comma(stats.Erased))
	}
	if stats.Tombstones > 0 {
		lines = append(lines, "tombstones skipped: "+humanize.Comma(stats.Tombstones))
	}
	if interrupted {
		lines = append(lines, "stopped at a checkpoint; the same command resumes from it")
	} else if stats.OpenWindows {
		lines = append(lines, "some windows are left open for the next run; --drain closes them")
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func counted(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

func byCause(deadLetters map[string]int64) string {
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(deadLetters)) {
		causes = append(causes, humanize.Comma(deadLetters[cause])+" "+cause)
	}
	return strings.Join(causes, ", ")
}
