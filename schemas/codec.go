package schemas

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/featurepipe/featurepipe/internal/stack"
)

// Codec stores values of type T in a compact binary form, for state and shuffles.
// It is safe for concurrent use.
//
// T may be made of numbers, bools, strings, slices, arrays, maps, pointers, [Optional],
// structs (recursive ones and unexported fields too), [time.Time], and types that
// implement both [encoding.BinaryMarshaler] and [encoding.BinaryUnmarshaler].
// A time keeps its instant and its offset from UTC, but not the name of its zone.
// Two pointers to one value come back as pointers to two copies.
type Codec[T any] struct {
	plan  *binPlan
	shape string
}

// NewCodec compiles the codec of T. Its error names any field that cannot be stored.
func NewCodec[T any]() (*Codec[T], error) {
	t := reflect.TypeFor[T]()
	plan, err := binCompiler{}.plan(t, t.String())
	if err != nil {
		return nil, err
	}
	return &Codec[T]{plan, binDescribe(t, nil)}, nil
}

// Append appends the encoding of *v to dst, and may write to dst's spare capacity beyond it.
// Rather than store what could not be read back, it panics with an error if a MarshalBinary
// method fails, or if *v contains itself or is nested more than 100,000 deep.
func (c *Codec[T]) Append(dst []byte, v *T) []byte {
	return c.plan.append(dst, binAddress(v), 0)
}

// Decode overwrites *v with the value at the start of src and returns the bytes after
// it. The value shares no memory with src or with the old *v. After an error *v is zero.
func (c *Codec[T]) Decode(src []byte, v *T) (rest []byte, err error) {
	var zero T
	*v = zero
	r := binReader{src: src, unclaimed: len(src)}
	c.plan.decode(&r, binAddress(v), 0)
	if r.err != nil {
		*v = zero
		return nil, fmt.Errorf("decode stored %s: %w", reflect.TypeFor[T](), r.err)
	}
	return src[r.pos:], nil
}

// Flat reports whether T owns no heap memory, so that assignment copies it wholly.
// A [time.Time] counts as flat.
func (c *Codec[T]) Flat() bool { return c.plan.flat }

// HeapSize estimates the bytes that *v owns beyond its own size, from a sample of each
// slice and map. Like [Codec.Append], it panics if *v contains itself.
func (c *Codec[T]) HeapSize(v *T) int {
	if c.plan.flat {
		return 0
	}
	return c.plan.heapSize(binAddress(v), 0)
}

// Type describes the stored shape, such as {Count:int64,Shops:[]string}. Codecs with equal
// shapes read each other's bytes; for the others, see [NewConverter]. The grammar, with
// the encoding of each form:
//
//	bool         one byte, 0 or 1
//	int64        zigzag varint; so are int8, int16, int32, uint8, uint16 and uint32
//	uint64       varint
//	float64      a count of bytes, then the bytes, high first, less trailing zeros
//	float32      as the float64 of the same value
//	complex128   two floats; so is complex64
//	string       varint length, bytes
//	bytes        varint length+1 (0 is nil), bytes
//	binary       varint length+1 (0 is the zero value), the result of MarshalBinary
//	time         three ints: Unix seconds, nanoseconds, seconds east of UTC
//	?T           pointer or Optional: a bool, then T if it is true
//	[]T          varint length+1 (0 is nil), elements
//	map[K]V      varint length+1 (0 is nil), keys and values in any order
//	[N]T         N elements
//	[N]byte      N bytes
//	{A:T,B:T}    the fields, sorted by Go name; an embedded field is named after its type
//	{A(Old):T}   a field tagged `featurepipe:"was=Old"`; A() is one tagged `featurepipe:"new"`
//	^N           recursion: the form that encloses this one, N levels up
//
// An element of a slice or map that would take no bytes is written as one zero byte.
func (c *Codec[T]) Type() string { return c.shape }

// binAddress is for plans, which never keep the address, and hand only copies to user code.
func binAddress[T any](v *T) unsafe.Pointer { return unsafe.Pointer(stack.Lend(v)) }
