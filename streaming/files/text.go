package files

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	maxRecord = 16 << 20
	// window is how many bytes before a position its fingerprint covers.
	window = 1024

	// The sample of a file's first lines shows its form.
	sampleLines = 200
	sampleSize  = 64 << 10
)

var errTooLong = fmt.Errorf("the record is over the limit of %d MiB: shorten it, or put a newline after each record", maxRecord>>20)

// A text is the content of a file, decompressed and in UTF-8. Unlike a bufio.Reader,
// it can look many lines ahead, remembers what came just before, and is small when idle.
type text struct {
	file    *handle
	content io.Reader // file itself if positions in the text are positions in the file
	zstd    *zstd.Decoder
	block   int // bytes to read at once

	keepOpen  bool   // between chunks
	restingAt uint64 // the hash of the stored bytes last read, while it is kept open; or zero

	buffer []byte
	base   int64 // the position of buffer[0]
	cursor int
	err    error // why nothing follows the buffer
}

func openText(in input, block int) (*text, error) {
	t := &text{file: newHandle(in, block), block: block}
	t.content = t.file
	switch in.compression {
	case gzipped:
		t.content, t.err = gzip.NewReader(t.file)
	case zstandard:
		t.zstd, t.err = zstd.NewReader(t.file, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		t.content = t.zstd
	}
	if start := string(t.peek(2)); start == "\xff\xfe" || start == "\xfe\xff" {
		t.convert(unicode.BOMOverride(transform.Nop))
	}
	if endsLinesWithReturn(t.peek(headSize)) {
		t.convert(returnsToNewlines{})
	}
	if err := t.failure(); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// convert starts again from the beginning, through a transformer.
func (t *text) convert(through transform.Transformer) {
	if t.failure() == nil {
		all := io.MultiReader(bytes.NewReader(t.buffer), t.content)
		t.content, t.buffer, t.err = transform.NewReader(all, through), nil, nil
	}
}

// endsLinesWithReturn reports whether the first line ends in CR alone, as Excel's "Macintosh" CSV does.
func endsLinesWithReturn(start []byte) bool {
	i := bytes.IndexAny(start, "\r\n")
	if i < 0 || start[i] == '\n' {
		return false
	}
	rest := bytes.TrimLeft(start[i:], "\r")
	return len(rest) > 0 && rest[0] != '\n'
}

type returnsToNewlines struct{ transform.NopResetter }

func (returnsToNewlines) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = transform.Nop.Transform(dst, src, atEOF)
	for i, b := range dst[:nDst] {
		if b == '\r' {
			dst[i] = '\n'
		}
	}
	return nDst, nSrc, err
}

func (t *text) close() {
	t.file.close()
	if t.zstd != nil {
		t.zstd.Close()
	}
}

// rest gives up the descriptor unless it is kept open, and a buffer that a long record made large.
func (t *text) rest() (err error) {
	if cap(t.buffer) > 4*(t.block+window) {
		t.compact()
		t.buffer = slices.Clone(t.buffer)
	}
	if !t.keepOpen || t.file.file == nil {
		return t.file.release()
	} else if t.restingAt == 0 {
		t.restingAt, err = t.file.sumBefore(t.file.offset)
	}
	return err
}

// wake reports whether a file that was kept open still holds what was last read from it.
func (t *text) wake() bool {
	sum, err := t.file.sumBefore(t.file.offset)
	if err == nil && sum != t.restingAt {
		err = errDisturbed
	}
	t.restingAt, t.file.err, t.err = 0, err, err
	return err == nil
}

// failure returns the error that stopped reading, unless that was the end of the file.
func (t *text) failure() error {
	switch {
	case t.err == nil || t.err == io.EOF:
		return nil
	case t.file.err != nil:
		return t.file.err
	}
	return connector.Permanent(fmt.Errorf("cannot decompress it (%w): it is cut off, damaged or wrongly named; supply the whole file", t.err))
}

func (t *text) compact() {
	if drop := t.cursor - window; drop > 0 {
		t.buffer = t.buffer[:copy(t.buffer, t.buffer[drop:])]
		t.base, t.cursor = t.base+int64(drop), window
	}
}

// fill reads more, which invalidates the slices returned so far, or reports that it cannot.
func (t *text) fill() bool {
	if t.err != nil || t.restingAt != 0 && !t.wake() {
		return false
	}
	t.compact()
	have := len(t.buffer)
	t.buffer = slices.Grow(t.buffer, t.block+schemas.LineSlack)
	var n int
	n, t.err = t.content.Read(t.buffer[have : have+t.block])
	t.buffer = t.buffer[:have+n]
	return true
}

// peek returns the next n bytes, or as many as there are.
func (t *text) peek(n int) []byte {
	for len(t.buffer)-t.cursor < n && t.fill() {
	}
	return t.buffer[t.cursor:min(t.cursor+n, len(t.buffer))]
}

// line returns the line that begins ahead bytes past the cursor, with its newline.
// Without one, the error is io.EOF, errTooLong or a failure.
func (t *text) line(ahead int) ([]byte, error) {
	for searched := ahead; ; {
		unread := t.buffer[t.cursor:]
		if i := bytes.IndexByte(unread[searched:], '\n'); i >= 0 && searched+i <= maxRecord {
			return unread[ahead : searched+i+1], nil
		}
		if searched = len(unread); searched > maxRecord {
			return unread[ahead:max(ahead, maxRecord)], errTooLong
		}
		if !t.fill() {
			if err := t.failure(); err != nil {
				return nil, err
			}
			return unread[ahead:], io.EOF
		}
	}
}

// skipLine moves past a line of any length, and reports whether a newline ended it.
func (t *text) skipLine() bool {
	for {
		if i := bytes.IndexByte(t.buffer[t.cursor:], '\n'); i >= 0 {
			t.cursor += i + 1
			return true
		}
		if t.cursor = len(t.buffer); !t.fill() {
			return false
		}
	}
}

// midLine reports whether the cursor is inside a line.
func (t *text) midLine() bool { return t.cursor > 0 && t.buffer[t.cursor-1] != '\n' }

func (t *text) position() int64 { return t.base + int64(t.cursor) }

// here fingerprints the cursor's position.
func (t *text) here() fingerprint {
	return fingerprint{t.position(), xxhash.Sum64(t.buffer[max(0, t.cursor-window):t.cursor])}
}

// reach moves forward to a position, and reports whether the text there is as it was.
func (t *text) reach(want fingerprint) (bool, error) {
	if start := want.End - window; t.content == t.file && start > t.file.offset {
		if err := t.file.acquire(); err != nil {
			return false, err
		}
		t.file.offset, t.base, t.buffer, t.cursor, t.err = start, start, t.buffer[:0], 0, nil
	}
	for want.End > t.base+int64(len(t.buffer)) {
		if t.cursor = len(t.buffer); !t.fill() {
			return false, t.failure()
		}
	}
	t.cursor = int(want.End - t.base)
	return t.here() == want, nil
}

// sample returns the first lines, the last of which may lack its newline.
func (t *text) sample() ([]byte, error) {
	end := 0
	for lines := 0; lines < sampleLines; {
		line, err := t.line(end)
		if err == errTooLong {
			line = line[:min(len(line), sampleSize)]
		}
		if end += len(line); err != nil || end >= sampleSize {
			break
		}
		if len(bytes.TrimSpace(line)) > 0 {
			lines++
		}
	}
	return t.peek(end), t.failure()
}
