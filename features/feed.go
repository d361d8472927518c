package features

import (
	"encoding/binary"
	"reflect"
	"slices"
	"unsafe"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A feed takes what one feature needs of each event to its timelines, in a backfill.
type feed[T any] struct {
	// whole says that this is the event itself, which open finds at a pointer.
	whole bool
	// pack is nil if there is nothing to append.
	pack func(dst []byte, event *T) []byte
	open func(t *engine.Task, event *T, columns []pastColumn) reader
}

// A reader counts what was packed for an event of some time.
type reader func(packed []byte, at int64) (rest []byte)

// A pastColumn is a window of a series, and the place for what appends its value.
type pastColumn struct {
	series *series
	window int64
	answer *func(values []byte, at int64) []byte
}

func wholeFeed[T, Acc, Out any](aggregate agg.Aggregate[T, Acc, Out]) feed[T] {
	return feed[T]{whole: true, open: func(t *engine.Task, event *T, columns []pastColumn) reader {
		return newReader(t, aggregate, columns, event, nil)
	}}
}

// valueFeed takes a nil function for an aggregate that needs no value.
func valueFeed[T, V, Acc, Out any](value func(T) V, aggregate agg.Aggregate[V, Acc, Out]) (f feed[T]) {
	var decode func(into *V) func([]byte) []byte
	if reflect.TypeFor[V]().Kind() == reflect.String {
		codec, _ := schemas.NewCodec[V]() // Any string has one.
		f.pack = func(dst []byte, event *T) []byte { return codec.Append(dst, new(value(*event))) }
		decode = func(into *V) func([]byte) []byte {
			return func(packed []byte) []byte {
				rest, _ := codec.Decode(packed, into) // It has just been packed.
				return rest
			}
		}
	} else if value != nil { // A number or a bool goes as it lies in memory, in a word.
		f.pack = func(dst []byte, event *T) []byte {
			var word uint64
			*(*V)(unsafe.Pointer(&word)) = value(*event)
			return binary.NativeEndian.AppendUint64(dst, word)
		}
		decode = func(into *V) func([]byte) []byte {
			return func(packed []byte) []byte {
				word := binary.NativeEndian.Uint64(packed)
				*into = *(*V)(unsafe.Pointer(&word))
				return packed[8:]
			}
		}
	}
	f.open = func(t *engine.Task, _ *T, columns []pastColumn) reader {
		current := new(V)
		if decode == nil {
			return newReader(t, aggregate, columns, current, nil)
		}
		return newReader(t, aggregate, columns, current, decode(current))
	}
	return f
}

// newReader makes the timelines of a feature. Decode, if there is one, sets current.
func newReader[V, Acc, Out any](t *engine.Task, aggregate agg.Aggregate[V, Acc, Out], columns []pastColumn, current *V, decode func([]byte) []byte) reader {
	var timelines []*timeline[V, Acc, Out]
	for _, c := range columns {
		at := slices.IndexFunc(timelines, func(l *timeline[V, Acc, Out]) bool { return l.series == c.series })
		if at < 0 {
			at, timelines = len(timelines), append(timelines, &timeline[V, Acc, Out]{Aggregate: aggregate, series: c.series})
			t.OnKey(timelines[at].reset)
		}
		*c.answer = timelines[at].window(c.window)
	}
	return func(packed []byte, at int64) []byte {
		if decode != nil {
			packed = decode(packed)
		}
		for _, l := range timelines {
			place := len(l.tiles) - 1
			if at < l.from || at >= l.to {
				place = l.place(at)
			}
			l.Add(&l.tiles[place].acc, *current, at)
		}
		return packed
	}
}
