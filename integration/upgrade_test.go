package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/examples/upgrading/orders"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

// These are the steps of docs/upgrading.md.
func TestUpgradeAndRollBack(t *testing.T) {
	t.Parallel()
	topic, redis, data, archive := newTopic(t, 1), testservers.Redis(t), t.TempDir(), t.TempDir()
	savepoint := filepath.Join(t.TempDir(), "before")
	order := func(customer string, cents int64, refunded bool, age time.Duration) {
		text, err := json.Marshal(orders.Order{CustomerID: customer, Cents: cents, Refunded: refunded, TS: time.Now().Add(-age)})
		require.NoError(t, err)
		topic.write(0, text)
	}
	run := func(program string, flags ...string) *process {
		return start(t, program, slices.Concat([]string{
			"run", "--data", data, "--kafka", topic.brokers[0], "--topic", topic.name, "--redis", redis, "--archive", archive, "--grpc", "127.0.0.1:0",
		}, flags)...)
	}
	server := featureserve(t, "--redis", redis)
	ada := func(names ...string) (string, error) {
		results, err := server.client.Lookup(t.Context(), features.Request{Queries: []features.Query{{View: "customer", Features: names, Keys: []features.Key{{"ada"}}}}})
		if err != nil {
			return "", err
		}
		var values []string
		for i, name := range results[0].Features {
			values = append(values, fmt.Sprint(name, " ", results[0].Rows[0].Values[i], " ", results[0].Rows[0].Statuses[i]))
		}
		return strings.Join(values, ", "), nil
	}
	await := func(want string) {
		t.Helper()
		eventually(t, func() error {
			if got, err := ada(); err != nil || got != want {
				return fmt.Errorf("got %q (%v), and want %q", got, err, want)
			}
			return nil
		})
	}

	order("bob", 1, false, 9*day)
	order("ada", 500, false, 2*day)
	order("ada", 900, true, day)
	job := run("before")
	await("orders_7d 2 present, spend_7d 1400 present")

	// From here on, no lookup may fail.
	watching, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for ; watching.Err() == nil; time.Sleep(time.Millisecond) {
			if _, err := ada("orders_7d", "spend_7d"); !assert.NoError(t, err) {
				return
			}
		}
	})

	plan := start(t, "after", "plan", "--data", data).succeeds()
	require.Regexp(t, `customer__largest_7d +added`, plan)
	require.Regexp(t, `customer__spend_7d +kept`, plan)
	require.Regexp(t, `customer__spend_7d_v2 +added`, plan)

	start(t, "before", "savepoint", "--data", data, "--stop", "--to", savepoint).succeeds()
	job.succeeds()
	require.Regexp(t, `customer__orders_7d +kept`, start(t, "after", "plan", "--from", savepoint).succeeds())
	order("ada", 30, false, time.Hour)
	job = run("after", "--from", savepoint, "--parallelism", "3")
	await("orders_7d 3 present, spend_7d 1430 present, spend_7d_v2 30 warming, largest_7d 30 warming")
	job.stop()

	for range 2 { // as a supervisor would repeat it
		job = run("after", "--from", savepoint, "--fill", archive)
		job.address()
		await("orders_7d 3 present, spend_7d 1430 present, spend_7d_v2 530 present, largest_7d 900 present")
		job.stop()
	}

	order("ada", 4, false, time.Minute)
	job = run("before", "--from", savepoint, "--rollback")
	await("orders_7d 4 present, spend_7d 1434 present")
	job.stop()
}
