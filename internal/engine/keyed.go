package engine

import (
	"fmt"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// A Keyed stream knows how to find and encode the key of each record.
type Keyed[K, T any] struct {
	stream Stream[T]
	key    func(T) K
	codec  *schemas.KeyCodec[K]
	name   string
}

// KeyBy keys a stream. The name stands for the key function in messages.
func KeyBy[K, T any](s Stream[T], name string, key func(T) K) Keyed[K, T] {
	codec, err := schemas.NewKeyCodec[K]()
	if err != nil {
		s.Job().Mistake("%s: %w", name, err)
	}
	return Keyed[K, T]{s, key, codec, name}
}

// Stream returns the records without their keys.
func (k Keyed[K, T]) Stream() Stream[T] { return k.stream }

// KeyOf returns a record's key.
func (k Keyed[K, T]) KeyOf(value T) K { return k.key(value) }

// Codec is nil if K cannot be a key, in which case the job will not start.
func (k Keyed[K, T]) Codec() *schemas.KeyCodec[K] { return k.codec }

// NewStage adds a stage that is keyed as this stream is.
func (k Keyed[K, T]) NewStage(id string, build func(*Task) error) *Stage {
	return k.stream.Job().NewStage(id, StageOptions{Keyed: true, Key: k.Parts()}, build)
}

// Parts describes the key.
func (k Keyed[K, T]) Parts() schemas.KeyParts {
	if k.codec == nil {
		return nil
	}
	return k.codec.Parts()
}

// Connect sends each record to the task that owns its key. One with a null key is
// only counted.
func (k Keyed[K, T]) Connect(to *Stage) *Edge[T] {
	return Connect(k.stream, to, func(t *Task, receivers int) func(T) (int, state.Key) {
		operator, buf := t.NewOperator(k.name), make([]byte, 1, 64)
		return func(value T) (int, state.Key) {
			t.Enter(operator)
			encoded, ok := k.codec.Append(buf[:1], k.key(value))
			if !ok {
				t.counts.NullKeys++
				return Nowhere, state.Key{}
			}
			if cap(encoded) > cap(buf) {
				buf = encoded
			}
			key := state.NewKey(encoded)
			return key.Owner(receivers), key
		}
	})
}

// CurrentKey is [Task.Key] for user code, which may ask when there is none.
func (t *Task) CurrentKey() state.Key {
	if t.Key.Bytes == nil {
		panic("there is no current key: keyed state and timers work only while a record or timer is being processed")
	}
	return t.Key
}

// NewTable opens a table of a keyed task. A mistake fails the task, and gives nil.
func NewTable[V any](t *Task, name string) *state.Table[V] {
	codec, err := schemas.NewCodec[V]()
	if err != nil {
		t.Fail(fmt.Errorf("state %q: %w", name, err))
		return nil
	}
	return NewTableWith[V](t, name, codec)
}

// NewTableWith is [NewTable] for values with a codec of their own.
func NewTableWith[V any](t *Task, name string, codec state.Codec[V]) *state.Table[V] {
	table, err := state.NewTable(t.Store, t.stage.id+"/"+name, keyedCodec[V]{codec, t.keyType()})
	t.Fail(err)
	return table
}

// keyedCodec makes a change of the key's type a change of the table's.
type keyedCodec[V any] struct {
	state.Codec[V]
	keyType string
}

func (c keyedCodec[V]) Type() string { return c.Codec.Type() + " by " + c.keyType }

func (t *Task) keyType() string {
	var types []string
	for _, part := range t.stage.options.Key {
		types = append(types, part.Type)
	}
	return "(" + strings.Join(types, ",") + ")"
}
