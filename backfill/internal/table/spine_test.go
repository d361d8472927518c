package table

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/files"
)

var userAndTime = []Need{{[]string{"user_id"}, intKey}, {[]string{"event_time", "ts"}, timeKey}}

// A result is both passes as text.
type result struct {
	keys  []string
	types string
	rows  string // as JSON Lines
}

func read(t testing.TB, options files.Options, need []Need, room int64, paths ...string) (r result, err error) {
	s, err := OpenSpine(t.Context(), paths, options, need, t.TempDir())
	if err != nil {
		return r, err
	}
	defer s.Close()
	s.spool.room = room
	total := 0
	for keys, err := s.Next(); err != io.EOF; keys, err = s.Next() {
		if err != nil {
			return r, err
		}
		total += keys.Rows
		for row := range keys.Rows {
			var parts []string
			for _, k := range keys.Columns {
				switch {
				case !k.Valid[row]:
					parts = append(parts, "null")
				case k.Strings != nil:
					parts = append(parts, "'"+k.Strings[row]+"'")
				default:
					parts = append(parts, fmt.Sprint(k.Ints[row]))
				}
			}
			r.keys = append(r.keys, strings.Join(parts, " "))
		}
	}
	var types []string
	for _, field := range s.Schema().Fields() {
		types = append(types, field.Name+":"+field.Type.String())
	}
	var text strings.Builder
	lines, _ := startJSONLines(&text, s.Schema())
	for size := 1 + total/3; total > 0; total -= size {
		batch, err := s.Rows(size)
		if err != nil {
			return r, err
		}
		require.EqualValues(t, min(size, total), batch.NumRows())
		flush, err := lines.encode(batch)
		require.NoError(t, err)
		require.NoError(t, flush())
		batch.Release()
	}
	_, err = s.Rows(1)
	require.Equal(t, io.EOF, err)
	r.types, r.rows = strings.Join(types, " "), text.String()
	return r, nil
}

// mustRead reads in memory and through a temporary file, which must agree.
func mustRead(t *testing.T, options files.Options, need []Need, paths ...string) result {
	t.Helper()
	r, err := read(t, options, need, spoolMemory, paths...)
	require.NoError(t, err)
	spilled, err := read(t, options, need, 0, paths...)
	require.NoError(t, err)
	require.Equal(t, r, spilled)
	return r
}

func save(t testing.TB, dir, name, content string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func TestUntidyTablesReadAsCleanOnes(t *testing.T) {
	want := result{
		[]string{"17850 1767323045000", "9007199254740993 1767323045500", "null 1767312000000"},
		"user_id:int64 ts:timestamp[us, tz=UTC] price:float64",
		`{"user_id":17850,"ts":"2026-01-02T03:04:05Z","price":2.55}
{"user_id":9007199254740993,"ts":"2026-01-02T03:04:05.5009Z","price":1234.5}
{"user_id":null,"ts":"2026-01-02T00:00:00Z","price":null}
`}
	const body = "17850,2026-01-02 03:04:05,2.55\n9007199254740993,2026-01-02T03:04:05.5009Z,1234.5\n,2026-01-02,\n"
	const clean = "user_id,ts,price\n" + body
	for name, c := range map[string]struct {
		text    string
		options files.Options
	}{
		"clean.csv":   {text: clean},
		"windows.csv": {text: "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")},
		"tabs.tsv":    {text: strings.ReplaceAll(clean, ",", "\t")},
		"title.csv":   {text: "Export of users\n\n user_id , ts , price \n,,\n" + strings.TrimSpace(body)},
		"commas.csv":  {text: "user_id;ts;price;\n17850,0;2026-01-02 03:04:05;2,55;\n9007199254740993;2026-01-02T03:04:05.5009Z;1.234,5;\n;2026-01-02;;\n"},
		"pandas.csv":  {text: strings.NewReplacer("17850", "17850.0", "993", "993.0").Replace(clean)},
		"bare.csv":    {body, files.Options{Columns: []string{"user_id", "ts", "price"}}},
		"renamed.csv": {"Customer ID,ts,price\n" + body, files.Options{Rename: map[string]string{"customer_id": "user_id"}}},
		"lines.jsonl": {text: `{"user_id": 17850.0, "ts": "2026-01-02 03:04:05", "price": 2.55}

{"price":1234.5,"UserID":"9007199254740993","ts":"2026-01-02T03:04:05.5009Z"}
{"ts":1767312000,"user_id":NaN}`},
	} {
		require.Equal(t, want, mustRead(t, c.options, userAndTime, save(t, t.TempDir(), name, c.text)), name)
	}
}

