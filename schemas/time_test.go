package schemas_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func TestParseTime(t *testing.T) {
	for want, texts := range map[string][]string{
		"2026-01-02T03:04:05Z": {
			"2026-01-02T03:04:05Z", "2026-01-02 03:04:05", "2026-01-02t03:04:05z", "2026/01/02 3:04:05", "2026-01-02 03:04:05 UTC",
			"2026-01-02T08:34:05+05:30", "2026-01-01 22:04:05 -0500", "2026-01-02 04:04:05+01",
			"1767323045", "1767323045000", "1767323045000000", "1767323045000000000", "1.767323045e9", " 1767323045.0 ",
		},
		"2026-01-02T03:04:05.123456Z": {"2026-01-02 03:04:05.123456", "1767323045.123456", "1767323045123.456"},
		"2026-01-02T03:04:00Z":        {"2026-01-02 03:04"},
		"1960-01-02T00:00:00Z":        {"1960-01-02"},
		"1974-01-01T00:00:00Z":        {"126230400", "126230400000000000"},
		"2200-12-31T23:59:59Z":        {"7289654399", "7289654399000000000"},
	} {
		for _, text := range texts {
			got, err := schemas.ParseTime(text)
			require.NoError(t, err)
			require.Equal(t, want, got.Format(time.RFC3339Nano), text)
			require.Same(t, time.UTC, got.Location())
		}
	}
	for cause, texts := range map[string][]string{
		"ambiguous":    {"01/02/2026", "1.2.2026 10:00", "26-01-02"},
		"1974 to 2200": {"0", "20260102", "126230399", "7289654400", "-1767323045", "1e30"},
		"not a time:": {
			"", "1x", "soon", "2026-02-30", "2026-01-02T", "2026-01-02 25:00:00", "2026-01-02 03:04:05 CST",
			"2026-01-02 03:04:05 PM", "2026-01-02 03:04:05+1", "2026-01-02 03:04:05+01:", "2026-01-02 03:04:05+25:00",
		},
	} {
		for _, text := range texts {
			_, err := schemas.ParseTime(text)
			require.ErrorContains(t, err, cause, text)
		}
	}
}
