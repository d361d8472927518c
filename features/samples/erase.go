package samples

import (
	"context"
	"slices"

	"github.com/featurepipe/featurepipe/schemas"
)

// EraseEntities is [Erase] for the samples whose key has one of the values in a column.
func EraseEntities(ctx context.Context, dir, column string, keys ...string) (erased int, err error) {
	values := map[any]bool{}
	for _, kind := range []string{"string", "int64", "uint64"} {
		parts := schemas.KeyParts{{Type: kind}}
		for _, key := range keys {
			if encoded, _, err := parts.Append(nil, []any{key}); err == nil {
				decoded, _ := parts.Decode(encoded)
				values[decoded[0]] = true
			}
		}
	}
	return Erase(ctx, dir, func(s Sample) bool {
		return slices.ContainsFunc(s.Key, func(c Column) bool { return c.Name == column && values[c.Value] })
	})
}

// Dir is the log's directory.
func (l *Log) Dir() string { return l.files.dir }
