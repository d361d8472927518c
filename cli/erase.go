package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
)

type eraseCommand struct {
	Server string `group:"Job (one of these)" xor:"job" required:"" placeholder:"ADDR" help:"Ask the running job at HOST:PORT or unix:PATH."`
	Data   string `group:"Job (one of these)" xor:"job" required:"" placeholder:"DIR" help:"Ask the job that runs on this directory, or else rewrite its newest checkpoint."`

	Entity string `group:"Entity (one of these)" xor:"entity" required:"" placeholder:"COLUMN" help:"A key column, such as user_id."`
	View   string `group:"Entity (one of these)" xor:"entity" required:"" placeholder:"NAME" help:"Take the key column of this view. Other views with that column are erased too."`

	Redis     string   `placeholder:"URL" help:"The Redis of a stopped job. A running job knows its own."`
	SampleDir string   `placeholder:"DIR" help:"Samples of served rows to erase too. A running job erases its own."`
	Token     string   `placeholder:"TOKEN" help:"The bearer token of --server. Better set as FEATUREPIPE_TOKEN."`
	Keys      []string `arg:"" name:"key" sep:"none" help:"Values of the column."`
}

func (eraseCommand) Help() string {
	return `It removes every key that has one of the values, composite keys included, and the job drops their
events from then on. That cannot be undone. Older checkpoints, savepoints, archives, Kafka and what
sinks wrote keep what they have, and backfills still read it: see docs/erasing.md.

Examples:

    $0 erase --data data --entity user_id 42 43
    $0 erase --server 127.0.0.1:7070 --view user 42`
}

func (c *eraseCommand) Run(ctx context.Context, a *app) error {
	if slices.Contains(c.Keys, "") {
		return usagef("a key is empty")
	}
	e, err := c.erase(ctx)
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("erased %s of %s: %s of state, in %s",
		counted(int64(len(c.Keys)), "key"), c.Entity, counted(e.Rows, "row"), strings.Join(e.Searched, ", "))}
	if e.Others != nil {
		lines = append(lines, "not searched, as their keys have other columns: "+strings.Join(e.Others, ", "))
	}
	if e.Unnamed != nil {
		lines = append(lines, "not searched, as their keys have no name (see Keyed.Named): "+strings.Join(e.Unnamed, ", "))
	}
	if e.RedisPending {
		lines = append(lines, "Redis keeps its rows until the job's next run, or until you erase again with --redis")
	}
	if c.SampleDir != "" {
		count, err := samples.EraseEntities(ctx, c.SampleDir, c.Entity, c.Keys...)
		if err != nil {
			return fmt.Errorf("the state is erased, but not the samples: %w", err)
		}
		lines = append(lines, fmt.Sprintf("erased %s in %s", counted(int64(count), "sample"), c.SampleDir))
	}
	lines = append(lines, "older checkpoints, savepoints and history are unchanged, and backfills read history")
	_, err = fmt.Fprintln(a.stdout, strings.Join(lines, "\n"))
	return err
}

func (c *eraseCommand) erase(ctx context.Context) (e streaming.Erasure, err error) {
	addr := c.Server
	if c.Data != "" {
		if running, err := serving.Listening(socketIn(c.Data)); err != nil {
			return e, err
		} else if !running {
			return c.eraseStopped(ctx)
		}
		addr = "unix:" + socketIn(c.Data)
	}
	job, err := serving.Dial(addr, serving.WithToken(c.Token))
	if err != nil {
		return e, err
	}
	if err = c.findEntity(ctx, job); err == nil {
		e, err = job.Erase(ctx, c.Entity, c.Keys...)
	}
	return e, errors.Join(err, job.Close())
}

func (c *eraseCommand) eraseStopped(ctx context.Context) (e streaming.Erasure, err error) {
	if c.View != "" {
		store, err := features.OpenCheckpoint(c.Data)
		if err != nil {
			return e, err
		} else if err := errors.Join(c.findEntity(ctx, store), store.Close()); err != nil {
			return e, err
		}
	}
	return features.EraseStopped(ctx, c.Data, c.Redis, c.Entity, c.Keys...)
}

func (c *eraseCommand) findEntity(ctx context.Context, store features.Store) error {
	if c.View == "" {
		return nil
	}
	views, err := store.Catalogue(ctx)
	at := slices.IndexFunc(views, func(v features.ViewInfo) bool { return v.Name == c.View })
	if err != nil {
		return err
	} else if at < 0 {
		return fmt.Errorf("the job has no view %q", c.View)
	} else if len(views[at].Key) != 1 {
		return fmt.Errorf("view %q has a composite key: give one of its columns as --entity", c.View)
	}
	c.Entity = views[at].Key[0].Name
	return nil
}

// adminOf returns a job that also erases the samples which its store keeps.
func adminOf(job *streaming.Job, store features.Store) serving.Admin {
	if log, ok := store.(*samples.Log); ok {
		return sampledJob{job, log.Dir()}
	}
	return job
}

type sampledJob struct {
	*streaming.Job
	sampleDir string
}

func (j sampledJob) Erase(ctx context.Context, column string, keys ...string) (streaming.Erasure, error) {
	e, err := j.Job.Erase(ctx, column, keys...)
	if err == nil {
		_, err = samples.EraseEntities(ctx, j.sampleDir, column, keys...)
	}
	return e, err
}