func TestCellTypesDamageNoValue(t *testing.T) {
	const json = "extension<arrow.json[storage_type=utf8]>"
	for _, c := range []struct{ format, cells, typ, want string }{
		{"csv", "1|-9223372036854775808|", "int64", "1|-9223372036854775808|null"},
		{"csv", "1|18446744073709551615", "uint64", "1|18446744073709551615"},
		{"csv", "-1|18446744073709551615", "utf8", `"-1"|"18446744073709551615"`},
		{"csv", "18446744073709551616", "utf8", `"18446744073709551616"`},
		{"csv", "7||007", "utf8", `"7"|null|"007"`},
		{"csv", "+1555|2", "utf8", `"+1555"|"2"`},
		{"csv", "1|2.50|1e3|NaN| ", "float64", `1.0|2.5|1000.0|"NaN"|null`},
		{"csv", "0.5|9007199254740993", "utf8", `"0.5"|"9007199254740993"`},
		{"csv", "0.12345678901234567890", "utf8", `"0.12345678901234567890"`},
		{"csv", "12e345", "utf8", `"12e345"`},
		{"csv", "1,234|2,5", "float64", "1.234|2.5"},
		{"csv", "1,234|2", "utf8", `"1,234"|"2"`},
		{"csv", "1,5|2.5", "utf8", `"1,5"|"2.5"`},
		{"csv", "TRUE|false", "bool", "true|false"},
		{"csv", "true|1|no", "utf8", `"true"|"1"|"no"`},
		{"csv", "|", "utf8", "null|null"},
		{"jsonl", `"1"|""|"a\nb"|null|NaN`, "utf8", `"1"|""|"a\nb"|null|null`},
		{"jsonl", "1|2.5", "float64", "1.0|2.5"},
		{"jsonl", "true|null", "bool", "true|null"},
		{"jsonl", `1|"1"|[1, 2]|{"a": null}|null`, json, `1|"1"|[1,2]|{"a":null}|null`},
		{"jsonl", "0.12345678901234567890", json, "0.12345678901234567890"},
	} {
		text, line, want := "k;v\n", "1;%s\n", ""
		if c.format == "jsonl" {
			text, line = "", `{"k":1,"v":%s}`+"\n"
		}
		for cell := range strings.SplitSeq(c.cells, "|") {
			text += fmt.Sprintf(line, cell)
		}
		for value := range strings.SplitSeq(c.want, "|") {
			want += `{"k":1,"v":` + value + "}\n"
		}
		got := mustRead(t, files.Options{}, []Need{{[]string{"k"}, intKey}}, save(t, t.TempDir(), "a."+c.format, text))
		require.Equal(t, "k:int64 v:"+c.typ, got.types, c.cells)
		require.Equal(t, want, got.rows, c.cells)
	}
}

func TestTimesKeepTheirForm(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	require.NoError(t, err)
	for _, c := range []struct {
		cell, typ, want string
		options         files.Options
	}{
		{cell: "1767312000000999", typ: "int64", want: "1767312000000999"},
		{cell: "1767312000.0005", typ: "float64", want: "1767312000.0005"},
		{cell: "2026-01-02 00:00:00.000000001", typ: "timestamp[ns, tz=UTC]", want: `"2026-01-02T00:00:00.000000001Z"`},
		{cell: "2026-01-02 00:00:00.0000000001", typ: "utf8", want: `"2026-01-02 00:00:00.0000000001"`},
		{"2026-01-02 01:00", "timestamp[us, tz=UTC]", `"2026-01-02T00:00:00Z"`, files.Options{TimeZone: paris}},
		{"20260102", "timestamp[us, tz=UTC]", `"2026-01-02T00:00:00Z"`, files.Options{TimeFormat: "%Y%m%d"}},
	} {
		got := mustRead(t, c.options, userAndTime[1:], save(t, t.TempDir(), "a.csv", "ts\n"+c.cell))
		require.Equal(t, result{[]string{"1767312000000"}, "ts:" + c.typ, `{"ts":` + c.want + "}\n"}, got)
	}
}

