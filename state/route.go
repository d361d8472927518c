package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Migration is a user's function from values of one shape to those of another.
type Migration struct {
	From, To string
	// Name says which it is, in a plan.
	Name    string
	Convert schemas.ConvertFunc
}

// SetMigrations takes them by the names of their states, before any table is opened.
func (db *DB) SetMigrations(migrations map[string][]Migration) { db.migrations = migrations }

// A route takes a user's value from its stored shape to the current one.
type route struct {
	steps    []schemas.ConvertFunc
	reasons  []string
	migrates bool
}

func findRoute(stored, now TableInfo, migrations []Migration) (r route, err error) {
	shape, unused := stored.Value, slices.Clone(migrations)
	for {
		mixes := stored.Aggregate != now.Aggregate && !r.migrates
		direct, err := schemas.NewConverter(shape, now.Value)
		fits := err == nil && !mixes
		if fits && len(direct.Changes()) == 0 {
			return r, nil
		}
		at, into := nearest(shape, unused, func(m Migration, into *schemas.Converter) bool {
			// A job that had the migration wrote values that are past it, whatever they convert to.
			past := slices.Contains(stored.Migrations, m.From)
			if len(into.Changes()) == 0 {
				return !past || !mixes
			}
			needlessLoss := into.Drops() && fits && !direct.Drops()
			return !past && !r.migrates && m.To != shape && !needlessLoss
		})
		switch {
		case into != nil:
			m := unused[at]
			r.add(into)
			r.steps, r.reasons, r.migrates = append(r.steps, m.Convert), append(r.reasons, "by "+m.Name), true
			shape, unused = m.To, slices.Delete(unused, at, at+1)
		case fits:
			r.add(direct)
			return r, nil
		case mixes:
			const own = "an aggregate of your own"
			return r, fmt.Errorf("it held %s, and now holds %s: change that back, give it a new name to start afresh, or convert it with streaming.Migrate",
				cmp.Or(stored.Aggregate, own), cmp.Or(now.Aggregate, own))
		case r.migrates:
			return r, fmt.Errorf("what its migration returns does not fit it: %w", err)
		default:
			return r, fmt.Errorf("%w; streaming.Migrate can convert it", err)
		}
	}
}

// nearest finds the migration that applies with no field lost, and then with the fewest changes.
func nearest(shape string, migrations []Migration, applies func(Migration, *schemas.Converter) bool) (at int, best *schemas.Converter) {
	for i, m := range migrations {
		into, err := schemas.NewConverter(shape, m.From)
		if err != nil || !applies(m, into) {
			continue
		}
		if best == nil || best.Drops() && !into.Drops() || best.Drops() == into.Drops() && len(into.Changes()) < len(best.Changes()) {
			at, best = i, into
		}
	}
	return at, best
}

func (r *route) add(c *schemas.Converter) {
	if r.reasons = append(r.reasons, c.Changes()...); c.Rewrites() {
		r.steps = append(r.steps, c.Convert)
	}
}

// converter takes all the steps. It is nil if the shapes alone say what to do.
func (r *route) converter() schemas.ConvertFunc {
	if !r.migrates {
		return nil
	}
	return func(dst, src []byte) (out, rest []byte, err error) {
		value, rest, err := r.steps[0](nil, src)
		for _, step := range r.steps[1:] {
			if err == nil {
				value, _, err = step(nil, value)
			}
		}
		return append(dst, value...), rest, err
	}
}
