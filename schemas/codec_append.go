package schemas

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"time"
	"unsafe"
)

func (plan *binPlan) append(dst []byte, base unsafe.Pointer, depth int) []byte {
	if depth > binMaxDepth {
		panic(fmt.Errorf("store %s: %w", plan.typ, errBinTooDeep))
	}
	for i := range plan.steps {
		s := &plan.steps[i]
		p := unsafe.Add(base, s.offset)
		switch s.kind {
		case binBool:
			dst = binAppendBool(dst, *(*bool)(p))
		case binInt64:
			dst = binary.AppendVarint(dst, *(*int64)(p))
		case binNarrowInt:
			dst = binary.AppendVarint(dst, s.integer.load(p))
		case binUint:
			dst = binary.AppendUvarint(dst, uint64(s.integer.load(p)))
		case binFloat64:
			dst = binAppendFloat(dst, *(*float64)(p))
		case binFloat32:
			dst = binAppendFloat(dst, float64(*(*float32)(p)))
		case binString:
			dst = binAppendString(dst, *(*string)(p))
		case binBytes:
			b := *(*[]byte)(p)
			dst = append(binAppendLength(dst, len(b), b == nil), b...)
		case binByteArray:
			dst = append(dst, unsafe.Slice((*byte)(p), s.length)...)
		case binTime:
			dst = binAppendTime(dst, *(*time.Time)(p))
		case binMarshaler:
			dst = s.appendMarshaled(dst, p)
		case binOptional:
			valid := *(*bool)(unsafe.Add(p, s.valid))
			if dst = binAppendBool(dst, valid); valid {
				dst = s.elem.append(dst, p, depth+1)
			}
		case binPointer:
			target := *(*unsafe.Pointer)(p)
			if dst = binAppendBool(dst, target != nil); target != nil {
				dst = s.elem.append(dst, target, depth+1)
			}
		case binArray:
			for i := range s.length {
				dst = s.elem.append(dst, s.elem.index(p, i), depth+1)
			}
		case binSlice:
			first, length, _ := binSliceAt(p)
			dst = binAppendLength(dst, length, first == nil)
			for i := range length {
				dst = s.elem.append(dst, s.elem.index(first, i), depth+1)
			}
			dst = s.appendPadding(dst, length)
		case binMap:
			dst = s.appendMap(dst, p, depth+1)
		}
	}
	return dst
}

// appendPadding gives empty elements a byte each, so that a damaged length always shows.
func (s *binStep) appendPadding(dst []byte, length int) []byte {
	if s.entrySize() > 0 {
		return dst
	}
	return append(dst, make([]byte, length)...)
}

func (s *binStep) appendMap(dst []byte, p unsafe.Pointer, depth int) []byte {
	m := s.at(p)
	dst = binAppendLength(dst, m.Len(), m.IsNil())
	s.eachEntry(m, func(key, elem unsafe.Pointer) bool {
		dst = s.elem.append(s.key.append(dst, key, depth), elem, depth)
		return true
	})
	return s.appendPadding(dst, m.Len())
}

// eachEntry calls visit with the addresses of copies of each key and element of a map,
// until it returns false.
func (s *binStep) eachEntry(m reflect.Value, visit func(key, elem unsafe.Pointer) bool) {
	if m.Len() == 0 {
		return
	}
	key, elem := reflect.New(s.key.typ), reflect.New(s.elem.typ)
	// Passing through an interface drops the address of the map's variable, which may be
	// on the stack and so must not end up in an iterator on the heap.
	for entry := reflect.ValueOf(m.Interface()).MapRange(); entry.Next(); {
		key.Elem().SetIterKey(entry)
		elem.Elem().SetIterValue(entry)
		if !visit(key.UnsafePointer(), elem.UnsafePointer()) {
			return
		}
	}
}

func (s *binStep) appendMarshaled(dst []byte, p unsafe.Pointer) []byte {
	clone := reflect.New(s.typ)
	clone.Elem().Set(s.at(p))
	data, err := clone.Interface().(binSelfCoder).MarshalBinary()
	if err != nil {
		panic(fmt.Errorf("store %s: %w", s.path, err))
	}
	return append(binAppendLength(dst, len(data), false), data...)
}
