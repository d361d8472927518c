// Package faulttest puts one job through crashes, failing disks and damage, and checks
// its state, output and dead letters against brute force. For the long mode:
//
//	go test ./internal/faulttest -run Seeded -seeds 1000
//
// A seed fixes the input, the settings and the faults, but not how goroutines interleave,
// so repeat a failure with -first SEED -seeds 1 -count 100.
package faulttest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/testservers"
)

var (
	seeds = flag.Uint64("seeds", 30, "how many seeds to run")
	first = flag.Uint64("first", 0, "the first seed")
)

var faults = []struct {
	name   string
	inject func(*world)
}{
	{"crash", (*world).crash}, {"crash", (*world).crash}, {"crash", (*world).crash},
	{"failing store", (*world).failingStore}, {"slow store", (*world).slowStore},
	{"full disk", (*world).fullDisk}, {"full disk", (*world).fullDisk},
	{"damage", (*world).damage}, {"damage", (*world).damage}, {"move", (*world).move},
}

func TestSeededFaults(t *testing.T) {
	// A panic on any goroutine then names the seeds that were running.
	debug.SetTraceback("all")
	require.NoError(t, os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1"))
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("seed", fmt.Sprint(seed))))
			const rounds, perRound = 6, 200
			w := newWorld(t, seed, (rounds+1)*perRound)
			if seed%4 == 1 {
				w.redis = testservers.Redis(t)
			}
			for range rounds {
				w.arrived += w.r.IntN(perRound)
				w.config.Parallelism, w.config.Memory = 1+w.r.IntN(4), pick[int64](w.r, 16<<10, 128<<10, 64<<20)
				w.config.Batch, w.config.TolerableFailures = w.r.IntN(5) == 0, pick(w.r, -1, 3)
				w.chunk, w.batchSize = pick(w.r, 40, 100), pick(w.r, 1, 7, 1024)
				fault := pick(w.r, faults...)
				t.Log(fault.name)
				fault.inject(w)
			}
			w.chunk = len(w.events)
			w.finish()
		})
	}
}

// The run that crashes restores a checkpoint, commits its output, and takes one more.
func TestACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	before := newWorld(t, 0, 300)
	before.arrived, before.ledger.refusal = 100, errors.New("not yet")
	require.ErrorIs(t, before.run(t.Context(), nil), before.ledger.refusal)
	copyOf := func(t *testing.T, from *world, kept int) *world {
		w := newWorld(t, 0, len(from.events))
		w.disk, w.ledger, w.r = from.disk, from.ledger.clone(), before.r
		w.losePower(kept)
		return w
	}
	step := int64(0)
	for crashed := true; crashed; step++ {
		crashed = false
		t.Run(fmt.Sprint("step=", step), func(t *testing.T) {
			w := copyOf(t, before, 0)
			w.arrived = 200
			crashed = w.crashAt(step)
			for _, kept := range []int{0, 50} {
				copyOf(t, w, kept).finish()
			}
		})
	}
	t.Logf("%d steps", step)
}
