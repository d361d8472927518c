package schemas

import (
	"errors"
	"strings"
)

var errRowAmbiguous = errors.New("ambiguous, as the mark may group thousands or begin decimals: write numbers like 1234.5")

// rowMarks holds the decimal marks that a table has been seen to use.
type rowMarks struct{ point, comma bool }

func (m *rowMarks) observe(cell string) {
	if !strings.Contains(cell, ",") && (m.point || !strings.Contains(cell, ".")) {
		return // nothing to learn
	}
	_, byPoint := readRowNumber(cell, ".", ",")
	_, byComma := readRowNumber(cell, ",", ".")
	m.point = m.point || byPoint && !byComma
	m.comma = m.comma || byComma && !byPoint
}

// plain rewrites a number that has a decimal comma or grouped thousands. It leaves other text alone.
func (m rowMarks) plain(cell string) (string, error) {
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
// Spaces and apostrophes may group thousands too.
func readRowNumber(cell, decimal, grouping string) (string, bool) {
	whole, fraction, hasFraction := strings.Cut(cell, decimal)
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
