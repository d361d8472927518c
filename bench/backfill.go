package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const duckDBVersion = "2.0.1"

// A form is the workload as some SQL rewrites it, from the CSV files.
type form struct {
	name, extension string
	events, spine   string
	scale           int64 // times the events
	// checked forms are few enough, and spread enough, for DuckDB to give the right answer.
	checked bool
}

var (
	asCSV     = form{name: "CSV", extension: "csv", scale: 1, checked: true}
	asParquet = form{"Parquet", "parquet", "FROM events", "FROM spine", 1, true}
	shuffled  = form{"shuffled", "parquet", "FROM events ORDER BY hash(user_id, ts)", "FROM spine", 1, true}
	// A spine row has the time of its own event, and so moves to the hot key with it.
	hotKey = form{"half on one key", "parquet",
		"SELECT * REPLACE (if(ts % 2 = 0, 1, user_id) AS user_id) FROM events",
		"SELECT * REPLACE (if(ts % 2 = 0, 1, user_id) AS user_id) FROM spine", 1, false}
	tenfold = form{"ten times the events", "parquet", repeated("events"), repeated("spine"), 10, false}
)

// repeated appends a table to itself, ten days later each time.
func repeated(table string) string {
	var parts []string
	for i := range 10 {
		parts = append(parts, fmt.Sprintf("SELECT * REPLACE (ts + %d AS ts) FROM %s", i*864_000_000, table))
	}
	return strings.Join(parts, " UNION ALL ")
}

func (f form) path(b *bench, table string) string {
	if f == asCSV {
		return filepath.Join(b.Data, table+".csv")
	}
	return filepath.Join(b.scratch, f.name, table+"."+f.extension)
}

func (f form) prepare(ctx context.Context, b *bench) error {
	err := makeOnce(filepath.Dir(filepath.Dir(b.duckDB())), func(dir string) error {
		_, err := execute(ctx, "python3", "-m", "pip", "install", "--no-deps", "--target", dir, "duckdb-cli=="+duckDBVersion)
		return err
	})
	if err != nil || f == asCSV {
		return err
	}
	return makeOnce(filepath.Dir(f.path(b, "events")), func(dir string) error {
		if err := asCSV.link(b, dir); err != nil {
			return err
		}
		_, _, err := b.query(ctx, dir, "csv", "-c", fmt.Sprintf("CREATE TABLE events AS FROM 'events.csv'; CREATE TABLE spine AS FROM 'spine.csv'; "+
			"COPY (%s) TO 'events.parquet'; COPY (%s) TO 'spine.parquet'", f.events, f.spine))
		return err
	})
}

// link puts the form's files where the SQL scripts look for them.
func (f form) link(b *bench, dir string) (err error) {
	for _, table := range []string{"events", "spine"} {
		err = errors.Join(err, os.Symlink(f.path(b, table), filepath.Join(dir, table+"."+f.extension)))
	}
	return err
}

func (b *bench) duckDB() string {
	return filepath.Join(b.cache, "featurepipe", "duckdb-"+duckDBVersion, "duckdb_cli", "duckdb")
}

func (b *bench) script(name string) string { return filepath.Join(b.Checkout, "bench", "duckdb", name) }

func (b *bench) query(ctx context.Context, dir, format string, args ...string) (string, measurement, error) {
	return measure(ctx, dir, "env", append([]string{"-C", dir, "FORMAT=" + format, b.duckDB(), "-bail", "-csv", "-noheader"}, args...)...)
}

func duckDB(f form) side {
	return side{name: "DuckDB", peer: "duckdb", prepare: f.prepare, run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
		if err := f.link(b, dir); err != nil {
			return measurement{}, err
		}
		_, m, err := b.query(ctx, dir, f.extension, "-f", b.script("fast.sql"))
		m.events = b.events
		return m, err
	}}
}

func backfill(name string, f form, flags ...string) side {
	const pkg = "./cmd/featurepipe"
	s := side{
		name:  name,
		scale: f.scale,
		prepare: func(ctx context.Context, b *bench) error {
			return errors.Join(build(pkg)(ctx, b), f.prepare(ctx, b))
		},
		run: func(ctx context.Context, b *bench, dir string) (measurement, error) {
			summary, m, err := measure(ctx, dir, b.program(pkg), append([]string{"backfill", "--job", "shop",
				"--input", f.path(b, "events"), "--spine", f.path(b, "spine"), "--output", filepath.Join(dir, "featurepipe.parquet")}, flags...)...)
			if err != nil {
				return m, err
			}
			_, events, _ := strings.Cut(strings.ReplaceAll(summary, ",", ""), ".parquet from ")
			if _, err := fmt.Sscan(events, &m.events); err != nil || !strings.Contains(summary, "set aside: 0") {
				return m, fmt.Errorf("unexpected summary: %s", summary)
			}
			return m, nil
		},
	}
	if f.checked {
		s.check = checkTrainingSet
	}
	return s
}

func checkTrainingSet(ctx context.Context, b *bench, dir string) (string, error) {
	script, made := "oracle.sql", "expected.parquet"
	if b.events > 1_000_000 {
		script, made = "fast.sql", "duckdb.parquet"
	}
	expected := filepath.Join(b.scratch, "expected")
	err := makeOnce(expected, func(dir string) error {
		err := asCSV.link(b, dir)
		if err == nil {
			_, _, err = b.query(ctx, dir, "csv", "-f", b.script(script))
		}
		return err
	})
	if err = errors.Join(err, os.Symlink(filepath.Join(expected, made), filepath.Join(dir, "expected.parquet"))); err != nil {
		return "", err
	}
	counts, _, err := b.query(ctx, dir, "csv", "-f", b.script("compare.sql"))
	rows, differing, _ := strings.Cut(strings.TrimSpace(counts), ",")
	if err == nil && (differing != "0" || rows == "0") {
		err = fmt.Errorf("%s of %s rows differ from those of %s", differing, rows, script)
	}
	return fmt.Sprintf("all %s rows equal those of %s in every cell", rows, script), err
}
