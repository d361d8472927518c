package schemas

import (
	"encoding"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
)

// binKind says how a Go type is stored.
type binKind uint8

const (
	binUnsupported binKind = iota
	binBool
	binInt64
	binNarrowInt // any other integer type whose values fit in an int64
	binUint
	binFloat64
	binFloat32
	binComplex
	binString
	binBytes
	binByteArray
	binTime
	binMarshaler
	binOptional
	binPointer
	binSlice
	binArray
	binMap
	binStruct
)

func binKindOf(t reflect.Type) binKind {
	if kind := binLayoutOf(t); kind == binTime || !binMarshals(t) {
		return kind
	}
	return binMarshaler
}

// binLayoutOf classifies t by its memory alone, whatever methods it has.
func binLayoutOf(t reflect.Type) binKind {
	switch t.Kind() {
	case reflect.Bool:
		return binBool
	case reflect.Int, reflect.Int64:
		if t.Size() == 8 {
			return binInt64
		}
		return binNarrowInt
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Uint8, reflect.Uint16, reflect.Uint32:
		return binNarrowInt
	case reflect.Uint, reflect.Uint64, reflect.Uintptr:
		return binUint
	case reflect.Float64:
		return binFloat64
	case reflect.Float32:
		return binFloat32
	case reflect.Complex64, reflect.Complex128:
		return binComplex
	case reflect.String:
		return binString
	case reflect.Pointer:
		return binPointer
	case reflect.Map:
		return binMap
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return binBytes
		}
		return binSlice
	case reflect.Array:
		if t.Elem().Kind() == reflect.Uint8 {
			return binByteArray
		}
		return binArray
	case reflect.Struct:
		if t.ConvertibleTo(reflect.TypeFor[time.Time]()) {
			return binTime
		}
		if IsOptional(t) {
			return binOptional
		}
		return binStruct
	}
	return binUnsupported
}

type binSelfCoder interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// binMarshals reports whether t encodes itself. A struct that embeds such a type, say
// a time.Time, does not: the methods that it inherits would drop its other fields.
func binMarshals(t reflect.Type) bool {
	has := func(t reflect.Type) bool {
		coder := reflect.TypeFor[binSelfCoder]()
		return t.Implements(coder) || reflect.PointerTo(t).Implements(coder)
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Anonymous && has(field.Type) {
				return false
			}
		}
	}
	return t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface && has(t)
}

// binFields returns the stored fields of a struct, in stored order.
func binFields(t reflect.Type) []reflect.StructField {
	fields := slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return f.Name == "_" })
	slices.SortFunc(fields, func(a, b reflect.StructField) int { return strings.Compare(a.Name, b.Name) })
	return fields
}

// binFlat reports whether values of t own no heap memory.
func binFlat(t reflect.Type) bool {
	switch binLayoutOf(t) {
	case binString, binBytes, binPointer, binSlice, binMap, binUnsupported:
		return false
	case binArray:
		return binFlat(t.Elem())
	case binStruct, binOptional:
		return !slices.ContainsFunc(binFields(t), func(f reflect.StructField) bool { return !binFlat(f.Type) })
	}
	return true
}

// binMinSize is a lower bound on the encoded size of t, and zero only if that is always zero.
func binMinSize(t reflect.Type) int {
	switch binKindOf(t) {
	case binArray, binByteArray:
		return t.Len() * binMinSize(t.Elem())
	case binStruct:
		size := 0
		for _, field := range binFields(t) {
			size += binMinSize(field.Type)
		}
		return size
	}
	return 1
}

// binDescribe writes t in the grammar of [Codec.Type]; outer lists the types that enclose it.
func binDescribe(t reflect.Type, outer []reflect.Type) string {
	if i := slices.Index(outer, t); i >= 0 {
		return fmt.Sprintf("^%d", len(outer)-i)
	}
	outer = append(outer, t)
	switch binKindOf(t) {
	case binOptional:
		return "?" + binDescribe(t.Field(0).Type, outer)
	case binPointer:
		return "?" + binDescribe(t.Elem(), outer)
	case binSlice:
		return "[]" + binDescribe(t.Elem(), outer)
	case binByteArray:
		return fmt.Sprintf("[%d]byte", t.Len())
	case binArray:
		return fmt.Sprintf("[%d]%s", t.Len(), binDescribe(t.Elem(), outer))
	case binMap:
		return "map[" + binDescribe(t.Key(), outer) + "]" + binDescribe(t.Elem(), outer)
	case binStruct:
		var fields []string
		for _, field := range binFields(t) {
			fields = append(fields, field.Name+binOrigin(field)+":"+binDescribe(field.Type, outer))
		}
		return "{" + strings.Join(fields, ",") + "}"
	case binBytes:
		return "bytes"
	case binTime:
		return "time"
	case binMarshaler:
		return "binary"
	case binInt64, binNarrowInt:
		if binIntegerOf(t).signed {
			return fmt.Sprintf("int%d", t.Bits())
		}
	case binUint:
		return "uint64"
	}
	return t.Kind().String()
}

// binTag is the key of the struct tag that says where a field's stored values come from.
const binTag = "featurepipe"

var binTagPattern = regexp.MustCompile(`^(|new|was=` + shapeName + `)$`)

// binOrigin writes a field's tag in the grammar of [Codec.Type].
func binOrigin(field reflect.StructField) string {
	tag := field.Tag.Get(binTag)
	if old, renamed := strings.CutPrefix(tag, "was="); renamed {
		return "(" + old + ")"
	} else if tag == "new" {
		return "()"
	}
	return ""
}
