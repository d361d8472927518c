package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A checker compares the results in a job's data directory with an oracle's, and
// says what it compared.
type checker func(ctx context.Context, b *bench, program, data string) (string, error)

// featurepipe is a job of the program in a package, with default settings, timed as a
// whole process.
func featurepipe(pkg, job string, check checker) side {
	return side{
		name:    "featurepipe",
		prepare: build(pkg),
		run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
			summary, m, err := measure(ctx, dir, b.program(pkg), "run", "--job", job, "--mode", "stream", "--input", b.input(), "--data", dir)
			if err != nil {
				return m, err
			}
			_, err = fmt.Sscanf(strings.ReplaceAll(summary, ",", ""), job+": read %d event", &m.events)
			if err != nil || strings.Contains(summary, "dead letters") {
				return m, fmt.Errorf("unexpected summary: %s", summary)
			}
			return m, nil
		},
		check: func(ctx context.Context, b *bench, dir string) (string, error) {
			return check(ctx, b, b.program(pkg), dir)
		},
	}
}

// dataStreamJob is a job of the program in jobs/, timed as a whole process.
func dataStreamJob(job string) side {
	const pkg = "./bench/jobs"
	return side{
		name:    "featurepipe",
		prepare: build(pkg),
		run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
			output, m, err := measure(ctx, dir, b.program(pkg), job, b.input())
			if err != nil {
				return m, err
			}
			m.checksum = checksumIn(output, job)
			if _, err := fmt.Sscanf(output, "events=%d", &m.events); err != nil || m.checksum == "" {
				return m, fmt.Errorf("unexpected output: %s", output)
			}
			return m, nil
		},
	}
}

func (b *bench) program(pkg string) string { return filepath.Join(b.scratch, filepath.Base(pkg)) }

func build(pkg string) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		if _, err := os.Stat(b.program(pkg)); err == nil {
			return nil // All workloads measure the same build.
		}
		_, err := execute(ctx, "go", "build", "-C", b.Checkout, "-o", b.program(pkg), pkg)
		return err
	}
}
