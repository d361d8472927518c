package cli

import (
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/streaming"
)

// fillFrom builds the job a second time, on the files of --fill.
func (c *runCommand) fillFrom(chosen Job, job *streaming.Job) error {
	if len(c.Fill) == 0 {
		return nil
	}
	history, err := chosen.build(&inputFlags{Input: c.Fill, fileFlags: c.fileFlags})
	if err == nil {
		features.FillFrom(job, history)
	}
	return err
}
