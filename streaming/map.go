package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"iter"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// MapState holds a map for each key. Using one entry touches only its neighbours.
type MapState[E, V any] struct {
	life  lifetime
	items *state.Sorted[string, expiring[V]] // by encoded entry key
	keys  *schemas.KeyCodec[E]
	buf   []byte
}

// MapOf declares a [MapState]. The keys of its entries, E, may be what those of [KeyBy] may.
func MapOf[E, V, K, Out any](op *Op[K, Out], name string, ttl ...TTL) *MapState[E, V] {
	keys, err := schemas.NewKeyCodec[E]()
	if err != nil {
		op.task.Fail(fmt.Errorf("state %q: %w", name, err))
		return nil
	}
	items := engine.NewSorted[string, expiring[V]](op.task, name, state.Holding[V]("a map by "+keys.Parts().Types()).In(expiringValue))
	s := &MapState[E, V]{life: newLifetime(op.task, ttl), items: items, keys: keys}
	sweepItems(&s.life, name, s.items, "")
	return s
}

// locate turns to the current key's map, and returns an entry's rank.
func (s *MapState[E, V]) locate(entry E) string {
	var notNull bool
	if s.buf, notNull = s.keys.Append(s.buf[:0], entry); !notNull {
		s.life.task.Fail(errors.New("the key of a map's entry is null"))
	}
	s.items.Of(s.life.task.CurrentKey())
	return string(s.buf)
}

// Get returns an entry of the current key's map. If you change a map or slice
// within the value, Put it again.
func (s *MapState[E, V]) Get(entry E) (value V, ok bool) {
	rank := s.locate(entry)
	e := s.items.Get(rank)
	if e == nil || !s.life.alive(e.until) {
		return value, false
	}
	refresh(&s.life, s.items, rank)
	return e.value, true
}

// Put sets an entry.
func (s *MapState[E, V]) Put(entry E, value V) {
	e, _ := s.items.Update(s.locate(entry))
	e.value = value
	s.life.renew(&e.until)
}

// Delete removes an entry.
func (s *MapState[E, V]) Delete(entry E) { s.items.Delete(s.locate(entry)) }

// All yields the entries, in a fixed but meaningless order. The loop may change the map.
func (s *MapState[E, V]) All() iter.Seq2[E, V] {
	return func(yield func(E, V) bool) {
		eachItem(&s.life, s.items, "", func(rank string) string { return rank + "\x00" }, func(rank string, value V) bool {
			entry, err := s.keys.Decode([]byte(rank))
			s.life.task.Fail(err)
			return err == nil && yield(entry, value)
		})
	}
}

// Clear empties the map.
func (s *MapState[E, V]) Clear() { s.items.Of(s.life.task.CurrentKey()).Clear() }

// What follows serves lists too.

func refresh[R cmp.Ordered, V any](l *lifetime, items *state.Sorted[R, expiring[V]], rank R) {
	if l.ttl.RefreshOnRead {
		e, _ := items.Update(rank)
		l.renew(&e.until)
	}
}

// eachItem looks each item up afresh, so that yield may change the collection.
func eachItem[R cmp.Ordered, V any](l *lifetime, items *state.Sorted[R, expiring[V]], from R, after func(R) R, yield func(R, V) bool) {
	key := l.task.CurrentKey()
	for item := items.Of(key).Ceiling(from); item != nil; item = items.Of(key).Ceiling(from) {
		rank, e := item.Rank, item.Value
		if from = after(rank); l.alive(e.until) {
			if refresh(l, items, rank); !yield(rank, e.value) {
				return
			}
		}
	}
}

func sweepItems[R cmp.Ordered, V any](l *lifetime, name string, items *state.Sorted[R, expiring[V]], least R) {
	if l.task.Failed() {
		return
	}
	var expired []R
	sweep(l, name, items.Roots(), func(key state.Key, _ *state.Root[R, expiring[V]], dead func(int64) bool) {
		expired = expired[:0]
		items.Of(key).Ascend(least, func(item *state.Item[R, expiring[V]]) bool {
			if dead(item.Value.until) {
				expired = append(expired, item.Rank)
			}
			return true
		})
		for _, rank := range expired {
			items.Delete(rank)
		}
	})
}
