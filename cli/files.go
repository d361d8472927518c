package cli

import (
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/streaming/files"
)

// fileFlags say how to read files that are not written as the job expects.
type fileFlags struct {
	Columns    []string          `group:"Files" placeholder:"NAMES" help:"The columns of CSV files that have no header, as a,b,c."`
	Rename     map[string]string `group:"Files" mapsep:"," placeholder:"OLD=NEW" help:"Read the column OLD as NEW. Repeat it for more."`
	TimeZone   zone              `group:"Files" placeholder:"ZONE" help:"The zone of times that have none, such as Europe/London. Default: UTC."`
	TimeFormat string            `group:"Files" placeholder:"PATTERN" help:"How times are written, such as '%d/%m/%Y %H:%M'."`
	Arrival    string            `group:"Files" placeholder:"COLUMN" help:"The column that says when each event became known. A backfill then counts it only after that."`
}

func (f *fileFlags) fileOptions() files.Options {
	return files.Options{Columns: f.Columns, Rename: f.Rename, TimeZone: f.TimeZone.Location, TimeFormat: f.TimeFormat, Arrival: f.Arrival}
}

// zone is the flag of a time zone.
type zone struct{ *time.Location }

func (z *zone) UnmarshalText(text []byte) (err error) {
	if z.Location, err = time.LoadLocation(string(text)); err != nil || z.Location == time.Local {
		return fmt.Errorf("want the name of a zone, such as UTC or Europe/London, not %q", text)
	}
	return nil
}
