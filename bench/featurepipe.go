package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// A checker compares the results in a job's data directory with an oracle's, and
// says what it compared.
type checker func(ctx context.Context, b *bench, program, data string) (string, error)

// featurepipe is a job of the program in a package, with default settings, timed as a
// whole process.
func featurepipe(pkg, job string, check checker) side {
	program := func(b *bench) string { return filepath.Join(b.scratch, filepath.Base(pkg)) }
	return side{
		name: "featurepipe",
		prepare: func(ctx context.Context, b *bench) error {
			_, err := execute(ctx, "go", "build", "-C", b.Checkout, "-o", program(b), pkg)
			return err
		},
		run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
			summary, m, err := measure(ctx, program(b), "run", "--job", job, "--mode", "stream", "--input", b.input(), "--data", dir)
			if err != nil {
				return m, err
			}
			_, err = fmt.Sscanf(strings.ReplaceAll(summary, ",", ""), job+": read %d event", &m.events)
			if err != nil || strings.Contains(summary, "dead letters") {
				return m, fmt.Errorf("unexpected summary: %s", summary)
			}
			return m, nil
		},
		check: func(ctx context.Context, b *bench, dir string) (string, error) { return check(ctx, b, program(b), dir) },
	}
}
