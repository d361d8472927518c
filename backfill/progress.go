package backfill

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
)

// Progress says how far a phase has come.
type Progress struct {
	// Phase is "reading", "computing" or "writing". A job with several shuffles
	// computes for each, and Total then grows.
	Phase string
	// Total is zero while reading, as the number of events is not known before.
	Done, Total int64
}

type meter struct {
	rows, written atomic.Int64
	done          chan struct{}
	reporter      sync.WaitGroup
}

func startMeter(job *engine.Job, report func(Progress)) *meter {
	m := &meter{done: make(chan struct{})}
	if report != nil {
		m.reporter.Go(func() {
			for tick := time.Tick(100 * time.Millisecond); ; {
				select {
				case <-tick:
					report(m.read(job))
				case <-m.done:
					return
				}
			}
		})
	}
	return m
}

func (m *meter) read(job *engine.Job) Progress {
	read, shuffled, replayed := job.Progress()
	if rows := m.rows.Load(); rows > 0 {
		return Progress{"writing", m.written.Load(), rows}
	} else if shuffled > 0 {
		return Progress{"computing", replayed, shuffled}
	}
	return Progress{"reading", read, 0}
}

func (m *meter) stop() {
	close(m.done)
	m.reporter.Wait()
}
