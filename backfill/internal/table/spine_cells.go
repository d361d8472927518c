package table

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/featurepipe/featurepipe/schemas"
)

var errEncoding = errors.New("not UTF-8 text: save the file as UTF-8")

// A cellBuilder keeps a chunk of a text column as it is written, since its type is only
// known at the end of the spine. Plain integers are kept as such, until a cell is anything else.
type cellBuilder struct {
	layout *layout
	column *column

	ints  []int64
	nulls []int                // the rows of ints that are null
	text  *array.StringBuilder // in place of ints; null is empty

	// The present cell, between begin and end. A key may respell it, as 17850 for 17850.0.
	cell  string
	n     int64
	isInt bool
}

func (l *layout) newCellBuilder(i int) cellBuilder {
	return cellBuilder{layout: l, column: l.columns[i]}
}

func (b *cellBuilder) begin(cell string) {
	b.cell = cell
	b.n, b.isInt = plainInt(cell)
}

func (b *cellBuilder) end() error {
	if !b.isInt {
		return b.addText(b.cell)
	}
	if b.layout.json {
		b.column.seen |= jsonValue
	}
	if b.column.seen |= intKind(b.n); b.text == nil {
		b.ints = append(b.ints, b.n)
	} else {
		b.text.BinaryBuilder.Append(strconv.AppendInt(make([]byte, 0, 20), b.n, 10))
	}
	return nil
}

func (b *cellBuilder) addText(cell string) error {
	if cell == "" || b.layout.json && cell == "null" {
		b.addNull()
		return nil
	} else if !utf8.ValidString(cell) {
		return errEncoding
	}
	if b.text == nil {
		b.text = spell(b.finish().(*array.Int64))
	}
	b.text.Append(cell)
	if b.layout.json {
		b.column.seen |= jsonKind(cell)
	} else if !b.column.seen.has(wordCell) {
		b.column.seen |= cellKind(strings.TrimSpace(cell), b.layout.commas)
	}
	return nil
}

func (b *cellBuilder) addNull() {
	if b.text == nil {
		b.ints, b.nulls = append(b.ints, 0), append(b.nulls, len(b.ints))
	} else {
		b.text.Append("")
	}
}

// sawTime notes what a cell of the time column asks of the column's type.
func (b *cellBuilder) sawTime(cell string, t time.Time) {
	seen := &b.column.seen
	if !seen.has(dateCell) {
		if _, err := strconv.ParseFloat(strings.TrimSpace(cell), 64); err == nil {
			if epoch, err := schemas.ParseTime(cell); err == nil && epoch.Equal(t) {
				return // an epoch number
			}
		}
		*seen |= dateCell
	}
	if t.Nanosecond()%1000 != 0 {
		*seen |= nanoTime
	}
	if !time.Unix(0, t.UnixNano()).Equal(t) {
		*seen |= distantTime
	}
	if _, fraction, _ := strings.Cut(cell, "."); len(fraction) > 9 {
		digits := fraction[:len(fraction)-len(strings.TrimLeft(fraction, "0123456789"))]
		if len(strings.TrimRight(digits, "0")) > 9 {
			*seen |= nanoTime | distantTime // no timestamp holds it
		}
	}
}

// finish returns the chunk, as integers or text, and starts another.
func (b *cellBuilder) finish() arrow.Array {
	if text := b.text; text != nil {
		b.text = nil
		return text.NewArray()
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Int64Traits.CastToBytes(b.ints))}
	if len(b.nulls) > 0 {
		valid := slices.Repeat([]byte{0xff}, (len(b.ints)+7)/8)
		for _, row := range b.nulls {
			bitutil.ClearBit(valid, row)
		}
		buffers[0] = memory.NewBufferBytes(valid)
	}
	data := array.NewData(arrow.PrimitiveTypes.Int64, len(b.ints), buffers, nil, len(b.nulls), 0)
	b.ints, b.nulls = make([]int64, 0, len(b.ints)), b.nulls[:0]
	return array.NewInt64Data(data)
}

// spell turns integers back into the cells that they were.
func spell(ints *array.Int64) *array.StringBuilder {
	text := array.NewStringBuilder(memory.DefaultAllocator)
	for row, n := range ints.Values() {
		if ints.IsNull(row) {
			text.Append("")
		} else {
			text.Append(strconv.FormatInt(n, 10))
		}
	}
	return text
}

// convertCells gives a chunk of a text column the type that the whole spine has settled.
func (l *layout) convertCells(values arrow.Array, typ arrow.DataType) (arrow.Array, error) {
	if ints, ok := values.(*array.Int64); ok {
		if typ.ID() == arrow.INT64 {
			return ints, nil
		} else if ints.NullN() == ints.Len() {
			return array.MakeArrayOfNull(memory.DefaultAllocator, typ, ints.Len()), nil
		}
		values = spell(ints).NewArray()
	}
	json, isJSON := typ.(*extensions.JSONType)
	stored := typ
	if isJSON {
		stored = json.StorageType()
	}
	cells, into := values.(*array.String), array.NewBuilder(memory.DefaultAllocator, stored)
	into.Reserve(cells.Len())
	for row := range cells.Len() {
		switch cell := cells.Value(row); {
		case cell == "", l.json && cell == "NaN" && typ.ID() != arrow.FLOAT64:
			into.AppendNull()
		case isJSON && !l.json:
			into.(*array.StringBuilder).BinaryBuilder.Append(appendString(nil, cell))
		default:
			if l.json && !isJSON && cell[0] == '"' {
				cell = unquote(cell)
			}
			if err := l.appendCell(into, cell); err != nil {
				return nil, err
			}
		}
	}
	if isJSON {
		return array.NewExtensionArrayWithStorage(json, into.NewArray()), nil
	}
	return into.NewArray(), nil
}

func (l *layout) appendCell(into array.Builder, cell string) error {
	if text, ok := into.(array.StringLikeBuilder); ok {
		text.Append(cell)
		return nil
	}
	if cell = strings.TrimSpace(cell); cell == "" {
		into.AppendNull()
		return nil
	}
	switch b := into.(type) {
	case *array.BooleanBuilder:
		b.Append(strings.EqualFold(cell, "true"))
	case *array.Float64Builder:
		if strings.Contains(cell, ",") {
			cell = withPoint(cell)
		}
		x, err := strconv.ParseFloat(cell, 64)
		b.Append(x)
		return err
	case *array.TimestampBuilder:
		t, err := l.times.Parse(cell)
		if err != nil {
			return err
		}
		stamp, err := arrow.TimestampFromTime(t, b.Type().(*arrow.TimestampType).Unit)
		b.Append(stamp)
		return err
	default:
		return into.AppendValueFromString(cell)
	}
	return nil
}
