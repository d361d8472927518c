package features

import (
	"cmp"
	"slices"

	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// A timeline is one series of one key while its history is replayed. Unlike a row, it
// is asked again and again, so it keeps its tiles decoded and its windows half merged.
type timeline[T, Acc, Out any] struct {
	agg.Aggregate[T, Acc, Out]
	*series
	tiles    []pastTile[Acc] // in order
	from, to int64           // the times of the last one
	windows  []*pastWindow[Acc]
}

type pastTile[Acc any] struct {
	index int64
	acc   Acc
}

// A pastWindow slides in constant time for each tile, by the method of two stacks.
// Its numbers are places in the timeline's tiles.
type pastWindow[Acc any] struct {
	first int
	// front[i] merges the i+1 tiles before middle, and back those from there to end.
	middle, end int
	front       []Acc
	back        Acc
}

func (l *timeline[T, Acc, Out]) reset() {
	if len(l.tiles) > 0 {
		l.tiles, l.from, l.to = l.tiles[:0], 0, 0
		l.changed(0)
	}
}

// changed makes the windows forget what they have merged of the tiles from a place on.
func (l *timeline[T, Acc, Out]) changed(place int) {
	for _, w := range l.windows {
		if w.first = min(w.first, place); place < w.middle {
			w.middle, w.end = 0, 0
		} else if place < w.end {
			w.end, w.back = w.middle, *new(Acc)
		}
	}
}

func (l *timeline[T, Acc, Out]) find(index int64) (place int, found bool) {
	return slices.BinarySearchFunc(l.tiles, index, func(t pastTile[Acc], index int64) int { return cmp.Compare(t.index, index) })
}

// place finds or adds the tile of a time.
func (l *timeline[T, Acc, Out]) place(at int64) int {
	index := l.tile(at)
	if len(l.tiles) > 0 && index <= l.tiles[len(l.tiles)-1].index { // It arrived late.
		place, found := l.find(index)
		if !found {
			l.tiles = slices.Insert(l.tiles, place, pastTile[Acc]{index: index})
		}
		l.changed(place)
		return place
	}
	if len(l.tiles) == cap(l.tiles) {
		if expired, _ := l.find(l.firstTile(at, l.Longest)); expired > len(l.tiles)/2 {
			l.tiles = slices.Delete(l.tiles, 0, expired)
			l.changed(0)
		}
	}
	if l.from, l.to = index*l.Hop, (index+1)*l.Hop; l.Hop == 0 {
		l.from, l.to = -1<<63, 1<<63-1
	}
	l.tiles = append(l.tiles, pastTile[Acc]{index: index})
	return len(l.tiles) - 1
}

// window returns what appends the value of a window that ends at a time.
func (l *timeline[T, Acc, Out]) window(length int64) func([]byte, int64) []byte {
	w, total, out, appendValue := new(pastWindow[Acc]), new(Acc), new(Out), history.Appender[Out]()
	l.windows = append(l.windows, w)
	return func(values []byte, at int64) []byte {
		if *total = *new(Acc); len(l.tiles) > 0 {
			l.mergeFrom(l.firstTile(at, length), w, total)
		}
		var notNull bool
		if *out, notNull = l.Aggregate.Result(total); !notNull {
			return history.AppendNull(values)
		}
		return appendValue(values, out)
	}
}

// mergeFrom merges the tiles from an index on.
func (l *timeline[T, Acc, Out]) mergeFrom(index int64, w *pastWindow[Acc], total *Acc) {
	tiles := l.tiles
	for w.first > 0 && tiles[w.first-1].index >= index {
		w.first--
	}
	for w.first < len(tiles) && tiles[w.first].index < index {
		w.first++
	}
	const few = 8
	rest, last := w.first, len(tiles)-1
	if last-w.first > few {
		if w.first >= w.middle || w.first < w.middle-len(w.front) {
			w.middle, w.end, w.back, w.front = last, last, *new(Acc), append(w.front[:0], make([]Acc, last-w.first)...)
			for i := range w.front {
				if l.Merge(&w.front[i], &tiles[last-1-i].acc); i > 0 {
					l.Merge(&w.front[i], &w.front[i-1])
				}
			}
		}
		for ; w.end < last; w.end++ {
			l.Merge(&w.back, &tiles[w.end].acc)
		}
		l.Merge(total, &w.front[w.middle-1-w.first])
		l.Merge(total, &w.back)
		rest = last
	}
	for ; rest < len(tiles); rest++ {
		l.Merge(total, &tiles[rest].acc)
	}
}
