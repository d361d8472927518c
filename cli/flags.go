package cli

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/featurepipe/featurepipe/schemas"
)

func variableOf(flag string) string {
	return "FEATUREPIPE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromEnvironment supplies a flag that the command line lacks. Unlike kong's own
// variables, it gives way to a rival: --server wins over FEATUREPIPE_DATA.
func fromEnvironment(parsed *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	value := os.Getenv(variableOf(flag.Name))
	rivalled := slices.ContainsFunc(parsed.Path, func(given *kong.Path) bool {
		return given.Flag != nil && !given.Resolved && len(flag.Xor) > 0 && slices.Equal(given.Flag.Xor, flag.Xor)
	})
	if value == "" || rivalled || flag.Name == "help" {
		return nil, nil
	}
	return value, nil
}

// refuseEmpty catches a flag like --data "$UNSET", which kong counts as given.
func refuseEmpty(parsed *kong.Context) error {
	for _, given := range parsed.Path {
		if flag := given.Flag; flag != nil && flag.Required && flag.Target.IsZero() {
			return fmt.Errorf("--%s is empty", flag.Name)
		}
	}
	return nil
}

// In a [streaming.Config] zero asks for the default, as a flag that is left out
// does. So these types never parse to zero.

// byteSize is an amount of memory, such as 2GiB.
type byteSize int64

// leastMemory catches a size without its unit, under which Go would only collect garbage.
const leastMemory = 16 << 20

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n < leastMemory || n > math.MaxInt64 {
		return fmt.Errorf("want a size such as 512MiB or 2GiB, and at least %s, not %q", humanize.IBytes(leastMemory), text)
	}
	*s = byteSize(n)
	return nil
}

// duration is a flag above zero.
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if days, daysErr := strconv.ParseUint(strings.TrimSuffix(string(text), "d"), 10, 16); daysErr == nil && bytes.HasSuffix(text, []byte("d")) {
		parsed, err = time.Duration(days)*24*time.Hour, nil
	}
	if err != nil || parsed <= 0 {
		return fmt.Errorf("want a duration above zero, such as 500ms, 10s, 1h or 7d, not %q", text)
	}
	*d = duration(parsed)
	return nil
}

// instant is the flag of a time.
type instant struct{ time.Time }

func (i *instant) UnmarshalText(text []byte) (err error) {
	i.Time, err = schemas.ParseTime(string(text))
	return err
}

// count is a flag above zero.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n <= 0 {
		return fmt.Errorf("want a whole number above zero, not %q", text)
	}
	*c = count(n)
	return nil
}

// allowance is a count that may be 0, which it holds as the -1 that means none.
type allowance int

func (a *allowance) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 0 {
		return fmt.Errorf("want a whole number, 0 or more, not %q", text)
	}
	if *a = allowance(n); n == 0 {
		*a = -1
	}
	return nil
}
