package schemas

import (
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// composite binds a field of kind recordOther, or leaves it without a store.
func (b *arrowBinder) composite(f *arrowField) error {
	t, kind := f.typ, f.typ.Kind()
	switch {
	case kind == reflect.Pointer || IsOptional(t):
		inner, err := b.element(f.name, t, f.array)
		f.store = inner.read
		return err
	case kind == reflect.Interface && t.NumMethod() == 0:
		return b.through(f, naturalType(f.array), func(value reflect.Value, to unsafe.Pointer) error {
			reflect.NewAt(t, to).Elem().Set(value)
			return nil
		})
	}
	switch a := f.array.(type) {
	case *array.Map:
		switch kind {
		case reflect.Map:
			return b.mapOfEntries(f, a)
		case reflect.Slice:
			return b.list(f, a)
		}
	case array.ListLike:
		if kind == reflect.Slice || kind == reflect.Array {
			return b.list(f, a)
		}
	case *array.Struct:
		if kind == reflect.Struct {
			return b.record(f, a)
		} else if kind == reflect.Map && t.Key().Kind() == reflect.String {
			return b.mapOfFields(f, a)
		}
	default:
		return b.leaf(f)
	}
	return nil
}

// leaf binds a column of plain values to bytes, or to a type that is read from text.
func (b *arrowBinder) leaf(f *arrowField) error {
	t, text, data := f.typ, b.textOf(f.array), arrowBytes(f.array)
	holdsBytes := (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem() == reflect.TypeFor[byte]()
	switch {
	case holdsBytes && data != nil:
		bindArrowBytes(f, func(row int) string { return viewText(data(row)) })
	case holdsBytes && text != nil && !decodesOwnText(t):
		bindArrowBytes(f, text)
	case text != nil:
		b.text(f)
	case decodesOwnText(t):
		field := f.recordField
		return b.through(f, reflect.TypeFor[string](), func(text reflect.Value, to unsafe.Pointer) error {
			return b.parser.parseCell(field, to, text.String())
		})
	}
	return nil
}

func bindArrowBytes(f *arrowField, data func(row int) string) {
	t := f.typ
	f.store = func(row int, to unsafe.Pointer) error {
		switch value := data(row); {
		case t.Kind() == reflect.Slice:
			*(*[]byte)(to) = append([]byte(nil), value...)
		case len(value) != t.Len():
			return fmt.Errorf("%d bytes do not fit a %s", len(value), t)
		default:
			copy(unsafe.Slice((*byte)(to), t.Len()), value)
		}
		return nil
	}
}

// naturalType is what a field of type any gets from an array.
func naturalType(values arrow.Array) reflect.Type {
	switch id := values.DataType().ID(); {
	case id == arrow.UINT64:
		return reflect.TypeFor[uint64]()
	case arrow.IsInteger(id):
		return reflect.TypeFor[int64]()
	case arrow.IsFloating(id), id == arrow.FLOAT16, arrow.IsDecimal(id):
		return reflect.TypeFor[float64]()
	case id == arrow.BOOL:
		return reflect.TypeFor[bool]()
	case id == arrow.TIMESTAMP, id == arrow.DATE32, id == arrow.DATE64:
		return reflect.TypeFor[time.Time]()
	case id == arrow.DURATION:
		return reflect.TypeFor[time.Duration]()
	case id == arrow.STRUCT, id == arrow.MAP:
		return reflect.TypeFor[map[string]any]()
	case arrow.IsListLike(id), id == arrow.LIST_VIEW, id == arrow.LARGE_LIST_VIEW:
		return reflect.TypeFor[[]any]()
	case arrowBytes(values) != nil && !isArrowUUID(values):
		return reflect.TypeFor[[]byte]()
	}
	return reflect.TypeFor[string]()
}

// through reads each value as another type first.
func (b *arrowBinder) through(f *arrowField, t reflect.Type, finish func(reflect.Value, unsafe.Pointer) error) error {
	inner, err := b.element(f.name, t, f.array)
	f.alsoNull = inner.alsoNull
	f.store = func(row int, to unsafe.Pointer) error {
		value := reflect.New(t)
		if err := inner.store(row, value.UnsafePointer()); err != nil {
			return err
		}
		return finish(value.Elem(), to)
	}
	return err
}

// element binds a value that is not in a struct, as if it were the only field of one.
func (b *arrowBinder) element(name string, t reflect.Type, values arrow.Array) (*arrowField, error) {
	field := &recordField{name: name, typ: t}
	field.unwrap()
	if field.required = !field.nullable; !field.classify() {
		return new(arrowField), arrowMismatch(field, values.DataType())
	}
	f, err := b.bind(field, values)
	return &f, err
}

func (b *arrowBinder) list(f *arrowField, lists array.ListLike) error {
	t := f.typ
	element, err := b.element(f.name+"[]", t.Elem(), lists.ListValues())
	f.store = func(row int, to unsafe.Pointer) error {
		start, end := lists.ValueOffsets(row)
		n, list := int(end-start), reflect.NewAt(t, to).Elem()
		if t.Kind() == reflect.Slice {
			list.Grow(n)
			list.SetLen(n)
		} else if n != t.Len() {
			return fmt.Errorf("%d elements do not fit a %s", n, t)
		}
		for i := range n {
			if err := element.read(int(start)+i, list.Index(i).Addr().UnsafePointer()); err != nil {
				return err
			}
		}
		return nil
	}
	return err
}

func (b *arrowBinder) record(f *arrowField, structs *array.Struct) (err error) {
	plan := b.plans[f.typ]
	if plan == nil {
		if plan, err = newRecordPlan(f.typ, ReadOptions{}); err != nil {
			return err
		}
		if b.plans == nil {
			b.plans = map[reflect.Type]*recordPlan{}
		}
		b.plans[f.typ], plan.nested = plan, true
	}
	columns, _, err := plan.bind(arrowNames(structs.DataType().(*arrow.StructType).Fields()))
	if err != nil {
		return fmt.Errorf("its type, %s, lacks a required field of %s, or has one twice: change one of them", structs.DataType(), f.typ)
	}
	fields, err := b.bindAll(columns, structs.Field)
	f.store = func(row int, to unsafe.Pointer) error {
		for i := range fields {
			if err := fields[i].read(row, to); err != nil {
				return err
			}
		}
		return nil
	}
	return err
}

func (b *arrowBinder) mapOfEntries(f *arrowField, maps *array.Map) error {
	t := f.typ
	keys, err := b.element(f.name+" key", t.Key(), maps.Keys())
	if err != nil {
		return err
	}
	items, err := b.element(f.name+"[]", t.Elem(), maps.Items())
	f.store = func(row int, to unsafe.Pointer) error {
		start, end := maps.ValueOffsets(row)
		for i := int(start); i < int(end); i++ {
			key := reflect.New(t.Key())
			if err := keys.read(i, key.UnsafePointer()); err != nil {
				return err
			}
			if err := putArrowItem(reflect.NewAt(t, to).Elem(), key.Elem(), items, i); err != nil {
				return err
			}
		}
		return nil
	}
	return err
}

// mapOfFields reads a struct as JSON reads an object into a map.
func (b *arrowBinder) mapOfFields(f *arrowField, structs *array.Struct) (err error) {
	t, items := f.typ, make([]*arrowField, structs.NumField())
	for i, name := range arrowNames(structs.DataType().(*arrow.StructType).Fields()) {
		if items[i], err = b.element(name, t.Elem(), structs.Field(i)); err != nil {
			return err
		}
	}
	f.store = func(row int, to unsafe.Pointer) error {
		for _, item := range items {
			if item.required && item.null(row) { // that is how a struct lacks a key
				continue
			}
			if err := putArrowItem(reflect.NewAt(t, to).Elem(), reflect.ValueOf(item.name).Convert(t.Key()), item, row); err != nil {
				return err
			}
		}
		return nil
	}
	return nil
}

func putArrowItem(into, key reflect.Value, items *arrowField, row int) error {
	item := reflect.New(into.Type().Elem())
	if err := items.read(row, item.UnsafePointer()); err != nil {
		return err
	}
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	into.SetMapIndex(key, item.Elem())
	return nil
}
