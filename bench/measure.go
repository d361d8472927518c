package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A measurement describes one run of one side.
type measurement struct {
	events int64
	// working is the time that events/s is based on, and whole that of the process.
	working, whole time.Duration
	maxRSS         int64  // bytes
	checksum       string // of the results, if the workload has one
}

func (m measurement) rate() float64      { return float64(m.events) / m.working.Seconds() }
func (m measurement) seconds() float64   { return m.whole.Seconds() }
func (m measurement) mebibytes() float64 { return float64(m.maxRSS) / (1 << 20) }

// checksumIn finds a job's checksum in the output of either side.
func checksumIn(output, job string) string {
	return regexp.MustCompile(`(?m)^` + job + ` rows and column sums: .*`).FindString(output)
}

// measure runs a program to its end, with its temporary files in temp, and returns its
// standard output. The kernel counts a child's peak memory from that of its parent, so
// this process must stay small.
func measure(ctx context.Context, temp, program string, args ...string) (string, measurement, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "FEATUREPIPE_") })
	cmd.Env = append(cmd.Env, "TMPDIR="+temp)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return "", measurement{}, fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, &stderr)
	}
	took := time.Since(began)
	maxRSS := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" { // the one system that does not count in KiB
		maxRSS <<= 10
	}
	return stdout.String(), measurement{working: took, whole: took, maxRSS: maxRSS}, nil
}

// execute is measure for a program whose cost is of no interest.
func execute(ctx context.Context, program string, args ...string) (string, error) {
	stdout, _, err := measure(ctx, os.TempDir(), program, args...)
	return stdout, err
}
