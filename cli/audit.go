package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/featurepipe/featurepipe/backfill"
	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/streaming"
)

type auditCommand struct {
	Job      string   `placeholder:"NAME" help:"The job whose features to check. Needed only if this program has several."`
	Samples  string   `required:"" placeholder:"DIR" help:"What a server wrote with --sample-dir."`
	Features []string `placeholder:"NAMES" help:"Only these views or features, such as item,user__views_1h. Default: all."`
	MaxLag   duration `placeholder:"TIME" help:"How long an event may take from its arrival to being served. Default: 1m."`
	JSON     bool     `name:"json" help:"Print the report as JSON."`
	Output   string   `placeholder:"FILE" help:"Write every value that does not agree to this .jsonl file, local or on s3://."`
	historyFlags
}

func (auditCommand) Help() string {
	return `It recomputes each sampled row from history, and says for each feature how many values agree, and why
the others do not. The exit status is 1 if there is a real difference.

Examples:

    $0 run --data data --kafka localhost:9092 --topic events --archive history --sample-dir samples
    $0 audit --input history --arrival _arrival --samples samples`
}

func (c *auditCommand) Run(ctx context.Context, a *app) error {
	if c.Output != "" && filepath.Ext(c.Output) != ".jsonl" {
		return usagef("--output %s must be a .jsonl file", c.Output)
	}
	for _, input := range append([]string{c.Samples}, c.Input...) {
		if c.Output != "" && within(c.Output, input) {
			return usagef("--output %s would replace the input %s, or be read with it next time: choose another", c.Output, input)
		}
	}
	report, err := c.audit(ctx, a)
	if err != nil {
		return err
	}
	text := c.table
	if c.JSON {
		text = c.json
	}
	if _, err := io.WriteString(a.stdout, text(report)); err != nil {
		return err
	} else if differences := report.Count(backfill.RealDifference); differences > 0 {
		return fmt.Errorf("found %s", counted(differences, "real difference"))
	}
	return nil
}

func (c *auditCommand) audit(ctx context.Context, a *app) (backfill.Report, error) {
	chosen, err := a.jobNamed(c.Job)
	if err != nil {
		return backfill.Report{}, err
	}
	request := backfill.AuditRequest{Samples: c.Samples, Features: c.Features, MaxLag: time.Duration(c.MaxLag), Options: c.options(a)}
	defer limitMemory(request.Memory)()
	bar := newProgressBar(a.stderr)
	defer bar.clear()
	request.Progress = bar.show
	newJob := func() (*streaming.Job, error) { return chosen.build(&c.inputFlags) }
	if c.Output == "" {
		return backfill.Audit(ctx, newJob, request)
	}

	file, err := objects.Create(ctx, c.Output)
	if err != nil {
		return backfill.Report{}, err
	}
	defer file.Abort()
	out := bufio.NewWriter(file)
	request.OnDifference = func(d backfill.Difference) error {
		_, err := out.WriteString(differenceJSON(d) + "\n")
		return err
	}
	report, err := backfill.Audit(ctx, newJob, request)
	if err != nil {
		return report, err
	} else if err := out.Flush(); err != nil {
		return report, err
	}
	return report, file.Commit()
}

// notes say what the verdicts rest on.
func (c *auditCommand) notes(r backfill.Report) []string {
	notes := []string{fmt.Sprintf("assumed: each event was served within %v of its %s", r.MaxLag, c.Arrival)}
	if c.Arrival == "" {
		notes[0] = fmt.Sprintf("assumed, without --arrival: each event was served within %v of its own time; "+
			"a late arrival counts as lag within that, and as a real difference beyond it", r.MaxLag)
	}
	if len(r.SetAside) > 0 {
		notes = append(notes, "records set aside, and so not counted: "+byCause(r.SetAside))
	}
	return notes
}

func (c *auditCommand) table(r backfill.Report) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, against %s from %s to %s\n\n", counted(r.Samples, "sample"), counted(r.Events, "event"),
		r.Oldest.Format(time.RFC3339Nano), r.Newest.Format(time.RFC3339Nano))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "feature\tchecked")
	for verdict := range backfill.RealDifference + 1 {
		fmt.Fprint(table, "\t", strings.ReplaceAll(verdict.String(), "_", " "))
	}
	for _, tally := range r.Features {
		fmt.Fprint(table, "\n", tally.Feature, "\t", humanize.Comma(tally.Checked()))
		for _, count := range tally.Counts {
			fmt.Fprint(table, "\t", humanize.Comma(count))
		}
	}
	if len(r.Examples) > 0 {
		fmt.Fprint(table, "\n\nreal difference\tkey\ttime\tserved\trecomputed")
	}
	for _, d := range r.Examples {
		fmt.Fprintf(table, "\n%s\t%s\t%s\t%s\t%s", d.Feature, keyJSON(d), d.Time.Format(time.RFC3339Nano), jsonOf(d.Served), jsonOf(d.Recomputed))
	}
	fmt.Fprintf(table, "\n\n%s\n", strings.Join(c.notes(r), "\n"))
	_ = table.Flush() // It writes to memory.
	return text.String()
}

func (c *auditCommand) json(r backfill.Report) string {
	var tallies, examples []string
	for _, tally := range r.Features {
		counts := []string{member("checked", tally.Checked())}
		for verdict, count := range tally.Counts {
			counts = append(counts, member(backfill.Verdict(verdict).String(), count))
		}
		tallies = append(tallies, jsonOf(tally.Feature)+":"+object(counts))
	}
	for _, d := range r.Examples {
		examples = append(examples, differenceJSON(d))
	}
	return object([]string{
		member("samples", r.Samples), member("events", r.Events), member("oldest", r.Oldest), member("newest", r.Newest),
		`"features":` + object(tallies), `"examples":[` + strings.Join(examples, ",") + "]", member("notes", c.notes(r)),
	}) + "\n"
}

func differenceJSON(d backfill.Difference) string {
	return object([]string{
		member("feature", d.Feature), `"key":` + keyJSON(d), member("time", d.Time), member("served_at", d.ServedAt),
		member("served", d.Served), member("recomputed", d.Recomputed), member("verdict", d.Verdict.String()),
	})
}

func keyJSON(d backfill.Difference) string {
	var columns []string
	for _, column := range d.Key {
		columns = append(columns, member(column.Name, column.Value))
	}
	return object(columns)
}
