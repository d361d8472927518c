package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/bench/workload"
)

// sampleEvery picks keys by their id, which says nothing about how busy they are.
const sampleEvery = 101

// checkShop compares every feature of a sample of keys with brute force.
func checkShop(ctx context.Context, b *bench, program, data string) (string, error) {
	samples := make([][]workload.Event, len(workload.Views))
	var newest int64
	if err := b.eachEvent(func(line []byte) error {
		var e workload.Event
		if err := json.Unmarshal(line, &e); err != nil {
			return err
		}
		newest = max(newest, e.TS)
		for i, view := range workload.Views {
			if view.Key(e)%sampleEvery == 0 {
				samples[i] = append(samples[i], e)
			}
		}
		return ctx.Err()
	}); err != nil {
		return "", err
	}

	var compared []string
	for i, view := range workload.Views {
		events := view.Group(samples[i])
		keys := slices.Sorted(maps.Keys(events))
		args := []string{"get", "--data", data, "--view", view.Name}
		for _, key := range keys {
			args = append(args, fmt.Sprint(key))
		}
		output, err := execute(ctx, program, args...)
		if err != nil {
			return "", err
		}
		rows := json.NewDecoder(strings.NewReader(output))
		for _, key := range keys {
			var got workload.Row
			if err = rows.Decode(&got); err == nil {
				err = view.Row(events[key], time.UnixMilli(newest+1)).Check(got)
			}
			if err != nil {
				return "", fmt.Errorf("%s %d: %w", view.Name, key, err)
			}
		}
		compared = append(compared, fmt.Sprintf("%d %ss", len(keys), view.Name))
	}
	return "every feature of " + strings.Join(compared, " and ") + " equals brute force", nil
}
