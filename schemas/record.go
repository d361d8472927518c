package schemas

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unsafe"
)

// A recordField says where one field lives in a record, and how text becomes its value.
type recordField struct {
	name      string
	kind      recordKind
	typ       reflect.Type // without its pointer or Optional
	bits      int          // of a number
	required  bool
	omittable bool // even its column may be missing
	nullable  bool // a pointer or an Optional
	depth     int  // of embedding

	hops   []recordHop // pointers on the way to the value
	offset uintptr     // of the value, after the hops
	valid  uintptr     // from the value to its Optional's flag, or zero
	extra  *time.Time  // where the value goes instead, if the record has no such field
}

// A recordHop is a pointer field, which is allocated when a value needs it.
type recordHop struct {
	offset uintptr
	target reflect.Type
}

type recordKind uint8

const (
	recordOther recordKind = iota // left to encoding/json
	recordInt
	recordUint
	recordFloat
	recordBool
	recordString
	recordTime
)

// recordFields is the plan of a struct type, which JSON and CSV share.
type recordFields []recordField

func newRecordFields(t reflect.Type) (recordFields, error) {
	all, err := flattenRecord(t, recordField{}, nil)
	if err != nil {
		return nil, fmt.Errorf("record type %s: %w", t, err)
	}
	var fields recordFields
	for i, f := range all {
		hides := func(g recordField) bool { return g.name == f.name && g.depth < f.depth }
		if slices.ContainsFunc(all, hides) {
			continue
		}
		if slices.ContainsFunc(all[:i], func(g recordField) bool { return g.name == f.name && g.depth == f.depth }) {
			return nil, fmt.Errorf("record type %s has two fields named %q: give one another json tag", t, f.name)
		}
		fields = append(fields, f)
	}
	if len(fields) == 0 && t.NumField() > 0 {
		return nil, fmt.Errorf("record type %s has no field to read: export its fields", t)
	}
	return fields, nil
}

// flattenRecord lists the fields of t, which lies at parent inside the outer types.
func flattenRecord(t reflect.Type, parent recordField, outer []reflect.Type) ([]recordField, error) {
	if slices.Contains(outer, t) {
		return nil, nil
	}
	var fields []recordField
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" {
			continue
		}
		f := recordField{
			name: ColumnName(field), typ: field.Type, depth: len(outer),
			hops: parent.hops, offset: parent.offset + field.Offset,
		}
		f.unwrap()
		options := strings.Split(tag, ",")
		if field.Anonymous && options[0] == "" && !IsOptional(field.Type) && isPlainRecord(f.typ) {
			inner, err := flattenRecord(f.typ, f, append(outer, t))
			if err != nil {
				return nil, err
			}
			fields = append(fields, inner...)
			continue
		}
		if !field.IsExported() {
			continue
		}
		f.omittable = slices.Contains(options[1:], "omitempty") || slices.Contains(options[1:], "omitzero")
		f.required = !f.nullable && !f.omittable
		if !f.classify() {
			return nil, fmt.Errorf("field %s is a %s, which text cannot hold: tag it `json:\"-\"`", field.Name, field.Type)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

// unwrap moves f from a pointer or an Optional to the value inside.
func (f *recordField) unwrap() {
	switch {
	case f.typ.Kind() == reflect.Pointer:
		f.hops = append(slices.Clip(f.hops), recordHop{f.offset, f.typ.Elem()})
		f.nullable, f.offset, f.typ = true, 0, f.typ.Elem()
	case IsOptional(f.typ):
		f.nullable, f.valid, f.typ = true, f.typ.Field(1).Offset, f.typ.Field(0).Type
	}
}

// classify sets f's kind, and reports whether its type can be read at all.
func (f *recordField) classify() bool {
	zero, kind := reflect.Zero(f.typ), f.typ.Kind()
	if kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface {
		f.required = false
	}
	switch {
	case f.typ == reflect.TypeFor[time.Time]():
		f.kind = recordTime
	case decodesOwnText(f.typ):
	case zero.CanInt():
		f.kind, f.bits = recordInt, f.typ.Bits()
	case zero.CanUint():
		f.kind, f.bits = recordUint, f.typ.Bits()
	case zero.CanFloat():
		f.kind, f.bits = recordFloat, f.typ.Bits()
	case kind == reflect.Bool:
		f.kind = recordBool
	case kind == reflect.String:
		f.kind = recordString
	case zero.CanComplex(), kind == reflect.Chan, kind == reflect.Func, kind == reflect.UnsafePointer:
		return false
	}
	return true
}

func decodesOwnText(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isPlainRecord(t reflect.Type) bool { return t.Kind() == reflect.Struct && !decodesOwnText(t) }

// A recordMatch says how well a name in the input fits a field. Greater is better.
type recordMatch uint8

const (
	recordNoMatch recordMatch = iota
	recordLooseMatch
	recordExactMatch
	recordRenamedMatch
)

// find returns the index of the field that a name in the input stands for.
func (fields recordFields) find(name string) (int, recordMatch) {
	if i := slices.IndexFunc(fields, func(f recordField) bool { return f.name == name }); i >= 0 {
		return i, recordExactMatch
	}
	name = foldRecordName(name)
	if i := slices.IndexFunc(fields, func(f recordField) bool { return foldRecordName(f.name) == name }); i >= 0 {
		return i, recordLooseMatch
	}
	return 0, recordNoMatch
}

func foldRecordName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// place marks the field of a record as not null, and returns the address of its value.
func (f *recordField) place(record unsafe.Pointer) unsafe.Pointer {
	if f.extra != nil {
		return unsafe.Pointer(f.extra)
	}
	for _, hop := range f.hops {
		pointer := (*unsafe.Pointer)(unsafe.Add(record, hop.offset))
		if *pointer == nil {
			*pointer = reflect.New(hop.target).UnsafePointer()
		}
		record = *pointer
	}
	value := unsafe.Add(record, f.offset)
	if f.valid != 0 {
		*(*bool)(unsafe.Add(value, f.valid)) = true
	}
	return value
}

// at returns a pointer to the field's value, for packages that use reflection.
func (f *recordField) at(value unsafe.Pointer) any { return reflect.NewAt(f.typ, value).Interface() }

func (f *recordField) absent(how string) error {
	if f.extra != nil {
		return fmt.Errorf("the time %q is %s: supply it, or name another column with --arrival (Options.Arrival)", f.name, how)
	}
	remedy := "supply it"
	if how == "missing" {
		remedy += ", name its member with --rename OLD=" + f.name + " (Options.Rename) if it is in a file"
	}
	return fmt.Errorf("required field %q is %s: %s, or make the field a schemas.Optional", f.name, how, remedy)
}

func (f *recordField) refuse(text string, cause error) error {
	return fmt.Errorf("field %q: %s: %w", f.name, quoteText(text), cause)
}
