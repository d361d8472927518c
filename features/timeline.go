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
	// front[i] merges the i+1 tiles before middle, and back[i] the i+1 from there on.
	middle      int
	front, back []Acc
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
			w.middle = 0
		} else {
			w.back = w.back[:min(len(w.back), place-w.middle)]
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
	if l.series.Spec.Kind == fieldKind { // Its newest record hides all others.
		l.reset()
	} else if len(l.tiles) == cap(l.tiles) {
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
			// Only half, so that an event which arrives late seldom changes the front.
			w.middle = (w.first + last) / 2
			w.front, w.back = w.front[:0], w.back[:0]
			for place := w.middle - 1; place >= w.first; place-- {
				w.front = l.extend(w.front, &tiles[place].acc)
			}
		}
		for place := w.middle + len(w.back); place < last; place++ {
			w.back = l.extend(w.back, &tiles[place].acc)
		}
		l.Merge(total, &w.front[w.middle-1-w.first])
		l.Merge(total, &w.back[len(w.back)-1])
		rest = last
	}
	for ; rest < len(tiles); rest++ {
		l.Merge(total, &tiles[rest].acc)
	}
}

// extend appends the merge of the last of some merges and a tile.
func (l *timeline[T, Acc, Out]) extend(merges []Acc, tile *Acc) []Acc {
	last := len(merges)
	if merges = append(merges, *new(Acc)); last > 0 {
		l.Merge(&merges[last], &merges[last-1])
	}
	l.Merge(&merges[last], tile)
	return merges
}
