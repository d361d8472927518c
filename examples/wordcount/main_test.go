package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

func TestWordsAreCountedInTheWindowOfTheirArrival(t *testing.T) {
	h := streamingtest.New(t)
	lines := streamingtest.NewInput(h, func(string) time.Time { return h.Now() }, 0)
	counts := streamingtest.Collect(h, countWords(lines.Stream()))
	first, second := h.Now().Add(5*time.Second), h.Now().Add(10*time.Second)

	lines.Send("To be, or not -")
	h.Wait(4 * time.Second)
	lines.Send("to BE")
	require.Empty(t, counts.Take())

	h.Wait(time.Second)
	lines.Send("“Don't” be")
	require.ElementsMatch(t, []Count{{first, "to", 2}, {first, "be", 2}, {first, "or", 1}, {first, "not", 1}}, counts.Take())

	h.Drain()
	require.ElementsMatch(t, []Count{{second, "don't", 1}, {second, "be", 1}}, counts.Take())
}
