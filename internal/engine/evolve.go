package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/state"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// migrations is a [Service] that gives each run the job's, by the names of their states.
type migrations map[string][]state.Migration

// AddMigration registers one for the state of a name.
func (j *Job) AddMigration(name string, m state.Migration) {
	all := ServiceOf(j, func() migrations { return migrations{} })
	if slices.ContainsFunc(all[name], func(other state.Migration) bool { return other.From == m.From }) {
		j.Mistake("state %q has two migrations from %s", name, m.From)
	}
	all[name] = append(all[name], m)
}

func (m migrations) Prepare(r *Run) error {
	r.db.SetMigrations(m)
	return nil
}

func (migrations) Check() error              { return nil }
func (migrations) Review(*Run)               {}
func (migrations) Upgrade(*Run) error        { return nil }
func (migrations) Start(*Run) error          { return nil }
func (migrations) Finish(*Run) (bool, error) { return false, nil }

// AggregateName tells apart the built-ins whose partial results must not mix, even where
// they have one shape. It is empty for any other aggregate.
func AggregateName(spec agg.Spec) string {
	if spec.N > 0 {
		return fmt.Sprintf("%s(%d)", spec.Kind, spec.N)
	}
	return spec.Kind
}

// KeepValue is [Task.Keep] for a value that follows its type as keyed state does.
// Each part is a line of JSON that describes it, and then the value.
func KeepValue[V any](t *Task, name string, contents state.Contents, value *V) []V {
	codec, err := schemas.NewCodec[V]()
	if err != nil {
		t.Fail(fmt.Errorf("state %q: %w", name, err))
		return nil
	}
	now := t.Run.db.Declare(name, state.TableInfo{Type: codec.Type(), Contents: contents})
	parts := t.Keep(name, func() ([]byte, error) {
		header, err := json.Marshal(now)
		return codec.Append(append(header, '\n'), value), err
	})
	values := make([]V, len(parts))
	for i, part := range parts {
		if part, err = t.Run.follow(name, now, part); err == nil && part == nil {
			return nil
		} else if err == nil {
			_, err = codec.Decode(part, &values[i])
		}
		if err != nil {
			t.Fail(fmt.Errorf("state %q: %w", name, err))
			return nil
		}
	}
	return values
}

// follow returns the value of a part in its current shape, or nil if that is refused.
func (r *Run) follow(name string, now state.TableInfo, part []byte) (value []byte, err error) {
	header, value, _ := bytes.Cut(part, []byte("\n"))
	var stored state.TableInfo
	if err := json.Unmarshal(header, &stored); err != nil {
		return nil, err
	}
	change, convert := r.db.Compare(name, stored, now)
	if r.Report(Change{Kind: "state", Name: name, Action: Action(change.Action), Reason: change.Reason}); Action(change.Action) == Refused {
		return nil, nil
	} else if convert != nil {
		value, _, err = convert([]byte{}, value)
	}
	return value, err
}
