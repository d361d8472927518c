package schemas

import (
	"fmt"
	"reflect"
	"unsafe"
)

// binMaxDepth keeps cycles and damaged input from overflowing the stack, which no
// program can recover from.
const binMaxDepth = 100_000

var errBinTooDeep = fmt.Errorf("a stored value contains itself or is nested more than %d deep", binMaxDepth)

// binPlan is a type compiled to a list of steps, with nested structs laid out in line.
type binPlan struct {
	steps   []binStep
	typ     reflect.Type
	size    uintptr
	minSize int
	flat    bool
}

// binStep stores the value at one offset.
type binStep struct {
	kind    binKind
	flat    bool
	integer binInteger
	offset  uintptr
	length  int     // of an array
	valid   uintptr // offset of an Optional's flag from its value
	key     *binPlan
	elem    *binPlan
	typ     reflect.Type
	path    string // names the field in errors
}

// entrySize is the least that an element of a slice or map takes before padding.
func (s *binStep) entrySize() int {
	if s.key != nil {
		return s.key.minSize + s.elem.minSize
	}
	return s.elem.minSize
}

// at reflects on the value at p. The result must not outlive the step: p may be on the stack.
func (s *binStep) at(p unsafe.Pointer) reflect.Value { return reflect.NewAt(s.typ, p).Elem() }

// binSliceAt views a slice of any type as its first element, length and capacity.
func binSliceAt(p unsafe.Pointer) (first unsafe.Pointer, length, capacity int) {
	slice := *(*[]struct{})(p)
	return unsafe.Pointer(unsafe.SliceData(slice)), len(slice), cap(slice)
}

// index returns the address of an element, given that of the first.
func (plan *binPlan) index(first unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(first, uintptr(i)*plan.size)
}

// binCompiler holds the plans begun so far, so that a recursive type finds its own.
type binCompiler map[reflect.Type]*binPlan

func (c binCompiler) plan(t reflect.Type, path string) (*binPlan, error) {
	if plan := c[t]; plan != nil {
		return plan, nil
	}
	plan := &binPlan{typ: t, size: t.Size(), minSize: binMinSize(t), flat: binFlat(t)}
	c[t] = plan
	return plan, c.addSteps(plan, t, 0, path)
}

func (c binCompiler) addSteps(plan *binPlan, t reflect.Type, offset uintptr, path string) (err error) {
	step := binStep{kind: binKindOf(t), flat: binFlat(t), integer: binIntegerOf(t), offset: offset, typ: t, path: path}
	switch step.kind {
	case binUnsupported:
		return fmt.Errorf("cannot store %s: its type is %s, and funcs, channels, interfaces and unsafe pointers have no stored form", path, t)
	case binStruct:
		for _, field := range binFields(t) {
			if tag := field.Tag.Get(binTag); !binTagPattern.MatchString(tag) {
				return fmt.Errorf(`cannot store %s.%s: its %s tag is %q, and must be "was=OldName" or "new"`, path, field.Name, binTag, tag)
			}
			if err := c.addSteps(plan, field.Type, offset+field.Offset, path+"."+field.Name); err != nil {
				return err
			}
		}
		return nil
	case binComplex:
		half := reflect.TypeFor[[2]float64]()
		if t.Kind() == reflect.Complex64 {
			half = reflect.TypeFor[[2]float32]()
		}
		return c.addSteps(plan, half, offset, path)
	case binOptional:
		step.valid = t.Field(1).Offset
		step.elem, err = c.plan(t.Field(0).Type, path)
	case binPointer:
		step.elem, err = c.plan(t.Elem(), path)
	case binArray, binByteArray:
		step.length = t.Len()
		step.elem, err = c.plan(t.Elem(), path+"[]")
	case binSlice:
		step.elem, err = c.plan(t.Elem(), path+"[]")
	case binMap:
		if step.key, err = c.plan(t.Key(), path+"[key]"); err == nil {
			step.elem, err = c.plan(t.Elem(), path+"[]")
		}
	}
	plan.steps = append(plan.steps, step)
	return err
}