func TestTypesSettleOverTheWholeSpine(t *testing.T) {
	var text, want strings.Builder
	for i := range chunkRows + 10 {
		fmt.Fprintf(&text, `{"code":%d}`+"\n", i)
		fmt.Fprintf(&want, `{"code":%d.0,"late":null}`+"\n", i)
	}
	const last = `{"code":0.5,"late":"x"}` + "\n"
	got := mustRead(t, files.Options{}, nil, save(t, t.TempDir(), "a.jsonl", text.String()+last))
	require.Equal(t, "code:float64 late:utf8", got.types)
	require.True(t, want.String()+last == got.rows)
}

func TestSeveralFilesAndPartitions(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "_SUCCESS", "")
	save(t, dir, "user_id=1/a.csv", "ts,Label,note\n1767312000,1,x\n")
	save(t, dir, "user_id=2/a.csv", "")
	save(t, dir, "user_id=3/a.jsonl", `{"note":"y","label":0,"ts":1767312001}`)
	write(t, save(t, dir, "user_id=__HIVE_DEFAULT_PARTITION__/a.parquet", ""),
		batchOf(t, "extra", texts, `["z"]`, "label", arrow.PrimitiveTypes.Int8, "[1]", "ts", int64s, "[1767312002]"))
	require.Equal(t, result{
		[]string{"1 1767312000000", "3 1767312001000", "null 1767312002000"},
		"ts:int64 Label:int64 note:utf8 user_id:int64 extra:utf8",
		`{"ts":1767312000,"Label":1,"note":"x","user_id":1,"extra":null}
{"ts":1767312001,"Label":0,"note":"y","user_id":3,"extra":null}
{"ts":1767312002,"Label":1,"note":null,"user_id":null,"extra":"z"}
`}, mustRead(t, files.Options{}, userAndTime, dir))
}

func TestKeysOfEveryType(t *testing.T) {
	need := []Need{{[]string{"a"}, intKey}, {[]string{"a"}, stringKey}, {[]string{"b"}, uintKey}, {[]string{"c"}, stringKey}, {[]string{"ts"}, timeKey}}
	keys := []string{"17850 '17850' -1 '' -1", "null null null null 0"}
	dir := t.TempDir()
	typed := write(t, filepath.Join(dir, "a.parquet"), batchOf(t,
		"a", float64s, `[17850, "NaN"]`, "b", uint64s, "[18446744073709551615, null]", "c", texts, `["", null]`,
		"ts", arrow.FixedWidthTypes.Timestamp_ns, "[-1, 999999]"))
	got := mustRead(t, files.Options{}, need, typed)
	require.Equal(t, keys, got.keys)
	require.Equal(t, "a:float64 b:uint64 c:utf8 ts:timestamp[ns, tz=UTC]", got.types)

	got = mustRead(t, files.Options{}, need, save(t, dir, "a.jsonl",
		`{"a":17850.0,"b":18446744073709551615.0,"c":"","ts":"1969-12-31T23:59:59.9999Z"}`+"\n"+`{"ts":"1970-01-01"}`))
	require.Equal(t, keys, got.keys)
	require.Equal(t, "a:int64 b:uint64 c:utf8 ts:timestamp[us, tz=UTC]", got.types)
}

func TestHeaderWithoutRows(t *testing.T) {
	got := mustRead(t, files.Options{}, userAndTime, save(t, t.TempDir(), "a.csv", ",User ID,ts,note\n"))
	require.Equal(t, result{types: "column1:utf8 User ID:int64 ts:timestamp[us, tz=UTC] note:utf8"}, got)
}

