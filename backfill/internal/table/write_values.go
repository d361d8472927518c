package table

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/go-faster/jx"
)

// An appender adds the value of one row of a column to dst.
type appender func(dst []byte, row int) []byte

// A form says what a value's text needs before it is a cell or JSON.
type form uint8

const (
	literalForm form = iota // nothing
	floatForm               // quotes in JSON, unless it is finite
	textForm
	jsonForm
)

// plainValues returns the text of a column's values that are not null.
func plainValues(column arrow.Array) (appender, form) {
	switch c := column.(type) {
	case *array.Int64:
		return func(dst []byte, row int) []byte { return strconv.AppendInt(dst, c.Value(row), 10) }, literalForm
	case *array.Uint64:
		return func(dst []byte, row int) []byte { return strconv.AppendUint(dst, c.Value(row), 10) }, literalForm
	case *array.Int8, *array.Int16, *array.Int32, *array.Uint8, *array.Uint16, *array.Uint32, *array.Boolean:
		return libraryValues(c), literalForm
	case *array.Float64:
		return func(dst []byte, row int) []byte { return appendFloat(dst, c.Value(row), 64) }, floatForm
	case *array.Float32:
		return func(dst []byte, row int) []byte { return appendFloat(dst, float64(c.Value(row)), 32) }, floatForm
	case *array.Float16:
		return func(dst []byte, row int) []byte { return appendFloat(dst, float64(c.Value(row).Float32()), 32) }, floatForm
	case *array.Decimal32:
		return decimals(c, func(row int) *big.Int { return big.NewInt(int64(c.Value(row))) }), literalForm
	case *array.Decimal64:
		return decimals(c, func(row int) *big.Int { return big.NewInt(int64(c.Value(row))) }), literalForm
	case *array.Decimal128:
		return decimals(c, func(row int) *big.Int { return c.Value(row).BigInt() }), literalForm
	case *array.Decimal256:
		return decimals(c, func(row int) *big.Int { return c.Value(row).BigInt() }), literalForm
	case *array.Timestamp:
		unit := c.DataType().(*arrow.TimestampType).Unit
		return func(dst []byte, row int) []byte { return c.Value(row).ToTime(unit).AppendFormat(dst, time.RFC3339Nano) }, textForm
	case *array.Dictionary:
		value, form := plainValues(c.Dictionary())
		return func(dst []byte, row int) []byte { return value(dst, c.GetValueIndex(row)) }, form
	case array.ListLike: // a map is a list of keys and values
		return lists(c), jsonForm
	case *array.Struct:
		return structs(c), jsonForm
	case *extensions.JSONArray:
		return func(dst []byte, row int) []byte { return appendCompact(dst, c.Storage().ValueStr(row)) }, jsonForm
	}
	return libraryValues(column), textForm
}

func libraryValues(column arrow.Array) appender {
	return func(dst []byte, row int) []byte { return append(dst, column.ValueStr(row)...) }
}

// decimals keeps every digit, which the library's own text does not.
func decimals(column arrow.Array, unscaled func(row int) *big.Int) appender {
	scale := int(column.DataType().(arrow.DecimalType).GetScale())
	unit, _ := new(big.Rat).SetString("1e" + strconv.Itoa(-scale))
	return func(dst []byte, row int) []byte {
		x := new(big.Rat).SetInt(unscaled(row))
		return append(dst, x.Mul(x, unit).FloatString(max(scale, 0))...)
	}
}

// appendFloat writes the fewest digits that read back as x. A whole number keeps its
// point, or else readers that guess types would take its column for integers.
func appendFloat(dst []byte, x float64, bits int) []byte {
	switch size := math.Abs(x); {
	case math.IsInf(x, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(x, -1):
		return append(dst, "-Infinity"...)
	case size >= 1e16 || size < 1e-6 && size > 0:
		return strconv.AppendFloat(dst, x, 'e', -1, bits)
	case x == math.Trunc(x):
		return append(strconv.AppendFloat(dst, x, 'f', -1, bits), ".0"...)
	}
	return strconv.AppendFloat(dst, x, 'f', -1, bits)
}

func isNull(column arrow.Array, row int) bool {
	switch c := column.(type) {
	case *array.Null:
		return true
	case *array.Dictionary:
		return c.IsNull(row) || isNull(c.Dictionary(), c.GetValueIndex(row))
	}
	return column.IsNull(row)
}

// jsonValues writes a column's values as JSON, where NaN and the infinities are strings.
func jsonValues(column arrow.Array) appender {
	value, form := plainValues(column)
	var text []byte
	return func(dst []byte, row int) []byte {
		if isNull(column, row) {
			return append(dst, "null"...)
		}
		line := value(dst, row)
		if form == textForm || form == floatForm && line[len(line)-1] > '9' {
			text = append(text[:0], line[len(dst):]...)
			return appendString(line[:len(dst)], unsafe.String(unsafe.SliceData(text), len(text)))
		}
		return line
	}
}

func appendString(dst []byte, text string) []byte {
	w := jx.Writer{Buf: dst}
	w.Str(strings.ToValidUTF8(text, string(utf8.RuneError)))
	return w.Buf
}

// appendCompact puts JSON on one line. What only claims to be JSON becomes a string.
func appendCompact(dst []byte, text string) []byte {
	line := bytes.NewBuffer(dst)
	if json.Compact(line, []byte(text)) != nil {
		return appendString(dst, text)
	}
	return line.Bytes()
}

// jsonLabels returns what comes before each field's value in an object.
func jsonLabels(fields []arrow.Field) (labels []string) {
	before := "{"
	for _, field := range fields {
		labels, before = append(labels, before+string(appendString(nil, field.Name))+":"), ","
	}
	return labels
}

func lists(column array.ListLike) appender {
	element := jsonValues(column.ListValues())
	return func(dst []byte, row int) []byte {
		dst = append(dst, '[')
		start, end := column.ValueOffsets(row)
		for i := start; i < end; i++ {
			if i > start {
				dst = append(dst, ',')
			}
			dst = element(dst, int(i))
		}
		return append(dst, ']')
	}
}

func structs(column *array.Struct) appender {
	labels := jsonLabels(column.DataType().(*arrow.StructType).Fields())
	values := make([]appender, len(labels))
	for i := range values {
		values[i] = jsonValues(column.Field(i))
	}
	return func(dst []byte, row int) []byte {
		if len(values) == 0 {
			dst = append(dst, '{')
		}
		for i, value := range values {
			dst = value(append(dst, labels[i]...), row)
		}
		return append(dst, '}')
	}
}
