package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// A result holds all runs of one side.
type result struct {
	side    string
	runs    []measurement
	checked string
	// stoppedAfter is set if a run was too slow.
	stoppedAfter time.Duration
}

func (r result) sorted(figure func(measurement) float64) []float64 {
	values := make([]float64, len(r.runs))
	for i, m := range r.runs {
		values[i] = figure(m)
	}
	slices.Sort(values)
	return values
}

func (r result) median(figure func(measurement) float64) float64 {
	values := r.sorted(figure)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// report prints each side's medians, and the first side's as multiples of them.
func report(out io.Writer, workload string, events int64, results []result) error {
	first := results[0]
	whole := func(n float64) string { return humanize.Comma(int64(n)) }
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "%s: %s events, %d cores, medians of %s\n\n",
		workload, humanize.Comma(events), runtime.NumCPU(), english.Plural(len(first.runs), "run", ""))
	fmt.Fprintf(table, "\tevents/s\trange\twhole process\tpeak memory\t%s against it\n", first.side)
	for i, r := range results {
		if r.stoppedAfter > 0 {
			fmt.Fprintf(table, "%s\tstopped\t\tover %s\t\t\n", r.side, r.stoppedAfter)
			continue
		}
		rates := r.sorted(measurement.rate)
		fmt.Fprintf(table, "%s\t%s\t%s to %s\t%.2f s\t%s MiB\t", r.side, whole(r.median(measurement.rate)),
			whole(rates[0]), whole(rates[len(rates)-1]), r.median(measurement.seconds), whole(r.median(measurement.mebibytes)))
		if ratio := func(figure func(measurement) float64) float64 { return first.median(figure) / r.median(figure) }; i > 0 {
			fmt.Fprintf(table, "%.2fx the events/s (%.2fx as whole processes), %.2fx the memory",
				ratio(measurement.rate), 1/ratio(measurement.seconds), ratio(measurement.mebibytes))
		}
		fmt.Fprintln(table)
	}
	for _, r := range results {
		if r.checked != "" {
			fmt.Fprintf(table, "\n%s: %s\n", r.side, r.checked)
		}
	}
	if sum := first.runs[0].checksum; sum != "" {
		fmt.Fprintf(table, "\nEvery finished run gave the same %s\n", sum)
	}
	fmt.Fprintln(table)
	return table.Flush()
}
