package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/serving"
)

const retryPause = 50 * time.Millisecond

type getCommand struct {
	storeFlags
	Server string `group:"Store (one of these)" xor:"store" required:"" placeholder:"ADDR" help:"Ask the gRPC server at HOST:PORT or unix:PATH."`

	View     string   `required:"" placeholder:"NAME" help:"The view to read."`
	Features []string `placeholder:"NAME" help:"Print only these features."`
	At       instant  `placeholder:"TIME" help:"Read as of this time, in RFC 3339 or since the epoch. Default: now."`
	Status   bool     `help:"Add each value's status, under \"_status\"."`
	Timeout  duration `default:"10s" help:"How long to wait for a store that is unavailable."`
	Token    string   `placeholder:"TOKEN" help:"The bearer token of --server. Better set as FEATUREPIPE_TOKEN."`
	Job      string   `placeholder:"NAME" help:"The job whose custom aggregates to use. Default: all in this program."`

	Keys []string `arg:"" name:"key" help:"A composite key is one CSV record. Put -- before keys that start with a dash."`
}

func (getCommand) Help() string {
	return `It prints one JSON object for each key, in the order asked: the key's columns, then its features.

Examples:

    $0 get --data data --view user 42 43
    $0 get --server 127.0.0.1:7070 --view user --features views_1h,spend_7d --status 42
    $0 get --redis redis://localhost:6379 --view user_search 'u1,"shoes, red"'`
}

func (c *getCommand) Run(ctx context.Context, a *app) (err error) {
	store, err := patiently(ctx, c.Timeout, func(ctx context.Context) (closingStore, error) { return c.connect(ctx, a) })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	views, err := patiently(ctx, c.Timeout, func(ctx context.Context) ([]features.ViewInfo, error) {
		views, err := store.Catalogue(ctx)
		if slices.ContainsFunc(views, func(view features.ViewInfo) bool { return view.Name == c.View }) {
			return views, nil // whatever is the matter with the others
		}
		return views, err
	})
	if err != nil {
		return err
	}
	view, query, err := queryOf(views, c.View, c.Features, c.Keys)
	if err != nil {
		return err
	}
	for keys := range slices.Chunk(query.Keys, serving.MaxKeys) {
		query.Keys = keys
		results, err := patiently(ctx, c.Timeout, func(ctx context.Context) ([]features.Result, error) {
			return store.Lookup(ctx, features.Request{At: c.At.Time, Queries: []features.Query{query}})
		})
		if err != nil {
			return err
		}
		if err := writeRows(a.stdout, view.Key, keys, results[0], c.Status); err != nil {
			return err
		}
	}
	return nil
}

func (c *getCommand) connect(ctx context.Context, a *app) (closingStore, error) {
	if c.Server != "" {
		return serving.Dial(c.Server, serving.WithToken(c.Token))
	}
	if c.Data != "" { // a server waits for the directory, but here it is a typing mistake
		if _, err := os.Stat(c.Data); err != nil {
			return nil, fmt.Errorf("--data: %w", err)
		}
	}
	return c.open(ctx, a, c.Job)
}

// patiently repeats a call while the store is unavailable, until the timeout.
func patiently[T any](ctx context.Context, timeout duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(timeout), fmt.Errorf("no answer within --timeout %v", time.Duration(timeout)))
	defer cancel()
	var cause error
	for {
		value, err := call(ctx)
		if !errors.Is(err, features.ErrUnavailable) && !errors.Is(err, context.DeadlineExceeded) {
			return value, err
		}
		if cause == nil || !errors.Is(err, context.DeadlineExceeded) {
			cause = err
		}
		select {
		case <-ctx.Done():
			return value, fmt.Errorf("%w: %w", context.Cause(ctx), cause)
		case <-time.After(retryPause):
		}
	}
}

// queryOf reads names and keys as they are written on a command line.
func queryOf(views []features.ViewInfo, name string, selected, keys []string) (features.ViewInfo, features.Query, error) {
	var names []string
	for _, view := range views {
		names = append(names, view.Name)
	}
	i := slices.Index(names, name)
	if i < 0 {
		return features.ViewInfo{}, features.Query{},
			fmt.Errorf("view %q is %w, which has: %s", name, features.ErrUnknown, strings.Join(names, ", "))
	}
	view := views[i]
	// Unknown features are left for the store to refuse.
	place := func(name string) int {
		return slices.IndexFunc(view.Features, func(f features.FeatureInfo) bool { return f.Name == name })
	}
	selected = slices.SortedFunc(slices.Values(selected), func(a, b string) int { return place(a) - place(b) })
	query := features.Query{View: name, Features: slices.Compact(selected)}
	for _, text := range keys {
		key, err := parseKey(text, view.Key)
		if err != nil {
			return view, query, usagef("key %q: %w", text, err)
		}
		query.Keys = append(query.Keys, key)
	}
	return view, query, nil
}

func parseKey(text string, columns []features.Column) (key features.Key, err error) {
	parts := []string{text}
	if len(columns) > 1 {
		records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
		if err != nil || len(records) != 1 || len(records[0]) != len(columns) {
			var names []string
			for _, column := range columns {
				names = append(names, column.Name)
			}
			return nil, fmt.Errorf("want one CSV record of %s", strings.Join(names, ","))
		}
		parts = records[0]
	}
	key = make(features.Key, len(columns))
	for i, column := range columns {
		switch column.Type {
		case "int64":
			key[i], err = strconv.ParseInt(parts[i], 10, 64)
		case "uint64":
			key[i], err = strconv.ParseUint(parts[i], 10, 64)
		default:
			key[i] = parts[i]
		}
		if err != nil {
			return nil, fmt.Errorf("%s has the type %s", column.Name, column.Type)
		}
	}
	return key, nil
}
