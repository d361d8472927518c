package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestReportGivesMediansAndRatios(t *testing.T) {
	run := func(working, whole, mebibytes int64) measurement {
		return measurement{6000, time.Duration(working) * time.Second, time.Duration(whole) * time.Second, mebibytes << 20, ""}
	}
	var out strings.Builder
	require.NoError(t, report(&out, "shop", 6000, []result{
		{side: "ours", runs: []measurement{run(2, 2, 900), run(10, 10, 100), run(1, 1, 200)}},
		{side: "peer", runs: []measurement{run(6, 7, 700), run(12, 13, 900)}},
		{side: "slow", stoppedAfter: time.Minute},
	}))
	text := strings.Join(strings.Fields(out.String()), " ")
	require.Contains(t, text, "ours 3,000 600 to 6,000 2.00 s 200 MiB")
	require.Contains(t, text, "peer 750 500 to 1,000 10.00 s 800 MiB 4.00x the events/s (5.00x as whole processes), 0.25x the memory")
	require.Contains(t, text, "slow stopped over 1m0s")
}

func TestChecksumsMustAgree(t *testing.T) {
	runs := func(side string, checksums ...string) result {
		r := result{side: side}
		for _, sum := range checksums {
			r.runs = append(r.runs, measurement{checksum: sum})
		}
		return r
	}
	require.NoError(t, agree([]result{runs("ours", "a", "a"), runs("peer", "a", "a"), runs("stopped")}))
	require.ErrorContains(t, agree([]result{runs("ours", "a", "a"), runs("peer", "a", "b")}), `peer: "b"`)
	require.ErrorContains(t, agree([]result{runs("ours", "a", "b"), runs("peer", "a", "a")}), `ours: "b"`)
	require.ErrorContains(t, agree([]result{runs("ours", "a"), runs("silent", "")}), "checksums differ")
	require.ErrorContains(t, agree([]result{runs("ours", "a"), runs("stopped")}), "no peer finished")
}
