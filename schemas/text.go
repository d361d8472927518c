package schemas

import (
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

var (
	errTextBool     = errors.New("not true or false: write one of those, yes or no, or 1 or 0")
	errTextEncoding = errors.New("not UTF-8 text: save the input as UTF-8")
)

// A textParser turns text into the scalar values of fields. The text may be a view
// of a buffer that is about to change, so nothing here keeps it.
type textParser struct {
	// recent holds short strings by hash, so that repeated ones share memory.
	recent *[256]string
	times  TimeParser
}

var textSeed = maphash.MakeSeed()

// parse stores text at value, which is the place of f.
func (p *textParser) parse(f *recordField, value unsafe.Pointer, text string) (err error) {
	switch f.kind {
	case recordInt, recordUint:
		var n uint64
		n, err = parseTextInteger(text, f.kind == recordInt, f.bits)
		storeBits(value, f.bits, n)
	case recordFloat:
		var x float64
		if x, err = parseTextFloat(text, f.bits); f.bits == 64 {
			*(*float64)(value) = x
		} else {
			*(*float32)(value) = float32(x)
		}
	case recordBool:
		*(*bool)(value), err = parseTextBool(text)
	case recordString:
		*(*string)(value), err = p.own(text)
	case recordTime:
		*(*time.Time)(value), err = p.times.parse(text)
	}
	return err
}

func storeBits(value unsafe.Pointer, bits int, n uint64) {
	switch bits {
	case 64:
		*(*uint64)(value) = n
	case 32:
		*(*uint32)(value) = uint32(n)
	case 16:
		*(*uint16)(value) = uint16(n)
	default:
		*(*uint8)(value) = uint8(n)
	}
}

// own returns a string equal to text that does not share its memory.
func (p *textParser) own(text string) (_ string, err error) {
	if len(text) > 40 {
		return cloneText(text)
	}
	if p.recent == nil {
		p.recent = new([256]string)
	}
	slot := &p.recent[uint8(maphash.String(textSeed, text))]
	if *slot != text {
		*slot, err = cloneText(text)
	}
	return *slot, err
}

func cloneText(text string) (string, error) {
	if !utf8.ValidString(text) {
		return "", errTextEncoding
	}
	return strings.Clone(text), nil
}

func parseTextBool(text string) (bool, error) {
	for i, word := range [...]string{"true", "false", "1", "0", "t", "f", "yes", "no", "y", "n", "1.0", "0.0"} {
		if strings.EqualFold(text, word) {
			return i%2 == 0, nil
		}
	}
	return false, errTextBool
}

// quoteText shortens and quotes input for a message.
func quoteText(text string) string {
	const limit = 48
	if utf8.RuneCountInString(text) > limit {
		return fmt.Sprintf("%.*q...", limit, text)
	}
	return strconv.Quote(text)
}

// viewText reads bytes as a string without copying them.
func viewText(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }
