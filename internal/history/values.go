package history

import (
	"encoding/binary"
	"math"
	"reflect"
	"unsafe"
)

// A value is a byte that says whether it is there, and then: an integer or bool as a
// varint, a float in 8 bytes, or a string or list as its length and its content.

// AppendNull appends a value that is not there.
func AppendNull(dst []byte) []byte { return append(dst, 0) }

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

// Next begins a value, and reports whether it is there.
func (v *Values) Next() bool { return v.Bool() }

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

func (v *Values) take(size uint64) (taken []byte) {
	taken, *v = (*v)[:size], (*v)[size:]
	return taken
}
