package cli

import "github.com/featurepipe/featurepipe/streaming"

func (c *runCommand) fillFrom(Job, *streaming.Job) error { return nil }
