// Jobs runs featurepipe's side of one DataStream workload, and prints a checksum of its results.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/featurepipe/featurepipe/streaming"
)

type command struct {
	Workload   string `arg:"" enum:"${workloads}" help:"One of: ${workloads}."`
	Input      string `arg:"" type:"existingfile" help:"The workload's events.jsonl."`
	CPUProfile string `name:"cpuprofile" placeholder:"FILE" help:"Write a CPU profile here."`
}

func main() {
	parsed := kong.Parse(new(command), kong.Vars{"workloads": strings.Join(slices.Sorted(maps.Keys(workloads)), ",")},
		kong.Description("Run featurepipe's side of a workload, with its state in a temporary directory."))
	parsed.FatalIfErrorf(parsed.Run())
}

func (c *command) Run() (err error) {
	if c.CPUProfile != "" {
		profile, createErr := os.Create(c.CPUProfile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, profile.Close()) }()
		if err := pprof.StartCPUProfile(profile); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	debug.SetMemoryLimit(streaming.DefaultMemory() / 8 * 7)

	events, sum, err := run(context.Background(), c.Workload, c.Input)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("events=%d\n%s rows and column sums: %s\n", events, c.Workload, sum)
	return err
}

// run does a workload from empty state, and counts the events that it read.
func run(ctx context.Context, workload, input string) (events int64, sum checksum, err error) {
	data, err := os.MkdirTemp("", "featurepipe-jobs")
	if err != nil {
		return 0, sum, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(data)) }()

	job, sink := streaming.NewJob(workload), new(checksumSink)
	workloads[workload](job, input).To("checksum", sink)
	// A restart would add rows to the checksum twice.
	if err := job.Run(ctx, streaming.Config{Data: data, Drain: true, Restarts: -1}); err != nil {
		return 0, sum, err
	}
	stats := job.Stats()
	if stats.FirstDeadLetter != "" {
		return 0, sum, fmt.Errorf("dead letters, the first of which is %s", stats.FirstDeadLetter)
	}
	return stats.Records, sink.total, nil
}
