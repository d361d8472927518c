package files

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type everyKind struct {
	Big    schemas.Optional[int64]     `json:",omitempty"`
	Small  int8                        `json:",omitempty"`
	Count  schemas.Optional[uint64]    `json:",omitempty"`
	Amount schemas.Optional[float64]   `json:",omitempty"`
	Single schemas.Optional[float32]   `json:",omitempty"`
	Year   schemas.Optional[int]       `json:"2026,omitempty"`
	Flag   schemas.Optional[bool]      `json:",omitempty"`
	Text   string                      `json:",omitempty"`
	Note   schemas.Optional[string]    `json:",omitempty"`
	At     schemas.Optional[time.Time] `json:",omitempty"`
	Held   *int                        `json:",omitempty"`
}

// randomTable returns a header and lines that are mostly good, and often only just.
func randomTable(r *rand.Rand) (names []string, text string) {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	separator, mark, end := pick(",", ",", ";", "\t", "|"), pick(".", ".", ","), pick("\n", "\r\n")
	digits := func(most int) string { return fmt.Sprintf("%020d%020d", r.Uint64(), r.Uint64())[2 : 3+r.IntN(most)] }
	sign := func() string { return pick("", "", "", "-") }
	integer := func(most int) func() string {
		return func() string { return sign() + digits(most) + pick("", "", "", mark+"0", mark) }
	}
	decimal := func() string { return sign() + digits(12) + pick("", mark+digits(3), mark+digits(12)) }
	words := func() string {
		return pick("pv", "a", "a\x00", "12345678", "123456789", "é", " ", "a b", `x"y`, `""`, "a"+separator+"b", "text", digits(4), digits(30))
	}
	cells := map[string]func() string{
		"big": integer(20), "small": integer(3), "count": integer(20), "2026": integer(5), "held": integer(5),
		"amount": decimal, "single": decimal, "text": words, "note": words, "other": words, "": words,
		"flag": func() string { return pick("true", "0", "N") },
		"at": func() string {
			at := time.Unix(r.Int64N(8e9), r.Int64N(1e9)).UTC()
			return pick(fmt.Sprint(at.Unix()), fmt.Sprint(at.UnixMilli()), fmt.Sprint(at.UnixMicro()), fmt.Sprint(at.UnixNano()),
				fmt.Sprint(at.Unix(), ".", digits(11)), fmt.Sprint(at.UnixMilli(), ".", digits(4)), at.Format(time.DateTime), at.Format(time.RFC3339Nano))
		},
	}
	all := []string{"big", "small", "count", "2026", "held", "amount", "single", "text", "note", "flag", "at", "other", ""}
	for _, i := range r.Perm(len(all))[:1+r.IntN(5)] {
		names = append(names, all[i])
	}
	join := func(cell func(name string) string) string {
		var row []string
		for _, name := range names {
			text := cell(name)
			if r.IntN(4) == 0 || strings.ContainsAny(text, separator+`"`) {
				text = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
			}
			row = append(row, text)
		}
		return strings.Join(row, separator) + end
	}
	header := func(name string) string { return name }
	text = join(header)
	for range 60 {
		line := join(func(name string) string { return pick(cells[name](), cells[name](), cells[name](), "") })
		switch at := r.IntN(len(line)); r.IntN(16) {
		case 0:
			line = join(header)
		case 1:
			line = line[:at] + line[at+1:]
		case 2, 3:
			line = line[:at] + pick(separator, `"`, " ", "\r", "\n", "\t", "\ufeff", "\u00a0", "\xff", ".", ",", "-", "+", "e", ":", "/") + line[at:]
		}
		text += line
	}
	return names, text
}

func TestShortcutReadsRowsAsTheLongWayDoes(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	good, taken := 0, 0
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		names, content := randomTable(r)
		options := []Options{{}, {TimeZone: berlin}, {Arrival: "at"}, {Arrival: "other"}, {TimeFormat: "%Y-%d-%m %T"}}[max(0, r.IntN(10)-5)]
		data := append(make([]byte, 0, len(content)+schemas.LineSlack), content...)
		f, err := newTableRecords[everyKind](data, nil, options.decoding("/flag=true/a.csv"))
		if err != nil {
			continue // as when no column is a field's
		}
		text := &text{buffer: data, err: io.EOF}
		for number := int64(1); text.cursor < len(data); number++ {
			line, _ := text.line(0)
			long := connector.Record[everyKind]{Offset: number}
			size, err := f.Decode(text, line, &long)
			if err == nil {
				good++
			}
			short := []connector.Record[everyKind]{{Value: everyKind{Text: "old"}, Arrival: 1, Bad: new(connector.BadRecord)}}
			if count, length := f.DecodeRun(data[text.cursor:], number, short); count == 1 {
				taken++
				require.NoError(t, err, "seed %d: %q in %q", seed, line, names)
				require.Equal(t, size, length, "seed %d: %q in %q", seed, line, names)
				require.Equal(t, long, short[0], "seed %d: %q in %q", seed, line, names)
				require.Equal(t, fmt.Sprint(long.Value.Amount), fmt.Sprint(short[0].Value.Amount), "the sign of zero")
			}
			text.cursor += len(line)
		}
	}
	require.Greater(t, good, 40_000)
	require.Greater(t, taken, good*8/10)
}
