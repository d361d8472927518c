package serving

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

func encodeResult(result features.Result) (*pb.Result, error) {
	rows := result.Rows
	out := &pb.Result{Features: make([]*pb.FeatureColumn, len(result.Features)), TimesMs: make([]int64, len(rows))}
	for i, row := range rows {
		out.TimesMs[i] = row.Time.UnixMilli()
	}
	for f, name := range result.Features {
		column, err := encodeFeature(rows, f)
		if err != nil {
			return nil, fmt.Errorf("feature %q: %w", name, err)
		}
		column.Name = name
		out.Features[f] = column
	}
	return out, nil
}

func encodeFeature(rows []features.Row, f int) (c *pb.FeatureColumn, err error) {
	c = &pb.FeatureColumn{
		Statuses: make([]pb.Status, len(rows)),
		Nulls:    nullsOf(len(rows), func(i int) any { return rows[i].Values[f] }),
	}
	var sample any
	for i, row := range rows {
		c.Statuses[i] = pb.Status(row.Statuses[f])
		if sample == nil {
			sample = row.Values[f]
		}
	}
	switch sample.(type) {
	case nil:
	case int64, []int64:
		c.Ints, err = pack[int64](c, "int64", rows, f, sample)
	case uint64, []uint64:
		c.Uints, err = pack[uint64](c, "uint64", rows, f, sample)
	case float64, []float64:
		c.Doubles, err = pack[float64](c, "float64", rows, f, sample)
	case bool, []bool:
		c.Bools, err = pack[bool](c, "bool", rows, f, sample)
	case string, []string:
		c.Strings, err = pack[string](c, "string", rows, f, sample)
		c.Strings, c.RawStrings = encodeStrings(c.Strings)
	default:
		err = fmt.Errorf("cannot send a %T", sample)
	}
	return c, err
}

// pack gathers a feature whose values are like sample, a T or a []T. It sets the
// column's type and lengths.
func pack[T any](c *pb.FeatureColumn, element string, rows []features.Row, f int, sample any) ([]T, error) {
	c.Type = element
	_, isList := sample.([]T)
	if isList {
		c.Type, c.Lengths = "[]"+element, make([]uint32, len(rows))
	}
	values := make([]T, 0, len(rows))
	for i, row := range rows {
		var fits bool
		if isList {
			var list []T
			list, fits = row.Values[f].([]T)
			values, c.Lengths[i] = append(values, list...), uint32(len(list))
		} else {
			var value T
			value, fits = row.Values[f].(T)
			values = append(values, value)
		}
		if !fits && row.Values[f] != nil {
			return nil, fmt.Errorf("a %T among values of type %s", row.Values[f], c.Type)
		}
	}
	return values, nil
}

var errMalformed = errors.New("the server's answer does not fit the request")

func decodeResult(in *pb.Result, count int) (features.Result, error) {
	if len(in.TimesMs) != count {
		return features.Result{}, errMalformed
	}
	width := len(in.Features)
	result := features.Result{Features: make([]string, width), Rows: make([]features.Row, count)}
	cells, statuses := make([]any, count*width), make([]features.Status, count*width)
	for f, c := range in.Features {
		if err := decodeFeature(c, cursor{cells, f, width, c.Nulls}, count); err != nil {
			return features.Result{}, fmt.Errorf("feature %q: %w", c.Name, err)
		}
		result.Features[f] = c.Name
		for i, status := range c.Statuses {
			// A status from a newer server stays zero, which reads as unknown.
			if status > 0 && status <= pb.Status_STATUS_WARMING {
				statuses[i*width+f] = features.Status(status)
			}
		}
	}
	for i, ms := range in.TimesMs {
		result.Rows[i] = features.Row{Time: time.UnixMilli(ms).UTC(), Values: rowOf(cells, i, width), Statuses: rowOf(statuses, i, width)}
	}
	return result, nil
}

func decodeFeature(c *pb.FeatureColumn, to cursor, count int) error {
	if len(c.Statuses) != count || (len(c.Nulls) != 0 && len(c.Nulls) != count) {
		return errMalformed
	}
	switch strings.TrimPrefix(c.Type, "[]") {
	case "":
		return nil
	case "int64":
		return unpack(c, c.Ints, to, count)
	case "uint64":
		return unpack(c, c.Uints, to, count)
	case "float64":
		return unpack(c, c.Doubles, to, count)
	case "bool":
		return unpack(c, c.Bools, to, count)
	case "string":
		return unpack(c, decodeStrings(c.Strings, c.RawStrings), to, count)
	}
	return fmt.Errorf("this client does not know the type %q", c.Type)
}

func unpack[T any](c *pb.FeatureColumn, values []T, to cursor, count int) error {
	if !strings.HasPrefix(c.Type, "[]") {
		if len(values) != count {
			return errMalformed
		}
		scatter(to, values)
		return nil
	}
	if len(c.Lengths) != count {
		return errMalformed
	}
	if values == nil {
		values = []T{} // an empty list must not turn into JSON's null
	}
	lists := make([][]T, count)
	for i, n := range c.Lengths {
		if uint64(n) > uint64(len(values)) {
			return errMalformed
		}
		lists[i], values = values[:n:n], values[n:]
	}
	scatter(to, lists)
	return nil
}
