package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/featurepipe/featurepipe/backfill"
	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/files"
)

type backfillCommand struct {
	Job      string   `placeholder:"NAME" help:"The job whose features to compute. Needed only if this program has several."`
	Output   string   `required:"" placeholder:"FILE" help:"Write this .parquet, .arrow, .csv or .jsonl file, local or on s3://."`
	Features []string `placeholder:"NAMES" help:"Only these views or features, such as item,user__views_1h. Default: all."`

	Spine        []string          `group:"Rows (a spine, or a range)" sep:"none" placeholder:"PATH" help:"A table of keys and times. Each row comes back with its features. Repeat it for more files."`
	SpineTime    string            `group:"Rows (a spine, or a range)" placeholder:"COLUMN" help:"Its time column. Default: ts, event_timestamp, timestamp, event_time, time, or the events' own."`
	SpineColumns []string          `group:"Rows (a spine, or a range)" placeholder:"NAMES" help:"Its columns, if it has no header."`
	SpineRename  map[string]string `group:"Rows (a spine, or a range)" mapsep:"," placeholder:"OLD=NEW" help:"Other names for its columns. Default: as --rename."`
	From         string            `group:"Rows (a spine, or a range)" placeholder:"TIME" help:"With no spine, write every key of one view at this time,"`
	To           string            `group:"Rows (a spine, or a range)" placeholder:"TIME" help:"and at each step up to and including this one."`
	Every        duration          `group:"Rows (a spine, or a range)" placeholder:"TIME" help:"The step. Default: 24h."`

	historyFlags
}

// historyFlags are for the commands that replay history.
type historyFlags struct {
	inputFlags
	SkipBad     bool     `group:"Processing" help:"Set aside events that cannot be read, rather than stop."`
	Parallelism count    `group:"Processing" placeholder:"N" help:"Tasks for each keyed stage. Default: one for each CPU."`
	Memory      byteSize `group:"Processing" placeholder:"SIZE" help:"Memory for the process. Default: 1GiB, or a quarter of the machine's or container's if that is less."`
	TempDir     string   `group:"Processing" placeholder:"DIR" help:"Where to put what does not fit in memory. Default: the system's temporary directory."`
}

func (f *historyFlags) options(a *app) backfill.Options {
	return backfill.Options{
		AsKnown: f.Arrival != "", SkipBad: f.SkipBad, Parallelism: int(f.Parallelism), TempDir: f.TempDir,
		Memory: cmp.Or(int64(f.Memory), backfill.DefaultMemory()), Logger: a.logAbove(slog.LevelError),
	}
}

func (backfillCommand) Help() string {
	return `Each row gets the features as they were at its time: of the events before it, and none at or after it.
The events may be in any order. Nothing is written to the job's sinks, state or online store.

Examples:

    $0 backfill --input events/ --spine labels.parquet --output training.parquet
    $0 backfill --input events/ --features user --from 2026-01-01 --to 2026-02-01 --output daily.csv`
}

func (c *backfillCommand) Run(ctx context.Context, a *app) error {
	hasRange := c.From != "" || c.To != "" || c.Every != 0
	if hasRange == (len(c.Spine) > 0) || hasRange && (c.From == "" || c.To == "") {
		return usagef("give either --spine, or --from and --to")
	}
	for _, input := range append(c.Spine, c.Input...) {
		if c.overlaps(ctx, input) {
			return usagef("--output %s would replace the input %s, or be read with it next time: choose another", c.Output, input)
		}
	}
	chosen, err := a.jobNamed(c.Job)
	if err != nil {
		return err
	}
	job, err := chosen.build(&c.inputFlags)
	if err != nil {
		return err
	}
	request := backfill.Request{Features: c.Features, Output: c.Output, Options: c.options(a)}
	if hasRange {
		if request.Grid, err = c.grid(); err != nil {
			return err
		}
	} else {
		request.Spine = backfill.Spine{Paths: c.Spine, Time: c.SpineTime, TimeHints: chosen.timeColumns(), Options: c.spineOptions()}
	}
	defer limitMemory(request.Memory)()
	// Most of the heap is bytes, which cost the collector nothing, whereas new memory is dear.
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	bar := newProgressBar(a.stderr)
	request.Progress = bar.show
	began := time.Now()
	summary, err := backfill.Run(ctx, job, request)
	if bar.clear(); err != nil {
		return err
	}
	return c.summarize(a.stdout, summary, time.Since(began))
}

// overlaps reports whether the output is among an input's files, or would be once written.
func (c *backfillCommand) overlaps(ctx context.Context, input string) bool {
	if matches, _ := filepath.Match(filepath.Clean(input), filepath.Clean(c.Output)); matches || within(c.Output, input) {
		return true
	}
	output, err := os.Stat(c.Output)
	if err != nil || objects.IsRemote(input) {
		return false
	}
	found, _ := files.List(ctx, []string{input}, files.Options{}) // Reading them will report any error.
	return slices.ContainsFunc(found, func(f files.File) bool {
		info, err := os.Stat(f.Path)
		return err == nil && os.SameFile(info, output)
	})
}

func (c *backfillCommand) grid() (grid backfill.Grid, err error) {
	times, _ := schemas.NewTimeParser(schemas.ReadOptions{TimeZone: c.TimeZone.Location}) // Only a format can be wrong.
	if grid.From, err = times.Parse(c.From); err != nil {
		return grid, usagef("--from: %w", err)
	} else if grid.To, err = times.Parse(c.To); err != nil {
		return grid, usagef("--to: %w", err)
	}
	grid.Every = cmp.Or(time.Duration(c.Every), 24*time.Hour)
	return grid, nil
}

func (c *backfillCommand) spineOptions() files.Options {
	options := c.fileOptions()
	if options.Columns, options.Arrival = c.SpineColumns, ""; c.SpineRename != nil {
		options.Rename = c.SpineRename
	}
	return options
}

func (c *backfillCommand) summarize(out io.Writer, s backfill.Summary, took time.Duration) error {
	var text strings.Builder
	fmt.Fprintf(&text, "wrote %s to %s from %s in %v\n", counted(s.Rows, "row"), c.Output, counted(s.Events, "event"), took.Round(time.Millisecond))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for i, name := range s.Features {
		_, _ = fmt.Fprintf(table, "  %s\t%s\n", name, counted(s.Nulls[i], "null")) // It writes to memory.
	}
	_ = table.Flush()
	if s.NullKeys > 0 {
		fmt.Fprintf(&text, "null keys skipped: %s\n", humanize.Comma(s.NullKeys))
	}
	if s.DeadLetters == "" {
		text.WriteString("records set aside: 0\n")
	} else {
		fmt.Fprintf(&text, "records set aside: %s, in %s; the first: %s\n", byCause(s.SetAside), s.DeadLetters, s.FirstDeadLetter)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
