package serving

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 1e6, time.UTC)

func ask(keys ...features.Key) features.Request {
	return features.Request{Queries: []features.Query{{View: "v", Keys: keys}}}
}

func manyKeys(n int) []features.Key { return slices.Repeat([]features.Key{{1}}, n) }

// blank answers with rows that have no features.
func blank(_ context.Context, request features.Request) (results []features.Result, _ error) {
	for _, query := range request.Queries {
		results = append(results, features.Result{Rows: make([]features.Row, len(query.Keys))})
	}
	return results, nil
}

// table makes a result from columns of equal length.
func table(columns ...[]any) features.Result {
	result := features.Result{Rows: make([]features.Row, len(columns[0]))}
	for f, column := range columns {
		result.Features = append(result.Features, fmt.Sprint("f", f))
		for i, value := range column {
			row := &result.Rows[i]
			row.Time = noon.Add(time.Duration(i) * time.Second)
			row.Values = append(row.Values, value)
			row.Statuses = append(row.Statuses, features.Status(1+(i+f)%4))
		}
	}
	return result
}

func answering(results ...features.Result) fakeStore {
	return func(context.Context, features.Request) ([]features.Result, error) { return results, nil }
}

func TestEveryValueSurvivesTheWire(t *testing.T) {
	want := table(
		[]any{int64(math.MinInt64), nil, int64(math.MaxInt64)},
		[]any{uint64(math.MaxUint64), nil, uint64(0)},
		[]any{nil, math.Inf(-1), 0.1},
		[]any{true, false, nil},
		[]any{"", nil, "héllo"},
		[]any{"caf\xe9", "plain", nil},
		[]any{nil, nil, nil},
		[]any{[]int64{1, 2}, []int64{}, []int64{3}},
		[]any{nil, []float64{}, []float64{}},
		[]any{[]bool{true}, nil, []bool{false, true}},
		[]any{[]string{"a", ""}, []string{"\xff"}, nil},
	)
	empty := features.Result{Features: []string{"f"}, Rows: []features.Row{}}
	client := connect(t, serve(t, answering(want, empty), Options{}))
	got, err := client.Lookup(t.Context(), features.Request{Queries: []features.Query{{Keys: manyKeys(3)}, {}}})
	require.NoError(t, err)
	require.Equal(t, []features.Result{want, empty}, got)
}

func TestStatusesHaveTheSameNumbersOnTheWire(t *testing.T) {
	for status := features.Present; status <= features.Warming; status++ {
		require.Equal(t, "STATUS_"+strings.ToUpper(strings.ReplaceAll(status.String(), " ", "_")), pb.Status(status).String())
	}
}

func TestKeysArriveExactly(t *testing.T) {
	type id int32
	encoded, err := encodeRequest(features.Request{At: noon, Queries: []features.Query{{
		View: "v", Features: []string{"b", "a"},
		Keys: []features.Key{
			{int64(math.MinInt64), uint64(math.MaxUint64), "", "caf\xe9", nil},
			{id(7), -1, nil, "null", nil},
		},
	}}})
	require.NoError(t, err)
	got, err := decodeRequest(encoded)
	require.NoError(t, err)
	require.Equal(t, features.Request{At: noon, Queries: []features.Query{{
		View: "v", Features: []string{"b", "a"},
		Keys: []features.Key{
			{int64(math.MinInt64), "18446744073709551615", "", "caf\xe9", nil},
			{int64(7), "-1", nil, "null", nil},
		},
	}}}, got)
}

func TestRequestsWrittenByHand(t *testing.T) {
	decode := func(keys string) (features.Request, error) {
		var in pb.LookupRequest
		require.NoError(t, protojson.Unmarshal([]byte(`{"queries":[{"view":"v","keys":`+keys+`}]}`), &in))
		return decodeRequest(&in)
	}
	got, err := decode(`[{"uints":["18446744073709551615",0],"nulls":[false,true]},{"strings":["a","b"]}]`)
	require.NoError(t, err)
	require.Equal(t, ask(features.Key{uint64(math.MaxUint64), "a"}, features.Key{nil, "b"}), got)

	for _, keys := range []string{
		`[{"ints":[1,2]},{"ints":[1]}]`,
		`[{"ints":[1]},{"ints":[1,2]}]`,
		`[{"ints":[1],"strings":["a"]}]`,
		`[{"ints":[1,2]},{"ints":[1],"strings":["a"]}]`,
		`[{"ints":[1,2],"nulls":[true]}]`,
		`[` + strings.Repeat(`{"ints":[1]},`, maxKeyColumns) + `{"ints":[1]}]`,
	} {
		_, err := decode(keys)
		require.ErrorIs(t, err, features.ErrInvalid, keys)
	}
}

