package engine

import (
	"encoding"
	"encoding/binary"
	"math"
	"reflect"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/schemas"
)

// A fingerprint is the same for an event whichever format it was decoded from. So a time is
// its millisecond, a map has no order, and null, NaN and all that is empty are alike.
// Checkpoints hold fingerprints: a change here needs a new [seamVersion].

// A hasher takes an addressable value.
type hasher func(reflect.Value) uint64

const absent = 0

func newFingerprinter[T any]() func(*T) uint64 {
	hash := hashers{}.of(reflect.TypeFor[T]())
	return func(value *T) uint64 { return hash(reflect.ValueOf(value).Elem()) }
}

func mix(a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return xxhash.Sum64(both[:])
}

func hashText(text string) uint64 {
	if text == "" {
		return absent
	}
	return xxhash.Sum64String(text)
}

func hashFloat(v reflect.Value) uint64 {
	if math.IsNaN(v.Float()) {
		return absent
	}
	return mix(1, math.Float64bits(v.Float()+0)) // -0 + 0 is 0
}

// hashers holds those of the types met so far, since a type may contain itself.
type hashers map[reflect.Type]*hasher

func (hs hashers) of(t reflect.Type) hasher {
	if known := hs[t]; known != nil {
		return func(v reflect.Value) uint64 { return (*known)(v) }
	}
	hs[t] = new(hasher)
	*hs[t] = hs.build(t)
	return *hs[t]
}

func (hs hashers) build(t reflect.Type) hasher {
	switch zero, kind := reflect.Zero(t), t.Kind(); {
	case kind == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		return func(v reflect.Value) uint64 {
			return mix(1, uint64((*time.Time)(v.Addr().UnsafePointer()).UnixMilli()))
		}
	case schemas.IsOptional(t):
		value := hs.of(t.Field(0).Type)
		return func(v reflect.Value) uint64 {
			if !v.Field(1).Bool() {
				return absent
			}
			return value(v.Field(0))
		}
	case kind == reflect.Pointer:
		value := hs.of(t.Elem())
		return func(v reflect.Value) uint64 {
			if v.IsNil() {
				return absent
			}
			return value(v.Elem())
		}
	case zero.CanInt():
		return func(v reflect.Value) uint64 { return mix(1, uint64(v.Int())) }
	case zero.CanUint():
		return func(v reflect.Value) uint64 { return mix(1, v.Uint()) }
	case zero.CanFloat():
		return hashFloat
	case kind == reflect.Bool:
		return func(v reflect.Value) uint64 {
			if v.Bool() {
				return 2
			}
			return 1
		}
	case kind == reflect.String:
		return func(v reflect.Value) uint64 { return hashText(v.String()) }
	case kind == reflect.Slice, kind == reflect.Array:
		element := hs.of(t.Elem())
		return func(v reflect.Value) (hash uint64) {
			for i := range v.Len() {
				hash = mix(hash, element(v.Index(i)))
			}
			return hash
		}
	case kind == reflect.Map:
		return hs.ofMap(t)
	case kind == reflect.Struct:
		return hs.ofStruct(t)
	}
	return func(reflect.Value) uint64 { return absent } // No format decodes it alike.
}

func (hs hashers) ofMap(t reflect.Type) hasher {
	hashKey, hashValue := hs.of(t.Key()), hs.of(t.Elem())
	return func(v reflect.Value) (sum uint64) {
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			key.SetIterKey(entry)
			value.SetIterValue(entry)
			sum += mix(hashKey(key), hashValue(value))
		}
		return sum
	}
}

// ofStruct hashes the fields that are columns. A struct with none, such as an address, is its text.
func (hs hashers) ofStruct(t reflect.Type) hasher {
	type column struct {
		index int
		name  uint64
		hash  hasher
	}
	var columns []column
	for i := range t.NumField() {
		if f := t.Field(i); (f.IsExported() || f.Anonymous && f.Type.Kind() == reflect.Struct) && f.Tag.Get("json") != "-" {
			columns = append(columns, column{i, hashText(schemas.ColumnName(f)), hs.of(f.Type)})
		}
	}
	isText := columns == nil && reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]())
	return func(v reflect.Value) (sum uint64) {
		if isText && v.CanInterface() {
			text, _ := v.Addr().Interface().(encoding.TextMarshaler).MarshalText() // A value without text is absent.
			return hashText(string(text))
		}
		for _, c := range columns {
			if hash := c.hash(v.Field(c.index)); hash != absent {
				sum += mix(c.name, hash)
			}
		}
		return sum
	}
}
