package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A row is one result. It holds only integers, so that sums do not depend on order.
type row [4]int64

// A checksum counts rows and sums each column, wrapping around as Java's longs do.
type checksum struct {
	rows int64
	sums row
}

func (c *checksum) add(rows int64, sums row) {
	c.rows += rows
	for i, value := range sums {
		c.sums[i] += value
	}
}

func (c checksum) String() string {
	return fmt.Sprintf("[%d, %d, %d, %d, %d]", c.rows, c.sums[0], c.sums[1], c.sums[2], c.sums[3])
}

// A checksumSink discards rows. Each task sums its own, and adds them to total as it ends.
type checksumSink struct {
	mu    sync.Mutex
	total checksum
}

func (s *checksumSink) Open(context.Context, connector.Task) (connector.Writer[row], error) {
	return &checksumWriter{sink: s}, nil
}

type checksumWriter struct {
	sink *checksumSink
	own  checksum
	_    [128]byte // keeps two tasks' sums off one cache line
}

func (w *checksumWriter) Write(r row, _ int64) error {
	w.own.add(1, r)
	return nil
}

func (*checksumWriter) Flush() error             { return nil }
func (*checksumWriter) Prepare() ([]byte, error) { return nil, nil }

func (w *checksumWriter) Close() error {
	w.sink.mu.Lock()
	defer w.sink.mu.Unlock()
	w.sink.total.add(w.own.rows, w.own.sums)
	return nil
}
