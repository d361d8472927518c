package avro

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/avro"

	"github.com/featurepipe/featurepipe/streaming/kafka/internal/columns"
)

// A mirror is a type made to suit the Avro library, which knows neither our field
// names nor schemas.Optional, and reads a null as zero.
type mirror struct {
	typ reflect.Type
	// copy moves a value between the mirror and the user's type, in the direction
	// that it was made for. What it reads shares no memory with the mirror.
	copy func(mirror, user reflect.Value) error
}

type direction bool

const reading, writing direction = false, true

var errNull = errors.New("it is null")

// bind makes the mirror of t for a schema. A null is an error if the value is
// required and t has no null, or if the schema has none.
func (d direction) bind(node *avro.SchemaNode, t reflect.Type, required bool) (mirror, error) {
	branches := slices.DeleteFunc(slices.Clone(node.Branches), func(b avro.SchemaNode) bool { return b.Type == "null" })
	inner, goNull := columns.Unwrap(t)
	avroNull := len(branches) < len(node.Branches) && inner.Kind() != reflect.Interface
	if len(branches) == 1 {
		node = &branches[0]
	}
	m, err := d.bindValue(node, inner)
	if err != nil || !goNull && !avroNull {
		return m, err
	}
	typ := m.typ
	if avroNull {
		typ = reflect.PointerTo(typ)
	}
	// The library reuses what the mirror points to, so this allocates only after a null.
	if d == reading {
		return mirror{typ, func(from, to reflect.Value) error {
			if from, ok := peek(from, avroNull); ok {
				return m.copy(from, fill(to, goNull))
			} else if required && !goNull {
				return fmt.Errorf("%w: supply it, or make the field a schemas.Optional", errNull)
			}
			return nil
		}}, nil
	}
	return mirror{typ, func(to, from reflect.Value) error {
		if from, ok := peek(from, goNull); ok {
			return m.copy(fill(to, avroNull), from)
		} else if !avroNull {
			return fmt.Errorf("%w, which the schema does not allow", errNull)
		}
		to.SetZero()
		return nil
	}}, nil
}

// peek returns what v holds, if it is a pointer or an Optional, and whether there is a value.
func peek(v reflect.Value, nullable bool) (reflect.Value, bool) {
	switch {
	case !nullable:
		return v, true
	case v.Kind() == reflect.Pointer:
		return v.Elem(), !v.IsNil()
	}
	return v.Field(0), v.Field(1).Bool()
}

// fill is like peek, but first makes v not null.
func fill(v reflect.Value, nullable bool) reflect.Value {
	switch {
	case !nullable:
		return v
	case v.Kind() != reflect.Pointer:
		v.Field(1).SetBool(true)
		return v.Field(0)
	case v.IsNil():
		v.Set(reflect.New(v.Type().Elem()))
	}
	return v.Elem()
}

func (d direction) bindValue(node *avro.SchemaNode, t reflect.Type) (mirror, error) {
	switch {
	case node.Type == "record" && columns.IsRecord(t):
		return d.bindRecord(node, t)
	case node.Type == "array" && t.Kind() == reflect.Slice:
		return d.bindArray(node, t)
	case node.Type == "map" && t.Kind() == reflect.Map:
		return d.bindMap(node, t)
	case columns.IsRecord(t) && t != reflect.TypeFor[avro.Duration]():
		return mirror{}, fmt.Errorf("the schema's %s does not fit %s", node.Type, t)
	case d == writing:
		return mirror{t, func(to, from reflect.Value) error { to.Set(from); return nil }}, nil
	}
	return mirror{t, func(from, to reflect.Value) error { to.Set(from); from.SetZero(); return nil }}, nil
}

// order swaps a mirror and a user's value into a source and a target, and back.
func (d direction) order(a, b reflect.Value) (reflect.Value, reflect.Value) {
	if d == writing {
		return b, a
	}
	return a, b
}

