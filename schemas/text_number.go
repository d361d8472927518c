package schemas

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"
	"unsafe"
)

var (
	errTextNumber   = errors.New("not a number: write it like 1234.5, or leave it empty if it is null")
	errTextFraction = errors.New("not a whole number: round it, or make the field a float")
	errTextInfinite = errors.New("infinite, and so out of range: write a finite number, or leave it empty")
	errTextRange    = errors.New("out of range for the field's type: correct it, or give the field a wider type")
)

// A textDecimal is a number read without passing through a float, which would round large ids.
type textDecimal struct {
	whole      uint64
	billionths uint32
	negative   bool
	fractional bool
}

// parseTextDigits reads a plain run of digits, which is what most numbers are.
func parseTextDigits(text string) (n uint64, ok bool) {
	i := 0
	for ; i+8 <= len(text); i += 8 {
		word := eightBytes(text, i)
		if nonDigits(word) != 0 {
			return 0, false
		}
		n = n*1e8 + eightDigits(word)
	}
	for ; i < len(text); i++ {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	return n, len(text) > 0 && len(text) <= 19
}

// eightDigits joins a word's digits into pairs, the pairs into fours, and those into one number.
func eightDigits(word uint64) uint64 {
	word = word & 0x0f0f0f0f0f0f0f0f * (10<<8 + 1) >> 8
	word = word & 0x00ff00ff00ff00ff * (100<<16 + 1) >> 16
	return word & 0x0000ffff0000ffff * (10000<<32 + 1) >> 32
}

func eightBytes(text string, i int) uint64 {
	return binary.LittleEndian.Uint64(unsafe.Slice(unsafe.StringData(text), len(text))[i : i+8])
}

// nonDigits has its lowest set bit in the first byte that is not a digit.
func nonDigits(word uint64) uint64 {
	const ones = 0x0101010101010101
	return ((word + ones*(0x80-'9'-1)) | (word - ones*'0')) & (ones * 0x80)
}

// bytesBefore counts the bytes below the first whose high bit is set. The multiplication
// measures faster than bits.TrailingZeros64.
func bytesBefore(marks uint64) int { return int(marks & -marks >> 7 * 0x0001020304050607 >> 56 & 7) }

// parseTextDecimal reads a number with an optional sign, point and exponent.
func parseTextDecimal(text string) (d textDecimal, err error) {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		d.negative, text = text[0] == '-', text[1:]
	}
	var exponent int64
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		if exponent, err = strconv.ParseInt(text[i+1:], 10, 16); err != nil {
			return d, errTextNumber
		}
		text = text[:i]
	}
	before, after, _ := strings.Cut(text, ".")
	if skipTextDigits(before, 0) < len(before) || skipTextDigits(after, 0) < len(after) || before == "" && after == "" {
		return d, errTextNumber
	}
	point := len(before) + int(exponent)
	for i := range max(point, len(before)+len(after)) {
		var digit uint64
		if i < len(before) {
			digit = uint64(before[i] - '0')
		} else if i-len(before) < len(after) {
			digit = uint64(after[i-len(before)] - '0')
		}
		switch {
		case i < point && d.whole > (math.MaxUint64-digit)/10:
			return d, errTextRange
		case i < point:
			d.whole = d.whole*10 + digit
		case digit != 0:
			d.fractional = true
			if place := i - point; place < 9 {
				d.billionths += uint32(digit) * uint32(math.Pow10(8-place))
			}
		}
	}
	return d, nil
}

// skipTextDigits returns the index of the first byte from i on that is not a digit.
func skipTextDigits(text string, i int) int {
	for ; i+8 <= len(text); i += 8 {
		if others := nonDigits(eightBytes(text, i)); others != 0 {
			return i + bytesBefore(others)
		}
	}
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return i
}

func integerLimit(signed bool, bits int) uint64 {
	if signed {
		bits--
	}
	return math.MaxUint64 >> (64 - bits)
}

// parseTextInteger returns an integer of the given type, in two's complement.
func parseTextInteger(text string, signed bool, bits int) (uint64, error) {
	limit := integerLimit(signed, bits)
	if n, ok := parseTextDigits(text); ok && n <= limit {
		return n, nil
	}
	d, err := parseTextDecimal(text)
	switch {
	case err != nil:
		return 0, err
	case d.fractional:
		return 0, errTextFraction
	case d.whole == 0, !d.negative && d.whole <= limit:
		return d.whole, nil
	case d.negative && signed && d.whole <= limit+1:
		return -d.whole, nil
	}
	return 0, errTextRange
}

func parseTextFloat(text string, bits int) (float64, error) {
	// Up to 15 digits and their power of ten are exact as floats, so the quotient is rounded rightly.
	if point := skipTextDigits(text, 0); bits == 64 && len(text) <= 16 && point < len(text) && text[point] == '.' {
		whole, ok := parseTextDigits(text[:point])
		if fraction, also := parseTextDigits(text[point+1:]); ok && also {
			scale := math.Pow10(len(text) - point - 1)
			return (float64(whole)*scale + float64(fraction)) / scale, nil
		}
	}
	x, err := strconv.ParseFloat(text, bits)
	switch {
	case math.IsInf(x, 0) && err == nil:
		return 0, errTextInfinite
	case math.IsInf(x, 0):
		return 0, errTextRange
	case err != nil:
		return 0, errTextNumber
	}
	return x, nil
}

// WholeNumberText spells a whole number in one way, so that 17850.0 and 17850 are the same id.
func WholeNumberText(number string) string {
	if end := len(strings.TrimRight(number, "0")) - 1; end > 0 && number[end] == '.' {
		return number[:end]
	}
	if strings.ContainsAny(number, "eE") {
		if d, err := parseTextDecimal(number); err == nil && !d.fractional {
			if d.negative {
				return "-" + strconv.FormatUint(d.whole, 10)
			}
			return strconv.FormatUint(d.whole, 10)
		}
	}
	return number
}
