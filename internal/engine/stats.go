package engine

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
)

// Counts tally what became of the records between two barriers.
type Counts struct {
	Records, Tombstones, NullKeys int64
	Repeats, Erased               int64
	DeadLetters                   map[string]int64
	FirstDeadLetter               string
}

func (c *Counts) deadLetter(l letter) {
	if c.DeadLetters == nil {
		c.DeadLetters = map[string]int64{}
		c.FirstDeadLetter = fmt.Sprintf("%s:%d: %s", l.Split, l.Offset, l.Error)
	}
	c.DeadLetters[string(l.Cause)]++
}

func (c *Counts) add(more Counts) {
	c.Records += more.Records
	c.Tombstones += more.Tombstones
	c.NullKeys += more.NullKeys
	c.Erased += more.Erased
	c.Repeats += more.Repeats
	c.FirstDeadLetter = cmp.Or(c.FirstDeadLetter, more.FirstDeadLetter)
	if more.DeadLetters != nil && c.DeadLetters == nil {
		c.DeadLetters = map[string]int64{}
	}
	for cause, n := range more.DeadLetters {
		c.DeadLetters[cause] += n
	}
}

// Stats describe a call of [Job.Run], up to its last checkpoint.
type Stats struct {
	Counts
	Checkpoints, Restarts int
	// AwaitsWatermark says that some event-time timer has yet to fire.
	AwaitsWatermark bool
}

// Stats may be called while the job runs.
func (j *Job) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	stats := j.stats
	stats.DeadLetters = maps.Clone(stats.DeadLetters)
	return stats
}

func (j *Job) updateStats(update func(*Stats)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	update(&j.stats)
}

// progress counts the records of a batch run as it goes.
type progress struct {
	read, shuffled, replayed atomic.Int64
	fed                      sync.Map // the ids of the stages that got records other than questions
}

func (p *progress) reset() {
	p.read.Store(0)
	p.shuffled.Store(0)
	p.replayed.Store(0)
	p.fed.Clear()
}

// Progress tells how many records a batch run has read, how many have reached a stage
// that has begun its work, and about how many of those it is done with.
func (j *Job) Progress() (read, shuffled, replayed int64) {
	replayed = j.progress.replayed.Load() // first, so that it is never the greater
	return j.progress.read.Load(), j.progress.shuffled.Load(), replayed
}

// Fed reports whether a stage of a batch run got any record that is not a question.
func (s *Stage) Fed() bool {
	_, fed := s.job.progress.fed.Load(s.id)
	return fed
}
