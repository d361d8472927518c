package schemas

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// KeyCodec turns keys of type K into the bytes that are hashed, stored and looked up.
// It is safe for concurrent use.
//
// A key is one part, or a struct of parts in declaration order. A part is an integer,
// a string, a bool, a byte array or a [time.Time], or a pointer to or [Optional] of one.
//
// The encoding never changes, and no key is a prefix of another of its type. Signed
// integers, bools (0 or 1) and times (epoch milliseconds, so finer digits are dropped)
// are zigzag varints. Unsigned integers are varints. A string is a varint length and its
// bytes. A byte array is the string of its lower-case hex, in UUID form for 16 bytes.
type KeyCodec[K any] struct {
	fields []keyField
	parts  KeyParts
	// For a lone int64, which most keys are: whether it is bare or in an Optional.
	bareInt64, optionalInt64 bool
}

// keyField locates one part in memory.
type keyField struct {
	kind       binKind
	wrapper    binKind // binPointer or binOptional, if the part may be null
	integer    binInteger
	offset     uintptr
	valid      uintptr // offset of an Optional's flag from its value
	length     int     // of a byte array
	textLength uint64  // of a byte array's text
	typ        reflect.Type
}

// NewKeyCodec compiles the codec of K. Its error names any field that cannot be part of a key.
func NewKeyCodec[K any]() (*KeyCodec[K], error) {
	t := reflect.TypeFor[K]()
	c := &KeyCodec[K]{parts: KeyParts{}}
	if binLayoutOf(t) != binStruct {
		if !c.addPart("", t, 0) {
			return nil, fmt.Errorf("%s cannot be a key: use a struct of parts or one part; %s", t, keyPartRule)
		}
		f := c.fields[0]
		c.bareInt64 = f.kind == binInt64 && f.typ == t
		c.optionalInt64 = f.kind == binInt64 && f.wrapper == binOptional
		return c, nil
	}
	for field := range t.Fields() {
		if field.Name != "_" && !c.addPart(ColumnName(field), field.Type, field.Offset) {
			return nil, fmt.Errorf("%s cannot be a key: its field %s has type %s, but %s", t, field.Name, field.Type, keyPartRule)
		}
	}
	return c, nil
}

const keyPartRule = "a part is an integer, string, bool, byte array or time.Time, or a pointer to or Optional of one"

func (c *KeyCodec[K]) addPart(name string, t reflect.Type, offset uintptr) (ok bool) {
	f := keyField{offset: offset, typ: t}
	switch binLayoutOf(t) {
	case binPointer:
		f.wrapper, f.typ = binPointer, t.Elem()
	case binOptional:
		f.wrapper, f.typ, f.valid = binOptional, t.Field(0).Type, t.Field(1).Offset
	}
	f.kind, f.integer = binLayoutOf(f.typ), binIntegerOf(f.typ)
	if f.kind == binNarrowInt && !f.integer.signed {
		f.kind = binUint
	}
	part := KeyPart{Name: name}
	switch f.kind {
	case binInt64, binNarrowInt, binBool, binTime:
		part.Type = keyInt64
	case binUint:
		part.Type = keyUint64
	case binString:
		part.Type = keyString
	case binByteArray:
		part.Type, f.length = keyString, f.typ.Len()
		f.textLength = uint64(len(keyAppendHex(nil, make([]byte, f.length))))
	default:
		return false
	}
	c.fields, c.parts = append(c.fields, f), append(c.parts, part)
	return true
}

// Parts describes the key to programs that lack K.
func (c *KeyCodec[K]) Parts() KeyParts { return slices.Clone(c.parts) }

// Append appends the encoding of key to dst. If any part is null it returns dst and false.
func (c *KeyCodec[K]) Append(dst []byte, key K) (out []byte, ok bool) {
	p := unsafe.Pointer(&key)
	if c.bareInt64 || c.optionalInt64 && (*Optional[int64])(p).Valid {
		return keyAppendVarint(dst, *(*int64)(p)), true
	}
	return keyAppend(dst, c.fields, p)
}

