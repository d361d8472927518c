package console

import (
	"context"
	"io"
	"os"
	"sync"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

const bufferSize = 32 << 10

// printing keeps lines whole, also when several sinks share a writer.
var printing sync.Mutex

// Print writes each record to standard output as one line of JSON, at once. After a
// restart it prints again what came after the last checkpoint.
func Print[T any]() connector.Sink[T] { return PrintTo[T](os.Stdout) }

// PrintTo is [Print] for another writer, which gets whole lines, one call at a time.
func PrintTo[T any](w io.Writer) connector.Sink[T] { return printSink[T]{w} }

type printSink[T any] struct{ to io.Writer }

func (s printSink[T]) Open(context.Context, connector.Task) (connector.Writer[T], error) {
	json, err := schemas.NewJSONEncoder[T]()
	if err != nil {
		return nil, connector.Permanent(err)
	}
	return &printer[T]{to: s.to, json: json}, nil
}

type printer[T any] struct {
	to    io.Writer
	json  *schemas.JSONEncoder[T]
	value T // so that passing its address allocates nothing
	lines []byte
}

func (p *printer[T]) Write(value T, _ int64) error {
	p.value = value
	lines, err := p.json.Append(p.lines, &p.value)
	if err != nil {
		return err
	}
	if p.lines = append(lines, '\n'); len(p.lines) < bufferSize {
		return nil
	}
	return p.Flush()
}

func (p *printer[T]) Flush() error {
	if len(p.lines) == 0 {
		return nil
	}
	printing.Lock()
	defer printing.Unlock()
	_, err := p.to.Write(p.lines)
	p.lines = p.lines[:0]
	return err
}

func (p *printer[T]) Prepare() ([]byte, error) { return nil, p.Flush() }
func (*printer[T]) Close() error               { return nil }
