package cli

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Job is what the commands run and serve. [NewJob] makes one.
type Job interface {
	jobName() string
	// build defines the job on the input that the flags name, or on none if nil.
	build(*inputFlags) (*streaming.Job, error)
	// timeColumns names the fields of its events that are times.
	timeColumns() []string
	// buildDemo returns a nil job if there is no demo.
	buildDemo() (*streaming.Job, display)
}

// An EventJob is a [Job] that reads one stream of events.
type EventJob[T any] struct {
	name      string
	eventTime func(T) time.Time
	disorder  time.Duration
	define    func(streaming.DataStream[T])
	demo      Demo[T]
}

// NewJob describes a job whose events come from Kafka or files, as the command
// line says, at most disorder out of order. Define declares what to compute.
func NewJob[T any](name string, eventTime func(T) time.Time, disorder time.Duration, define func(events streaming.DataStream[T])) EventJob[T] {
	return EventJob[T]{name: name, eventTime: eventTime, disorder: disorder, define: define}
}

// A Demo is what the demo command feeds a job, and what it shows.
type Demo[T any] struct {
	Traffic connector.Source[T]
	View    string
	// Keys are written as for the get command.
	Keys []string
	// Features are short names. None means all.
	Features []string
}

// WithDemo returns the job with a demo.
func (j EventJob[T]) WithDemo(demo Demo[T]) EventJob[T] {
	j.demo = demo
	return j
}

func (j EventJob[T]) jobName() string { return j.name }

func (EventJob[T]) timeColumns() (names []string) {
	if t := reflect.TypeFor[T](); t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if field.Type == reflect.TypeFor[time.Time]() {
				names = append(names, schemas.ColumnName(field))
			}
		}
	}
	return names
}

func (j EventJob[T]) build(input *inputFlags) (*streaming.Job, error) {
	if input == nil {
		return j.on(streaming.Slice[T]()), nil
	}
	source, err := sourceOf[T](input, j.name)
	if err != nil {
		return nil, err
	}
	return j.on(source), nil
}

func (j EventJob[T]) buildDemo() (*streaming.Job, display) {
	if j.demo.Traffic == nil {
		return nil, display{}
	}
	return j.on(j.demo.Traffic), display{j.demo.View, j.demo.Keys, j.demo.Features}
}

func (j EventJob[T]) on(source connector.Source[T]) *streaming.Job {
	job := streaming.NewJob(j.name)
	j.define(streaming.From(job, "events", source, j.eventTime, j.disorder))
	return job
}

// jobNamed finds a job, or the only one if name is empty.
func (a *app) jobNamed(name string) (Job, error) {
	var names []string
	for _, job := range a.jobs {
		names = append(names, job.jobName())
	}
	switch i := slices.Index(names, name); {
	case i >= 0:
		return a.jobs[i], nil
	case len(names) == 0:
		return nil, errors.New("this program has no jobs: pass them to cli.Main")
	case name != "":
		return nil, usagef("there is no job %q: this program has %s", name, strings.Join(names, ", "))
	case len(names) > 1:
		return nil, usagef("choose a job with --job: %s", strings.Join(names, ", "))
	}
	return a.jobs[0], nil
}

// code returns the named job, or all of them, to lend a store their custom aggregates.
func (a *app) code(name string) ([]*streaming.Job, error) {
	jobs := a.jobs
	if name != "" {
		job, err := a.jobNamed(name)
		if err != nil {
			return nil, err
		}
		jobs = []Job{job}
	}
	built := make([]*streaming.Job, len(jobs))
	for i, job := range jobs {
		var err error
		if built[i], err = job.build(nil); err != nil {
			return nil, fmt.Errorf("job %q: %w", job.jobName(), err)
		}
	}
	return built, nil
}
