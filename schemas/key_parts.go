package schemas

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

const (
	keyInt64  = "int64"
	keyUint64 = "uint64"
	keyString = "string"
)

// KeyPart is one column of a key.
type KeyPart struct {
	// Name is the [ColumnName] of the field, or empty if the key is not a struct.
	Name string `json:"name"`
	// Type is "int64", "uint64" or "string". See [KeyCodec] for bools, times and byte arrays.
	Type string `json:"type"`
}

// KeyParts describes a key, and encodes it for programs that lack its Go type.
type KeyParts []KeyPart

// Append appends the bytes that [KeyCodec.Append] would, given one value for each part.
// A value is anything that can be a part, or nil. Decimal text, such as "17850" or
// "17850.0", may stand for an integer, and an integer for its text. If any value is
// null it returns dst and false.
func (p KeyParts) Append(dst []byte, values []any) (out []byte, ok bool, err error) {
	if len(values) != len(p) {
		return dst, false, fmt.Errorf("the key %s takes %d values, not %d", p.columns(), len(p), len(values))
	}
	out, ok = dst, true
	for i, part := range p {
		if v := keyUnwrap(reflect.ValueOf(values[i])); !v.IsValid() {
			ok = false
		} else if out, err = part.append(out, v); err != nil {
			return dst, false, err
		}
	}
	if !ok {
		return dst, false, nil
	}
	return out, true, nil
}

// keyUnwrap looks inside a pointer, an Optional or both. Null is the zero Value.
func keyUnwrap(v reflect.Value) reflect.Value {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct || !IsOptional(v.Type()) {
		return v
	}
	if !v.Field(1).Bool() {
		return reflect.Value{}
	}
	return reflect.Indirect(v.Field(0))
}

func (p KeyPart) append(dst []byte, v reflect.Value) ([]byte, error) {
	// Most lookups give the part's own type, and need not go through text.
	switch {
	case p.Type == keyInt64 && v.CanInt():
		return binary.AppendVarint(dst, v.Int()), nil
	case p.Type == keyUint64 && v.CanUint():
		return binary.AppendUvarint(dst, v.Uint()), nil
	}
	text, ok := p.text(v)
	if !ok {
		return nil, fmt.Errorf("%s has type %s and cannot take a %s", p.label(), p.Type, v.Type())
	}
	digits := text
	if whole, fraction, _ := strings.Cut(text, "."); strings.Trim(fraction, "0") == "" {
		digits = whole
	}
	switch p.Type {
	case keyString:
		return binAppendString(dst, text), nil
	case keyInt64:
		if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return binary.AppendVarint(dst, n), nil
		}
	case keyUint64:
		if n, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return binary.AppendUvarint(dst, n), nil
		}
	default:
		return nil, fmt.Errorf("%s has the unknown type %q", p.label(), p.Type)
	}
	return nil, fmt.Errorf("%s must be a whole number in the range of %s, not %.40q", p.label(), p.Type, text)
}

// text returns v as text, if this part can take a value of its type.
func (p KeyPart) text(v reflect.Value) (text string, ok bool) {
	switch kind := binLayoutOf(v.Type()); {
	case kind == binString:
		return v.String(), true
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), true
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), true
	case kind == binBool && p.Type == keyInt64:
		if v.Bool() {
			return "1", true
		}
		return "0", true
	case kind == binTime && p.Type == keyInt64:
		t := v.Convert(reflect.TypeFor[time.Time]()).Interface().(time.Time)
		return strconv.FormatInt(t.UnixMilli(), 10), true
	case kind == binByteArray && p.Type == keyString:
		array := reflect.New(v.Type()).Elem()
		array.Set(v)
		return string(keyAppendHex(nil, array.Bytes())), true
	}
	return "", false
}

func (p KeyPart) label() string {
	if p.Name == "" {
		return "the key"
	}
	return "key part " + p.Name
}

func (p KeyParts) columns() string {
	columns := make([]string, len(p))
	for i, part := range p {
		columns[i] = strings.TrimSpace(part.Name + " " + part.Type)
	}
	return "(" + strings.Join(columns, ", ") + ")"
}

// Decode reads the key at the start of src, as an int64, uint64 or string for each
// part. The size of its encoding is -1 if there is no such key.
func (p KeyParts) Decode(src []byte) (values []any, size int) {
	r := binReader{src: src}
	values = make([]any, len(p))
	for i, part := range p {
		switch part.Type {
		case keyInt64:
			values[i] = r.int()
		case keyUint64:
			values[i] = r.uint()
		default:
			values[i] = r.string()
		}
	}
	if r.err != nil {
		return nil, -1
	}
	return values, r.pos
}

// Format shows an encoded key in a message: 42, "abc" or ("a", 7). Bytes that are not
// such a key are shown in hex.
func (p KeyParts) Format(src []byte) string {
	decoded, size := p.Decode(src)
	values := make([]string, len(decoded))
	for i, value := range decoded {
		if text, ok := value.(string); ok {
			value = strconv.Quote(text)
		}
		values[i] = fmt.Sprint(value)
	}
	switch {
	case size != len(src):
		return fmt.Sprintf("0x%x", src)
	case len(p) == 1:
		return values[0]
	}
	return "(" + strings.Join(values, ", ") + ")"
}

// Types describes the encoding, as in "(int64)" or "(user:int64,shop:string)". The names
// tell a key from one whose parts have changed places.
func (p KeyParts) Types() string {
	types := make([]string, len(p))
	for i, part := range p {
		types[i] = strings.TrimPrefix(part.Name+":"+part.Type, ":")
	}
	return "(" + strings.Join(types, ",") + ")"
}
