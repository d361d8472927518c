package features

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/internal/history"
)

// A row is one key's state in memory. The newest tile of each series is open: it
// stays decoded, and most events change nothing else. Older tiles are in the log,
// in their stored form, which is small, free of pointers and ready to be written.
type row struct {
	newest int64
	// open points to a struct with one openTile for each series. It is nil until the
	// row gets an event.
	open unsafe.Pointer
	log  []byte
	// queued is the row's last place in the queue of keys to publish.
	queued int64
}

type openTile[Acc any] struct {
	// start is biased, so that zero is no time that an event can have.
	start uint64
	acc   Acc
}

func bias(at int64) uint64 { return uint64(at) ^ 1<<63 }

// rowCodec is the state.Codec of a view's rows.
type rowCodec struct {
	layout   *layout
	openType reflect.Type
	openSize uintptr
	offsets  []uintptr // of each series within openType
	pointers []int     // the series whose open tiles own memory
}

func newRowCodec(l *layout) *rowCodec {
	c := &rowCodec{layout: l}
	var fields []reflect.StructField
	for i, s := range l.Series {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("Series", i), Type: s.code.openType()})
		if !s.code.flat() {
			c.pointers = append(c.pointers, i)
		}
	}
	c.openType = reflect.StructOf(fields)
	c.openSize = c.openType.Size()
	for field := range c.openType.Fields() {
		c.offsets = append(c.offsets, field.Offset)
	}
	return c
}

func (c *rowCodec) Append(dst []byte, r *row) []byte {
	dst = append(binary.AppendVarint(dst, r.newest), r.log...)
	if r.open != nil {
		for i, s := range c.layout.Series {
			dst = s.code.appendOpen(dst, s, unsafe.Add(r.open, c.offsets[i]))
		}
	}
	return dst
}

func (c *rowCodec) Decode(src []byte, r *row) ([]byte, error) {
	newest, log, err := splitRow(src)
	*r = row{newest: newest, log: append([]byte{}, log...)}
	return nil, err
}

func (c *rowCodec) HeapSize(r *row) int {
	if r.open == nil {
		return cap(r.log)
	}
	size := cap(r.log) + int(c.openSize)
	for _, i := range c.pointers {
		size += c.layout.Series[i].code.heapSize(unsafe.Add(r.open, c.offsets[i]))
	}
	return size
}

func (*rowCodec) Flat() bool   { return false }
func (*rowCodec) Type() string { return "tiles" }

// needs gives the first of the open tiles, and the end of the log.
func (c *rowCodec) needs(places []*byte, r *row) []*byte {
	const line, most = 64, 512
	if r.open != nil {
		for at := uintptr(0); at < min(c.openSize, most); at += line {
			places = append(places, (*byte)(unsafe.Add(r.open, at)))
		}
	}
	if len(r.log) > 0 {
		places = append(places, &r.log[len(r.log)-1])
	}
	return places
}

func (a *typedAggregator[T, Acc, Out]) openType() reflect.Type {
	return reflect.TypeFor[openTile[Acc]]()
}
func (a *typedAggregator[T, Acc, Out]) flat() bool { return a.codec.Flat() }

func (a *typedAggregator[T, Acc, Out]) heapSize(tile unsafe.Pointer) int {
	return a.codec.HeapSize(&(*openTile[Acc])(tile).acc)
}

func (a *typedAggregator[T, Acc, Out]) appendOpen(dst []byte, s *series, tile unsafe.Pointer) []byte {
	if open := (*openTile[Acc])(tile); open.start != 0 && !a.isBlank(s, open) {
		return appendTile(dst, s.ID, s.tile(int64(open.start^1<<63)), a.codec, &open.acc)
	}
	return dst
}

// isBlank reports a tile of a last value that has none. It is never stored, so that
// the newest stored tile can hide all the others.
func (a *typedAggregator[T, Acc, Out]) isBlank(s *series, open *openTile[Acc]) bool {
	if s.Spec.Kind != "last" {
		return false
	}
	_, notNull := a.Result(&open.acc)
	return !notNull
}