func keyAppend(dst []byte, fields []keyField, base unsafe.Pointer) (out []byte, ok bool) {
	out = dst
	for i := range fields {
		f := &fields[i]
		p := unsafe.Add(base, f.offset)
		if f.wrapper == binPointer {
			p = *(*unsafe.Pointer)(p)
		}
		if p == nil || f.wrapper == binOptional && !*(*bool)(unsafe.Add(p, f.valid)) {
			return dst, false
		}
		switch f.kind {
		case binString:
			out = binAppendString(out, *(*string)(p))
		case binUint:
			out = binary.AppendUvarint(out, uint64(f.integer.load(p)))
		case binTime:
			out = binary.AppendVarint(out, (*time.Time)(p).UnixMilli())
		case binByteArray:
			out = keyAppendHex(binary.AppendUvarint(out, f.textLength), unsafe.Slice((*byte)(p), f.length))
		default:
			out = keyAppendVarint(out, f.integer.load(p))
		}
	}
	return out, true
}

// keyAppendVarint is binary.AppendVarint with one store, which may write into dst's spare
// capacity. A key is hashed next, and reading bytes that were stored one by one stalls.
func keyAppendVarint(dst []byte, n int64) []byte {
	x := uint64(n<<1 ^ n>>63)
	if x >= 1<<56 || cap(dst)-len(dst) < 8 {
		return binary.AppendVarint(dst, n)
	}
	size := (bits.Len64(x|1) + 6) / 7
	x = x&0x000000000fffffff | x&0x00fffffff0000000<<4
	x = x&0x00003fff00003fff | x&0x0fffc0000fffc000<<2
	x = x&0x007f007f007f007f | x&0x3f803f803f803f80<<1
	binary.LittleEndian.PutUint64(dst[len(dst):len(dst)+8], x|0x8080808080808080&(1<<(8*size-8)-1))
	return dst[:len(dst)+size]
}

// keyAppendHex appends the text that stands for a byte array.
func keyAppendHex(dst, array []byte) []byte {
	if len(array) == 16 {
		for _, n := range [...]int{4, 2, 2, 2} {
			dst, array = append(hex.AppendEncode(dst, array[:n]), '-'), array[n:]
		}
	}
	return hex.AppendEncode(dst, array)
}

// Decode returns the key that src encodes, with nothing after it. Times come back in UTC.
func (c *KeyCodec[K]) Decode(src []byte) (K, error) {
	var key, zero K
	if c.bareInt64 {
		if value, size := binary.Varint(src); size == len(src) && size > 0 {
			*(*int64)(unsafe.Pointer(&key)) = value
			return key, nil
		}
	}
	r := binReader{src: src}
	for i := range c.fields {
		if !c.fields[i].decode(&r, unsafe.Pointer(&key)) {
			r.fail(fmt.Errorf("%s does not fit in %s", c.parts[i].label(), c.fields[i].typ))
		}
	}
	if r.pos < len(src) {
		r.fail(errBinDamaged)
	}
	if r.err != nil {
		return zero, fmt.Errorf("decode key %s: %w", reflect.TypeFor[K](), r.err)
	}
	return key, nil
}

func (f *keyField) decode(r *binReader, base unsafe.Pointer) (fits bool) {
	p := unsafe.Add(base, f.offset)
	switch f.wrapper {
	case binPointer:
		target := reflect.New(f.typ).UnsafePointer()
		*(*unsafe.Pointer)(p) = target
		p = target
	case binOptional:
		*(*bool)(unsafe.Add(p, f.valid)) = true
	}
	switch f.kind {
	case binString:
		*(*string)(p) = r.string()
		return true
	case binUint:
		return f.integer.store(p, int64(r.uint()))
	case binTime:
		*(*time.Time)(p) = time.UnixMilli(r.int()).UTC()
		return true
	case binByteArray:
		text, array := r.string(), unsafe.Slice((*byte)(p), f.length)
		decoded, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		copy(array, decoded)
		return err == nil && string(keyAppendHex(nil, array)) == text
	case binBool:
		v := r.int()
		*(*bool)(p) = v == 1
		return v == 0 || v == 1
	default:
		return f.integer.store(p, r.int())
	}
}
