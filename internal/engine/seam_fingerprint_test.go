package engine

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

type stamped struct{ At time.Time }

type visit struct {
	stamped
	A, B    int
	Price   schemas.Optional[float64]
	Note    *string
	Tags    map[string]int
	Path    []string
	Address netip.Addr
	Next    *visit
	Cache   int `json:"-"`
}

func TestFingerprintsIgnoreOnlyWhatFormatsChange(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_123)
	groups := [][]visit{
		{{}, {Price: schemas.Some(math.NaN())}, {Note: new("")}, {Tags: map[string]int{}}, {Path: []string{}}, {Cache: 1}},
		{{stamped: stamped{at}}, {stamped: stamped{at.In(time.FixedZone("", 3600))}}, {stamped: stamped{at.Add(999 * time.Microsecond)}}},
		{{stamped: stamped{at.Add(time.Millisecond)}}},
		{{Price: schemas.Some(0.0)}, {Price: schemas.Some(math.Copysign(0, -1))}},
		{{Tags: map[string]int{"a": 1, "b": 2, "c": 3}}, {Tags: map[string]int{"c": 3, "b": 2, "a": 1}}},
		{{Tags: map[string]int{"a": 2, "b": 1, "c": 3}}},
		{{A: 1}}, {{B: 1}}, {{Note: new("a")}}, {{Path: []string{"a", "b"}}}, {{Path: []string{"b", "a"}}},
		{{Address: netip.MustParseAddr("127.0.0.1")}}, {{Address: netip.MustParseAddr("127.0.0.2")}},
		{{Next: &visit{A: 1}}}, {{Next: &visit{A: 2}}},
	}
	print, seen := newFingerprinter[visit](), map[uint64]bool{}
	for i, group := range groups {
		require.False(t, seen[print(&group[0])], i)
		seen[print(&group[0])] = true
		for j := range group {
			require.Equal(t, print(&group[0]), print(&group[j]), "%d, %d", i, j)
		}
	}
}

func TestRecentCoversTheDisorderWithinALimit(t *testing.T) {
	for _, c := range []struct{ lag, want int64 }{{10, usualPrints}, {300_000, 300_000}, {day, mostPrints}} {
		var at int64
		r := newRecent(nil, func(v *int64) uint64 { return uint64(*v) }, c.lag, &at, 1<<20)
		for ; at < 1_200_000; at++ {
			r.add(at, &at)
		}
		h := r.history()
		require.InDelta(t, c.want, len(h.Prints), 2*sampleEvery)
		require.EqualValues(t, at-h.Floor, len(h.Prints))
	}
}

func BenchmarkRecent(b *testing.B) {
	type event struct {
		User, Item schemas.Optional[int64]
		Behavior   string
		Price      schemas.Optional[float64]
		TS         time.Time
	}
	var at int64
	r, value := newRecent(nil, newFingerprinter[event](), 5000, &at, 64<<20), event{Behavior: "pv"}
	for ; b.Loop(); at++ {
		r.add(at, &value)
	}
}
