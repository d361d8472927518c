package schemas

import (
	"bytes"
	"fmt"
	"math"
	"time"
)

// DecodeShape reads the value at the start of src, knowing only its [Codec.Type], and
// returns the bytes after it. The value is one that encoding/json can write:
//
//	a struct, or a map by strings or integers   map[string]any
//	any other map                               []any of map[string]any{"key": k, "value": v}
//	a slice, an array or a complex number       []any
//	bytes, [N]byte and binary                   []byte
//	an integer                                  int64 or uint64
//	a float                                     float32 or float64; or "NaN", "+Inf" or "-Inf"
//	a time                                      a string, as in RFC 3339
//	a null, and a nil slice or map              nil
func DecodeShape(shape string, src []byte) (value any, rest []byte, err error) {
	s, err := parseShape(shape)
	if err != nil {
		return nil, nil, err
	}
	r := binReader{src: src, unclaimed: len(src)}
	if value = s.decode(&r, 0); r.err != nil {
		return nil, nil, fmt.Errorf("decode stored %.200s: %w", shape, r.err)
	}
	return value, src[r.pos:], nil
}

// shapeMaxValueDepth allows for structs, which a codec does not count as levels.
const shapeMaxValueDepth = 4 * binMaxDepth

func (s *shape) decode(r *binReader, depth int) any {
	if depth++; depth > shapeMaxValueDepth {
		r.fail(errBinTooDeep)
	}
	if r.err != nil {
		return nil
	}
	switch s.form {
	case shapeScalar:
		return s.decodeScalar(r)
	case shapeOptional:
		if r.bool() {
			return s.elem.decode(r, depth)
		}
	case shapeArray:
		return s.elem.decodeEach(r, s.length, depth)
	case shapeSlice:
		if length, isNil := s.readLength(r); !isNil {
			return s.elem.decodeEach(r, length, depth)
		}
	case shapeMap:
		if length, isNil := s.readLength(r); !isNil {
			return s.decodeEntries(r, length, depth)
		}
	case shapeStruct:
		fields := make(map[string]any, len(s.fields))
		for _, field := range s.fields {
			fields[field.name] = field.decode(r, depth)
		}
		return fields
	}
	return nil
}

func (s *shape) decodeEach(r *binReader, length, depth int) any {
	if s.text == "byte" {
		return bytes.Clone(r.take(uint64(length)))
	}
	elements := []any{}
	for len(elements) < length && r.err == nil {
		elements = append(elements, s.decode(r, depth))
	}
	return elements
}

func (s *shape) decodeEntries(r *binReader, length, depth int) any {
	number, isNumber := shapeNumbers[s.key.text]
	named := s.key.text == "string" || isNumber && !number.float
	object, pairs := map[string]any{}, []any{}
	for i := 0; i < length && r.err == nil; i++ {
		if key, value := s.key.decode(r, depth), s.elem.decode(r, depth); named {
			object[fmt.Sprint(key)] = value
		} else {
			pairs = append(pairs, map[string]any{"key": key, "value": value})
		}
	}
	if named {
		return object
	}
	return pairs
}

func (s *shape) decodeScalar(r *binReader) any {
	switch s.text {
	case "bool":
		return r.bool()
	case "byte":
		return int64(r.upTo(math.MaxUint8))
	case "uint64":
		return r.uint()
	case "float32":
		return shapeFloat(float32(r.float()))
	case "float64":
		return shapeFloat(r.float())
	case "complex64", "complex128":
		return []any{shapeFloat(r.float()), shapeFloat(r.float())}
	case "string":
		return r.string()
	case "binary":
		return bytes.Clone(r.take(max(r.uint(), 1) - 1))
	case "time":
		return r.time().Format(time.RFC3339Nano)
	}
	return r.int()
}

// shapeFloat spells out what JSON has no number for.
func shapeFloat[F float32 | float64](v F) any {
	if math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) {
		return fmt.Sprint(v)
	}
	return v
}
