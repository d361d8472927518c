package features

import (
	"encoding/json"
	"fmt"
	"slices"
)

// mostSeries bounds the ids that a view uses up over all its upgrades. Lookups index by them.
const mostSeries = 1 << 16

// UnmarshalJSON refuses numbers that lookups could not use as indexes.
func (l *layout) UnmarshalJSON(text []byte) error {
	type plain layout
	if err := json.Unmarshal(text, (*plain)(l)); err != nil {
		return err
	}
	badID := func(id int) bool { return id < 0 || id >= l.NextID }
	if l.NextID < 0 || l.NextID > mostSeries ||
		slices.ContainsFunc(l.Series, func(s *series) bool { return s == nil || slices.ContainsFunc(s.ids(), badID) }) ||
		slices.ContainsFunc(l.Columns, func(c column) bool { return c.Series < 0 || c.Series >= len(l.Series) }) {
		return fmt.Errorf("the stored layout of view %q is damaged: its series and columns do not fit together", l.Name)
	}
	return nil
}
