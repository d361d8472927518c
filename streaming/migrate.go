package streaming

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
)

// Migrate converts a state whose type changed in a way that it cannot follow by itself;
// for those that it can, see [schemas.NewConverter]. The name is the one that [Job.Plan]
// shows, such as "bursts/count". Old and New are the types of one value: an element of a
// list, a map's value, an aggregate's partial result, or a record that a window or join keeps.
//
// Convert runs on every value before the job resumes, if the stored type is not the
// current one, and is Old or can become it. So it may stay in the code, and a state may
// have several: one for each Old, or a chain in which the New of one is the Old of the
// next. If it fails or panics, the job does not start and its checkpoints stay as they were.
func Migrate[Old, New any](job *Job, name string, convert func(Old) (New, error)) {
	from, fromErr := schemas.NewCodec[Old]()
	to, toErr := schemas.NewCodec[New]()
	if err := errors.Join(fromErr, toErr); err != nil {
		job.engine().Mistake("the migration of state %q: %w", name, err)
		return
	}
	title := fmt.Sprintf("the migration from %v", reflect.TypeFor[Old]())
	job.engine().AddMigration(name, state.Migration{
		From: from.Type(), To: to.Type(), Name: title,
		Convert: func(dst, src []byte) (out, rest []byte, err error) {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("%s panicked: %v", title, cause)
				}
			}()
			var old Old
			if rest, err = from.Decode(src, &old); err != nil {
				return nil, nil, err
			}
			value, err := convert(old)
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", title, err)
			}
			return to.Append(dst, &value), rest, nil
		},
	})
}
