package files

import (
	"maps"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// Options say how to read files that are not written as a record type expects.
// docs/input.md has the rules.
type Options struct {
	// Columns names the columns of CSV and TSV files that have no header.
	Columns []string
	// Rename maps a name in a file, matched as loosely as headers are, to a field's name.
	Rename map[string]string
	// TimeZone is that of times without one. Nil is UTC, never the machine's zone.
	TimeZone *time.Location
	// TimeFormat is a strftime pattern, such as %d/%m/%Y %H:%M.
	TimeFormat string
	// Arrival names a time column that every record must have, whether or not it has
	// such a field. It says when the record became known.
	Arrival string
}

// hiveNull is how Hive and Spark name the partition of a null.
const hiveNull = "__HIVE_DEFAULT_PARTITION__"

// decoding returns the options of the decoder of one file. Arrival is its only extra time.
func (o Options) decoding(path string) schemas.ReadOptions {
	options := schemas.ReadOptions{Rename: o.Rename, TimeZone: o.TimeZone, TimeFormat: o.TimeFormat, Constants: partitions(path)}
	if o.Arrival != "" {
		options.ExtraTimes = []string{o.Arrival}
	}
	return options
}

// check refuses options that no file could be read with.
func (o Options) check() error {
	if _, err := schemas.NewTimeParser(o.decoding("")); err != nil {
		return connector.Permanent(err)
	}
	return nil
}

// arrivalMillis is a time as a record's Arrival, in which zero and less would mean now.
func arrivalMillis(t time.Time) int64 { return max(t.UnixMilli(), 1) }

// partitions returns the columns that key=value directories give a file. The innermost wins.
func partitions(path string) map[string]schemas.Optional[string] {
	columns := map[string]schemas.Optional[string]{}
	for dir := range strings.SplitSeq(filepath.ToSlash(filepath.Dir(path)), "/") {
		if key, value, ok := strings.Cut(dir, "="); ok && key != "" {
			key = unescape(key)
			maps.DeleteFunc(columns, func(outer string, _ schemas.Optional[string]) bool { return schemas.SameName(outer, key) })
			if columns[key] = schemas.Some(unescape(value)); value == hiveNull || value == "" {
				columns[key] = schemas.Optional[string]{}
			}
		}
	}
	return columns
}

// unescape leaves alone a name such as 100%, which no tool has escaped.
func unescape(name string) string {
	if plain, err := url.PathUnescape(name); err == nil {
		return plain
	}
	return name
}
