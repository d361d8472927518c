package files_test

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

type visit struct {
	ID   int64
	At   time.Time
	City schemas.Optional[string] `json:",omitempty"`
}

var visitTime = time.Date(2026, 2, 1, 3, 4, 5, 0, time.UTC)

// readVisits reads a source until each of its first splits has ended or caught up.
func readVisits(t *testing.T, source connector.Source[visit]) (records []connector.Record[visit], err error) {
	reader, err := source.Open(t.Context(), nil)
	if err != nil {
		return nil, err
	}
	defer func() { require.NoError(t, reader.Close()) }()
	splits, err := reader.Discover(t.Context())
	require.NoError(t, err)
	for _, split := range splits {
		for chunk := new(connector.Chunk[visit]); !chunk.CaughtUp; records = append(records, chunk.Records...) {
			chunk.Records = nil
			if err := split.Next(t.Context(), chunk); err == io.EOF {
				break
			} else if err != nil {
				return nil, err
			}
		}
	}
	return records, nil
}

func TestOtherFormsReadLikeACleanFile(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	named := files.Options{Columns: []string{"id", "at", "city"}}
	renamed := files.Options{Rename: map[string]string{"visitor_no": "id", "When": "at"}}
	local := files.Options{TimeZone: berlin, TimeFormat: "%d/%m/%Y %H:%M:%S"}
	for name, c := range map[string]struct {
		options files.Options
		content string // with # for an id above 2^53
	}{
		"clean.csv":           {content: "id,at,city\n#,2026-02-01T03:04:05Z,São Paulo\n"},
		"whole.csv":           {content: "id,at,city\n#.0,1769915045.000,São Paulo\n"},
		"whole.jsonl":         {content: `{"id":#.0,"at":1769915045000000000,"city":"São Paulo"}`},
		"headless.csv":        {named, "\ufeff#,1769915045,São Paulo\r\n"},
		"semicolons.csv":      {named, "\n#,0;1769915045000;São Paulo;\n"},
		"padded.csv":          {named, "#, 1769915045000000, São Paulo\n"},
		"headed.csv":          {named, "Visits\nID,At,City\n#,1769915045,São Paulo\n"},
		"reordered.tsv":       {named, "city\tid\tat\nSão Paulo\t#\t1769915045\n"},
		"named.jsonl":         {named, `{"id":#,"at":1769915045,"city":"São Paulo"}`},
		"renamed.csv":         {renamed, "id,Visitor No,when,city\n1,#,1769915045,São Paulo\n"},
		"renamed.jsonl":       {renamed, `{"visitorNo":#,"id":1,"when":1769915045,"city":"São Paulo"}`},
		"local.csv":           {local, "id,at,city\n#,01/02/2026 04:04:05,São Paulo\n"},
		"local.jsonl":         {local, `{"id":#,"at":"1\/2\/2026 4:04:05","city":"São Paulo"}`},
		"epoch.csv":           {local, "id,at,city\n#,1769915045,São Paulo\n"},
		"zone.csv":            {files.Options{TimeZone: berlin}, "id,at,city\n#,2026-02-01 04:04:05,São Paulo\n"},
		"city=Oslo/own.csv":   {content: "id,at,city\n#,1769915045,São Paulo\n"},
		"city=Oslo/own.jsonl": {content: `{"id":#,"at":1769915045,"city":"São Paulo"}`},

		"city=Oslo/City=S%C3%A3o%20Paulo/a.csv":               {content: "id,at\n#,1769915045\n"},
		"when=2026-02-01 03%3A04%3A05/city=São Paulo/a.jsonl": {renamed, `{"id":#}`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			add(t, filepath.Join(dir, name), strings.ReplaceAll(c.content, "#", "9007199254740993"))
			for _, marker := range []string{"_SUCCESS", "._SUCCESS.crc", ".a.csv.crc"} {
				add(t, filepath.Join(dir, marker), "crc\x00")
			}
			for _, source := range []connector.Source[visit]{files.SourceWith[visit](c.options, dir), files.Watch[visit](dir, files.Reading(c.options))} {
				records, err := readVisits(t, source)
				require.NoError(t, err)
				require.Len(t, records, 1)
				require.Nil(t, records[0].Bad)
				require.Equal(t, visit{9007199254740993, visitTime, schemas.Some("São Paulo")}, records[0].Value)
			}
		})
	}
}

