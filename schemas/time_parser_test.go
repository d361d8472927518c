package schemas_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func timeParser(t *testing.T, zone, format string) *schemas.TimeParser {
	location, err := time.LoadLocation(zone)
	require.NoError(t, err)
	p, err := schemas.NewTimeParser(schemas.ReadOptions{TimeZone: location, TimeFormat: format})
	require.NoError(t, err)
	return &p
}

func TestTimeZonesAndFormats(t *testing.T) {
	const berlin, york = "Europe/Berlin", "America/New_York"
	for _, c := range [][4]string{
		{berlin, "", "2026-01-02 03:04:05.5", "2026-01-02T02:04:05.5Z"},
		{berlin, "", "2026-07-02", "2026-07-01T22:00:00Z"},
		{berlin, "", "2026-07-02T03:04:05Z", "2026-07-02T03:04:05Z"},
		{berlin, "", "2026-07-02 03:04+05:00", "2026-07-01T22:04:00Z"},
		// Skipped and repeated readings have the offset from before the change.
		{berlin, "", "2026-03-29 02:30:00", "2026-03-29T01:30:00Z"},
		{berlin, "", "2026-10-25 02:30:00", "2026-10-25T00:30:00Z"},
		{york, "", "2026-03-08 02:30:00", "2026-03-08T07:30:00Z"},
		{york, "", "2026-11-01 01:30:00", "2026-11-01T05:30:00Z"},
		{berlin, "%d/%m/%Y", "1767323045", "2026-01-02T03:04:05Z"},
		{berlin, "%d/%m/%Y", "2026-01-02 03:04:05", "2026-01-02T02:04:05Z"},
		{berlin, "%d/%m/%Y %H:%M", "01/02/2026 08:26", "2026-02-01T07:26:00Z"},
		{berlin, "%d.%m.%Y %T %z", "01.02.2026 08:26:00 +0000", "2026-02-01T08:26:00Z"},
		{"UTC", "%m/%d/%Y %H:%M", "12/1/2010 8:26", "2010-12-01T08:26:00Z"},
		{"UTC", "%d %b %y %I:%M:%S.%f %p", "1 Feb 26 8:26:01.25 PM", "2026-02-01T20:26:01.25Z"},
		{"UTC", "%Y%m%d%H", "2026010203", "2026-01-02T03:00:00Z"},
	} {
		got, err := timeParser(t, c[0], c[1]).Parse(c[2])
		require.NoError(t, err, c)
		require.Equal(t, c[3], got.Format(time.RFC3339Nano), c)
	}
	for text, format := range map[string]string{"30/02/2026": "%d/%m/%Y", "01/13/2026": "%d/%m/%Y", "2026111": "%Y%m%d", "2026-01-13": "%Y-%d-%m"} {
		_, err := timeParser(t, "UTC", format).Parse(text)
		require.ErrorContains(t, err, "not a time in the format")
	}
	for format, cause := range map[string]string{
		"%d/%m": "must have a year", "dd/MM/yyyy": "must have a year", "%F %T %Z": "several zones", "%F %I:%M": "needs %p", "%F %Q": "%Q",
	} {
		_, err := schemas.NewTimeParser(schemas.ReadOptions{TimeFormat: format})
		require.ErrorContains(t, err, cause)
	}
}

func TestClockReadingsGiveTheFirstInstantThatShowsThem(t *testing.T) {
	for _, zone := range []string{"America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "Europe/Dublin"} {
		p, seen := timeParser(t, zone, ""), map[string]bool{}
		location, err := time.LoadLocation(zone)
		require.NoError(t, err)
		for at := time.Date(2011, 1, 1, 0, 0, 0, 0, time.UTC); at.Year() < 2013; at = at.Add(30 * time.Minute) {
			if reading := at.In(location).Format(time.DateTime); !seen[reading] {
				seen[reading] = true
				got, err := p.Parse(reading)
				require.NoError(t, err)
				require.Equal(t, at, got, zone)
			}
		}
	}
}

func TestFullTimesAgreeWithTheStandardLibrary(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		text := []byte(fmt.Sprintf("%04d-%02d-%02dT%02d:%02d:%02d%s%s", r.IntN(2400), r.IntN(14), r.IntN(33), r.IntN(25), r.IntN(61), r.IntN(61),
			[]string{"", ".5", ".000000001", ".1234567891", "."}[r.IntN(5)], []string{"Z", "+05:30", "-01:00"}[r.IntN(3)]))
		if r.IntN(4) == 0 {
			text[r.IntN(len(time.DateTime))] = "x;\xb0"[r.IntN(3)]
		}
		want, refused := time.Parse(time.RFC3339, string(text))
		got, err := schemas.ParseTime(string(text))
		require.Equal(t, refused != nil, err != nil, "%s", text)
		require.Equal(t, want.UTC(), got, "%s", text)
	}
}
