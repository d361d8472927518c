package engine

import (
	"context"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type commitFunc func(ctx context.Context, token []byte) error

// To fuses a sink to a stream.
func To[T any](s Stream[T], id string, sink connector.Sink[T]) {
	job := s.Job()
	job.Reserve(id)
	if committer, ok := sink.(connector.Committer); ok {
		job.committers[id] = committer.Commit
	}
	s.Consume(func(t *Task) func(T) {
		if t.Run.Goal != nil {
			return nil
		}
		operator, index := t.NewOperator(id), t.Run.Instance(id)
		var writer connector.Writer[T]
		t.OnOpen(func() (err error) {
			writer, err = sink.Open(t.Run.ctx, connector.Task{
				Job: job.name, Operator: id, Lineage: t.Run.Lineage,
				Index: index, Count: t.Run.Instances(id), Checkpoint: t.Run.Restored.ID,
			})
			if err == nil {
				t.OnClose(writer.Close)
			}
			return err
		})
		t.OnFlush(func() error { return writer.Flush() })
		t.OnBarrier(func() error {
			token, err := writer.Prepare()
			if token != nil {
				t.commits = append(t.commits, checkpoint.Commit{Sink: id, Token: token})
			}
			return err
		})
		return func(value T) {
			if t.err == nil {
				t.Enter(operator)
				t.Fail(writer.Write(value, t.Meta.Time))
			}
		}
	})
}
