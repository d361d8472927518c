package schemas

import (
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

var errArrowTime = errors.New("not a time in the years 1 to 9999")

// scalar binds a field of any kind but recordOther, or leaves it without a store. The usual
// conversions are direct. The others go through the value's text, and so agree with CSV.
func (b *arrowBinder) scalar(f *arrowField) {
	switch a := f.array.(type) {
	case *array.Int8:
		bindArrowIntegers(b, f, a.Values())
	case *array.Int16:
		bindArrowIntegers(b, f, a.Values())
	case *array.Int32:
		bindArrowIntegers(b, f, a.Values())
	case *array.Int64:
		bindArrowIntegers(b, f, a.Values())
	case *array.Uint8:
		bindArrowIntegers(b, f, a.Values())
	case *array.Uint16:
		bindArrowIntegers(b, f, a.Values())
	case *array.Uint32:
		bindArrowIntegers(b, f, a.Values())
	case *array.Uint64:
		bindArrowIntegers(b, f, a.Values())
	case *array.Float16:
		values := make([]float32, a.Len())
		for i := range values {
			values[i] = a.Value(i).Float32()
		}
		bindArrowFloats(b, f, values)
	case *array.Float32:
		bindArrowFloats(b, f, a.Values())
	case *array.Float64:
		bindArrowFloats(b, f, a.Values())
	case *array.Decimal32, *array.Decimal64, *array.Decimal128, *array.Decimal256:
		b.viaText(f, func(row int) string { return b.decimalText(a, row) })
	case *array.Boolean:
		if f.kind == recordBool || f.kind == recordString {
			b.viaText(f, func(row int) string { return strconv.FormatBool(a.Value(row)) })
		}
	case *array.Timestamp:
		typ := a.DataType().(*arrow.TimestampType)
		bindArrowTimes(b, f, a.Values(), typ.Unit.Multiplier(), typ.TimeZone != "")
	case *array.Date32:
		bindArrowTimes(b, f, a.Values(), 24*time.Hour, false)
	case *array.Date64:
		bindArrowTimes(b, f, a.Values(), time.Millisecond, false)
	case *array.Duration:
		bindArrowDurations(f, a)
	case *array.Time32, *array.Time64:
		if f.kind == recordString {
			b.viaText(f, a.ValueStr)
		}
	default:
		if isArrowUUID(a) && f.kind != recordString {
			return
		}
		b.text(f)
	}
}

// viaText reads each value as a CSV cell. The text may be a view of a buffer.
func (b *arrowBinder) viaText(f *arrowField, text func(row int) string) {
	field := f.recordField
	f.store = func(row int, to unsafe.Pointer) error { return b.parser.parseCell(field, to, text(row)) }
}

// text binds a column of text, in which a blank is null for any field but a string.
func (b *arrowBinder) text(f *arrowField) {
	switch text := b.textOf(f.array); {
	case text == nil:
	case f.kind == recordString, f.kind == recordOther && decodesOwnText(f.typ):
		b.viaText(f, text)
	default:
		trimmed := func(row int) string { return strings.TrimSpace(text(row)) }
		f.orNull(func(row int) bool { return trimmed(row) == "" })
		b.viaText(f, trimmed)
	}
}

// textOf returns views of an array's text or bytes, or nil for another type.
func (b *arrowBinder) textOf(values arrow.Array) func(row int) string {
	if text, ok := values.(interface{ Value(int) string }); ok {
		return text.Value
	}
	data := arrowBytes(values)
	switch {
	case data == nil:
		return nil
	case !isArrowUUID(values):
		return func(row int) string { return viewText(data(row)) }
	}
	return func(row int) string {
		b.scratch = hex.AppendEncode(b.scratch[:0], data(row))
		for _, dash := range [...]int{20, 16, 12, 8} {
			b.scratch = slices.Insert(b.scratch, dash, '-')
		}
		return viewText(b.scratch)
	}
}

// arrowBytes returns views of the values of a binary array, or nil for another type.
func arrowBytes(values arrow.Array) func(row int) []byte {
	if isArrowUUID(values) {
		values = values.(array.ExtensionArray).Storage()
	}
	if binary, ok := values.(interface{ Value(int) []byte }); ok {
		return binary.Value
	}
	return nil
}

func isArrowUUID(values arrow.Array) bool {
	extension, ok := values.DataType().(arrow.ExtensionType)
	return ok && extension.ExtensionName() == "arrow.uuid"
}

func bindArrowIntegers[V arrow.IntType | arrow.UintType](b *arrowBinder, f *arrowField, values []V) {
	switch {
	case f.kind == recordInt && f.bits == 64:
		f.store = narrowing[int64](values)
		if V(0)-1 < 0 {
			f.copy = copyNumbers[int64](values)
		}
	case f.kind == recordInt && f.bits == 32:
		f.store = narrowing[int32](values)
	case f.kind == recordUint && f.bits == 64:
		f.store = narrowing[uint64](values)
	case f.kind == recordUint && f.bits == 32:
		f.store = narrowing[uint32](values)
	case f.kind == recordFloat && f.bits == 64:
		f.store = func(row int, to unsafe.Pointer) error {
			*(*float64)(to) = float64(values[row])
			return nil
		}
		f.copy = copyNumbers[float64](values)
	case f.kind == recordTime && !b.formatted:
		f.store = func(row int, to unsafe.Pointer) (err error) {
			*(*time.Time)(to), err = epochTime(uint64(max(values[row], 0)), 0)
			return err
		}
		f.copy = copyEpochs(values)
	default:
		b.viaText(f, func(row int) string {
			if v := values[row]; v < 0 {
				b.scratch = strconv.AppendInt(b.scratch[:0], int64(v), 10)
			} else {
				b.scratch = strconv.AppendUint(b.scratch[:0], uint64(v), 10)
			}
			return viewText(b.scratch)
		})
	}
}

func narrowing[To, From arrow.IntType | arrow.UintType](values []From) arrowStore {
	return func(row int, to unsafe.Pointer) error {
		v := values[row]
		if From(To(v)) != v || (To(v) < 0) != (v < 0) {
			return errTextRange
		}
		*(*To)(to) = To(v)
		return nil
	}
}

func bindArrowFloats[V float32 | float64](b *arrowBinder, f *arrowField, values []V) {
	b.viaText(f, func(row int) string {
		x, digits := float64(values[row]), -1
		if x == math.Trunc(x) {
			digits = 0 // all of a large id, not the fewest digits that round to it
		}
		b.scratch = strconv.AppendFloat(b.scratch[:0], x, 'f', digits, 8*int(unsafe.Sizeof(values[row])))
		return viewText(b.scratch)
	})
	if f.kind != recordFloat { // pandas writes NaN for null
		f.orNull(func(row int) bool { return math.IsNaN(float64(values[row])) })
	}
	switch viaText := f.store; {
	case f.kind == recordFloat && f.bits == 64:
		f.store = func(row int, to unsafe.Pointer) error {
			x := float64(values[row])
			if math.IsInf(x, 0) {
				return viaText(row, to)
			}
			*(*float64)(to) = x
			return nil
		}
		f.copy = copyFinite(values)
	case f.kind == recordInt && f.bits == 64:
		f.store = func(row int, to unsafe.Pointer) error {
			x := float64(values[row])
			if math.Abs(x) >= 1<<63 || x != math.Trunc(x) {
				return viaText(row, to)
			}
			*(*int64)(to) = int64(x)
			return nil
		}
	}
}

// decimalText is exact, and has no fraction if the number is whole.
func (b *arrowBinder) decimalText(values arrow.Array, row int) string {
	digits := b.scratch[:0]
	switch a := values.(type) {
	case *array.Decimal32:
		digits = strconv.AppendInt(digits, int64(a.Value(row)), 10)
	case *array.Decimal64:
		digits = strconv.AppendInt(digits, int64(a.Value(row)), 10)
	case *array.Decimal128:
		if n := a.Value(row); n.HighBits() == int64(n.LowBits())>>63 {
			digits = strconv.AppendInt(digits, int64(n.LowBits()), 10)
		} else {
			digits = n.BigInt().Append(digits, 10)
		}
	case *array.Decimal256:
		digits = a.Value(row).BigInt().Append(digits, 10)
	}
	scale, first := int(values.DataType().(arrow.DecimalType).GetScale()), 0
	if digits[0] == '-' {
		first = 1
	}
	for ; scale < 0 && digits[0] != '0'; scale++ {
		digits = append(digits, '0')
	}
	if scale > 0 {
		for len(digits)-first <= scale {
			digits = slices.Insert(digits, first, '0')
		}
		digits = slices.Insert(digits, len(digits)-scale, '.')
	}
	if b.scratch = digits; scale > 0 {
		return WholeNumberText(viewText(digits))
	}
	return viewText(digits)
}

// bindArrowTimes binds counts of a unit since 1970. Those that are not zoned are a clock's readings.
func bindArrowTimes[V ~int32 | ~int64](b *arrowBinder, f *arrowField, values []V, unit time.Duration, zoned bool) {
	read := func(row int, to unsafe.Pointer) error {
		seconds, nanos := splitUnits(int64(values[row]), unit)
		if !isCalendarSecond(seconds) {
			return errArrowTime
		}
		*(*time.Time)(to) = time.Unix(seconds, nanos).UTC()
		return nil
	}
	switch {
	case f.kind == recordTime && (zoned || !b.local):
		f.store, f.copy = read, copyTimes(values, unit)
	case f.kind == recordTime:
		f.store = func(row int, to unsafe.Pointer) error {
			err := read(row, to)
			*(*time.Time)(to) = b.parser.times.InZone(*(*time.Time)(to))
			return err
		}
	case f.kind == recordString:
		layout, t := "2006-01-02T15:04:05.999999999", new(time.Time)
		if zoned {
			layout = time.RFC3339Nano
		} else if f.array.DataType().ID() != arrow.TIMESTAMP {
			layout = time.DateOnly
		}
		f.store = func(row int, to unsafe.Pointer) (err error) {
			if err = read(row, unsafe.Pointer(t)); err == nil {
				b.scratch = t.AppendFormat(b.scratch[:0], layout)
				*(*string)(to), err = b.parser.own(viewText(b.scratch))
			}
			return err
		}
	}
}

func splitUnits(n int64, unit time.Duration) (seconds, nanos int64) {
	switch unit { // constant divisors are much cheaper
	case time.Nanosecond:
		return n / 1e9, n % 1e9
	case time.Microsecond:
		return n / 1e6, n % 1e6 * 1e3
	case time.Millisecond:
		return n / 1e3, n % 1e3 * 1e6
	}
	return n * int64(unit/time.Second), 0
}

// isCalendarSecond reports whether an epoch second is in the years 1 to 9999.
func isCalendarSecond(second int64) bool {
	return -62_135_596_800 <= second && second < 253_402_300_800
}

func bindArrowDurations(f *arrowField, a *array.Duration) {
	if f.typ != reflect.TypeFor[time.Duration]() {
		return
	}
	unit := int64(a.DataType().(*arrow.DurationType).Unit.Multiplier())
	f.store = func(row int, to unsafe.Pointer) error {
		n := int64(a.Value(row))
		if n*unit/unit != n {
			return errTextRange
		}
		*(*time.Duration)(to) = time.Duration(n * unit)
		return nil
	}
}
