package schemas

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// ReadOptions say how input that is written in another way is read. The zero value
// reads it by the plain rules of docs/input.md.
type ReadOptions struct {
	// Rename maps a name in the input, matched as loosely as fields are, to a field's name.
	Rename map[string]string
	// TimeZone is that of times without one. Nil is UTC.
	TimeZone *time.Location
	// TimeFormat is a strftime pattern, such as %d/%m/%Y %H:%M.
	TimeFormat string
	// Constants holds the text of columns that the input may lack, such as Hive partitions.
	Constants map[string]Optional[string]
	// ExtraTimes names required time columns to read whether or not a field has their name.
	ExtraTimes []string
}

// SameName reports whether two names are equal but for letter case, spaces and underscores.
func SameName(a, b string) bool { return foldRecordName(a) == foldRecordName(b) }

// Renamed returns the name that a name in the input goes by, and whether Rename gave it.
func (o ReadOptions) Renamed(name string) (string, bool) {
	if to, ok := o.Rename[name]; ok {
		return to, true
	}
	for _, from := range slices.Sorted(maps.Keys(o.Rename)) {
		if SameName(from, name) {
			return o.Rename[from], true
		}
	}
	return name, false
}

// Find returns the index in header of each wanted column, matched as fields are. It
// refuses a header that lacks one or has one twice, and does not look at Constants.
func (o ReadOptions) Find(header []string, wanted ...string) ([]int, error) {
	p := recordPlan{options: ReadOptions{Rename: o.Rename}}
	for _, name := range wanted {
		p.add(recordField{name: name, required: true})
	}
	columns, _, err := p.bind(header)
	indexes := make([]int, len(columns))
	for i, c := range columns {
		indexes[i] = c.index
	}
	return indexes, err
}

// A recordPlan is what the decoders of all formats share: the fields to read, where
// the input has them, and how their text is parsed.
type recordPlan struct {
	options ReadOptions
	nested  bool         // within a record, where a missing member is null
	fields  recordFields // the record's, then the extra times
	sources []int        // for each field, the first that reads the same column
	parser  textParser
	extra   []time.Time
}

// A recordColumn is a field, and the index of the input's column that it reads.
type recordColumn struct {
	recordField
	index int
}

// A recordConstant is a field that has the same text in every record.
type recordConstant struct {
	recordField
	text Optional[string]
}

func newRecordPlan(t reflect.Type, options ReadOptions) (*recordPlan, error) {
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("columns can only be read into a struct, and %s is not one", t)
	}
	fields, err := newRecordFields(t)
	if err != nil {
		return nil, err
	}
	p := &recordPlan{options: options, fields: fields, extra: make([]time.Time, len(options.ExtraTimes))}
	for i := range fields {
		p.sources = append(p.sources, i)
	}
	for i, name := range options.ExtraTimes {
		p.add(recordField{name: name, kind: recordTime, typ: reflect.TypeFor[time.Time](), required: true, extra: &p.extra[i]})
	}
	p.parser.times, err = NewTimeParser(options)
	return p, err
}

// add appends a field that may share its column with an earlier one.
func (p *recordPlan) add(f recordField) {
	source, match := p.fields.find(f.name)
	if match == recordNoMatch {
		source = len(p.fields)
	}
	p.fields, p.sources = append(p.fields, f), append(p.sources, source)
}

// ExtraTime returns the time in the last record's column that [ReadOptions.ExtraTimes] names at i.
func (p *recordPlan) ExtraTime(i int) time.Time { return p.extra[i] }

// find returns the index of the source field that a name in the input stands for.
func (p *recordPlan) find(name string) (int, recordMatch) {
	name, renamed := p.options.Renamed(name)
	field, match := p.fields.find(name)
	if match == recordNoMatch {
		return 0, match
	} else if renamed {
		match = recordRenamedMatch
	}
	return p.sources[field], match
}

// constant returns what a field holds where the input lacks it, or nil.
func (p *recordPlan) constant(field int) *recordConstant {
	for _, name := range slices.Sorted(maps.Keys(p.options.Constants)) {
		if source, match := p.find(name); match != recordNoMatch && source == p.sources[field] {
			return &recordConstant{p.fields[field], p.options.Constants[name]}
		}
	}
	return nil
}

// bind finds each field among the input's columns, or else among the constants. It refuses
// a header that lacks a column that a field needs, has a field's column twice, or fits no field.
func (p *recordPlan) bind(header []string) (columns []recordColumn, constants []recordConstant, err error) {
	indexes, best := make([][]int, len(p.fields)), make([]recordMatch, len(p.fields))
	for index, name := range header {
		switch field, match := p.find(name); {
		case match == recordNoMatch:
		case match > best[field]:
			indexes[field], best[field] = []int{index}, match
		case match == best[field]:
			indexes[field] = append(indexes[field], index)
		}
	}
	var missing, all []string
	for i, f := range p.fields {
		all = append(all, f.name)
		switch found, constant := indexes[p.sources[i]], p.constant(i); {
		case len(found) > 1:
			return nil, nil, fmt.Errorf("columns %d and %d are both %q: rename or remove one", found[0]+1, found[1]+1, f.name)
		case len(found) == 1:
			columns = append(columns, recordColumn{f, found[0]})
		case constant != nil:
			constants = append(constants, *constant)
		case f.required, f.nullable && !f.omittable && !p.nested:
			missing = append(missing, f.name)
		}
	}
	if missing == nil && columns == nil {
		missing = all
	}
	if missing != nil {
		return nil, nil, p.lacks(missing, header)
	}
	return columns, constants, nil
}

func (p *recordPlan) lacks(missing, header []string) error {
	var arrival string
	if slices.Contains(p.options.ExtraTimes, missing[len(missing)-1]) {
		arrival = ", which --arrival (Options.Arrival) names"
	}
	var unused strings.Builder
	for _, from := range slices.Sorted(maps.Keys(p.options.Rename)) {
		if !slices.ContainsFunc(header, func(name string) bool { return SameName(name, from) }) {
			fmt.Fprintf(&unused, "; it has no %q to rename to %q", from, p.options.Rename[from])
		}
	}
	return fmt.Errorf("the header lacks %s%s; its columns are %s%s: say which column is meant with --rename OLD=%s (Options.Rename), or tag a field that may have none omitempty",
		listRowNames(missing), arrival, listRowNames(header), &unused, missing[0])
}

// storeConstant gives a record a constant's value.
func (p *recordPlan) storeConstant(c *recordConstant, record unsafe.Pointer) error {
	var err error
	switch {
	case c.text.Valid:
		if err = p.parser.parseCell(&c.recordField, c.place(record), c.text.Value); err != nil {
			err = c.refuse(c.text.Value, err)
		}
	case c.required:
		err = c.absent("null")
	}
	if err != nil {
		return fmt.Errorf("in the file's path, %w", err)
	}
	return nil
}