// An updater adds an event to one series of a row.
type updater[T any] func(r *row, event T, at int64)

func (a *typedAggregator[T, Acc, Out]) updater(v *viewTask, s *series, offset uintptr) updater[T] {
	update := a.tileUpdater(v, s, offset)
	switch {
	case v.filling != nil:
		return func(r *row, event T, at int64) {
			if at < s.Since {
				update(r, event, at)
			}
		}
	case !s.Unfilled && s.SkipsBefore == nil:
		return update
	}
	stragglers, alone := s.withID(s.Stragglers), new(openTile[Acc])
	return func(r *row, event T, at int64) {
		switch {
		case s.SkipsBefore != nil && at < *s.SkipsBefore:
		case s.Unfilled && at < s.Since:
			*alone = openTile[Acc]{start: bias(at)}
			a.Add(&alone.acc, event, at)
			v.tileBuf = a.appendOpen(v.tileBuf[:0], stragglers, unsafe.Pointer(alone))
			v.appendToLog(r, v.tileBuf)
		default:
			update(r, event, at)
		}
	}
}

// appendAlone appends the value that an event would give on its own.
func (a *typedAggregator[T, Acc, Out]) appendAlone(dst []byte, event T) []byte {
	var acc Acc
	a.Add(&acc, event, 0)
	if out, notNull := a.Result(&acc); notNull {
		return history.Appender[Out]()(dst, &out)
	}
	return history.AppendNull(dst)
}

func (a *typedAggregator[T, Acc, Out]) tileUpdater(v *viewTask, s *series, offset uintptr) updater[T] {
	const lifetimeStart, lifetimeWidth = -1 << 61, 1 << 62
	add, width, older := a.Add, uint64(s.Hop), new(openTile[Acc])
	if s.Hop == 0 {
		width = lifetimeWidth
	}
	newestOnly := s.newestOnly()
	return func(r *row, event T, at int64) {
		open := (*openTile[Acc])(unsafe.Add(r.open, offset))
		if bias(at)-open.start < width {
			add(&open.acc, event, at)
			return
		}
		start := bias(s.tile(at) * s.Hop)
		if s.Hop == 0 {
			start = bias(lifetimeStart)
		}
		if start > open.start {
			*older, *open = *open, openTile[Acc]{start: start}
			add(&open.acc, event, at)
		} else { // An event out of order gets a tile of its own, to be merged later.
			*older = openTile[Acc]{start: start}
			add(&older.acc, event, at)
		}
		// The test of whether a window covers it need not be exact, since compaction is.
		if older.start != 0 && older.start+width+uint64(s.Longest) > bias(v.horizon) && (!newestOnly || a.isBlank(s, open)) {
			v.tileBuf = a.appendOpen(v.tileBuf[:0], s, unsafe.Pointer(older))
			v.appendToLog(r, v.tileBuf)
		}
	}
}

// appendToLog compacts a log whenever it is full, which keeps an event's cost
// constant however long the windows are.
func (v *viewTask) appendToLog(r *row, tile []byte) {
	if len(r.log)+len(tile) > cap(r.log) {
		compacted := v.compacted(r)
		needed := len(compacted) + len(tile)
		if needed > cap(r.log)*2/3 || needed < cap(r.log)/8 {
			r.log = slices.Grow([]byte(nil), max(2*needed, 96))
		}
		r.log = append(r.log[:0], compacted...)
	}
	r.log = append(r.log, tile...)
}

// compacted returns a row's log, compacted, in a buffer of the task's.
func (v *viewTask) compacted(r *row) []byte {
	var err error
	v.logBuf, err = v.compactor.compact(v.logBuf[:0], r.log, v.horizon)
	v.task.Fail(err)
	return v.logBuf
}
