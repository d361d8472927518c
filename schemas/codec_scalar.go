package schemas

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// binInteger is the memory layout of an integer or a bool.
type binInteger struct {
	size   uint8
	signed bool
}

func binIntegerOf(t reflect.Type) binInteger {
	return binInteger{uint8(t.Size()), t.Kind() >= reflect.Int && t.Kind() <= reflect.Int64}
}

// load returns the integer at p, extended to 64 bits.
func (n binInteger) load(p unsafe.Pointer) int64 {
	var v int64
	switch n.size {
	case 8:
		return *(*int64)(p)
	case 4:
		v = int64(*(*uint32)(p))
	case 2:
		v = int64(*(*uint16)(p))
	default:
		v = int64(*(*uint8)(p))
	}
	if n.signed {
		unused := 64 - 8*n.size
		return v << unused >> unused
	}
	return v
}

// store writes v to p and reports whether it fitted.
func (n binInteger) store(p unsafe.Pointer, v int64) bool {
	switch n.size {
	case 8:
		*(*int64)(p) = v
	case 4:
		*(*uint32)(p) = uint32(v)
	case 2:
		*(*uint16)(p) = uint16(v)
	default:
		*(*uint8)(p) = uint8(v)
	}
	return n.load(p) == v
}

func binAppendBool(dst []byte, v bool) []byte {
	if v {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func binAppendFloat(dst []byte, v float64) []byte {
	word := math.Float64bits(v)
	n := 8 - bits.TrailingZeros64(word)/8
	return binary.BigEndian.AppendUint64(append(dst, byte(n)), word)[:len(dst)+1+n]
}

func binAppendString[S string | []byte](dst []byte, s S) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// binAppendLength writes the length of a slice or map, keeping nil apart from empty.
func binAppendLength(dst []byte, length int, isNil bool) []byte {
	if isNil {
		return append(dst, 0)
	}
	return binary.AppendUvarint(dst, uint64(length)+1)
}

func binAppendTime(dst []byte, t time.Time) []byte {
	_, offset := t.Zone()
	dst = binary.AppendVarint(dst, t.Unix())
	dst = binary.AppendVarint(dst, int64(t.Nanosecond()))
	return binary.AppendVarint(dst, int64(offset))
}

var (
	errBinTruncated = errors.New("the bytes end too soon")
	errBinDamaged   = errors.New("the bytes are damaged")
)

// binReader reads scalars. It keeps its first error, and reads only zeros after it.
type binReader struct {
	src       []byte
	pos       int
	unclaimed int // see claim
	err       error
}

func (r *binReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.pos = len(r.src)
}

// claim reports whether the input is long enough for n more values of the given least
// size. All claims draw on one total, so nested lengths cannot multiply what is allocated.
func (r *binReader) claim(n uint64, size int) bool {
	if high, total := bits.Mul64(n, uint64(size)); high == 0 && total <= uint64(r.unclaimed) {
		r.unclaimed -= int(total)
		return true
	}
	r.fail(errBinTruncated)
	return false
}

// take returns the next n bytes without copying them.
func (r *binReader) take(n uint64) []byte {
	if n > uint64(len(r.src)-r.pos) {
		r.fail(errBinTruncated)
		return nil
	}
	r.pos += int(n)
	return r.src[r.pos-int(n) : r.pos]
}

func (r *binReader) uint() uint64 {
	var v uint64
	for i, b := range r.src[r.pos:] {
		if i == binary.MaxVarintLen64-1 && b > 1 {
			r.fail(errBinDamaged)
			return 0
		}
		v |= uint64(b&0x7f) << (7 * i & 63)
		if b < 0x80 {
			r.pos += i + 1
			return v
		}
	}
	r.fail(errBinTruncated)
	return 0
}

func (r *binReader) int() int64 {
	v := r.uint()
	return int64(v>>1) ^ -int64(v&1)
}

// upTo reads a byte that may not exceed limit.
func (r *binReader) upTo(limit byte) byte {
	if r.pos == len(r.src) {
		r.fail(errBinTruncated)
		return 0
	}
	b := r.src[r.pos]
	if b > limit {
		r.fail(errBinDamaged)
		return 0
	}
	r.pos++
	return b
}

func (r *binReader) bool() bool { return r.upTo(1) == 1 }

func (r *binReader) string() string { return string(r.take(r.uint())) }

func (r *binReader) float() float64 {
	n := r.upTo(8)
	if rest := r.src[r.pos:]; len(rest) >= 8 {
		r.pos += int(n)
		return math.Float64frombits(binary.BigEndian.Uint64(rest) &^ (math.MaxUint64 >> (8 * n)))
	}
	var word uint64
	for i, b := range r.take(uint64(n)) {
		word |= uint64(b) << (56 - 8*i)
	}
	return math.Float64frombits(word)
}

func (r *binReader) time() time.Time {
	seconds, nanos, offset := r.int(), r.int(), r.int()
	if nanos < 0 || nanos >= int64(time.Second) {
		r.fail(errBinDamaged)
	}
	t := time.Unix(seconds, nanos)
	if offset == 0 {
		return t.UTC()
	}
	zone := binZones()[offset]
	if zone == nil {
		zone = time.FixedZone("", int(offset))
	}
	return t.In(zone)
}

// binZones holds every offset in use today, so that decoding a time allocates nothing.
var binZones = sync.OnceValue(func() map[int64]*time.Location {
	zones := map[int64]*time.Location{}
	for offset := -12 * 3600; offset <= 14*3600; offset += 15 * 60 {
		zones[int64(offset)] = time.FixedZone("", offset)
	}
	return zones
})
