package engine

import (
	"cmp"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// A Keyed stream knows how to find and encode the key of each record.
type Keyed[K, T any] struct {
	stream Stream[T]
	key    func(T) K
	codec  *schemas.KeyCodec[K]
	name   string

	origin  keyOrigin
	columns []string
}

// KeyBy keys a stream. The name stands for the key function in messages.
func KeyBy[K, T any](s Stream[T], name string, key func(T) K) Keyed[K, T] {
	codec, err := schemas.NewKeyCodec[K]()
	if err != nil {
		s.Job().Mistake("%s: %w", name, err)
	}
	return Keyed[K, T]{stream: s, key: key, codec: codec, name: name, origin: keyOrigin(new(byte))}
}

// Stream returns the records without their keys.
func (k Keyed[K, T]) Stream() Stream[T] { return k.stream }

// KeyOf returns a record's key.
func (k Keyed[K, T]) KeyOf(value T) K { return k.key(value) }

// Codec is nil if K cannot be a key, in which case the job will not start.
func (k Keyed[K, T]) Codec() *schemas.KeyCodec[K] { return k.codec }

// NewStage adds a stage that is keyed as this stream is.
func (k Keyed[K, T]) NewStage(id string, build func(*Task) error) *Stage {
	stage := k.stream.Job().NewStage(id, StageOptions{Keyed: true, Key: k.Parts()}, build)
	stage.keyedBy(k.origin, k.columns)
	return stage
}

// Parts describes the key.
func (k Keyed[K, T]) Parts() schemas.KeyParts {
	if k.codec == nil {
		return nil
	}
	return k.codec.Parts()
}

// Connect sends each record to the task that owns its key.
func (k Keyed[K, T]) Connect(to *Stage) *Edge[T] {
	to.keyedBy(k.origin, k.columns)
	k.Trace(func(t *Trial, key []byte, _ T) {
		t.Note(to.id, key)
		t.unfit = t.unfit || t.task.Run.Sieve(to.id).Catches(key)
	})
	return Connect(k.stream, to, func(t *Task, receivers int) func(*T) (int, state.Key) {
		return k.route(t, receivers, t.Run.Sieve(to.id))
	})
}

// route is the [Router] by key. It counts the records whose key is null or erased, and sends them nowhere.
func (k Keyed[K, T]) route(t *Task, receivers int, erased *checkpoint.Sieve) func(*T) (int, state.Key) {
	operator, buf := t.NewOperator(k.name), make([]byte, 1, 64)
	return func(value *T) (int, state.Key) {
		t.Enter(operator)
		encoded, ok := k.codec.Append(buf[:1], k.key(*value))
		if !ok {
			t.counts.NullKeys++
			return Nowhere, state.Key{}
		}
		if cap(encoded) > cap(buf) {
			buf = encoded
		}
		if erased.Catches(encoded[1:]) {
			t.counts.Erased++
			return Nowhere, state.Key{}
		}
		key := state.NewKey(encoded)
		return key.Owner(receivers), key
	}
}

// With keys another stream of the same records in the same way.
func (k Keyed[K, T]) With(s Stream[T]) Keyed[K, T] {
	k.stream = s
	return k
}

// CurrentKey is [Task.Key] for user code, which may ask when there is none.
func (t *Task) CurrentKey() state.Key {
	if t.Key.Bytes == nil {
		panic("there is no current key: keyed state and timers work only while a record or timer is being processed")
	}
	return t.Key
}

// StateName makes the name of an operator's state unique in the job.
func (t *Task) StateName(name string) string { return t.stage.id + "/" + name }

// NewTable opens a table of a keyed task. A mistake fails the task, and gives nil.
func NewTable[V any](t *Task, name string, contents state.Contents) *state.Table[V] {
	t.Store.KeyParts = t.stage.options.Key
	table, err := state.NewTableOf[V](t.Store, t.StateName(name), contents)
	t.Fail(err)
	return table
}

// NewSorted is [NewTable] for a collection under each key.
func NewSorted[R cmp.Ordered, V any](t *Task, name string, contents state.Contents) *state.Sorted[R, V] {
	t.Store.KeyParts = t.stage.options.Key
	sorted, err := state.NewSorted[R, V](t.Store, t.StateName(name), contents)
	t.Fail(err)
	return sorted
}

// DecodeKey returns the task's current key.
func DecodeKey[K any](t *Task, codec *schemas.KeyCodec[K]) K {
	key, err := codec.Decode(t.CurrentKey().Encoding())
	t.Fail(err)
	return key
}
