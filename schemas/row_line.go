package schemas

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"
	"unicode"
	"unsafe"
)

// LineSlack is the spare capacity that [RowDecoder.DecodeLine] needs, as it reads a word at a time.
const LineSlack = 8

// A lineStep says what to do with one cell of a line.
type lineStep struct {
	shape         lineShape
	offset, valid uintptr        // of the value and its Optional's flag, in the record
	limit         uint64         // of an integer
	bits          int            // of an integer
	fields        []*recordField // all that read the cell
}

// A lineShape is what a cell most likely holds, and is stored without [rowDecoder.decodeCell].
type lineShape uint8

const (
	lineUnwanted lineShape = iota
	lineAnything
	lineString
	// These begin with digits:
	lineInt
	lineUint
	lineFloat
	lineTime
)

var lineShapes = [...]lineShape{
	recordOther: lineAnything, recordBool: lineAnything, recordString: lineString,
	recordInt: lineInt, recordUint: lineUint, recordFloat: lineFloat, recordTime: lineTime,
}

func (d *rowDecoder) planLine(header []string) {
	d.steps = make([]lineStep, d.width)
	for i := range d.columns {
		f, index := &d.columns[i].recordField, d.columns[i].index
		step := &d.steps[index]
		step.fields = append(step.fields, f)
		step.shape, step.offset, step.valid, step.bits = lineShapes[f.kind], f.offset, f.valid, f.bits
		if step.shape == lineInt || step.shape == lineUint {
			step.limit = integerLimit(step.shape == lineInt, f.bits)
		}
		// A cell that is read as digits must prove that its line is not the header.
		numbered := strings.IndexAny(strings.TrimSpace(header[index]), "-0123456789") == 0
		if len(step.fields) > 1 || f.hops != nil || f.extra != nil || numbered ||
			f.kind == recordFloat && f.bits != 64 || f.kind == recordTime && d.parser.times.layout != "" {
			step.shape = lineAnything
		}
	}
	last := strings.TrimSpace(header[d.width-1])
	d.headerEnd = strings.TrimRightFunc(last[strings.LastIndexByte(last, '"')+1:], isRowFiller)
}

// DecodeLine is a shortcut for cutting the first of lines into cells and calling
// [RowDecoder.Decode]: it parses cells as it finds them. It returns the line's size with
// its newline, or zero if it leaves the line to the long way, as it does with any that is
// bad, blank, like the header or oddly quoted. It takes none unless lines ends in a
// newline and has [LineSlack].
func (d *RowDecoder[T]) DecodeLine(lines []byte, separator byte, into *T) int {
	var zero T
	*into = zero
	return d.decodeLine(lines, separator, unsafe.Pointer(into))
}

func (d *rowDecoder) decodeLine(lines []byte, separator byte, record unsafe.Pointer) int {
	if len(lines) == 0 || lines[len(lines)-1] != '\n' || cap(lines)-len(lines) < LineSlack || strings.HasPrefix(viewText(lines), "\ufeff") {
		return 0
	}
	text := lineText{unsafe.Pointer(&lines[0])}
	i, numeric := 0, false
	for s := range d.steps {
		step := &d.steps[s]
		if s > 0 {
			if text.at(i) != separator {
				return 0
			}
			i++
		}
		if step.shape >= lineInt {
			if end := d.storeDigits(step, text, i, separator, record); end > 0 {
				i, numeric = end, true
				continue
			}
		}
		start := i
		if i = text.find(i, separator); text.at(i) == '"' {
			if i = d.storeQuoted(step, text, start, record); i == 0 {
				return 0
			}
		} else if step.shape != lineUnwanted && !d.storeCell(step, text.slice(start, i), record) {
			return 0
		}
	}
	for text.at(i) == separator {
		i++
	}
	if text.at(i) == '\r' {
		i++
	}
	if text.at(i) != '\n' || !numeric && !d.isRecordLine(text.slice(0, i)) || len(d.constants) > 0 && d.storeConstants(record) != nil {
		return 0
	}
	return i + 1
}

// isRecordLine reports whether a line is surely neither blank nor the header.
func (d *rowDecoder) isRecordLine(line string) bool {
	line = strings.TrimRightFunc(line, isRowFiller)
	return line != "" && !strings.HasSuffix(line, d.headerEnd)
}

func isRowFiller(r rune) bool { return unicode.IsSpace(r) || unicode.IsPunct(r) || r == '|' }

