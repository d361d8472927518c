package checkpoint_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/checkpoint"
)

func TestCoordinator(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	c := checkpoint.NewCoordinator(checkpoint.Policy{Interval: 10 * time.Second, MinPause: 3 * time.Second, Tolerated: 1}, 4, at(0))
	full := errors.New("disk full")
	var transcript []string
	for _, attempt := range []struct {
		took    time.Duration
		failure error
	}{{time.Second, nil}, {9 * time.Second, full}, {time.Second, nil}, {time.Second, full}, {time.Second, full}} {
		began := c.Due()
		transcript = append(transcript, fmt.Sprint(c.Begin(began), " at ", began.Unix(), ": ", c.End(began.Add(attempt.took), attempt.failure)))
	}
	require.Equal(t, []string{
		"5 at 10: <nil>", "6 at 20: <nil>", "7 at 32: <nil>", "8 at 42: <nil>", "9 at 52: checkpoint 9 failed (2 in a row): disk full",
	}, transcript)
}
