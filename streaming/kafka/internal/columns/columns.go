// Package columns lists the fields of a struct as records name them.
package columns

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Column is one field of a record.
type Column struct {
	Name string
	Type reflect.Type
	// Index leads to it through embedded structs.
	Index []int
	// Required says that it may be neither missing nor null.
	Required bool
}

// Of lists the columns of a struct by the rules of docs/input.md.
func Of(t reflect.Type) ([]Column, error) {
	all := flatten(t, nil, nil)
	var columns []Column
	for _, c := range all {
		if slices.ContainsFunc(all, func(o Column) bool { return o.Name == c.Name && len(o.Index) < len(c.Index) }) {
			continue
		}
		if slices.ContainsFunc(columns, func(o Column) bool { return o.Name == c.Name }) {
			return nil, fmt.Errorf("%s has two fields named %q: give one another json tag", t, c.Name)
		}
		columns = append(columns, c)
	}
	if len(columns) == 0 && t.NumField() > 0 {
		return nil, fmt.Errorf("%s has no exported field", t)
	}
	return columns, nil
}

func flatten(t reflect.Type, index []int, outer []reflect.Type) (columns []Column) {
	if slices.Contains(outer, t) {
		return nil
	}
	for field := range t.Fields() {
		tag, at := field.Tag.Get("json"), slices.Concat(index, field.Index)
		options := strings.Split(tag, ",")
		switch inner, nullable := Unwrap(field.Type); {
		case tag == "-":
		case field.Anonymous && options[0] == "" && !schemas.IsOptional(field.Type) && IsRecord(inner):
			if field.IsExported() || !nullable {
				columns = append(columns, flatten(inner, at, append(outer, t))...)
			}
		case field.IsExported():
			optional := nullable || slices.Contains(options[1:], "omitempty") || slices.Contains(options[1:], "omitzero") ||
				slices.Contains([]reflect.Kind{reflect.Slice, reflect.Map, reflect.Interface}, inner.Kind())
			columns = append(columns, Column{schemas.ColumnName(field), field.Type, at, !optional})
		}
	}
	return columns
}

// Unwrap returns what a pointer or a [schemas.Optional] holds, or else t.
func Unwrap(t reflect.Type) (inner reflect.Type, nullable bool) {
	switch {
	case t.Kind() == reflect.Pointer:
		return t.Elem(), true
	case schemas.IsOptional(t):
		return t.Field(0).Type, true
	}
	return t, false
}

// IsText reports whether t has a text form of its own, as a time or an address does.
func IsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// IsRecord reports whether t is a struct that is stored field by field.
func IsRecord(t reflect.Type) bool { return t.Kind() == reflect.Struct && !IsText(t) }
