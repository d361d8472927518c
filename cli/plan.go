package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/featurepipe/featurepipe/streaming"
)

type planCommand struct {
	Job                string   `placeholder:"NAME" help:"The job to check. Needed only if this program has several."`
	From               string   `xor:"state" required:"" placeholder:"SAVEPOINT" help:"Compare it with this savepoint."`
	Data               string   `xor:"state" required:"" placeholder:"DIR" help:"Compare it with the newest checkpoint of this data directory."`
	KeepState          []string `placeholder:"FEATURES" help:"As for run."`
	DropUnclaimedState bool     `help:"As for run."`
	JSON               bool     `help:"Print a line of JSON for each feature and state."`
}

func (planCommand) Help() string {
	return `It changes nothing, and the job may be running. Each feature, and each state of an operator, is kept,
added, removed, migrated, needs history or is refused. If any is refused the status is 1, and run would fail too.

Example:

    $0 plan --from savepoints/monday`
}

func (c *planCommand) Run(ctx context.Context, a *app) error {
	chosen, err := a.jobNamed(c.Job)
	if err != nil {
		return err
	}
	job, err := chosen.build(nil)
	if err != nil {
		return err
	}
	changes, err := job.Plan(ctx, streaming.Config{Data: c.Data, From: c.From, KeepState: c.KeepState, DropUnclaimedState: c.DropUnclaimedState, Logger: a.log})
	if err != nil {
		return err
	}
	var refused []string
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, change := range changes {
		if change.Action == "refused" {
			refused = append(refused, change.Name)
		}
		// The table keeps its first error for Flush.
		if c.JSON {
			_ = json.NewEncoder(table).Encode(change)
		} else {
			_, _ = fmt.Fprintln(table, strings.TrimSuffix(fmt.Sprintf("%s\t%s\t%s\t%s", change.Kind, change.Name, change.Action, change.Reason), "\t"))
		}
	}
	if err := table.Flush(); err != nil || refused == nil {
		return err
	}
	return fmt.Errorf("the job cannot resume: %s would be refused", strings.Join(refused, ", "))
}
