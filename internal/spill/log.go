package spill

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
)

// NewLog returns an empty log.
func (f *File) NewLog() Log { return Log{file: f} }

// A Log is a sequence of records in blocks, none of which splits a record.
type Log struct {
	tail   []byte // the open block
	blocks []block
	file   *File
}

// A block is in memory, or else at a place in the file.
type block struct {
	data []byte
	at   int64
	size int
}

// Add appends a record.
func (l *Log) Add(record []byte) error {
	if needed := binary.MaxVarintLen64 + len(record); cap(l.tail)-len(l.tail) < needed {
		if err := l.grow(needed); err != nil {
			return err
		}
	}
	l.tail = append(binary.AppendUvarint(l.tail, uint64(len(record))), record...)
	return nil
}

// AddFramed appends a record that follows its size already.
func (l *Log) AddFramed(framed []byte) error {
	if cap(l.tail)-len(l.tail) < len(framed) {
		if err := l.grow(len(framed)); err != nil {
			return err
		}
	}
	type short = [48]byte // A copy of a fixed size needs no call and no branch.
	if end := len(l.tail); len(framed) <= len(short{}) && min(cap(framed), cap(l.tail)-end) >= len(short{}) {
		to, from := (*short)(l.tail[end:cap(l.tail)]), (*short)(framed[:cap(framed)])
		*(*[16]byte)(to[:]), *(*[16]byte)(to[16:]), *(*[16]byte)(to[32:]) = [16]byte(from[:]), [16]byte(from[16:]), [16]byte(from[32:])
		l.tail = l.tail[:end+len(framed)]
	} else {
		l.tail = append(l.tail, framed...)
	}
	return nil
}

// Frame writes the size of the record in blocks[start+1:] before it, where a byte
// was left free, as [Cut] expects it.
func Frame(blocks []byte, start int) []byte {
	if size := len(blocks) - start - 1; size >= 0x80 {
		return slices.Replace(blocks, start, start+1, binary.AppendUvarint(nil, uint64(size))...)
	}
	blocks[start] = byte(len(blocks) - start - 1)
	return blocks
}

func (l *Log) grow(size int) error {
	blockSize := l.file.blockSize
	if needed := len(l.tail) + size; needed <= blockSize && cap(l.tail) < blockSize {
		// Most logs of a small job never fill a block.
		l.tail = append(l.file.pool.newBlock(min(4*needed, blockSize)), l.tail...)
		return nil
	}
	if err := l.seal(); err != nil {
		return err
	}
	if size = max(size, blockSize); cap(l.tail) != size {
		l.file.pool.recycle(l.tail)
		l.tail = l.file.pool.newBlock(size)
	}
	return nil
}

func (l *Log) seal() error {
	pool, full := l.file.pool, l.tail
	if len(full) == 0 {
		return nil
	}
	if size := int64(cap(full)); pool.room.Load() >= size {
		pool.room.Add(-size)
		l.blocks, l.tail = append(l.blocks, block{data: full, size: len(full)}), nil
		return nil
	}
	at := l.file.end.Add(int64(len(full))) - int64(len(full))
	file, err := l.file.open()
	if err == nil {
		_, err = file.WriteAt(full, at)
	}
	if err != nil {
		return fmt.Errorf("spill to disk: %w", err)
	}
	l.blocks, l.tail = append(l.blocks, block{at: at, size: len(full)}), full[:0]
	return nil
}

// Empty reports whether there is nothing left to take.
func (l *Log) Empty() bool { return len(l.blocks) == 0 && len(l.tail) == 0 }

// Take moves the first block from the log to the end of dst.
func (l *Log) Take(dst []byte) ([]byte, error) {
	if len(l.blocks) == 0 {
		dst = append(dst, l.tail...)
		l.file.pool.recycle(l.tail)
		l.tail = nil
		return dst, nil
	}
	first := l.blocks[0]
	l.blocks[0], l.blocks = block{}, l.blocks[1:]
	if first.data != nil {
		l.file.pool.room.Add(int64(cap(first.data)))
		defer l.file.pool.recycle(first.data)
		return append(dst, first.data...), nil
	}
	start := len(dst)
	dst = slices.Grow(dst, first.size)[:start+first.size]
	file, err := l.file.open()
	if err == nil {
		_, err = file.ReadAt(dst[start:], first.at)
	}
	if err != nil {
		return dst[:start], fmt.Errorf("read what was spilled to disk: %w", err)
	}
	return dst, nil
}

// Cut splits the first record off some blocks.
func Cut(blocks []byte) (record, rest []byte) {
	size := 0
	for i := 0; ; i++ { // binary.Uvarint would keep this from being inlined.
		if size |= int(blocks[i]&0x7f) << (7 * i & 63); blocks[i] < 0x80 {
			return blocks[i+1 : i+1+size], blocks[i+1+size:]
		}
	}
}

// Records yields the records of some blocks.
func Records(blocks []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for record := []byte(nil); len(blocks) > 0; {
			if record, blocks = Cut(blocks); !yield(record) {
				return
			}
		}
	}
}
