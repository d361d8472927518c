package schemas

import (
	"encoding/binary"
	"math"
	"time"
)

// evolveCopy passes a scalar on as it is.
func evolveCopy(scalar string) evolveStep {
	return func(e *evolution) {
		start := e.pos
		switch scalar {
		case "bool":
			e.bool()
		case "byte":
			e.take(1)
		case "float32", "float64":
			e.float()
		case "complex64", "complex128":
			e.float()
			e.float()
		case "string":
			e.take(e.uint())
		case "binary":
			e.take(max(e.uint(), 1) - 1)
		case "time":
			e.time()
		default:
			e.uint()
		}
		e.dst = append(e.dst, e.src[start:e.pos]...)
	}
}

// evolveWidens reports whether one scalar holds every value of another exactly.
func evolveWidens(from, to string) bool {
	old, now := shapeNumbers[from], shapeNumbers[to]
	return from == "complex64" && to == "complex128" ||
		old.digits > 0 && old.digits <= now.digits && (now.signed || !old.signed) && (now.float || !old.float)
}

func evolveWiden(from, to string) (step evolveStep, rewrites bool) {
	read := (*evolution).int
	if from == "byte" {
		read = func(e *evolution) int64 { return int64(e.upTo(math.MaxUint8)) }
	}
	switch {
	case shapeNumbers[to].float && !shapeNumbers[from].float:
		return func(e *evolution) { e.dst = binAppendFloat(e.dst, float64(read(e))) }, true
	case to == "uint64":
		return func(e *evolution) { e.dst = binary.AppendUvarint(e.dst, uint64(read(e))) }, true
	case to == "byte":
		return func(e *evolution) { e.dst = append(e.dst, byte(read(e))) }, true
	case from == "byte":
		return func(e *evolution) { e.dst = binary.AppendVarint(e.dst, read(e)) }, true
	}
	return evolveCopy(from), false
}

// appendZero appends the stored form of the shape's zero value.
func (s *shape) appendZero(dst []byte) []byte {
	switch {
	case s.form == shapeStruct:
		for _, field := range s.fields {
			dst = field.appendZero(dst)
		}
	case s.form == shapeArray:
		for range s.length {
			dst = s.elem.appendZero(dst)
		}
	case s.text == "time":
		dst = binAppendTime(dst, time.Time{})
	case s.text == "complex64" || s.text == "complex128":
		dst = append(dst, 0, 0)
	default:
		dst = append(dst, 0)
	}
	return dst
}
