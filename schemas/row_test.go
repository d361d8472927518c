package schemas_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func TestRowCells(t *testing.T) {
	type row struct {
		CustomerID int64
		Code       string
		Note       schemas.Optional[string]
		Tags       []string
		Host       *netip.Addr
		Absent     *int `json:",omitempty"`
	}
	d, err := schemas.NewRowDecoder[row]([]string{"extra", " Customer ID", "code", "CODE", "note", "tags", "host", ""}, schemas.ReadOptions{})
	require.NoError(t, err)
	var got row
	require.NoError(t, d.Decode([]string{"x", " 17850.0 ", " 007.0", "no", "n", `["a"]`, "::1", ""}, &got))
	require.Equal(t, row{17850, " 007.0", schemas.Some("n"), []string{"a"}, new(netip.IPv6Loopback()), nil}, got)
	require.NoError(t, d.Decode(strings.Split(",1,,,,,", ","), &got))
	require.Equal(t, row{CustomerID: 1}, got)

	for line, cause := range map[string]string{
		",,,,,,":    `"customer_id" is empty`,
		",one,,,,,": `field "customer_id": "one": not a number`,
		",1,,":      "4 cells and the header has 7",
		",1,,,,,,x": "8 cells and the header has 7",
	} {
		require.ErrorContains(t, d.Decode(strings.Split(line, ","), &got), cause)
	}
}

func TestRowHeaders(t *testing.T) {
	_, err := schemas.NewRowDecoder[jsonEvent]([]string{"behavior", "when"}, schemas.ReadOptions{})
	require.ErrorContains(t, err, `lacks "user_id", "item_id", "price", "ts"; its columns are "behavior", "when"`)
	_, err = schemas.NewRowDecoder[jsonEvent]([]string{"behavior", "ts", "ts"}, schemas.ReadOptions{})
	require.ErrorContains(t, err, `columns 2 and 3 are both "ts"`)
	_, err = schemas.NewRowDecoder[struct{ A *int }]([]string{"b"}, schemas.ReadOptions{})
	require.ErrorContains(t, err, `lacks "a"`)
	_, err = schemas.NewRowDecoder[int]([]string{"a"}, schemas.ReadOptions{})
	require.ErrorContains(t, err, "struct")
}

func TestRowDecimalMarks(t *testing.T) {
	for _, c := range []struct {
		seen, cell string
		want       float64
		cause      string
	}{
		{cell: "2,55", want: 2.55},
		{cell: "-0,125", want: -0.125},
		{cell: "\u22123,5", want: -3.5},
		{cell: "inf", cause: "infinite"},
		{cell: "1.234,5", want: 1234.5},
		{cell: "1,234.5", want: 1234.5},
		{cell: "1 234,5", want: 1234.5},
		{cell: "1,234,567", want: 1234567},
		{cell: "1.234", want: 1.234},
		{cell: "1,234", cause: "ambiguous"},
		{cell: "1,2,3", cause: "not a number"},
		{cell: "12 34", cause: "not a number"},
		{seen: "2,55", cell: "1,234", want: 1.234},
		{seen: "2,55", cell: "1.234", want: 1234},
		{seen: "2,55", cell: "1.5", want: 1.5},
		{seen: "2.55", cell: "1,234", want: 1234},
		{seen: "2.55 2,55", cell: "1.234", cause: "ambiguous"},
		{seen: "2.55 2,55", cell: "7", want: 7},
	} {
		d, err := schemas.NewRowDecoder[struct{ V float64 }]([]string{"v"}, schemas.ReadOptions{})
		require.NoError(t, err)
		for _, cell := range strings.Fields(c.seen) {
			d.Observe([]string{cell})
		}
		var got struct{ V float64 }
		if err := d.Decode([]string{c.cell}, &got); c.cause != "" {
			require.ErrorContains(t, err, c.cause, c.cell)
		} else {
			require.NoError(t, err)
			require.Equal(t, c.want, got.V, c.cell)
		}
	}
}
