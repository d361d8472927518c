package spill_test

import (
	"bytes"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/spill"
)

func TestLogsGiveBackTheirRecordsAndLeaveNoFile(t *testing.T) {
	for _, memory := range []int64{0, 64 << 10, 1 << 30} {
		r, fs := rand.New(rand.NewPCG(1, 0)), vfs.NewMem()
		file := spill.NewPool(fs, "spill", memory).NewFile(2)
		logs, want := []spill.Log{file.NewLog(), file.NewLog()}, make([][][]byte, 2)
		for i := range 2000 {
			at, record := r.IntN(2), bytes.Repeat([]byte{byte(i)}, r.IntN(1<<r.IntN(17)))
			require.NoError(t, logs[at].Add(record))
			want[at] = append(want[at], record)
		}
		names, _ := fs.List("spill")
		require.Equal(t, memory < 1<<30, len(names) == 1)
		for at := range logs {
			var got [][]byte
			for !logs[at].Empty() {
				block, err := logs[at].Take(nil)
				require.NoError(t, err)
				for record := range spill.Records(block) {
					got = append(got, record)
				}
			}
			require.Equal(t, want[at], got)
		}
		require.NoError(t, file.Close())
		names, _ = fs.List("spill")
		require.Empty(t, names)
	}
}

func TestAFullDiskIsAnError(t *testing.T) {
	full := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWriteAt {
			return syscall.ENOSPC
		}
		return nil
	}))
	log := spill.NewPool(full, "spill", 0).NewFile(1).NewLog()
	require.NoError(t, log.Add(make([]byte, 1000)))
	require.ErrorIs(t, log.Add(make([]byte, 1000)), syscall.ENOSPC)
}
