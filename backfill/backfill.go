// Package backfill computes what a job's features were at past moments, for training
// sets, and checks served values against history.
//
// It runs the job itself, in batch mode. Nothing is written to the job's sinks or its
// online store, and operators that the chosen features do not need are left out.
package backfill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/featurepipe/featurepipe/backfill/internal/table"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A Request describes a training set. It needs a Spine or a Grid.
type Request struct {
	Spine Spine
	Grid  Grid
	// Features are columns such as "user__views_1h", or views, which stand for all of
	// theirs. None means all.
	Features []string
	// Output is a local or s3:// file. Its extension chooses Parquet, Arrow, CSV or JSON Lines.
	Output string
	Options
}

// A Spine is a table with a time, the key columns of each chosen view, and any others.
// Each of its rows comes back, in order, with the features as they were at its time.
type Spine struct {
	Paths []string
	files.Options
	// Time names the time column. By default it is the first that exists of ts,
	// event_timestamp, timestamp, event_time, time and TimeHints.
	Time      string
	TimeHints []string
}

// A Grid asks for every key of one view at From, and at each step after it up to To.
type Grid struct {
	From, To time.Time
	Every    time.Duration
}

// Options say how to replay history. The zero value of a field selects its default.
type Options struct {
	// AsKnown counts an event only after its arrival, which the job's source must tell:
	// see files.Options.Arrival.
	AsKnown bool
	// SkipBad sets aside the events that cannot be read. Without it, one is an error.
	SkipBad bool
	// Memory is the bytes that the process may use: by default, [DefaultMemory].
	Memory int64
	// Parallelism is, by default, the number of processors, and at most one for each 16 MiB.
	Parallelism int
	// TempDir takes what does not fit in memory: by default, the system's.
	TempDir string
	// Progress is called a few times a second, from another goroutine.
	Progress func(Progress)
	Logger   *slog.Logger
}

// DefaultMemory is 1 GiB, or streaming.DefaultMemory if that is less. More does not help much.
func DefaultMemory() int64 { return min(1<<30, streaming.DefaultMemory()) }

// A Summary describes a finished training set.
type Summary struct {
	Rows, Events int64
	// Features are the columns that were added, and Nulls counts the nulls in each.
	Features []string
	Nulls    []int64
	// NullKeys counts an event once for each view or keyed operator that skipped it.
	NullKeys int64
	// SetAside counts dead letters by cause. They are in the file DeadLetters.
	SetAside        map[string]int64
	DeadLetters     string
	FirstDeadLetter string
}

// ErrBadRecord is an event that cannot be read. See Options.SkipBad.
var ErrBadRecord = errors.New("bad record")

// Run writes a training set, whole or not at all. It uses the job up: define another to run it again.
func Run(ctx context.Context, job *streaming.Job, request Request) (Summary, error) {
	if err := table.CheckPath(request.Output); err != nil {
		return Summary{}, err
	}
	r, err := newReplay(job, request.Features, request.Options)
	if err != nil {
		return Summary{}, err
	}
	defer r.close()

	var set trainingSet
	switch hasGrid := request.Grid != (Grid{}); {
	case hasGrid == (len(request.Spine.Paths) > 0):
		err = errors.New("a backfill needs either a spine or a range of times")
	case hasGrid:
		set, err = newGridSet(r, request.Grid)
	default:
		set, err = newSpineSet(ctx, r, request.Spine)
	}
	if err != nil {
		return Summary{}, err
	}
	defer set.close()

	// A name that cannot be written is better found before the work than after.
	if err := checkWritable(ctx, request.Output); err != nil {
		return Summary{}, err
	}
	if err := r.run(ctx); err != nil {
		return Summary{}, err
	}
	return r.write(ctx, set, request.Output)
}

// A trainingSet adds its questions to a replay. Once that has run, it has the rows.
type trainingSet interface {
	// leading returns the columns that come before the features.
	leading() *arrow.Schema
	rows() int64
	// next returns those columns of some more rows, and each view's answers to them.
	next() (arrow.RecordBatch, []answers, error)
	close()
}

func (o Options) withDefaults() (Options, error) {
	o.Memory, o.Logger = cmp.Or(o.Memory, DefaultMemory()), cmp.Or(o.Logger, slog.Default())
	// Each task has buffers of its own.
	o.Parallelism = cmp.Or(o.Parallelism, min(runtime.GOMAXPROCS(0), max(int(o.Memory>>24), 1), state.Groups))
	if o.Memory < 0 {
		return o, fmt.Errorf("the memory must not be negative")
	}
	return o, nil
}