func (d direction) bindArray(node *avro.SchemaNode, t reflect.Type) (mirror, error) {
	item, err := d.bind(node.Items, t.Elem(), true)
	if err != nil {
		return item, err
	}
	return mirror{reflect.SliceOf(item.typ), func(m, user reflect.Value) error {
		from, to := d.order(m, user)
		to.SetLen(0)
		to.Grow(from.Len())
		to.SetLen(from.Len())
		for i := range from.Len() {
			if err := item.copy(m.Index(i), user.Index(i)); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
		return nil
	}}, nil
}

func (d direction) bindMap(node *avro.SchemaNode, t reflect.Type) (mirror, error) {
	item, err := d.bind(node.Values, t.Elem(), true)
	if err != nil {
		return item, err
	}
	return mirror{reflect.MapOf(t.Key(), item.typ), func(m, user reflect.Value) error {
		from, to := d.order(m, user)
		if to.SetZero(); from.Len() > 0 {
			to.Set(reflect.MakeMapWithSize(to.Type(), from.Len()))
		}
		for entry := from.MapRange(); entry.Next(); {
			source, target := reflect.New(from.Type().Elem()).Elem(), reflect.New(to.Type().Elem()).Elem()
			source.SetIterValue(entry)
			if err := item.copy(d.order(source, target)); err != nil {
				return fmt.Errorf("entry %.40q: %w", entry.Key(), err)
			}
			to.SetMapIndex(entry.Key(), target)
		}
		if d == reading {
			m.Clear() // the library adds to a map
		}
		return nil
	}}, nil
}

func (d direction) bindRecord(node *avro.SchemaNode, t reflect.Type) (mirror, error) {
	all, err := columns.Of(t)
	if err != nil {
		return mirror{}, err
	}
	type member struct {
		columns.Column
		mirror
	}
	var members []member
	var fields []reflect.StructField
	unbound := slices.Clone(node.Fields)
	for _, c := range all {
		at := findField(unbound, c.Name, all)
		if at < 0 && (c.Required || d == writing) {
			return mirror{}, fmt.Errorf("the schema lacks the field %q of %s", c.Name, t)
		} else if at < 0 {
			continue
		}
		m, err := d.bind(&unbound[at].Type, c.Type, c.Required)
		if err != nil {
			return m, fmt.Errorf("field %q: %w", c.Name, err)
		}
		members = append(members, member{c, m})
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", len(fields)), Type: m.typ, Tag: reflect.StructTag(fmt.Sprintf("avro:%q", unbound[at].Name))})
		unbound = slices.Delete(unbound, at, at+1)
	}
	if d == writing && len(unbound) > 0 {
		return mirror{}, fmt.Errorf("%s lacks the schema's field %q", t, unbound[0].Name)
	}
	return mirror{reflect.StructOf(fields), func(m, user reflect.Value) error {
		for i := range members {
			member := &members[i]
			if err := member.copy(m.Field(i), d.field(user, &member.Column)); err != nil {
				return fmt.Errorf("field %q: %w", member.Name, err)
			}
		}
		return nil
	}}, nil
}

// findField prefers an exact match, and leaves a column the field that has its very name.
func findField(fields []avro.SchemaField, name string, all []columns.Column) int {
	if at := slices.IndexFunc(fields, func(f avro.SchemaField) bool { return f.Name == name }); at >= 0 {
		return at
	}
	fold := strings.NewReplacer("_", "", " ", "").Replace
	return slices.IndexFunc(fields, func(f avro.SchemaField) bool {
		return strings.EqualFold(fold(f.Name), fold(name)) && !slices.ContainsFunc(all, func(c columns.Column) bool { return c.Name == f.Name })
	})
}

// field follows embedded pointers. A nil one is filled for reading, and written as zeros.
func (d direction) field(record reflect.Value, c *columns.Column) reflect.Value {
	for _, i := range c.Index {
		embedded := record.Kind() == reflect.Pointer
		if embedded && d == writing && record.IsNil() {
			return reflect.Zero(c.Type)
		}
		record = fill(record, embedded).Field(i)
	}
	return record
}
