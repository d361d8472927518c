package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
)

type savepointCommand struct {
	Server string `group:"Job (one of these)" xor:"job" required:"" placeholder:"ADDR" help:"Ask the running job at HOST:PORT or unix:PATH."`
	Data   string `group:"Job (one of these)" xor:"job" required:"" placeholder:"DIR" help:"Ask the job that runs on this directory, or else export its newest checkpoint."`

	To    string `required:"" placeholder:"PATH" help:"An empty or missing directory on the job's machine, or s3://bucket/prefix."`
	Stop  bool   `help:"End the job at the savepoint. If that cannot be written, the job goes on."`
	Token string `placeholder:"TOKEN" help:"The bearer token of --server. Better set as FEATUREPIPE_TOKEN."`
}

func (savepointCommand) Help() string {
	return `A savepoint holds all of a job's state and positions, and can be moved. run --from starts from it.

Examples:

    $0 savepoint --data data --to savepoints/monday
    $0 savepoint --server 127.0.0.1:7070 --stop --to s3://backups/shop/monday`
}

func (c *savepointCommand) Run(ctx context.Context, a *app) error {
	path := checkpoint.Absolute(c.To) // The job may have another working directory.
	if err := c.write(ctx, path); err != nil {
		return err
	}
	_, err := fmt.Fprintln(a.stdout, path)
	return err
}

func (c *savepointCommand) write(ctx context.Context, path string) error {
	addr := c.Server
	if c.Data != "" {
		if running, err := serving.Listening(socketIn(c.Data)); err != nil {
			return err
		} else if !running {
			return streaming.ExportCheckpoint(ctx, c.Data, path)
		}
		addr = "unix:" + socketIn(c.Data)
	}
	job, err := serving.Dial(addr, serving.WithToken(c.Token))
	if err != nil {
		return err
	}
	save := job.Savepoint
	if c.Stop {
		save = job.StopWithSavepoint
	}
	return errors.Join(save(ctx, path), job.Close())
}