func TestInvalidRequestsAreRefused(t *testing.T) {
	client := connect(t, serve(t, blank, Options{}))
	results, err := client.Lookup(t.Context(), ask(manyKeys(MaxKeys)...))
	require.NoError(t, err)
	require.Len(t, results[0].Rows, MaxKeys)

	for cause, request := range map[string]features.Request{
		"more than 10000 keys": {Queries: []features.Query{{Keys: manyKeys(MaxKeys)}, {Keys: manyKeys(1)}}},
		"1001 queries":         {Queries: make([]features.Query, MaxQueries+1)},
		"1001 features":        {Queries: []features.Query{{Features: make([]string, MaxFeatures+1)}}},
		"larger than max":      ask(features.Key{strings.Repeat("k", MaxRequestBytes)}),
		"not float64":          ask(features.Key{1.5}),
		"key [1 2]":            ask(features.Key{1}, features.Key{1, 2}),
		"key []":               ask(features.Key{}),
	} {
		_, err := client.Lookup(t.Context(), request)
		require.ErrorIs(t, err, features.ErrInvalid, cause)
		require.ErrorContains(t, err, cause)
	}
}

func TestErrorsKeepTheirKindAndText(t *testing.T) {
	for kind, code := range map[error]codes.Code{
		features.ErrUnknown:     codes.NotFound,
		features.ErrInvalid:     codes.InvalidArgument,
		features.ErrPast:        codes.OutOfRange,
		features.ErrNeedsCode:   codes.FailedPrecondition,
		features.ErrUnavailable: codes.Unavailable,
		errors.New("damaged"):   codes.Internal,
	} {
		sent := fmt.Errorf("view %q: %w", "v", kind)
		failing := func(context.Context, features.Request) ([]features.Result, error) { return nil, sent }
		_, err := connect(t, serve(t, failing, Options{})).Lookup(t.Context(), ask())
		require.EqualError(t, err, sent.Error())
		require.Equal(t, code, status.Code(err))
		require.Equal(t, code != codes.Internal, errors.Is(err, kind))
	}
}

func TestAFaultyStoreFailsOnlyTheCall(t *testing.T) {
	for cause, store := range map[string]fakeStore{
		"panicked: oops":      func(context.Context, features.Request) ([]features.Result, error) { panic("oops") },
		"a string among":      answering(table([]any{int64(1), "x"})),
		"cannot send a int32": answering(table([]any{int32(1), nil})),
		"does not fit":        answering(table([]any{int64(1)})),
	} {
		_, err := connect(t, serve(t, store, Options{})).Lookup(t.Context(), ask(manyKeys(2)...))
		require.ErrorContains(t, err, cause)
	}
}

func TestCatalogueSurvivesTheWire(t *testing.T) {
	got, err := connect(t, serve(t, blank, Options{})).Catalogue(t.Context())
	require.NoError(t, err)
	require.Equal(t, catalogue, got)
}

// BenchmarkLookup times client, wire and server together, on a store that costs nothing.
func BenchmarkLookup(b *testing.B) {
	for _, shape := range []struct{ keys, features int }{{1, 10}, {100, 4}} {
		b.Run(fmt.Sprintf("%dx%d", shape.keys, shape.features), func(b *testing.B) {
			column := slices.Repeat([]any{int64(1234)}, shape.keys)
			client := connect(b, serve(b, answering(table(slices.Repeat([][]any{column}, shape.features)...)), Options{}))
			request := ask(slices.Repeat([]features.Key{{int64(2654435762)}}, shape.keys)...)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := client.Lookup(b.Context(), request); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
