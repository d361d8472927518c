package features

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/history"
	"github.com/featurepipe/featurepipe/schemas"
)

// A service ties the views of one job to its runs, and to its online store.
type service struct {
	job      *engine.Job
	views    []*view
	redisURL string
	history  *service // of the job that fills features
	// epoch fences this process's writes to Redis. It outlasts restarts, so that a
	// process that was replaced cannot take over again.
	epoch int64

	started atomic.Pointer[started]
}

// A view is the definition behind a [View].
type view struct {
	service  *service
	name     string
	key      schemas.KeyParts
	features []*Feature
	filling  *filling // if it is history for another
	stage    *engine.Stage
	rewind   func(features []string, setup func(*engine.Task, history.Past))
	live     *liveView // of the attempt that is starting or running
}

type liveView struct {
	layout    *layout
	saved     savedView
	tasks     []*viewTask
	publisher *publisher
	upgrade
}

// started is the last attempt that started, for readers on other goroutines.
type started struct {
	run   *engine.Run
	views map[string]*liveView
}

func serviceOf(job *engine.Job) *service {
	return engine.ServiceOf(job, func() *service { return &service{job: job} })
}

func (s *service) addView(name string, key schemas.KeyParts) *view {
	v := &view{service: s, name: name, key: key}
	s.views = append(s.views, v)
	return v
}

func (s *service) Check() (err error) {
	for _, v := range s.views {
		_, mistake := v.newLayout()
		err = errors.Join(err, mistake)
	}
	if s.redisURL != "" && len(s.views) == 0 {
		err = errors.Join(err, errors.New("it has no feature view to publish to Redis"))
	}
	return err
}

func (s *service) Prepare(run *engine.Run) (err error) {
	for _, v := range s.views {
		live := new(liveView)
		if live.layout, err = v.newLayout(); err != nil {
			return err
		}
		if live.saved, err = readSavedView(run.Restored.State[stageID(v.name)]); err != nil {
			return err
		}
		if v.filling != nil {
			live.layout = v.filling.layout
		} else {
			live.inherit(run.Restored.ID != 0)
		}
		if v.live = live; s.redisURL != "" && run.Goal == nil {
			live.publisher = newPublisher(s, run, live)
		}
	}
	return nil
}

func (s *service) Start(run *engine.Run) error {
	if run.Goal != nil {
		return nil
	} else if s.redisURL != "" {
		if err := s.connectPublishers(run); err != nil {
			return err
		}
	}
	views := map[string]*liveView{}
	for _, v := range s.views {
		views[v.name] = v.live
	}
	s.started.Store(&started{run, views})
	return nil
}

func (s *service) Finish(run *engine.Run) (changed bool, err error) {
	if s.redisURL == "" || run.Goal != nil {
		return false, nil
	}
	return true, s.finishPublishing(run)
}

// attachCode finds the aggregate of each series of a layout that was read from a store.
func attachCode(l *layout, services []*service) {
	for _, s := range l.Series {
		if s.code = builtIn(s.Spec); s.Spec.Kind != "" {
			continue
		}
		for _, service := range services {
			for _, v := range service.views {
				at := slices.IndexFunc(v.features, func(f *Feature) bool { return f.name == s.Feature && f.version == s.Version })
				if service.job.Name() != l.Job || v.name != l.Name || at < 0 {
					continue
				}
				_, stored, _ := v.features[at].code.describe()
				if converter, err := schemas.NewConverter(s.Stored, stored); err == nil && !converter.Rewrites() {
					s.code = v.features[at].code
				}
			}
		}
	}
}
