package schemas

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

// A JSONEncoder writes values of T as a [JSONDecoder] reads them. It is safe for
// concurrent use.
//
// Every field is written, under its [ColumnName]. Times are RFC 3339 in UTC, and bytes
// that are not UTF-8 become U+FFFD. Floats that JSON lacks are the strings "NaN",
// "Infinity" and "-Infinity", of which the decoder reads only the first. Nested values,
// and a T that is not a plain struct, are left to encoding/json.
type JSONEncoder[T any] struct {
	fields recordFields
	labels []string // what precedes each field's value
}

// NewJSONEncoder returns an encoder, or the reason why T cannot be written.
func NewJSONEncoder[T any]() (*JSONEncoder[T], error) {
	e, t := new(JSONEncoder[T]), reflect.TypeFor[T]()
	if !isPlainRecord(t) {
		return e, nil
	}
	var err error
	if e.fields, err = newRecordFields(t); err != nil {
		return nil, err
	}
	before := "{"
	for _, f := range e.fields {
		e.labels, before = append(e.labels, before+string(appendJSONString(nil, f.name))+":"), ","
	}
	return e, nil
}

// Append adds value to dst, on one line and without a newline.
func (e *JSONEncoder[T]) Append(dst []byte, value *T) ([]byte, error) {
	if e.fields == nil {
		data, err := json.Marshal(value)
		return append(dst, data...), err
	}
	for i := range e.fields {
		var err error
		f := &e.fields[i]
		if dst, err = f.appendJSON(append(dst, e.labels[i]...), f.locate(unsafe.Pointer(value))); err != nil {
			return nil, fmt.Errorf("field %q: %w", f.name, err)
		}
	}
	return append(dst, '}'), nil
}

// locate returns the address of the field's value in a record, or nil if it is null.
func (f *recordField) locate(record unsafe.Pointer) unsafe.Pointer {
	for _, hop := range f.hops {
		if record = *(*unsafe.Pointer)(unsafe.Add(record, hop.offset)); record == nil {
			return nil
		}
	}
	value := unsafe.Add(record, f.offset)
	if f.valid != 0 && !*(*bool)(unsafe.Add(value, f.valid)) {
		return nil
	}
	return value
}

func (f *recordField) appendJSON(dst []byte, value unsafe.Pointer) ([]byte, error) {
	if value == nil {
		return append(dst, "null"...), nil
	}
	switch f.kind {
	case recordInt:
		spare := 64 - f.bits
		return strconv.AppendInt(dst, int64(loadBits(value, f.bits))<<spare>>spare, 10), nil
	case recordUint:
		return strconv.AppendUint(dst, loadBits(value, f.bits), 10), nil
	case recordFloat:
		if f.bits == 32 {
			return appendJSONFloat(dst, float64(*(*float32)(value)), 32), nil
		}
		return appendJSONFloat(dst, *(*float64)(value), 64), nil
	case recordBool:
		return strconv.AppendBool(dst, *(*bool)(value)), nil
	case recordString:
		return appendJSONString(dst, *(*string)(value)), nil
	case recordTime:
		return append((*time.Time)(value).UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"'), nil
	}
	data, err := json.Marshal(f.at(value))
	return append(dst, data...), err
}

func loadBits(value unsafe.Pointer, bits int) uint64 {
	switch bits {
	case 8:
		return uint64(*(*uint8)(value))
	case 16:
		return uint64(*(*uint16)(value))
	case 32:
		return uint64(*(*uint32)(value))
	}
	return *(*uint64)(value)
}

func appendJSONFloat(dst []byte, x float64, bits int) []byte {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return append(dst, `"NaN"`...)
	case math.IsInf(x, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(x, -1):
		return append(dst, `"-Infinity"`...)
	case size >= 1e21 || size < 1e-6 && size > 0:
		return strconv.AppendFloat(dst, x, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, x, 'f', -1, bits)
}

func appendJSONString(dst []byte, text string) []byte {
	const special, letters, hex = "\"\\\n\r\t", `"\nrt`, "0123456789abcdef"
	dst = append(dst, '"')
	for _, r := range text {
		if r >= ' ' && r != '"' && r != '\\' {
			dst = utf8.AppendRune(dst, r)
		} else if i := strings.IndexRune(special, r); i >= 0 {
			dst = append(dst, '\\', letters[i])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hex[r>>4], hex[r&15])
		}
	}
	return append(dst, '"')
}
