// Bench measures featurepipe beside its peers. Start it with bench/run.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/featurepipe/featurepipe/bench/workload"
)

// workloads lists the sides of each comparison. The others are compared with the first.
var workloads = map[string][]side{
	"shop": {
		featurepipe("./cmd/featurepipe", "shop", checkShop),
		flink("shop", heapState),
		flink("shop", rocksDB(false)),
	},
	"tumbling": dataStream("tumbling", rocksDB(false)),
	"sliding":  dataStream("sliding", rocksDB(false)),
	"session":  dataStream("session", rocksDB(false)),
	"dedup":    dataStream("dedup", rocksDB(false)),
	"join":     dataStream("join", rocksDB(true)),

	"backfill-csv":     {backfill("featurepipe", asCSV), duckDB(asCSV)},
	"backfill-parquet": {backfill("featurepipe", asParquet), duckDB(asParquet)},
	"backfill-limits":  {capped(asParquet), capped(shuffled), capped(hotKey), capped(tenfold)},
}

func capped(f form) side { return backfill(f.name+", 512 MiB", f, "--memory", "512MiB") }

func dataStream(job string, onDisk backend) []side {
	return []side{dataStreamJob(job), flink(job, heapState), flink(job, onDisk)}
}

// A side is one program's way to do a workload.
type side struct {
	name string
	// peer is the side's name in --peers. One that has none always runs.
	peer string
	// scale is how many times the data's events it reads, if not once.
	scale int64
	// prepare installs and builds what the side needs, and is not timed.
	prepare func(context.Context, *bench) error
	// run does the work once, and keeps its files in dir, which is empty.
	run func(ctx context.Context, b *bench, dir string) (measurement, error)
	// check, if set, judges what a run left in dir, and says what it compared.
	check func(ctx context.Context, b *bench, dir string) (string, error)
}

type bench struct {
	Workloads   []string      `arg:"" optional:"" name:"workload" enum:"${workloads}" help:"Some of: ${workloads}. Default: all."`
	Runs        int           `default:"3" help:"How often to run each side."`
	Size        string        `default:"large" enum:"small,large" help:"The data to generate, once, in the cache: small or large."`
	Data        string        `type:"existingdir" placeholder:"DIR" help:"Use the data in this directory instead."`
	Peers       []string      `default:"heap,rocksdb,duckdb" enum:"heap,rocksdb,duckdb" help:"The peers to run: Flink with heap or rocksdb state, and duckdb."`
	Timeout     time.Duration `default:"10m" help:"Stop a run after this long. A peer that is stopped takes no more turns."`
	FlinkOption []string      `sep:"none" placeholder:"KEY=VALUE" help:"Set an option of Flink's, to try another tuning."`
	Checkout    string        `hidden:"" default:"." type:"existingdir"`

	cache   string // outlasts the process
	scratch string // does not
	events  int64
}

func main() {
	log.SetFlags(0)
	var b bench
	names := slices.Sorted(maps.Keys(workloads))
	parsed := kong.Parse(&b, kong.Name("bench/run"), kong.Vars{"workloads": strings.Join(names, ",")},
		kong.Description("Measure featurepipe beside its peers."))
	if len(b.Workloads) == 0 {
		b.Workloads = names
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parsed.FatalIfErrorf(b.run(ctx))
}

func (b *bench) run(ctx context.Context) (err error) {
	if b.Runs < 1 {
		return errors.New("--runs must be at least 1")
	}
	if b.cache, err = os.UserCacheDir(); err != nil {
		return err
	}
	if b.scratch, err = os.MkdirTemp("", "featurepipe-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.scratch)) }()
	if b.Data == "" {
		b.Data = filepath.Join(b.cache, "featurepipe", "workload-"+b.Size)
		if err := makeOnce(b.Data, func(dir string) error { return workload.Generate(dir, workload.Sizes[b.Size]) }); err != nil {
			return err
		}
	}
	// This also brings the file into the page cache, for whichever side runs first.
	if err := b.eachEvent(func([]byte) error { b.events++; return ctx.Err() }); err != nil {
		return err
	}
	for _, name := range b.Workloads {
		if err := b.compare(ctx, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// compare lets the sides take turns, so that a slow spell of the machine hits them all.
func (b *bench) compare(ctx context.Context, name string) error {
	sides := slices.DeleteFunc(slices.Clone(workloads[name]), func(s side) bool {
		return s.peer != "" && !slices.Contains(b.Peers, s.peer)
	})
	for _, s := range sides {
		if err := s.prepare(ctx, b); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	results := make([]result, len(sides))
	for run := 1; run <= b.Runs; run++ {
		for i, s := range sides {
			if results[i].stoppedAfter > 0 {
				continue
			}
			if err := b.turn(ctx, s, &results[i], run == b.Runs); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
		if err := agree(results); err != nil {
			return err
		}
	}
	return report(os.Stdout, name, b.events, results)
}

// agree demands that some peer finished, and that all runs gave the same checksum.
func agree(results []result) error {
	first := results[0]
	if !slices.ContainsFunc(results[1:], func(r result) bool { return len(r.runs) > 0 }) {
		return errors.New("no peer finished a run, so there is nothing to compare with")
	}
	for _, r := range results {
		for _, m := range r.runs {
			if want := first.runs[0].checksum; m.checksum != want {
				return fmt.Errorf("the checksums differ:\n%s: %q\n%s: %q", first.side, want, r.side, m.checksum)
			}
		}
	}
	return nil
}

func (b *bench) turn(ctx context.Context, s side, r *result, last bool) error {
	dir, err := os.MkdirTemp(b.scratch, "run")
	if err != nil {
		return err
	}
	r.side = s.name
	bounded, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	m, err := s.run(bounded, b, dir)
	switch stopped := err != nil && errors.Is(bounded.Err(), context.DeadlineExceeded); {
	case stopped && s.peer == "":
		return fmt.Errorf("stopped after %s: raise --timeout", b.Timeout)
	case stopped:
		r.stoppedAfter = b.Timeout
		log.Printf("%s: stopped after %s", s.name, b.Timeout)
		return os.RemoveAll(dir)
	case err != nil:
		return err
	case m.events != b.events*max(s.scale, 1):
		return fmt.Errorf("it read %d events of %d", m.events, b.events*max(s.scale, 1))
	}
	r.runs = append(r.runs, m)
	log.Printf("%s, run %d of %d: %.0f events/s, %.2f s, %.0f MiB", s.name, len(r.runs), b.Runs, m.rate(), m.seconds(), m.mebibytes())
	if last && s.check != nil {
		if r.checked, err = s.check(ctx, b, dir); err != nil {
			return fmt.Errorf("check its results: %w", err)
		}
	}
	return os.RemoveAll(dir)
}

func (b *bench) input() string { return filepath.Join(b.Data, "events.jsonl") }

func (b *bench) eachEvent(visit func(line []byte) error) error {
	file, err := os.Open(b.input())
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if err := visit(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// makeOnce fills a directory that is missing. It appears only when it is whole.
func makeOnce(dir string, fill func(dir string) error) error {
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	log.Print("making ", dir)
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o755)); err != nil {
		return err
	}
	if err := fill(partial); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}
