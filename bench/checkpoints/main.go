// Checkpoints measures what large state costs to save and to restore.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"time"

	"github.com/alecthomas/kong"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

type command struct {
	Keys   int64  `default:"10000000" help:"How many keys have state."`
	Rounds int    `default:"20" help:"How many checkpoints to measure. A hundredth of the keys change before each."`
	Resume string `hidden:"" help:"Be the job that crashes, on this data directory."`
}

func main() {
	parsed := kong.Parse(new(command), kong.Description("Measure incremental checkpoints, their pauses, and recovery."))
	parsed.FatalIfErrorf(parsed.Run())
}

func config(data string) streaming.Config {
	return streaming.Config{Data: data, CheckpointInterval: time.Hour, Logger: slog.New(slog.DiscardHandler)}
}

func (c *command) Run() (err error) {
	debug.SetMemoryLimit(streaming.DefaultMemory() / 8 * 7)
	if c.Resume != "" {
		return c.resume()
	}
	data, err := os.MkdirTemp("", "featurepipe-checkpoints")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(data)) }()
	if err := c.measureCheckpoints(data); err != nil {
		return err
	}
	debug.FreeOSMemory()
	return c.measureRecovery(data)
}

func (c *command) measureCheckpoints(data string) (err error) {
	f, triggers := &feed{keys: c.Keys}, make(chan chan<- error)
	job := f.job()
	(*engine.Job)(job).Adjust(func(config *engine.Config) { config.Triggers = triggers })
	ctx, stop := context.WithCancelCause(context.Background())
	ended := make(chan error, 1)
	go func() {
		ended <- job.Run(ctx, config(data))
		stop(errors.New("the job ended"))
	}()
	defer func() {
		stop(nil)
		err = errors.Join(err, <-ended)
	}()

	storage, stored := checkpoint.NewStorage(ctx, vfs.Default, data+"/checkpoints"), map[string]bool{}
	var shares []float64
	var pauses []time.Duration
	for round := range c.Rounds + 1 {
		events := c.Keys / 100
		if round == 0 {
			events = c.Keys
		}
		if err := f.awaitSeen(ctx, f.allowed.Add(events)); err != nil {
			return err
		}
		pause, err := f.checkpoint(ctx, triggers)
		if err != nil {
			return err
		}
		m, err := storage.Newest()
		if err != nil {
			return err
		}
		var size, added int64
		for _, file := range m.Files {
			if size += file.Size; !stored[file.Hash] {
				added, stored[file.Hash] = added+file.Size, true
			}
		}
		fmt.Printf("checkpoint %d: %s new of %s; the slowest event took %v\n", round, humanize.IBytes(uint64(added)), humanize.IBytes(uint64(size)), pause.Round(time.Microsecond))
		if round > 0 {
			shares, pauses = append(shares, float64(added)/float64(size)), append(pauses, pause)
		}
	}
	var total float64
	for _, share := range shares {
		total += share
	}
	slices.Sort(pauses)
	_, err = fmt.Printf("\n%s keys: a checkpoint adds %.1f%% of the state on average, and at most %.1f%%\nthe slowest event during one: median %v, worst %v\n",
		humanize.Comma(c.Keys), 100*total/float64(len(shares)), 100*slices.Max(shares), pauses[len(pauses)/2].Round(time.Microsecond), slices.Max(pauses).Round(time.Microsecond))
	return err
}

// checkpoint takes one while an event comes each millisecond, and returns the longest
// that any of those waited.
func (f *feed) checkpoint(ctx context.Context, triggers chan<- chan<- error) (time.Duration, error) {
	f.slowest.Store(0)
	outcome := make(chan error, 1)
	for tick := time.Tick(time.Millisecond); ; {
		select {
		case triggers <- outcome:
			triggers = nil
		case <-tick:
			f.allowed.Add(1)
		case err := <-outcome:
			err = errors.Join(err, f.awaitSeen(ctx, f.allowed.Load()))
			return time.Duration(f.slowest.Load()), err
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// measureRecovery kills each process under load, so that all but the first start after a crash.
func (c *command) measureRecovery(data string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	var times []time.Duration
	for range 4 {
		child := exec.Command(program, "--keys", fmt.Sprint(c.Keys), "--resume", data)
		child.Stderr = os.Stderr
		out, err := child.StdoutPipe()
		began := time.Now()
		if err = errors.Join(err, child.Start()); err != nil {
			return err
		}
		_, err = bufio.NewReader(out).ReadString('\n')
		times = append(times, time.Since(began).Round(time.Millisecond))
		time.Sleep(time.Second)
		err = errors.Join(err, child.Process.Kill())
		_ = child.Wait() // It was killed.
		if err != nil {
			return fmt.Errorf("the job did not resume: %w", err)
		}
	}
	_, err = fmt.Printf("after kill -9, a new process has counted 1,000 events in %v\n", times[1:])
	return err
}

func (c *command) resume() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	f := &feed{keys: c.Keys}
	f.allowed.Store(math.MaxInt64)
	go func() {
		if f.awaitSeen(ctx, 1000) == nil {
			fmt.Println("flowing")
		}
	}()
	return f.job().Run(ctx, config(c.Resume))
}
