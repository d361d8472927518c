// Package console has a source and a sink for trying things out at a terminal.
package console

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
	"unicode/utf8"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	maxLine  = 1 << 20
	maxChunk = 1024
	// keptOfLongLine is how many bytes of such a line its dead letter has.
	keptOfLongLine = 1024
)

var (
	errTooLong  = fmt.Errorf("the line is over the limit of %d MiB", maxLine>>20)
	errEncoding = errors.New("the line is not text in UTF-8")
)

// Socket reads lines of text from the TCP server at addr, such as nc -l, and ends when
// the server closes the connection. A line over 1 MiB, or not in UTF-8, is a dead letter.
//
// A socket cannot replay: what was sent after the last checkpoint is lost when the job
// restarts. Use it to try things out.
func Socket(addr string) connector.Source[string] { return socket(addr) }

type socket string

// Bounded is false because results are wanted as the lines come.
func (socket) Bounded() bool { return false }

func (s socket) Open(ctx context.Context, saved map[string]connector.Position) (connector.Reader[string], error) {
	addr := string(s)
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w (start the server first, as with nc -l)", err)
	}
	l := &lines{conn: conn, buffer: bufio.NewReaderSize(conn, maxLine+len("\r\n")), number: max(saved[addr].Offset, 1)}
	l.Splits = connector.Splits[string]{{Name: addr, Start: connector.Position{Offset: l.number}, Next: l.next}}
	return l, nil
}

type lines struct {
	connector.Splits[string]
	conn   net.Conn
	buffer *bufio.Reader
	number int64 // of the next line
	begun  bool
}

func (l *lines) Close() error { return l.conn.Close() }

// next waits for one line, and adds those that came with it. Its first chunk is empty,
// to say that a silent server has no backlog.
func (l *lines) next(ctx context.Context, chunk *connector.Chunk[string]) error {
	defer context.AfterFunc(ctx, func() { _ = l.conn.SetReadDeadline(time.Now()) })()
	for more := l.begun; more; more = len(chunk.Records) < maxChunk && l.hasLine() {
		record, err := l.read()
		if err != nil {
			return err
		}
		record.Offset = l.number
		l.number++
		chunk.Records = append(chunk.Records, record)
	}
	l.begun, chunk.End.Offset, chunk.CaughtUp = true, l.number, !l.hasLine()
	return nil
}

func (l *lines) hasLine() bool {
	buffered, _ := l.buffer.Peek(l.buffer.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

func (l *lines) read() (record connector.Record[string], err error) {
	line, err := l.buffer.ReadSlice('\n')
	if len(line) == 0 {
		return record, err
	}
	switch line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")); {
	case len(line) > maxLine:
		record.Bad = &connector.BadRecord{Raw: bytes.Clone(line[:keptOfLongLine]), Err: errTooLong}
	case !utf8.Valid(line):
		record.Bad = &connector.BadRecord{Raw: bytes.Clone(line), Err: errEncoding}
	default:
		record.Value = string(line)
	}
	for err == bufio.ErrBufferFull {
		_, err = l.buffer.ReadSlice('\n')
	}
	if err == io.EOF {
		return record, nil // the last line needs no newline
	}
	return record, err
}
