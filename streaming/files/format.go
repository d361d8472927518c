package files

import (
	"bytes"
	"errors"
	"regexp"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// errNoRecord stands for a blank line, a title or a header.
var errNoRecord = errors.New("no record")

var (
	newline       = []byte("\n")
	byteOrderMark = []byte("\ufeff")
)

// A format turns a file's text into records.
type format[T any] interface {
	// Decode reads the record that begins with line, which is at t's cursor and whose
	// number is the record's Offset. It returns the record's size in bytes, even if it is bad.
	Decode(t *text, line []byte, into *connector.Record[T]) (size int, err error)
	// DecodeRun is a shortcut for good records of one line each. It fills records from data,
	// which is whole lines from the given one on, until it meets anything else.
	DecodeRun(data []byte, line int64, records []connector.Record[T]) (count, size int)
}

// newFormat returns the format of a file with the given first lines. It refuses a file
// that is wholly in the wrong form, and returns nil for one that is blank.
func newFormat[T any](in input, options Options, sample []byte) (format[T], error) {
	switch blank, err := checkSample(sample); {
	case blank || err != nil:
		return nil, err
	case in.table:
		return newTableRecords[T](sample, options.Columns, options.decoding(in.path))
	}
	return newJSONLines[T](sample, firstLine(sample), options.decoding(in.path))
}

// checkSample reports whether a file with the given first lines is blank, and refuses one that is not text.
func checkSample(sample []byte) (blank bool, err error) {
	first := firstLine(sample)
	if bytes.ContainsFunc(first, func(r rune) bool { return r < '\t' }) {
		return false, errors.New("it is not text in UTF-8: check that the name ends in the right type, and save the file as UTF-8")
	}
	return len(first) == 0 && len(sample) < sampleSize, nil
}

func firstLine(sample []byte) []byte {
	first, _, _ := bytes.Cut(bytes.TrimSpace(trimLine(sample)), newline)
	return first
}

// trimLine drops a line's end, and the byte-order mark that joining files leaves on any line.
func trimLine(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	if len(line) > 0 && line[0] == byteOrderMark[0] {
		return bytes.TrimPrefix(line, byteOrderMark)
	}
	return line
}

type jsonLines[T any] struct {
	decoder *schemas.JSONDecoder[T]
	arrival bool
}

var (
	arrayStart  = regexp.MustCompile(`^\[\s*(\{|\]|$)`)
	objectStart = regexp.MustCompile(`(?m)^\s*\{`)
	// prettyStart matches an object whose second line goes on with a member.
	prettyStart = regexp.MustCompile(`^\s*\{(.*[,\[{])?\s*\n\s*"`)
)

func newJSONLines[T any](sample, first []byte, options schemas.ReadOptions) (format[T], error) {
	decoder, err := schemas.NewJSONDecoderWith[T](options)
	if err != nil {
		return nil, err
	}
	sample = trimLine(sample)
	switch {
	case len(first) == 0 || decoder.Decode(first, new(T)) == nil:
	case arrayStart.Match(first):
		return nil, errors.New("it is a JSON array, and JSON Lines has one object a line: convert it with jq -c '.[]'")
	case prettyStart.Match(sample):
		return nil, errors.New("its JSON is spread over lines, and JSON Lines has one object a line: convert it with jq -c '.'")
	case bytes.Contains(sample, newline) && !objectStart.Match(sample):
		return nil, errors.New("it is not JSON Lines, as none of its first lines is an object: check that the name ends in the right type")
	}
	return jsonLines[T]{decoder, options.ExtraTimes != nil}, nil
}

func (j jsonLines[T]) Decode(_ *text, line []byte, into *connector.Record[T]) (int, error) {
	data := bytes.TrimSpace(trimLine(line))
	if len(data) == 0 {
		return len(line), errNoRecord
	}
	err := j.decoder.Decode(data, &into.Value)
	if err == nil && j.arrival {
		into.Arrival = arrivalMillis(j.decoder.ExtraTime(0))
	}
	return len(line), err
}

func (j jsonLines[T]) DecodeRun(data []byte, line int64, records []connector.Record[T]) (count, size int) {
	for ; count < len(records); count++ {
		record, length := &records[count], bytes.IndexByte(data[size:], '\n')+1
		record.Offset, record.Arrival, record.Bad = line+int64(count), 0, nil
		if _, err := j.Decode(nil, data[size:size+length], record); err != nil {
			break
		}
		size += length
	}
	return count, size
}