// storeDigits stores a cell that is a plain number, perhaps in quotes, and returns its end, or else zero.
func (d *rowDecoder) storeDigits(step *lineStep, text lineText, i int, separator byte, record unsafe.Pointer) int {
	quoted, negative := false, false
	if text.at(i) < '0' {
		if quoted = text.at(i) == '"'; quoted {
			i++
		}
		if negative = text.at(i) == '-'; negative {
			i++
		}
	}
	var whole uint64
	first, word := i, text.word(i)
	for nonDigits(word) == 0 {
		whole, i = whole*1e8+eightDigits(word), i+8
		word = text.word(i)
	}
	count := bytesBefore(nonDigits(word))
	whole, i = whole*powersOfTen[count]+eightDigits(word<<8<<(56-8*count)), i+count
	digits, places := i-first, 0

	var fraction uint64
	if mark := text.at(i); mark != separator && (mark == d.mark && step.shape != lineTime || mark == '.' && step.shape == lineTime) {
		for i++; text.at(i)-'0' <= 9; i, places = i+1, places+1 {
			fraction = fraction*10 + uint64(text.at(i)-'0')
		}
	}
	if quoted {
		if text.at(i) != '"' {
			return 0
		}
		i++
	}
	if next := text.at(i); next != separator && next != '\n' && next != '\r' || digits == 0 || digits+places > 19 {
		return 0
	}

	value := unsafe.Add(record, step.offset)
	switch step.shape {
	case lineFloat:
		// The mantissa and the power of ten are exact as floats, so the quotient is rounded rightly.
		mantissa := whole*powersOfTen[places] + fraction
		if mantissa >= 1<<53 {
			return 0
		}
		x := float64(int64(mantissa)) / float64(int64(powersOfTen[places]))
		if negative {
			x = -x
		}
		*(*float64)(value) = x
	case lineTime:
		if negative || places > 9 {
			return 0
		}
		seconds, nanos := splitEpoch(whole, fraction*powersOfTen[9-places])
		if seconds == 0 {
			return 0
		}
		*(*time.Time)(value) = time.Unix(int64(seconds), int64(nanos)).UTC()
	default:
		if fraction != 0 || whole > step.limit || negative && step.shape == lineUint {
			return 0
		} else if negative {
			whole = -whole
		}
		storeBits(value, step.bits, whole)
	}
	step.markValid(value)
	return i
}

func (step *lineStep) markValid(value unsafe.Pointer) {
	if step.valid != 0 {
		*(*bool)(unsafe.Add(value, step.valid)) = true
	}
}

var powersOfTen = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

// storeQuoted stores a cell that is in quotes and within its line, and returns its end, or else zero.
func (d *rowDecoder) storeQuoted(step *lineStep, text lineText, start int, record unsafe.Pointer) int {
	if text.at(start) != '"' {
		return 0
	}
	end := text.find(start+1, '"')
	cell := text.slice(start+1, end)
	if text.at(end) == '"' && text.at(end+1) == '"' {
		d.unquoted = append(d.unquoted[:0], cell...)
		for text.at(end) == '"' && text.at(end+1) == '"' {
			start, end = end+1, text.find(end+2, '"')
			d.unquoted = append(d.unquoted, text.slice(start, end)...)
		}
		d.unquoted = slices.Grow(d.unquoted, LineSlack)
		cell = viewText(d.unquoted)
	}
	if text.at(end) != '"' || !d.storeCell(step, cell, record) {
		return 0
	}
	return end + 1
}

// storeCell stores any cell that has [LineSlack] after it, and reports whether it is good.
func (d *rowDecoder) storeCell(step *lineStep, cell string, record unsafe.Pointer) (ok bool) {
	switch value := unsafe.Add(record, step.offset); {
	case step.shape == lineString && 0 < len(cell) && len(cell) <= 8:
		step.markValid(value)
		*(*string)(value), ok = d.short.own(cell, lineText{unsafe.Pointer(unsafe.StringData(cell))}.word(0))
		return ok
	case step.shape == lineTime:
		if t, zoned, ok := parseFullTime(cell); ok {
			if !zoned {
				t = d.parser.times.InZone(t)
			}
			step.markValid(value)
			*(*time.Time)(value) = t
			return true
		}
	}
	for _, f := range step.fields {
		if d.decodeCell(f, cell, record) != nil {
			return false
		}
	}
	return true
}

// A lineText is read without checks of bounds. That is safe because it ends in a newline and
// [LineSlack], and nothing here steps over a newline.
type lineText struct{ start unsafe.Pointer }

func (t lineText) at(i int) byte { return *(*byte)(unsafe.Add(t.start, i)) }

func (t lineText) word(i int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(t.start, i))[:])
}

func (t lineText) slice(from, to int) string {
	return unsafe.String((*byte)(unsafe.Add(t.start, from)), to-from)
}

// find returns the index of the first closer, quote or control character, such as a newline, from i on.
func (t lineText) find(i int, closer byte) int {
	const ones = 0x0101010101010101
	for ; ; i += 8 {
		// Flipping one bit swaps the quote and the space, so one comparison finds it and all below.
		word := t.word(i)
		x, y := word^ones*uint64(closer), word^ones*2
		if found := ((x-ones)&^x | (y-ones*(' '+1))&^y) & (ones * 0x80); found != 0 {
			return i + bytesBefore(found)
		}
	}
}

// shortStrings lets repeated strings of up to eight bytes share memory, and finds them
// by one word. Each has two places, so that two common ones cannot keep evicting each other.
type shortStrings struct{ pairs *[128][2]shortString }

type shortString struct {
	word uint64
	text string
}

// own is [textParser.own] for text that is the beginning of word.
func (s *shortStrings) own(text string, word uint64) (string, bool) {
	if s.pairs == nil {
		s.pairs = new([128][2]shortString)
	}
	word <<= uint(64-8*len(text)) & 63
	pair := &s.pairs[(word^word>>32)*0x9e3779b97f4a7c15>>57]
	for i := range pair {
		if pair[i].word == word && len(pair[i].text) == len(text) {
			return pair[i].text, true
		}
	}
	owned, err := cloneText(text)
	if err == nil {
		pair[0], pair[1] = shortString{word, owned}, pair[0]
	}
	return owned, err == nil
}
