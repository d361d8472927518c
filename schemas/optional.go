// Package schemas turns Go types into bytes and back: JSON and CSV records on the
// way in, and compact binary values and keys in state.
package schemas

import "encoding/json"

// Optional is a value that may be null. It works wherever a pointer does, in
// records, keys and state, and costs no allocation.
type Optional[T any] struct {
	Value T
	Valid bool
}

// Some returns an [Optional] that holds value.
func Some[T any](value T) Optional[T] { return Optional[T]{value, true} }

// Or returns the value, or fallback if it is null.
func (o Optional[T]) Or(fallback T) T {
	if o.Valid {
		return o.Value
	}
	return fallback
}

// MarshalJSON writes the value or null.
func (o Optional[T]) MarshalJSON() ([]byte, error) {
	if !o.Valid {
		return []byte("null"), nil
	}
	return json.Marshal(o.Value)
}

// UnmarshalJSON reads a value or null.
func (o *Optional[T]) UnmarshalJSON(data []byte) error {
	*o = Optional[T]{Valid: string(data) != "null"}
	return json.Unmarshal(data, &o.Value)
}

func (Optional[T]) optional() {}
