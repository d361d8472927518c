package registry

import (
	"context"
	"encoding/json"
	"reflect"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/kafka"
	"github.com/featurepipe/featurepipe/streaming/kafka/internal/columns"
)

// JSON is [kafka.JSON] behind a schema's id. Values are checked against T, not
// against the schema.
type JSON[T any] struct {
	Registry *Client
	// Schema is the JSON Schema that a sink registers. By default it is derived from T.
	Schema string
}

// NewDecoder implements [kafka.Format].
func (f JSON[T]) NewDecoder(string) (kafka.Decoder[T], error) {
	decoder, err := schemas.NewJSONDecoder[T]()
	if err != nil {
		return nil, err
	}
	return NewDecoder(f.Registry, KindJSON, func(Schema) (func([]byte, *T) error, error) { return decoder.Decode, nil })
}

// NewEncoder implements [kafka.Encoding].
func (f JSON[T]) NewEncoder(ctx context.Context, subject string) (kafka.Encoder[T], error) {
	encode, err := kafka.JSON[T]{}.NewEncoder(ctx, subject)
	if err != nil {
		return nil, err
	}
	if f.Schema == "" {
		if f.Schema, err = deriveJSON(reflect.TypeFor[T]()); err != nil {
			return nil, connector.Permanent(err)
		}
	}
	return NewEncoder(ctx, f.Registry, subject, Schema{Kind: KindJSON, Text: f.Schema}, encode)
}

type object = map[string]any

func deriveJSON(t reflect.Type) (string, error) {
	schema := describeJSON(t)
	if columns.IsRecord(t) && !marshalsJSON(t) {
		fields, err := columns.Of(t)
		if err != nil {
			return "", err
		}
		properties, required := object{}, []string{}
		for _, c := range fields {
			properties[c.Name] = describeJSON(c.Type)
			if c.Required {
				required = append(required, c.Name)
			}
		}
		// A registry lets a property be added only to a closed object.
		schema = object{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
	}
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	text, err := json.Marshal(schema)
	return string(text), err
}

// describeJSON allows any value in place of one that is nested or encodes itself.
func describeJSON(t reflect.Type) object {
	t, nullable := columns.Unwrap(t)
	var name string
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		name = "string"
	case marshalsJSON(t), columns.IsText(t):
	case t.Kind() == reflect.String:
		name = "string"
	case t.Kind() == reflect.Bool:
		name = "boolean"
	case zero.CanInt(), zero.CanUint():
		name = "integer"
	case zero.CanFloat():
		name = "number"
	}
	switch {
	case name == "":
		return object{}
	case nullable:
		return object{"type": []string{name, "null"}}
	}
	return object{"type": name}
}

func marshalsJSON(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}
