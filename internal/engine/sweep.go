package engine

import (
	"encoding/binary"

	"github.com/featurepipe/featurepipe/state"
)

// Sweep visits a table's keys in the background, so that visit can delete what has
// expired. A few passes in a value's lifetime cost far less than a timer for each.
// Now is the clock that lifetimes follow, and MinTime while it is unknown.
func Sweep[V any](t *Task, name string, table *state.Table[V], lifetime int64, now func() int64, visit func(state.Key, *V)) {
	const passes, step = 4, 256
	period := max(lifetime/passes, 1)
	var (
		cursor           *state.Cursor
		inMemory, onDisk = MinTime, MinTime // when each was last swept
		diskChanged      = true             // Only a checkpoint brings the disk up to date.
	)
	for _, part := range t.Note("sweep of "+t.StateName(name), func() ([]byte, error) { return binary.AppendVarint(nil, onDisk), nil }) {
		if saved, _ := binary.Varint(part); onDisk == MinTime || saved < onDisk {
			onDisk = saved
		}
	}
	sweepSome := func() (more bool) {
		at := now()
		if at == MinTime {
			return false
		}
		if at-period > inMemory {
			inMemory = at
			table.ScanChanged(visit)
		}
		if cursor == nil && diskChanged && at-period > onDisk {
			cursor, diskChanged = new(state.Cursor), false
		}
		if cursor != nil && table.Scan(cursor, step, visit) {
			cursor, onDisk = nil, min(at, t.Run.Now())
		}
		return cursor != nil
	}
	t.OnBatch(func() error {
		if sweepSome() {
			t.Wake()
		}
		return nil
	})
	t.OnBarrier(func() error {
		// Runs on files may all be too short to finish a sweep on the side.
		for t.stopped && t.Run.InputEnded && t.err == nil && sweepSome() {
			t.Store.Settle()
		}
		diskChanged = true
		return nil
	})
}
