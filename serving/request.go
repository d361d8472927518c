package serving

import (
	"fmt"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

// The limits of one request. Past any of them, it fails with [features.ErrInvalid].
const (
	MaxRequestBytes = 4 << 20
	MaxQueries      = 1_000
	// MaxKeys counts the keys of all queries together.
	MaxKeys = 10_000
	// MaxFeatures counts the features that one query names.
	MaxFeatures = 1_000

	maxKeyColumns = 64
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", features.ErrInvalid, fmt.Sprintf(format, args...))
}

func encodeRequest(request features.Request) (*pb.LookupRequest, error) {
	out := &pb.LookupRequest{Queries: make([]*pb.Query, len(request.Queries))}
	if !request.At.IsZero() {
		out.At = timestamppb.New(request.At)
	}
	for i, query := range request.Queries {
		keys, err := encodeKeys(query.Keys)
		if err != nil {
			return nil, fmt.Errorf("view %q: %w", query.View, err)
		}
		out.Queries[i] = &pb.Query{View: query.View, Features: query.Features, Keys: keys}
	}
	return out, nil
}

func encodeKeys(keys []features.Key) (columns []*pb.KeyColumn, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	for _, key := range keys {
		if len(key) == 0 || len(key) != len(keys[0]) {
			return nil, invalid("key %v does not have one value for each key column", key)
		}
	}
	columns = make([]*pb.KeyColumn, len(keys[0]))
	for part := range columns {
		if columns[part], err = encodeKeyColumn(keys, part); err != nil {
			return nil, err
		}
	}
	return columns, nil
}

// encodeKeyColumn sends signed integers as they are, and any other column as
// text, which every type of key column accepts.
func encodeKeyColumn(keys []features.Key, part int) (*pb.KeyColumn, error) {
	column := &pb.KeyColumn{Nulls: nullsOf(len(keys), func(i int) any { return keys[i][part] })}
	ints := make([]int64, 0, len(keys))
	for _, key := range keys {
		if value := reflect.ValueOf(key[part]); value.CanInt() {
			ints = append(ints, value.Int())
		}
	}
	if len(ints) == len(keys) {
		column.Ints = ints
		return column, nil
	}
	texts := make([]string, len(keys))
	for i, key := range keys {
		switch value := reflect.ValueOf(key[part]); {
		case value.Kind() == reflect.String:
			texts[i] = value.String()
		case value.CanInt():
			texts[i] = strconv.FormatInt(value.Int(), 10)
		case value.CanUint():
			texts[i] = strconv.FormatUint(value.Uint(), 10)
		case value.IsValid():
			return nil, invalid("a key holds integers, strings or nil, not %s", value.Type())
		}
	}
	column.Strings, column.RawStrings = encodeStrings(texts)
	return column, nil
}

func decodeRequest(in *pb.LookupRequest) (request features.Request, err error) {
	if len(in.Queries) > MaxQueries {
		return request, invalid("%d queries, and the limit is %d", len(in.Queries), MaxQueries)
	}
	if in.At != nil {
		if err := in.At.CheckValid(); err != nil {
			return request, invalid("%v", err)
		}
		request.At = in.At.AsTime()
	}
	request.Queries = make([]features.Query, len(in.Queries))
	room := MaxKeys
	for i, query := range in.Queries {
		if len(query.Features) > MaxFeatures {
			return request, invalid("%d features in one query, and the limit is %d", len(query.Features), MaxFeatures)
		}
		keys, err := decodeKeys(query.Keys, room)
		if err != nil {
			return request, fmt.Errorf("view %q: %w", query.View, err)
		}
		room -= len(keys)
		request.Queries[i] = features.Query{View: query.View, Features: query.Features, Keys: keys}
	}
	return request, nil
}

// decodeKeys turns columns into at most room keys.
func decodeKeys(columns []*pb.KeyColumn, room int) ([]features.Key, error) {
	width := len(columns)
	if width == 0 {
		return nil, nil
	}
	count := keyCount(columns[0])
	switch {
	case count > room:
		return nil, invalid("more than %d keys in one request", MaxKeys)
	case width > maxKeyColumns:
		return nil, invalid("%d key columns: put all the keys of a column in one entry", width)
	}
	cells := make([]any, count*width)
	for part, c := range columns {
		values := len(c.Ints) + len(c.Uints) + len(c.Strings) + len(c.RawStrings)
		if values != count || keyCount(c) != count || (len(c.Nulls) != 0 && len(c.Nulls) != count) {
			return nil, invalid("each key column needs one value for each key, all in one field")
		}
		to := cursor{cells, part, width, c.Nulls}
		scatter(to, c.Ints)
		scatter(to, c.Uints)
		scatter(to, decodeStrings(c.Strings, c.RawStrings))
	}
	keys := make([]features.Key, count)
	for i := range keys {
		keys[i] = rowOf(cells, i, width)
	}
	return keys, nil
}

func keyCount(c *pb.KeyColumn) int {
	return max(len(c.Ints), len(c.Uints), len(c.Strings), len(c.RawStrings))
}