func TestBrokenSpines(t *testing.T) {
	const header, object = "user_id,ts,x\n", `{"user_id":1,"ts":1767312000}` + "\n"
	for _, c := range []struct{ name, text, want string }{
		{"a.csv", "", "the spine is empty"},
		{"a.csv", "user,ts\n", `lacks "user_id"`},
		{"a.csv", "user_id,ts,x, x\n", `columns 3 and 4 are both "x"`},
		{"a.csv", header + "1,1767312000,\"a\nb\"\n1.5,1767312000,c\n", `line 4: column "user_id": "1.5": not a whole number`},
		{"a.csv", header + "1,,a\n", `line 2: column "ts": there is no time`},
		{"a.csv", header + "1,5,a\n", `line 2: column "ts": 5: not a time`},
		{"a.csv", header + "1,01/02/2026,a\n", "ambiguous"},
		{"a.csv", header + "1,17673", "line 2: the row has 2 cells and the header has 3"},
		{"a.csv", header + "1,1767312000,a,b\n", "line 2: the row has 4 cells"},
		{"a.csv", header + "1,1767312000,\"a\n", "line 2: a quoted cell is not closed"},
		{"a.csv", header + "1,1767312000,caf\xe9\n", `line 2: column "x": not UTF-8`},
		{"a.csv", header + strings.Repeat("x", 17<<20), "line 2: the record is over the limit"},
		{"a.csv.gz", header, "cannot decompress"},
		{"a.jsonl", object + `{"user_id":1,"ts":17`, "line 2: invalid JSON"},
		{"a.jsonl", object + `{"user_id":1,}`, "line 2: invalid JSON"},
		{"a.jsonl", object + "[1]", "line 2: not a JSON object"},
		{"a.jsonl", object + `{"ts":1,"ts":2}`, `line 2: the object has "ts" twice`},
		{"a.jsonl", `{"user_id":[1],"ts":1767312000}`, `line 1: column "user_id": an object or array`},
		{"a.jsonl", `{"ts":1767312000}`, `lacks "user_id"`},
		{"a.jsonl", "[" + object + "]", "it is a JSON array"},
		{"a.parquet", "PAR1 and no more", "cut off"},
	} {
		path := save(t, t.TempDir(), c.name, c.text)
		_, err := read(t, files.Options{}, userAndTime, spoolMemory, path)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, path)
	}
}

func TestBrokenTypedSpines(t *testing.T) {
	const times = "[1767312000, 1767312000]"
	for want, batch := range map[string]arrow.RecordBatch{
		`row 2: column "user_id": "1.5": not a whole number`: batchOf(t, "user_id", float64s, "[1, 1.5]", "ts", int64s, times),
		`row 2: column "ts": there is no time`:               batchOf(t, "user_id", int64s, "[1, 2]", "ts", int64s, "[1767312000, null]"),
		`column "user_id": its type list`:                    batchOf(t, "user_id", arrow.ListOf(int64s), "[[1], []]", "ts", int64s, times),
		`column "x" is int64 in `:                            batchOf(t, "user_id", int64s, "[1, 2]", "ts", int64s, times, "x", texts, `["a", "b"]`),
		`column "x" cannot become float64`:                   batchOf(t, "user_id", int64s, "[1, 2]", "ts", int64s, times, "x", float64s, "[1, 2]"),
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, "a.arrow"), batchOf(t, "user_id", int64s, "[1, 2]", "ts", int64s, times, "x", int64s, "[9007199254740993, 1]"))
		write(t, filepath.Join(dir, "b.parquet"), batch)
		_, err := read(t, files.Options{}, userAndTime, spoolMemory, dir)
		require.ErrorContains(t, err, want)
	}
}

func TestCancelledSpineLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	temp := t.TempDir()
	s, err := OpenSpine(ctx, []string{save(t, t.TempDir(), "a.csv", "user_id,ts\n1,1767312000\n")}, files.Options{}, userAndTime, temp)
	require.NoError(t, err)
	s.spool.room = 0
	_, err = s.Next()
	require.NoError(t, err)
	require.Positive(t, s.spool.size)
	cancel()
	_, err = s.Next()
	require.ErrorIs(t, err, context.Canceled)
	s.Close()
	entries, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func BenchmarkSpine(b *testing.B) {
	text := "row_id,user_id,item_id,ts,label\n" + strings.Repeat("123456,4273930187,1873179639,1767225602591,0\n", 200_000)
	path := save(b, b.TempDir(), "a.csv", text)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		s, err := OpenSpine(b.Context(), []string{path}, files.Options{}, userAndTime, "")
		require.NoError(b, err)
		for err == nil {
			_, err = s.Next()
		}
		require.Equal(b, io.EOF, err)
		for err = nil; err == nil; {
			_, err = s.Rows(chunkRows)
		}
		s.Close()
	}
}
