package main

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const flinkVersion = "2.2.0"

// A backend is a Flink state backend, with the best settings that we found for it.
type backend struct {
	peer, title  string // for --peers, and for the report
	name         string // Flink's own
	jvm, options []string
}

var heapState = backend{peer: "heap", title: "heap state", name: "hashmap", jvm: []string{"-Xms4g", "-Xmx4g", "-Xmn2500m"}}

// rocksDB has a hashed memtable, which is faster, unless the job scans a MapState.
func rocksDB(scans bool) backend {
	return backend{
		peer: "rocksdb", title: "RocksDB", name: "rocksdb",
		jvm: []string{"-Xms1g", "-Xmx1g", "-DhashMemtable=" + strconv.FormatBool(!scans)},
		options: []string{
			"state.backend.rocksdb.memory.managed=false",
			"state.backend.rocksdb.block.cache-size=256m",
			"state.backend.rocksdb.options-factory=flink.PointLookups",
		},
	}
}

// flink is a job of flink/Bench.java, which times itself from its first event to its last row.
func flink(job string, state backend) side {
	return side{
		name:    "Flink, " + state.title,
		peer:    state.peer,
		prepare: prepareFlink,
		run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
			output, m, err := measure(ctx, dir, "java", slices.Concat(state.jvm, []string{
				"-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-XX:+AlwaysPreTouch", "-Djava.io.tmpdir=" + dir,
				"--add-opens=java.base/java.util=ALL-UNNAMED", "--add-opens=java.base/java.lang=ALL-UNNAMED",
				"-cp", b.flinkClasses() + ":" + b.flinkJars(), "flink.Bench", job, state.name, b.input(),
			}, state.options, b.FlinkOption)...)
			if err != nil {
				return m, err
			}
			var millis int64
			if _, err := fmt.Sscanf(flinkTiming.FindString(output), "events=%d millis=%d", &m.events, &millis); err != nil {
				return m, fmt.Errorf("unexpected output: %s", output)
			}
			m.working, m.checksum = time.Duration(millis)*time.Millisecond, checksumIn(output, job)
			return m, nil
		},
	}
}

// The JVM prints its own warnings to standard output too.
var flinkTiming = regexp.MustCompile(`(?m)^events=.*`)

func (b *bench) flinkHome() string {
	return filepath.Join(b.cache, "featurepipe", "flink-"+flinkVersion)
}
func (b *bench) flinkJars() string    { return filepath.Join(b.flinkHome(), "env", "pyflink", "lib", "*") }
func (b *bench) flinkClasses() string { return filepath.Join(b.scratch, "classes") }

func prepareFlink(ctx context.Context, b *bench) error {
	if err := makeOnce(b.flinkHome(), func(dir string) error {
		_, err := execute(ctx, "micromamba", "create", "-qy", "-p", filepath.Join(dir, "env"), "-c", "conda-forge", "--no-deps",
			"apache-flink-libraries="+flinkVersion)
		return err
	}); err != nil {
		return err
	}
	return makeOnce(b.flinkClasses(), func(dir string) error {
		sources := filepath.Join(b.Checkout, "bench", "flink")
		_, err := execute(ctx, "javac", "-proc:none", "-nowarn", "-cp", b.flinkJars(), "-d", dir, "-sourcepath", filepath.Dir(sources),
			filepath.Join(sources, "Bench.java"), filepath.Join(sources, "PointLookups.java"))
		return err
	})
}