func TestNullPartition(t *testing.T) {
	records, err := readVisits(t, files.Source[visit](temp(t, "city=__HIVE_DEFAULT_PARTITION__/a.csv", "id,at\n1,1769915045\n")))
	require.NoError(t, err)
	require.Equal(t, []connector.Record[visit]{{Value: visit{ID: 1, At: visitTime}, Offset: 2}}, records)
}

func TestArrival(t *testing.T) {
	for name, content := range map[string]string{
		"a.csv":   "id,at,Seen At\n1,1769915045,2026-02-01 03:04:06.5\n2,1769915045,\n",
		"a.jsonl": "\n" + `{"id":1,"at":1769915045,"seen_at":1769915046500}` + "\n" + `{"id":2,"at":1769915045}` + "\n",
	} {
		records, err := readVisits(t, files.SourceWith[visit](files.Options{Arrival: "seen_at"}, temp(t, name, content)))
		require.NoError(t, err)
		require.Equal(t, connector.Record[visit]{Value: visit{ID: 1, At: visitTime}, Offset: 2, Arrival: 1769915046500}, records[0])
		require.ErrorContains(t, records[1].Bad.Err, "--arrival")

		records, err = readVisits(t, files.SourceWith[visit](files.Options{Arrival: "AT"}, temp(t, name, content)))
		require.NoError(t, err)
		require.Equal(t, connector.Record[visit]{Value: visit{ID: 2, At: visitTime}, Offset: 3, Arrival: 1769915045000}, records[1])
	}
}

func TestBadRecordsNameColumnCauseAndRemedy(t *testing.T) {
	for name, c := range map[string]struct{ content, cause string }{
		"date.csv":       {"id,at\n1,01/02/2026\n", `column 2: field "at": "01/02/2026": the order of day, month and year is ambiguous: pass --time-format`},
		"date.jsonl":     {"\n" + `{"id":1,"at":"01/02/2026"}` + "\n", `field "at": "01/02/2026": the order of day, month and year is ambiguous: pass --time-format`},
		"empty.csv":      {"id,at\n,1769915045\n", `column 1: required field "id" is empty: supply it`},
		"missing.jsonl":  {"\n" + `{"id":1}` + "\n", `"at" is missing: supply it, name its member with --rename OLD=at`},
		"cut.csv":        {"id,at,city\n1,17699", "supply column 3 and any after it, even if empty (the file ends here and may be cut off"},
		"cut.jsonl":      {"\n" + `{"id":1,"at":17699`, "invalid JSON at byte 18: unexpected end of JSON input: write one whole object (the file ends here"},
		"id=x/wrong.csv": {"at\n1769915045\n", `in the file's path, field "id": "x": not a number`},

		"id=__HIVE_DEFAULT_PARTITION__/a.csv": {"at\n1769915045\n", `in the file's path, required field "id" is null`},
	} {
		records, err := readVisits(t, files.Source[visit](temp(t, name, c.content)))
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.EqualValues(t, 2, records[0].Offset)
		require.ErrorContains(t, records[0].Bad.Err, c.cause)
	}
}

func TestRefusalsNameTheOption(t *testing.T) {
	for cause, c := range map[string]struct {
		options files.Options
		content string
	}{
		`a.csv: line 2: the header lacks "at"; its columns are "id", "when": say which column is meant with --rename OLD=at`: {content: "Visits\nid,when\n"},

		"without a header, pass --columns":      {content: "1,1769915045\n"},
		`it has no "wen" to rename to "at"`:     {files.Options{Rename: map[string]string{"wen": "at"}}, "id,when\n"},
		`lacks "seen", which --arrival`:         {files.Options{Arrival: "seen"}, "id,at\n"},
		"up to 3 cells, and --columns":          {files.Options{Columns: []string{"id", "at"}}, "1,1769915045,Oslo\n"},
		"with --columns (Options.Columns) as":   {files.Options{Columns: []string{"id", "when"}}, "1,1769915045\n"},
		"--time-format (Options.TimeFormat) \"": {files.Options{TimeFormat: "dd/MM/yyyy"}, ""},
	} {
		_, err := readVisits(t, files.SourceWith[visit](c.options, temp(t, "a.csv", c.content)))
		require.ErrorContains(t, err, cause)
		require.True(t, connector.IsPermanent(err))
	}
}
