package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A layout says where one file has the spine's columns and keys.
type layout struct {
	file  files.File
	need  []Need
	spine *columns
	times schemas.TimeParser

	columns []*column
	keys    []int // each need's index in columns, or -1
	typed   int   // how many columns, from the first, are Parquet's or Arrow's rather than cells
	json    bool  // whether cells are JSON
	commas  bool  // whether a comma in a cell may be a decimal mark
}

func newLayout(file files.File, need []Need, spine *columns) (*layout, error) {
	times, err := schemas.NewTimeParser(file.Options)
	return &layout{file: file, need: need, spine: spine, times: times, keys: slices.Repeat([]int{-1}, len(need))}, err
}

// find returns the index of a need's column in a header.
func (l *layout) find(header []string, need Need) (int, error) {
	name := need.Names[max(0, slices.IndexFunc(need.Names, func(name string) bool {
		return slices.ContainsFunc(header, func(own string) bool { return schemas.SameName(l.name(own), name) })
	}))]
	found, err := l.file.Options.Find(header, name)
	if err != nil {
		return -1, err
	}
	return found[0], nil
}

// fits says why a row is not a header with every need.
func (l *layout) fits(header []string) error {
	for _, need := range l.need {
		if _, err := l.find(header, need); err != nil {
			return err
		}
	}
	return nil
}

// name is what the output calls a name in the file.
func (l *layout) name(own string) string {
	name, _ := l.file.Options.Renamed(strings.TrimSpace(own))
	return name
}

// extend takes in the names that a header has gained.
func (l *layout) extend(header []string) error {
	names := make([]string, len(header))
	places := map[string]int{}
	for i, own := range header {
		if names[i] = strings.ToValidUTF8(l.name(own), "\ufffd"); names[i] == "" {
			names[i] = fmt.Sprint("column", i+1)
		}
		if first, taken := places[names[i]]; taken {
			return fmt.Errorf("columns %d and %d are both %q: rename or remove one", first+1, i+1, names[i])
		}
		places[names[i]] = i
	}
	for _, name := range names[len(l.columns):] {
		l.columns = append(l.columns, l.spine.named(name, func(c *column) bool {
			_, own := places[c.name]
			return own || slices.Contains(l.columns, c)
		}))
	}
	for i, need := range l.need {
		if l.keys[i] < 0 {
			if l.keys[i], _ = l.find(header, need); l.keys[i] >= 0 { // fits explains a lack
				l.columns[l.keys[i]].serve(need.Type)
			}
		}
	}
	return nil
}
