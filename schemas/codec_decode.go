package schemas

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"time"
	"unsafe"
)

// decode fills the value at base, which must be zero.
func (plan *binPlan) decode(r *binReader, base unsafe.Pointer, depth int) {
	if depth > binMaxDepth {
		r.fail(errBinTooDeep)
		return
	}
	for i := range plan.steps {
		s := &plan.steps[i]
		p := unsafe.Add(base, s.offset)
		switch s.kind {
		case binBool:
			*(*bool)(p) = r.bool()
		case binInt64:
			*(*int64)(p) = r.int()
		case binNarrowInt:
			if v := r.int(); !s.integer.store(p, v) {
				r.fail(s.overflow(v))
			}
		case binUint:
			if v := r.uint(); !s.integer.store(p, int64(v)) {
				r.fail(s.overflow(v))
			}
		case binFloat64:
			*(*float64)(p) = r.float()
		case binFloat32:
			v := r.float()
			if math.IsInf(float64(float32(v)), 0) && !math.IsInf(v, 0) {
				r.fail(s.overflow(v))
			}
			*(*float32)(p) = float32(v)
		case binString:
			*(*string)(p) = r.string()
		case binBytes:
			if n := r.uint(); n > 0 {
				*(*[]byte)(p) = bytes.Clone(r.take(n - 1))
			}
		case binByteArray:
			copy(unsafe.Slice((*byte)(p), s.length), r.take(uint64(s.length)))
		case binTime:
			*(*time.Time)(p) = r.time()
		case binMarshaler:
			s.decodeMarshaled(r, p)
		case binOptional:
			if r.bool() {
				*(*bool)(unsafe.Add(p, s.valid)) = true
				s.elem.decode(r, p, depth+1)
			}
		case binPointer:
			if r.bool() && r.claim(1, s.elem.minSize) {
				target := reflect.New(s.elem.typ).UnsafePointer()
				*(*unsafe.Pointer)(p) = target
				s.elem.decode(r, target, depth+1)
			}
		case binArray:
			s.elem.decodeEach(r, p, s.length, depth+1)
		case binSlice:
			s.decodeSlice(r, p, depth+1)
		case binMap:
			s.decodeMap(r, p, depth+1)
		}
	}
}

func (plan *binPlan) decodeEach(r *binReader, first unsafe.Pointer, length, depth int) {
	for i := 0; i < length && r.err == nil; i++ {
		plan.decode(r, plan.index(first, i), depth)
	}
}

func (s *binStep) overflow(v any) error {
	return fmt.Errorf("%v does not fit in %s, of type %s", v, s.path, s.typ)
}

// decodeLength reads the length of a slice or map; ok is false for nil and after an error.
func (s *binStep) decodeLength(r *binReader) (length int, ok bool) {
	n := r.uint()
	if n == 0 || !r.claim(n-1, max(s.entrySize(), 1)) {
		return 0, false
	}
	if s.entrySize() == 0 {
		r.take(n - 1) // padding
	}
	return int(n - 1), true
}

func (s *binStep) decodeSlice(r *binReader, p unsafe.Pointer, depth int) {
	length, ok := s.decodeLength(r)
	if !ok {
		return
	}
	if length == 0 {
		*(*[]struct{})(p) = []struct{}{}
		return
	}
	slice := s.at(p)
	slice.Grow(length)
	slice.SetLen(length)
	s.elem.decodeEach(r, slice.UnsafePointer(), length, depth)
}

func (s *binStep) decodeMap(r *binReader, p unsafe.Pointer, depth int) {
	length, ok := s.decodeLength(r)
	if !ok {
		return
	}
	m := reflect.MakeMapWithSize(s.typ, length)
	key, elem := reflect.New(s.key.typ), reflect.New(s.elem.typ)
	for i := 0; i < length && r.err == nil; i++ {
		key.Elem().SetZero()
		elem.Elem().SetZero()
		s.key.decode(r, key.UnsafePointer(), depth)
		s.elem.decode(r, elem.UnsafePointer(), depth)
		m.SetMapIndex(key.Elem(), elem.Elem())
	}
	s.at(p).Set(m)
}

func (s *binStep) decodeMarshaled(r *binReader, p unsafe.Pointer) {
	n := r.uint()
	if n == 0 { // A Converter added the field, and could not ask the type for its zero.
		return
	}
	data := r.take(n - 1)
	if r.err != nil {
		return
	}
	// An UnmarshalBinary written for intact input may index past the end of damaged input.
	defer func() {
		if cause := recover(); cause != nil {
			r.fail(fmt.Errorf("%s: UnmarshalBinary panicked: %v", s.path, cause))
		}
	}()
	value := reflect.New(s.typ)
	if err := value.Interface().(binSelfCoder).UnmarshalBinary(bytes.Clone(data)); err != nil {
		r.fail(fmt.Errorf("%s: %w", s.path, err))
	}
	s.at(p).Set(value.Elem())
}
