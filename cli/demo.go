package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/serving"
	"github.com/featurepipe/featurepipe/streaming"
)

const frameInterval = time.Second

type demoCommand struct {
	Duration    duration `placeholder:"TIME" help:"Stop after this long. Default: run until interrupted."`
	Job         string   `placeholder:"NAME" help:"The job to show. Needed only if this program has several."`
	serverFlags `group:"Serving"`
}

func (demoCommand) Help() string {
	return `It runs the real pipeline on generated events, in a temporary directory, and serves the features
on 127.0.0.1:7070, or on a free port if that one is taken.

Examples:

    $0 demo
    $0 demo --grpc 127.0.0.1:9000 --duration 1m`
}

// A display is the part of a [Demo] that is shown.
type display struct {
	view           string
	keys, features []string
}

func (c *demoCommand) Run(ctx context.Context, a *app) (err error) {
	chosen, err := a.jobNamed(c.Job)
	if err != nil {
		return err
	}
	job, shown := chosen.buildDemo()
	if job == nil {
		return fmt.Errorf("job %q has no demo traffic: WithDemo gives it some", chosen.jobName())
	}
	// With its terminal or pipe closed, the demo ends at its next write, and cleans up.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	data, err := os.MkdirTemp("", "featurepipe-demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(data)) }()

	group, ctx := errgroup.WithContext(ctx)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if c.Duration > 0 {
		defer time.AfterFunc(time.Duration(c.Duration), stop).Stop()
	}
	store := features.Embedded(job)
	group.Go(func() error {
		defer stop()
		return runServing(ctx, job, store, streaming.Config{Data: data, Logger: a.log}, func(serve func(*serving.Server)) error {
			server, err := c.listen(c.GRPC)
			if c.GRPC == "" && errors.Is(err, syscall.EADDRINUSE) {
				server, err = c.listen("127.0.0.1:0")
			}
			if err != nil {
				return err
			}
			serve(server)
			group.Go(func() error { return shown.watch(ctx, a.stdout, store) })
			_, err = fmt.Fprint(a.stdout, c.introduction(a, chosen.jobName(), server.Addr(), shown))
			return err
		})
	})
	return group.Wait()
}

func (c *demoCommand) introduction(a *app, job, addr string, shown display) string {
	keys := make([]string, len(shown.keys))
	for i, key := range shown.keys {
		keys[i] = shellWord(key)
	}
	token, header := "", ""
	if c.Token != "" {
		token, header = " --token TOKEN", " -H 'authorization: Bearer TOKEN'"
	}
	return fmt.Sprintf(`Running the job %q on generated traffic, and serving gRPC on %s. Ctrl-C stops it.

Try, in another terminal:

  %[3]s get --server %[4]s%[5]s --view %[6]s %[7]s
  grpcurl -plaintext%[8]s %[4]s featurepipe.v1.FeatureService/Catalogue
  %[3]s init myfeatures

`, job, addr, a.invocation(), shellWord(addr), token, shellWord(shown.view), strings.Join(keys, " "), header)
}

// watch prints the shown keys every second: in place on a terminal, or else one
// table after another.
func (d display) watch(ctx context.Context, out io.Writer, store features.Store) error {
	redraw := isTerminal(out)
	rewind := ""
	for pause := frameInterval / 4; ; pause = frameInterval {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		frame, err := d.table(ctx, store)
		if errors.Is(err, features.ErrUnavailable) || ctx.Err() != nil {
			continue
		} else if err != nil {
			return err
		}
		if redraw {
			// Wrapping is off while it draws, so that a narrow window keeps the line count.
			frame, rewind = rewind+"\x1b[?7l"+frame+"\x1b[?7h", fmt.Sprintf("\r\x1b[%dA\x1b[J", strings.Count(frame, "\n"))
		} else {
			frame += "\n"
		}
		if _, err := io.WriteString(out, frame); err != nil {
			return err
		}
	}
}

func (d display) table(ctx context.Context, store features.Store) (string, error) {
	views, err := store.Catalogue(ctx)
	if err != nil {
		return "", err
	}
	_, query, err := queryOf(views, d.view, d.features, d.keys)
	if err != nil {
		return "", err
	}
	results, err := store.Lookup(ctx, features.Request{Queries: []features.Query{query}})
	if err != nil {
		return "", err
	}
	cells := d.view + "\t" + strings.Join(results[0].Features, "\t") + "\t\n"
	for i, row := range results[0].Rows {
		cells += d.keys[i] + "\t"
		for _, value := range row.Values {
			if number, ok := value.(float64); ok {
				cells += fmt.Sprintf("%.2f\t", number)
			} else {
				cells += jsonOf(value) + "\t"
			}
		}
		cells += "\n"
	}
	var table strings.Builder
	aligned := tabwriter.NewWriter(&table, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, err = io.WriteString(aligned, cells)
	err = errors.Join(err, aligned.Flush())
	return table.String(), err
}
