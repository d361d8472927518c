package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// printKey prints an object with a member for each table or view that has the key.
func (c *inspectCommand) printKey(ctx context.Context, to io.Writer, s *snapshot, store features.Store) error {
	found, names, fits := map[string]any{}, []string(nil), false
	var misfit error
	for _, table := range slices.Sorted(maps.Keys(s.Tables)) {
		info, name := s.Tables[table], table
		view, isView := features.ViewOfTable(table)
		if isView {
			name = view
		}
		owner := cmp.Or(info.Of, name)
		if names = append(names, owner); c.State != "" && c.State != table && c.State != owner {
			continue
		}
		values, key, err := keyOfTypes(*c.Key, info.Key)
		if err != nil {
			misfit = err
			continue
		}
		var value any
		if fits = true; isView {
			value, err = featuresOf(ctx, store, view, values)
		} else {
			value, err = stateOf(s, table, key)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		} else if value != nil {
			found[name] = value
		}
	}
	if !fits && misfit != nil {
		return usagef("key %q: %w", *c.Key, misfit)
	} else if !fits && c.State != "" {
		return fmt.Errorf("%s has no state or view %q, only: %s", c.Path, c.State, strings.Join(slices.Compact(names), ", "))
	}
	return printJSON(to, found)
}

// keyOfTypes reads a key for a table whose key is as [schemas.KeyParts.Types] describes it.
func keyOfTypes(text, types string) (features.Key, state.Key, error) {
	var parts schemas.KeyParts
	var columns []features.Column
	for part := range strings.SplitSeq(strings.Trim(types, "()"), ",") {
		colon := strings.LastIndex(part, ":")
		parts = append(parts, schemas.KeyPart{Type: part[colon+1:]})
		columns = append(columns, features.Column{Name: cmp.Or(part[:max(colon, 0)], "the key"), Type: part[colon+1:]})
	}
	values, err := parseKey(text, columns)
	if err != nil {
		return nil, state.Key{}, err
	}
	encoded, _, err := parts.Append([]byte{0}, values)
	return values, state.NewKey(encoded), err
}

// featuresOf returns nil for a key that the view has not seen.
func featuresOf(ctx context.Context, store features.Store, view string, key features.Key) (any, error) {
	results, err := store.Lookup(ctx, features.Request{Queries: []features.Query{{View: view, Keys: []features.Key{key}}}})
	if err != nil || slices.Contains(results[0].Rows[0].Statuses, features.KeyNotFound) {
		return nil, err
	}
	var members []string
	for i, name := range results[0].Features {
		members = append(members, member(name, results[0].Rows[0].Values[i]))
	}
	return json.RawMessage(object(members)), nil
}

// stateOf returns a key's value, its further pages or the times of its timers; or nil.
func stateOf(s *snapshot, table string, key state.Key) (any, error) {
	shape, prefix := s.Tables[table].Type, key.Bytes
	if shape == "timers" { // They lie in order of time.
		prefix = prefix[:1]
	}
	var whole any
	var several []any
	err := s.state.Rows(table, prefix, func(name, stored []byte) error {
		if shape == "timers" {
			if at, owner := state.TimerOf(name); bytes.Equal(owner, key.Encoding()) {
				several = append(several, time.UnixMilli(at).UTC().Format(time.RFC3339Nano))
			}
			return nil
		}
		value, _, err := schemas.DecodeShape(shape, bytes.Clone(stored))
		if len(name) == len(key.Bytes) {
			whole = value
		} else {
			several = append(several, value)
		}
		return err
	})
	if several != nil {
		return several, err
	}
	return whole, err
}
