package schemas

import (
	"fmt"
	"reflect"
	"unsafe"
)

func (plan *binPlan) heapSize(base unsafe.Pointer, depth int) int {
	if depth > binMaxDepth {
		panic(fmt.Errorf("measure %s: %w", plan.typ, errBinTooDeep))
	}
	size := 0
	for i := range plan.steps {
		s := &plan.steps[i]
		if s.flat {
			continue
		}
		p := unsafe.Add(base, s.offset)
		switch s.kind {
		case binString:
			size += len(*(*string)(p))
		case binBytes:
			size += cap(*(*[]byte)(p))
		case binMarshaler:
			size += binOpaqueSize(s.at(p), 3)
		case binOptional:
			size += s.elem.heapSize(p, depth+1)
		case binPointer:
			if target := *(*unsafe.Pointer)(p); target != nil {
				size += int(s.elem.size) + s.elem.heapSize(target, depth+1)
			}
		case binArray:
			size += s.elem.heapSizeEach(p, s.length, depth+1)
		case binSlice:
			first, length, capacity := binSliceAt(p)
			size += capacity*int(s.elem.size) + s.elem.heapSizeEach(first, length, depth+1)
		case binMap:
			size += s.mapSize(p, depth+1)
		}
	}
	return size
}

func (plan *binPlan) heapSizeEach(first unsafe.Pointer, length, depth int) int {
	if plan.flat || length == 0 {
		return 0
	}
	size, measured := 0, min(length, binSample)
	for i := range measured {
		size += plan.heapSize(plan.index(first, i*length/measured), depth)
	}
	return size * length / measured
}

// binSample is how many elements stand for a collection. State is measured after
// each change, so a cost that grew with its size would be quadratic.
const binSample = 16

func (s *binStep) mapSize(p unsafe.Pointer, depth int) int {
	m := s.at(p)
	size := binTableSize(m)
	if s.key.flat && s.elem.flat || m.Len() == 0 {
		return size
	}
	owned, measured := 0, 0
	s.eachEntry(m, func(key, elem unsafe.Pointer) bool {
		owned += s.key.heapSize(key, depth) + s.elem.heapSize(elem, depth)
		measured++
		return measured < binSample
	})
	return size + owned*m.Len()/measured
}

// binTableSize estimates a map's own memory: a header, and slots with a control byte
// each, of which there are at least eight and about two thirds are in use.
func binTableSize(m reflect.Value) int {
	if m.IsNil() {
		return 0
	}
	return 48 + max(8, m.Len()*3/2)*int(m.Type().Key().Size()+m.Type().Elem().Size()+1)
}

// binOpaqueSize estimates what a type that encodes itself owns. Such a type may hold
// anything, cycles included, so this follows only a few pointers and no elements.
func binOpaqueSize(v reflect.Value, pointers int) int {
	size := 0
	switch v.Kind() {
	case reflect.String:
		size = v.Len()
	case reflect.Slice:
		size = v.Cap() * int(v.Type().Elem().Size())
	case reflect.Map:
		size = binTableSize(v)
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() && pointers > 0 {
			size = int(v.Elem().Type().Size()) + binOpaqueSize(v.Elem(), pointers-1)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			size += binOpaqueSize(v.Field(i), pointers)
		}
	}
	return size
}
