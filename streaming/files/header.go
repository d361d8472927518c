package files

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
)

const (
	separators = ",;\t|"
	// maxTitle is how many lines that are not blank may come before the header.
	maxTitle = 20

	nameColumns = "--columns (Options.Columns)"
)

// findTable learns the form of a CSV or TSV file from its first lines. Its header is the
// first row that fits, under any separator, or else columns if there are any.
func findTable(sample []byte, columns []string, fits func(header []string) error) (*table, error) {
	if len(columns) > 0 {
		return nameTable(sample, columns, fits)
	}
	var best *table
	refused := errors.New("it has no header: the first row must name the columns")
	widest := 0
	for _, separator := range []byte(separators) {
		found, width, err := findHeader(sample, separator, fits, best)
		switch {
		case found != nil && (best == nil || cmp.Or(cmp.Compare(best.firstLine, found.firstLine), width-len(best.header)) > 0):
			best = found
		case err != nil && width > widest:
			refused, widest = err, width
		}
	}
	if best == nil {
		return nil, fmt.Errorf("%w; for a file without a header, pass %s", refused, nameColumns)
	}
	return best, nil
}

// findHeader returns the table, or else why the widest of the first rows is no header.
// It looks no further than a rival's header.
func findHeader(sample []byte, separator byte, fits func([]string) error, rival *table) (found *table, width int, refused error) {
	r := rows{separator: separator}
	tried := 0
	for nextLine, cells := range r.all(sample) {
		err := fits(cells)
		if err == nil {
			found = &table{rows: rows{separator: separator, padded: isPadded(cells)}, firstLine: nextLine}
			for _, name := range cells {
				found.header = append(found.header, strings.Clone(strings.TrimSpace(name)))
			}
			return found, len(cells), nil
		}
		if len(cells) > width {
			width, refused = len(cells), fmt.Errorf("line %d: %w", nextLine-1, err)
		}
		if tried++; tried > maxTitle || rival != nil && nextLine >= rival.firstLine {
			break
		}
	}
	return nil, width, refused
}

// nameTable gives a file the named columns, unless it has a header of just those, in any order.
func nameTable(sample []byte, columns []string, fits func([]string) error) (*table, error) {
	if err := fits(columns); err != nil {
		return nil, fmt.Errorf("with %s as its header: %w", nameColumns, err)
	}
	own, err := findTable(sample, nil, func(header []string) error {
		for _, column := range columns {
			if !slices.ContainsFunc(header, func(name string) bool { return schemas.SameName(name, column) }) {
				return errNoRecord
			}
		}
		return fits(header)
	})
	if err == nil {
		return own, nil
	}
	// The separator is the one that gives the most rows their width.
	var best *table
	most, widest := 0, 0
	candidates := separators
	if len(columns) == 1 {
		candidates = "," // any row has one cell under a separator that it lacks
	}
	for _, separator := range []byte(candidates) {
		r, count, padded := rows{separator: separator}, 0, true
		for _, cells := range r.all(sample) {
			if widest = max(widest, len(cells)); len(cells) >= len(columns) && blank(cells[len(columns):]) {
				count, padded = count+1, padded && isPadded(cells)
			}
		}
		if count > most {
			best, most = &table{rows: rows{separator: separator, padded: padded}, header: columns, firstLine: 1}, count
		}
	}
	if best == nil {
		return nil, fmt.Errorf("its first rows have up to %d cells, and %s names %d: name every column, in order", widest, nameColumns, len(columns))
	}
	return best, nil
}

// isPadded reports whether a space follows each separator.
func isPadded(cells []string) bool {
	return len(cells) > 1 && !slices.ContainsFunc(cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
}
