package schemas

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/go-faster/jx"
)

var errJSONNested = errors.New("an object or array where one value is expected: give the field a struct, map or slice type")

// A JSONDecoder reads JSON values into T, by the rules of docs/input.md. It is not
// safe for concurrent use.
type JSONDecoder[T any] struct {
	object jsonDecoder
	plain  bool // or else T is left to encoding/json
}

// NewJSONDecoder returns a decoder, or the reason why records cannot be read into T.
func NewJSONDecoder[T any]() (*JSONDecoder[T], error) { return NewJSONDecoderWith[T](ReadOptions{}) }

// NewJSONDecoderWith is [NewJSONDecoder] with options. A constant stands in for a missing member.
func NewJSONDecoderWith[T any](options ReadOptions) (*JSONDecoder[T], error) {
	t := reflect.TypeFor[T]()
	if !isPlainRecord(t) {
		if len(options.Rename)+len(options.ExtraTimes) > 0 || options.TimeZone != nil || options.TimeFormat != "" {
			return nil, fmt.Errorf("options for columns and times need a plain struct, and %s is read by encoding/json", t)
		}
		return &JSONDecoder[T]{}, nil
	}
	plan, err := newRecordPlan(t, options)
	if err != nil {
		return nil, err
	}
	d := &JSONDecoder[T]{jsonDecoder{jsonScanner: newJSONScanner(plan)}, true}
	for i := range plan.fields {
		d.object.constants = append(d.object.constants, plan.constant(i))
	}
	return d, nil
}

// ExtraTime returns the time in the last record's member that [ReadOptions.ExtraTimes] names at i.
func (d *JSONDecoder[T]) ExtraTime(i int) time.Time { return d.object.ExtraTime(i) }

// Decode replaces all of *into with the one JSON value in data, and keeps no
// reference to data. After an error, *into is not meaningful.
func (d *JSONDecoder[T]) Decode(data []byte, into *T) error {
	var zero T
	*into = zero
	if d.plain {
		return d.object.decode(data, unsafe.Pointer(into))
	}
	if string(bytes.TrimSpace(data)) == "null" {
		return errors.New("the record is null")
	}
	return json.Unmarshal(data, into)
}

// A jsonDecoder stores the values that its scanner finds.
type jsonDecoder struct {
	jsonScanner
	constants []*recordConstant // by field
	unescaped []byte
}

func (d *jsonDecoder) decode(data []byte, record unsafe.Pointer) error {
	if !d.scan(data) {
		return explainJSON(data)
	}
	for i := range d.fields {
		f, value := &d.fields[i], &d.values[d.sources[i]]
		if value.form == jsonAbsent && d.constants[i] != nil {
			if err := d.storeConstant(d.constants[i], record); err != nil {
				return err
			}
			continue
		}
		if value.form == jsonAbsent || value.form == jsonNull || value.form == jsonNaN && f.kind != recordFloat {
			if f.required && value.form == jsonAbsent {
				return f.absent("missing")
			} else if f.required {
				return f.absent("null")
			}
			continue
		}
		raw := data[value.start:value.end]
		text := viewText(raw)
		var err error
		switch {
		case f.kind == recordOther:
			err = json.Unmarshal(raw, f.at(f.place(record)))
		case value.form == jsonNested:
			err = errJSONNested
		default:
			if value.form != jsonBare || f.kind == recordString {
				text = d.text(raw, value.form)
			}
			err = d.parser.parse(f, f.place(record), text)
		}
		if err != nil {
			return f.refuse(text, err)
		}
	}
	return nil
}

// text returns what a scalar says as a string.
func (d *jsonDecoder) text(raw []byte, form jsonForm) string {
	switch form {
	case jsonString:
		return viewText(raw[1 : len(raw)-1])
	case jsonEscaped:
		d.unescaped, _ = jx.DecodeBytes(raw).StrAppend(d.unescaped[:0]) // the scanner has validated it
		return viewText(d.unescaped)
	}
	return WholeNumberText(viewText(raw))
}

// explainJSON says why data is not one JSON object.
func explainJSON(data []byte) error {
	if err, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return fmt.Errorf("invalid JSON at byte %d: %w: write one whole object", err.Offset, err)
	}
	return fmt.Errorf("%s is not a JSON object", quoteText(viewText(data)))
}
