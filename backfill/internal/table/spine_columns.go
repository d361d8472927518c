package table

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/featurepipe/featurepipe/schemas"
)

// A column is what all the spine's files show of one name.
type column struct {
	name  string
	index int
	role  string // the type of the need that it serves, if any
	seen  kinds  // in text

	typ      arrow.DataType // in Parquet and Arrow, and at last in the output
	typePath string         // of a file that has typ
	metadata arrow.Metadata
}

type columns []*column

// named finds or adds a column. It may have another spelling, unless that one is taken.
func (cs *columns) named(name string, taken func(*column) bool) *column {
	i := slices.IndexFunc(*cs, func(c *column) bool { return c.name == name })
	if i < 0 {
		i = slices.IndexFunc(*cs, func(c *column) bool { return schemas.SameName(c.name, name) && !taken(c) })
	}
	if i < 0 {
		i = len(*cs)
		*cs = append(*cs, &column{name: name, index: i})
	}
	return (*cs)[i]
}

func (cs columns) decimalComma() bool {
	return slices.ContainsFunc(cs, func(c *column) bool { return c.seen.has(commaCell|sureMark) && c.seen.only(floats&^pointCell) })
}

// serve notes a need. Any other says more about the column than a string does.
func (c *column) serve(need string) {
	if c.role == "" || c.role == stringKey {
		c.role = need
	}
}

// admit makes the column's type hold that of a file too.
func (c *column) admit(typ arrow.DataType, path string) error {
	common := commonType(cmp.Or[arrow.DataType](c.typ, arrow.Null), typ)
	switch common {
	case nil:
		return fmt.Errorf("column %q is %s in %s and %s in %s: give it one type", c.name, c.typ, c.typePath, typ, path)
	case typ:
		c.typePath = path
	}
	c.typ = common
	return nil
}

// settle returns the type of the column in the output.
func (c *column) settle(decimalComma bool) (arrow.DataType, error) {
	typ := c.seen.dataType(decimalComma)
	switch {
	case c.seen == 0 && c.typ != nil:
		return c.typ, nil
	case c.role == uintKey && c.seen.only(smallInt|largeInt|jsonValue):
		typ = arrow.PrimitiveTypes.Uint64
	case c.seen == 0 && c.role == timeKey:
		typ = arrow.FixedWidthTypes.Timestamp_us
	case c.seen == 0 && c.role == "", c.role == stringKey && !c.seen.has(jsonValue) && c.typ == nil, c.typ != nil && isText(c.typ):
		typ = arrow.BinaryTypes.String
	}
	err := c.admit(typ, "a text file")
	if err == nil && c.typ.ID() == arrow.FLOAT64 && c.seen&(largeInt|hugeInt) != 0 {
		err = fmt.Errorf("column %q has floats in one file, and in another integers that a float would round: give it one type", c.name)
	}
	return c.typ, err
}

// commonType returns a type for the values of both, or nil.
func commonType(a, b arrow.DataType) arrow.DataType {
	both := func(is func(arrow.Type) bool) bool { return is(a.ID()) && is(b.ID()) }
	switch {
	case a.ID() == arrow.NULL:
		return b
	case b.ID() == arrow.NULL, arrow.TypeEqual(a, b):
		return a
	case both(arrow.IsInteger) && (a.ID() == arrow.UINT64 || b.ID() == arrow.UINT64):
		return arrow.PrimitiveTypes.Uint64
	case both(arrow.IsInteger):
		return arrow.PrimitiveTypes.Int64
	case both(func(id arrow.Type) bool { return arrow.IsInteger(id) || arrow.IsFloating(id) }): // as pandas writes ids with nulls
		return arrow.PrimitiveTypes.Float64
	case isText(a) && isText(b):
		return arrow.BinaryTypes.String
	case both(func(id arrow.Type) bool { return id == arrow.TIMESTAMP }):
		if a, b := a.(*arrow.TimestampType), b.(*arrow.TimestampType); (a.TimeZone == "") == (b.TimeZone == "") {
			return &arrow.TimestampType{Unit: max(a.Unit, b.Unit), TimeZone: a.TimeZone}
		}
	}
	return nil
}

func isText(typ arrow.DataType) bool {
	if dictionary, ok := typ.(*arrow.DictionaryType); ok {
		typ = dictionary.ValueType
	}
	return typ.ID() == arrow.STRING || typ.ID() == arrow.LARGE_STRING || typ.ID() == arrow.STRING_VIEW
}
