package files_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/files"
)

// cellsOf returns each row of a file in a partition after its line number, and then the header.
func cellsOf(t *testing.T, name, content string) (lines []string, err error) {
	path := filepath.Join(t.TempDir(), "day=7", name)
	require.NoError(t, os.Mkdir(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	list, err := files.List(t.Context(), []string{path}, files.Options{})
	require.NoError(t, err)
	rows, err := list[0].Rows(func(header []string) error {
		if !slices.Contains(header, "id") {
			return io.ErrUnexpectedEOF
		}
		return nil
	})
	require.NoError(t, err)
	defer rows.Close()
	for cells, err := rows.Next(); err != io.EOF; cells, err = rows.Next() {
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprint(rows.Line, ": ", strings.Join(cells, "|")))
	}
	return append(lines, strings.Join(rows.Header, "|")), nil
}

func TestRowsOfATable(t *testing.T) {
	lines, err := cellsOf(t, "a.csv", "Title\nid;note\n1;\"a\nb\"\n\nid;note\n2;c")
	require.NoError(t, err)
	require.Equal(t, []string{"3: 1|a\nb|7", "7: 2|c|7", "id|note|day"}, lines)
}

func TestRowsOfObjects(t *testing.T) {
	lines, err := cellsOf(t, "a.jsonl", `{"id": 1, "a_b": [1, "}"], "ab": NaN}`+"\n\n"+`{ "ID":"x" , "day":8 }`+"\n{}")
	require.NoError(t, err)
	require.Equal(t, []string{`1: 1|[1, "}"]|NaN|7`, `3: "x"|||8`, "4: |||7", "id|a_b|ab|day"}, lines)
}

func TestRowsRefuseEverNewNames(t *testing.T) {
	var text strings.Builder
	for i := range 4097 {
		fmt.Fprintf(&text, "{\"m%d\":1}\n", i)
	}
	_, err := cellsOf(t, "a.jsonl", text.String())
	require.ErrorContains(t, err, "over 4096 different names")
}
