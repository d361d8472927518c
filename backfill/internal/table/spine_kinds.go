package table

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/extensions"
)

// kinds is the set of what the cells of a text column have been.
type kinds uint32

const (
	smallInt    kinds = 1 << iota // which a float holds too
	largeInt                      // any other int64
	negativeInt                   // beside one of those
	hugeInt                       // which only a uint64 holds

	floatCell    // any other number that a float holds with all its digits
	pointCell    // beside floatCell: 2.55
	commaCell    // beside floatCell: 2,55
	thousandCell // beside one of those: 1.234 or 1,234, where the mark might group thousands
	sureMark     // beside one of those: a mark that cannot

	boolCell
	wordCell // anything else

	jsonString
	jsonValue // beside any kind but jsonString, when it is from JSON

	dateCell    // in the time column
	nanoTime    // too fine for microseconds
	distantTime // too far for nanoseconds

	ints   = smallInt | largeInt | negativeInt
	floats = smallInt | negativeInt | floatCell | pointCell | commaCell | thousandCell | sureMark
)

// plainInt reads an integer that is written just as [strconv.FormatInt] would write it.
func plainInt(cell string) (int64, bool) {
	digits, negative := strings.CutPrefix(cell, "-")
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' {
		return 0, cell == "0"
	}
	var n uint64
	for i := range len(digits) {
		digit := digits[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n < 1<<63
}

func intKind(n int64) kinds {
	kind := smallInt
	if n > 1<<53 || n < -(1<<53) {
		kind = largeInt
	}
	if n < 0 {
		kind |= negativeInt
	}
	return kind
}

func jsonKind(cell string) kinds {
	switch {
	case cell[0] == '"':
		return jsonString
	case cell == "NaN": // null, unless the others are floats
		return 0
	}
	return jsonValue | cellKind(cell, false)&^(pointCell|thousandCell|sureMark)
}

var commaNumber = regexp.MustCompile(`^-?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+)?$`)

func cellKind(cell string, commas bool) kinds {
	if n, ok := plainInt(cell); ok {
		return intKind(n)
	}
	switch cell {
	case "":
		return 0
	case "true", "false", "True", "False", "TRUE", "FALSE":
		return boolCell
	case "NaN", "nan", "inf", "-inf", "Infinity", "-Infinity":
		return floatCell
	}
	mark, number := pointCell, cell
	if commas && strings.Contains(cell, ",") && commaNumber.MatchString(cell) {
		mark, number = commaCell, withPoint(cell)
	}
	mantissa, scientific := strings.TrimPrefix(number, "-"), false
	if i := strings.IndexAny(mantissa, "eE"); i >= 0 {
		mantissa, scientific = mantissa[:i], true
	}
	whole, fraction, marked := strings.Cut(mantissa, ".")
	switch {
	case !isDigits(whole) || marked && !isDigits(fraction) || len(whole) > 1 && whole[0] == '0':
		return wordCell
	case !marked && !scientific && whole != "0":
		if _, err := strconv.ParseUint(cell, 10, 64); err == nil {
			return hugeInt
		}
		return wordCell
	case (scientific || len(mantissa) > 16) && !keepsDigits(number, whole+fraction):
		return wordCell
	case !marked:
		return floatCell
	case len(fraction) == 3 && len(whole) <= 3 && whole != "0" && !scientific:
		return floatCell | mark | thousandCell
	}
	return floatCell | mark | sureMark
}

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// keepsDigits reports whether a number comes back from a float with its digits, as any of up to 15 does.
func keepsDigits(number, digits string) bool {
	x, err := strconv.ParseFloat(number, 64)
	back, _, _ := strings.Cut(strconv.FormatFloat(x, 'e', -1, 64), "e")
	return err == nil && strings.Trim(strings.Replace(back, ".", "", 1), "-0") == strings.Trim(digits, "0")
}

// withPoint rewrites a number that has a decimal comma.
var withPoint = strings.NewReplacer(".", "", ",", ".").Replace

func (k kinds) has(all kinds) bool { return k&all == all }
func (k kinds) only(of kinds) bool { return k&^of == 0 }

// dataType returns the type that holds every cell undamaged. decimalComma says whether
// any column of the spine is sure to have one.
func (k kinds) dataType(decimalComma bool) arrow.DataType {
	fromJSON := k.has(jsonValue)
	switch k &^= jsonValue; {
	case k.has(dateCell) && !k.has(nanoTime):
		return arrow.FixedWidthTypes.Timestamp_us
	case k.has(dateCell) && !k.has(distantTime):
		return arrow.FixedWidthTypes.Timestamp_ns
	case k.has(dateCell):
	case k.only(ints):
		return arrow.PrimitiveTypes.Int64
	case k.only(smallInt | largeInt | hugeInt):
		return arrow.PrimitiveTypes.Uint64
	case k.only(floats) && !k.has(pointCell|commaCell):
		if k.has(sureMark) || !k.has(thousandCell) || k.has(commaCell) == decimalComma {
			return arrow.PrimitiveTypes.Float64
		}
	case k.only(boolCell):
		return arrow.FixedWidthTypes.Boolean
	case fromJSON:
		json, _ := extensions.NewJSONType(arrow.BinaryTypes.String) // it only refuses other storage
		return json
	}
	return arrow.BinaryTypes.String
}
