package features

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// An aggregator is an agg.Aggregate with its types hidden.
type aggregator interface {
	describe() (spec agg.Spec, stored, result string)
	newFold() fold

	// These work on an openTile of the aggregate's own type.
	openType() reflect.Type
	flat() bool
	heapSize(tile unsafe.Pointer) int
	appendOpen(dst []byte, s *series, tile unsafe.Pointer) []byte
}

// A fold merges stored tiles. It starts empty.
type fold interface {
	add(stored []byte) error
	// missing reports whether it is a field that has no record.
	missing() bool
	// appendTile and result empty it again.
	appendTile(dst []byte, s *series, index int64) []byte
	result() any
}

type typedAggregator[T, Acc, Out any] struct {
	agg.Aggregate[T, Acc, Out]
	codec     *schemas.Codec[Acc]
	valueType reflect.Type
}

func newAggregator[T, Acc, Out any](a agg.Aggregate[T, Acc, Out]) (*typedAggregator[T, Acc, Out], error) {
	if a.Add == nil || a.Merge == nil || a.Result == nil {
		return nil, errors.New("its aggregate needs Add, Merge and Result")
	}
	valueType := plainType(reflect.TypeFor[Out]())
	if valueType == nil {
		return nil, fmt.Errorf("its result is a %v, and must be a number, string or bool, or a slice of those", reflect.TypeFor[Out]())
	}
	codec, err := schemas.NewCodec[Acc]()
	return &typedAggregator[T, Acc, Out]{a, codec, valueType}, err
}

func (a *typedAggregator[T, Acc, Out]) describe() (agg.Spec, string, string) {
	return a.Spec(), a.codec.Type(), a.valueType.String()
}

func (a *typedAggregator[T, Acc, Out]) newFold() fold {
	return &typedFold[T, Acc, Out]{typedAggregator: a}
}

type typedFold[T, Acc, Out any] struct {
	*typedAggregator[T, Acc, Out]
	total, tile Acc
}

func (f *typedFold[T, Acc, Out]) add(stored []byte) error {
	_, err := f.codec.Decode(stored, &f.tile)
	f.Merge(&f.total, &f.tile)
	return err
}

func (f *typedFold[T, Acc, Out]) missing() bool {
	field, isField := any(&f.total).(interface{ missing() bool })
	return isField && field.missing()
}

func (f *typedFold[T, Acc, Out]) appendTile(dst []byte, s *series, index int64) []byte {
	dst = appendTile(dst, s.ID, index, f.codec, &f.total)
	f.total = *new(Acc)
	return dst
}

func (f *typedFold[T, Acc, Out]) result() any {
	out, ok := f.Result(&f.total)
	if f.total = *new(Acc); !ok {
		return nil
	}
	value := any(out)
	if reflect.TypeOf(value) != f.valueType {
		return convert(reflect.ValueOf(value), f.valueType).Interface()
	}
	return value
}

// plainType returns the type that stands for t in a [Row], or nil if none does.
func plainType(t reflect.Type) reflect.Type {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Uint64 || t.Kind() == reflect.Uint || t.Kind() == reflect.Uintptr:
		return reflect.TypeFor[uint64]()
	case zero.CanInt() || zero.CanUint():
		return reflect.TypeFor[int64]()
	case zero.CanFloat():
		return reflect.TypeFor[float64]()
	case t.Kind() == reflect.String:
		return reflect.TypeFor[string]()
	case t.Kind() == reflect.Bool:
		return reflect.TypeFor[bool]()
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Slice && plainType(t.Elem()) != nil:
		return reflect.SliceOf(plainType(t.Elem()))
	}
	return nil
}

// convert is reflect's Convert, element by element for a slice.
func convert(value reflect.Value, to reflect.Type) reflect.Value {
	if value.Kind() != reflect.Slice {
		return value.Convert(to)
	}
	converted := reflect.MakeSlice(to, value.Len(), value.Len())
	for i := range value.Len() {
		converted.Index(i).Set(value.Index(i).Convert(to.Elem()))
	}
	return converted
}

// builtIn returns what reads the tiles of an aggregate from package agg, or else nil.
func builtIn(spec agg.Spec) aggregator {
	switch {
	case spec.Kind == "count":
		return known(agg.Count[int64]())
	case spec.Kind == "mean":
		return known(agg.Mean(identity[float64]))
	case spec.Value == "int64":
		return builtInNumber[int64](spec)
	case spec.Value == "uint64":
		return builtInNumber[uint64](spec)
	case spec.Value == "float64":
		return builtInNumber[float64](spec)
	case spec.Value == "string":
		return builtInOrdered[string](spec)
	case spec.Value == "bool":
		return builtInScalar[bool](spec)
	}
	return nil
}

func builtInNumber[V agg.Summable](spec agg.Spec) aggregator {
	if spec.Kind == "sum" {
		return known(agg.Sum(identity[V]))
	}
	return builtInOrdered[V](spec)
}

func builtInOrdered[V cmp.Ordered](spec agg.Spec) aggregator {
	switch spec.Kind {
	case "min":
		return known(agg.Min(identity[V]))
	case "max":
		return known(agg.Max(identity[V]))
	}
	return builtInScalar[V](spec)
}

func builtInScalar[V agg.Scalar](spec agg.Spec) aggregator {
	switch {
	case spec.Kind == "last":
		return known(agg.Last(identity[V]))
	case spec.Kind == fieldKind:
		return known(latest(schemas.Some[V]))
	case spec.Kind == "last_n" && spec.N > 0:
		return known(agg.LastN(spec.N, identity[V]))
	}
	return nil
}

func identity[V any](value V) V { return value }

func known[T, Acc, Out any](a agg.Aggregate[T, Acc, Out]) aggregator {
	code, err := newAggregator(a)
	if err != nil {
		panic(err) // A built-in has all that newAggregator asks for.
	}
	return code
}
