package schemas

import (
	"errors"
	"fmt"
	"strings"
)

var errRowAmbiguous = errors.New("ambiguous, as the mark may group thousands or begin decimals: write numbers like 1234.5")

// DecimalMarks holds the decimal marks that a table has been seen to use, which settle
// how a number like 1,234 is read. The zero value has seen none.
type DecimalMarks struct{ point, comma bool }

// Observe learns from a cell of a column of numbers.
func (m *DecimalMarks) Observe(cell string) {
	cell = strings.TrimSpace(cell)
	if !strings.Contains(cell, ",") && (m.point || !strings.Contains(cell, ".")) {
		return // nothing to learn
	}
	_, byPoint := readRowNumber(cell, ".", ",")
	_, byComma := readRowNumber(cell, ",", ".")
	m.point = m.point || byPoint && !byComma
	m.comma = m.comma || byComma && !byPoint
}

// ParseInt reads a cell as an int64 field does.
func (m DecimalMarks) ParseInt(cell string) (int64, error) {
	return parseMarked(m, cell, func(text string) (int64, error) {
		n, err := parseTextInteger(text, true, 64)
		return int64(n), err
	})
}

// ParseUint reads a cell as a uint64 field does.
func (m DecimalMarks) ParseUint(cell string) (uint64, error) {
	return parseMarked(m, cell, func(text string) (uint64, error) { return parseTextInteger(text, false, 64) })
}

// ParseFloat reads a cell as a float64 field does.
func (m DecimalMarks) ParseFloat(cell string) (float64, error) {
	return parseMarked(m, cell, func(text string) (float64, error) { return parseTextFloat(text, 64) })
}

func parseMarked[N any](m DecimalMarks, cell string, parse func(string) (N, error)) (N, error) {
	cell = strings.TrimSpace(cell)
	n, err := parse(cell)
	if err != nil || m.comma {
		var plain string
		if plain, err = m.plain(cell); err == nil {
			n, err = parse(plain)
		}
	}
	if err != nil {
		return n, fmt.Errorf("%s: %w", quoteText(cell), err)
	}
	return n, nil
}

// plain rewrites a number that has a decimal comma or grouped thousands. It leaves other text alone.
func (m DecimalMarks) plain(cell string) (string, error) {
	pointed, byPoint := readRowNumber(cell, ".", ",")
	commaed, byComma := readRowNumber(cell, ",", ".")
	switch {
	case !byPoint && !byComma:
		return cell, nil
	case !byComma:
		return pointed, nil
	case !byPoint, m.comma && !m.point:
		return commaed, nil
	case pointed == commaed, m.point && !m.comma, pointed == cell && !m.comma:
		return pointed, nil
	}
	return "", errRowAmbiguous
}

// readRowNumber rewrites cell as a plain number, if it is one under the given marks.
// Spaces and apostrophes may group thousands too, and Nordic locales write a true minus sign.
func readRowNumber(cell, decimal, grouping string) (string, bool) {
	whole, fraction, hasFraction := strings.Cut(strings.Replace(cell, "\u2212", "-", 1), decimal)
	digits := strings.TrimLeft(whole, "+-")
	for _, mark := range [...]string{grouping, " ", "\u00a0", "\u202f", "'", "’"} {
		if !strings.Contains(digits, mark) {
			continue
		}
		for i, group := range strings.Split(digits, mark) {
			if i == 0 && (group == "" || group[0] == '0' || len(group) > 3) || i > 0 && len(group) != 3 {
				return "", false
			}
		}
		whole = strings.ReplaceAll(whole, mark, "")
		break
	}
	if hasFraction {
		whole += "." + fraction
	}
	_, err := parseTextDecimal(whole)
	return whole, !errors.Is(err, errTextNumber)
}
