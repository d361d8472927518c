package features

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/schemas"
)

// Get looks keys up in one view, and returns a struct for each:
//
//	type User struct {
//		Views       int64    `json:"views_1h"`
//		Price       *float64 `json:"avg_price_24h"`
//		PriceStatus Status   `json:"avg_price_24h_status"`
//	}
//	users, err := features.Get[User](ctx, store, "user", 42, 43)
//
// Each exported field names a feature, by its json tag or in snake case. A feature
// that can be null needs a pointer, a slice or a schemas.Optional. A field of type
// [Status], whose name ends in _status, gets a feature's status. A composite key
// is a [Key].
func Get[R any](ctx context.Context, store Store, view string, keys ...any) ([]R, error) {
	rowType := reflect.TypeFor[R]()
	if rowType.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%w: %v is not a struct", ErrInvalid, rowType)
	}
	type target struct {
		reflect.StructField
		feature int
	}
	var targets []target
	query := Query{View: view, Keys: make([]Key, len(keys))}
	for field := range rowType.Fields() {
		name := schemas.ColumnName(field)
		if !field.IsExported() || name == "-" {
			continue
		} else if field.Type == reflect.TypeFor[Status]() {
			name = strings.TrimSuffix(name, "_status")
		}
		if !slices.Contains(query.Features, name) {
			query.Features = append(query.Features, name)
		}
		targets = append(targets, target{field, slices.Index(query.Features, name)})
	}
	for i, key := range keys {
		if query.Keys[i], _ = key.(Key); query.Keys[i] == nil {
			query.Keys[i] = Key{key}
		}
	}
	results, err := store.Lookup(ctx, Request{Queries: []Query{query}})
	if err != nil {
		return nil, err
	}
	rows := make([]R, len(keys))
	for i, row := range results[0].Rows {
		fields := reflect.ValueOf(&rows[i]).Elem()
		for _, t := range targets {
			if field := fields.FieldByIndex(t.Index); t.Type == reflect.TypeFor[Status]() {
				field.SetUint(uint64(row.Statuses[t.feature]))
			} else if !assign(field, reflect.ValueOf(row.Values[t.feature])) {
				return nil, fmt.Errorf("%w: field %s, of type %v, cannot hold the value %#v of feature %q (a null needs a pointer or a schemas.Optional)",
					ErrInvalid, t.Name, t.Type, row.Values[t.feature], query.Features[t.feature])
			}
		}
	}
	return rows, nil
}

// assign sets a zero field, and reports false if that would change the value.
func assign(field, value reflect.Value) bool {
	optional := schemas.IsOptional(field.Type())
	switch kind := field.Kind(); {
	case !value.IsValid():
		return optional || kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Interface
	case value.Type().AssignableTo(field.Type()):
		field.Set(value)
	case optional:
		field.FieldByName("Valid").SetBool(true)
		return assign(field.FieldByName("Value"), value)
	case kind == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return assign(field.Elem(), value)
	case kind == reflect.Slice && value.Kind() == reflect.Slice:
		field.Set(reflect.MakeSlice(field.Type(), value.Len(), value.Len()))
		for i := range value.Len() {
			if !assign(field.Index(i), value.Index(i)) {
				return false
			}
		}
	case field.CanFloat() && (value.CanFloat() || value.CanInt() || value.CanUint()),
		field.CanInt() && value.CanInt() && !field.OverflowInt(value.Int()),
		field.CanUint() && value.CanInt() && value.Int() >= 0 && !field.OverflowUint(uint64(value.Int())),
		field.CanUint() && value.CanUint() && !field.OverflowUint(value.Uint()),
		kind == value.Kind() && (kind == reflect.String || kind == reflect.Bool):
		field.Set(value.Convert(field.Type()))
	default:
		return false
	}
	return true
}
