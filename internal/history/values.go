package history

import (
	"encoding/binary"
	"math"
	"reflect"
	"strings"
	"unsafe"
)

// A value is a byte that says whether it is there, and then: an integer or bool as a
// varint, a float in 8 bytes, or a string or list as its length and its content.

// AppendNull appends a value that is not there.
func AppendNull(dst []byte) []byte { return append(dst, 0) }

// Append appends a value as a store gives it, which may be nil.
func Append(dst []byte, value any) []byte {
	if value == nil {
		return AppendNull(dst)
	}
	return appendAny(append(dst, 1), reflect.ValueOf(value))
}

// Appender returns what appends a number, string or bool, or a slice of those.
func Appender[V any]() func(dst []byte, value *V) []byte {
	t := reflect.TypeFor[V]()
	switch {
	case t.Size() == 8 && reflect.Zero(t).CanInt():
		return func(dst []byte, value *V) []byte {
			return binary.AppendVarint(append(dst, 1), *(*int64)(unsafe.Pointer(value)))
		}
	case t.Kind() == reflect.Float64:
		return func(dst []byte, value *V) []byte {
			return binary.LittleEndian.AppendUint64(append(dst, 1), *(*uint64)(unsafe.Pointer(value)))
		}
	}
	return func(dst []byte, value *V) []byte { return appendAny(append(dst, 1), reflect.ValueOf(value).Elem()) }
}

func appendAny(dst []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Uint64 || kind == reflect.Uint || kind == reflect.Uintptr:
		return binary.AppendUvarint(dst, v.Uint())
	case v.CanUint(): // It is served as an int64.
		return binary.AppendVarint(dst, int64(v.Uint()))
	case v.CanInt():
		return binary.AppendVarint(dst, v.Int())
	case v.CanFloat():
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(v.Float()))
	case kind == reflect.String:
		return append(binary.AppendUvarint(dst, uint64(v.Len())), v.String()...)
	case kind == reflect.Bool && v.Bool():
		return append(dst, 1)
	case kind == reflect.Bool:
		return append(dst, 0)
	}
	dst = binary.AppendUvarint(dst, uint64(v.Len()))
	for i := range v.Len() {
		dst = appendAny(dst, v.Index(i))
	}
	return dst
}

// Values are read from the front. The reader must know their types.
type Values []byte

// Next begins a value, and reports whether it is there. Past the end, none is.
func (v *Values) Next() bool { return len(*v) > 0 && v.Bool() }

// Bool and the methods below read a value that is there, or one element of a list.
func (v *Values) Bool() bool { return v.take(1)[0] == 1 }

// Uint also reads the length of a list.
func (v *Values) Uint() uint64 {
	value, size := binary.Uvarint(*v)
	*v = (*v)[size:]
	return value
}

func (v *Values) Int() int64 {
	value := v.Uint()
	return int64(value>>1 ^ -(value & 1))
}

func (v *Values) Float() float64 { return math.Float64frombits(binary.LittleEndian.Uint64(v.take(8))) }

// Bytes reads a string.
func (v *Values) Bytes() []byte { return v.take(v.Uint()) }

// Cut splits off the next value, whose type is named as in the catalogue.
func (v *Values) Cut(typeName string) (value Values) {
	all := *v
	element, isList := strings.CutPrefix(typeName, "[]")
	count := uint64(v.take(1)[0])
	if isList && count > 0 {
		count = v.Uint()
	}
	for range count {
		switch element {
		case "float64":
			v.take(8)
		case "string":
			v.Bytes()
		default:
			v.Uint()
		}
	}
	return all[:len(all)-len(*v)]
}

// Any undoes [Append] for the first value.
func (v Values) Any(typeName string) any {
	if !v.Next() {
		return nil
	}
	element, isList := strings.CutPrefix(typeName, "[]")
	switch element {
	case "int64":
		return oneOrList(&v, isList, (*Values).Int)
	case "uint64":
		return oneOrList(&v, isList, (*Values).Uint)
	case "float64":
		return oneOrList(&v, isList, (*Values).Float)
	case "bool":
		return oneOrList(&v, isList, (*Values).Bool)
	}
	return oneOrList(&v, isList, func(v *Values) string { return string(v.Bytes()) })
}

func oneOrList[V any](v *Values, isList bool, read func(*Values) V) any {
	if !isList {
		return read(v)
	}
	list := make([]V, v.Uint())
	for i := range list {
		list[i] = read(v)
	}
	return list
}

func (v *Values) take(size uint64) (taken []byte) {
	taken, *v = (*v)[:size], (*v)[size:]
	return taken
}
