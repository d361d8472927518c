package avro

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/avro"

	"github.com/featurepipe/featurepipe/streaming/kafka/internal/columns"
)

var primitives = map[reflect.Kind]string{
	reflect.Bool: "boolean", reflect.String: "string", reflect.Float32: "float", reflect.Float64: "double",
	reflect.Int8: "int", reflect.Int16: "int", reflect.Int32: "int", reflect.Uint8: "int", reflect.Uint16: "int",
	reflect.Int: "long", reflect.Int64: "long", reflect.Uint: "long", reflect.Uint32: "long", reflect.Uint64: "long",
}

// notInNames matches what the name of a generic type has, and an Avro name may not.
var notInNames = regexp.MustCompile(`[\w./-]*\.|\W`)

// derive returns the schema of t, which lies inside the outer types. A struct with
// no name of its own gets the given one.
func derive(t reflect.Type, name string, outer []reflect.Type) (node avro.SchemaNode, err error) {
	if slices.Contains(outer, t) {
		return node, fmt.Errorf("%s contains itself, so its schema cannot be derived", t)
	}
	outer = append(outer, t)
	inner, nullable := columns.Unwrap(t)
	switch kind := t.Kind(); {
	case nullable:
		node, err = derive(inner, name, outer)
		return avro.SchemaNode{Type: "union", Branches: []avro.SchemaNode{{Type: "null"}, node}}, err
	case t == reflect.TypeFor[time.Time]():
		return avro.SchemaNode{Type: "long", LogicalType: "timestamp-micros"}, nil
	case columns.IsText(t):
		return avro.SchemaNode{Type: "string"}, nil
	case primitives[kind] != "":
		return avro.SchemaNode{Type: primitives[kind]}, nil
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return avro.SchemaNode{Type: "bytes"}, nil
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return avro.SchemaNode{Type: "fixed", Name: fmt.Sprint("fixed", t.Len()), Size: t.Len()}, nil
	case kind == reflect.Slice:
		items, err := derive(t.Elem(), name, outer)
		return avro.SchemaNode{Type: "array", Items: &items}, err
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		values, err := derive(t.Elem(), name, outer)
		return avro.SchemaNode{Type: "map", Values: &values}, err
	case kind == reflect.Struct:
		return deriveRecord(t, cmp.Or(notInNames.ReplaceAllString(t.Name(), ""), name), outer)
	}
	return node, fmt.Errorf("no Avro type stands for %s", t)
}

func deriveRecord(t reflect.Type, name string, outer []reflect.Type) (avro.SchemaNode, error) {
	record := avro.SchemaNode{Type: "record", Name: name}
	fields, err := columns.Of(t)
	if err != nil {
		return record, err
	}
	for _, c := range fields {
		field := avro.SchemaField{Name: c.Name}
		if field.Type, err = derive(c.Type, name+"_"+c.Name, outer); err != nil {
			return record, fmt.Errorf("field %q: %w", c.Name, err)
		}
		// A registry accepts a new field only if it has a default.
		if !c.Required {
			field.Default, field.HasDefault = defaults[field.Type.Type]
		}
		record.Fields = append(record.Fields, field)
	}
	return record, nil
}

var defaults = map[string]any{
	"union": nil, "array": []any{}, "map": map[string]any{}, "bytes": []byte{}, "string": "", "boolean": false,
	"int": int32(0), "long": int64(0), "float": float32(0), "double": float64(0),
}
