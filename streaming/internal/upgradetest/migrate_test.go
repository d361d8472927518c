package upgradetest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/agg"
)

// times returns a migration that shows how often it was applied.
func times[Old number[Old], New number[New]](factor int) func(Old) (New, error) {
	return func(old Old) (zero New, _ error) { return zero.of(factor * old.get()), nil }
}

func TestMigrationsAreChosenByTheStoredType(t *testing.T) {
	const by = "by the migration from upgradetest."
	for plan, r := range map[string]release{
		by + "first":                  migrating(migrating(listOf[text](), "op/s", times[grown, text](100)), "op/s", times[first, text](6)),
		by + "first, " + by + "grown": migrating(migrating(listOf[text](), "op/s", times[grown, text](2)), "op/s", times[first, grown](3)),
		"field N renamed to Count, field Count widened from int32 to float64, field Note added, field Old removed, " + by + "grown": migrating(listOf[text](), "op/s", times[grown, text](6)),
		by + "reordered": migrating(listOf[grown](), "op/s", times[reordered, grown](6)),
		by + "first, field N widened from int8 to float64, field Old removed": migrating(listOf[float](), "op/s", times[first, narrow](6)),
	} {
		d := deploy(t)
		d.run(listOf[first](), tick{"a", 0}, tick{"b", 0}, tick{"b", 1})
		require.Equal(t, "op/s migrated: "+plan, d.plan(r))
		require.Equal(t, []int{7}, d.run(r, tick{"a", probe}), plan)
		require.Equal(t, []int{13}, d.run(r, tick{"b", probe}), plan)
	}
}

type (
	float      struct{ N float64 }
	floatNoted struct {
		N    float64
		Note string
	}
)

func (float) of(n int) float           { return float{float64(n)} }
func (floatNoted) of(n int) floatNoted { return floatNoted{N: float64(n)} }
func (v float) get() int               { return int(v.N) }
func (v floatNoted) get() int          { return int(v.N) }

func TestAMigrationIsNotAppliedToWhatCameAfterIt(t *testing.T) {
	type old struct {
		N    float64
		Unit bool
	}
	d := deploy(t)
	d.run(migrating(listOf[float](), "op/s", func(old) (float, error) { return float{100}, nil }), tick{"a", 0})
	later := migrating(listOf[floatNoted](), "op/s", func(old) (floatNoted, error) { return floatNoted{N: 100}, nil })
	require.Equal(t, "op/s migrated: field Note added", d.plan(later))
	require.Equal(t, []int{2}, d.run(later, tick{"a", probe}))
}

func TestAMigrationChangesAnAggregateOnce(t *testing.T) {
	seconds := func(t tick) int { return t.Second }
	raise := func(r release) release {
		return migrating(r, "op/windows", func(v schemas.Optional[int]) (schemas.Optional[int], error) { return schemas.Some(v.Value + 10), nil })
	}
	d, least, greatest := deploy(t), tumbling(time.Hour, agg.Min(seconds)), tumbling(time.Hour, agg.Max(seconds))
	d.run(least, tick{"a", 1})
	d.run(raise(greatest), tick{"a", 2})
	require.Contains(t, d.plan(raise(least)), "op/windows refused: it held max, and now holds min")
	d.config.Drain = true
	require.Equal(t, []int{11}, d.run(raise(greatest), tick{"a", 3}))
}

func TestAFailedMigrationLosesNothing(t *testing.T) {
	d := deploy(t)
	d.run(listOf[first](), ticks("a", 0, probe)...)
	calls := 0
	for want, r := range map[string]release{
		// It fails on a later page, after the first has been rewritten.
		`migrate state "op/s": key "a": the migration from upgradetest.first: no rate`: migrating(listOf[text](), "op/s", func(first) (text, error) {
			if calls++; calls == 200 {
				return text{}, errors.New("no rate")
			}
			return text{}, nil
		}),
		`migrate state "op/s": key "a": the migration from upgradetest.first panicked: oops`:      migrating(listOf[text](), "op/s", func(first) (text, error) { panic("oops") }),
		`state "op/t": a migration names it, but the job's states that can have one are ["op/s"]`: migrating(listOf[first](), "op/t", times[first, text](1)),
		`state "op/s": what its migration returns does not fit it: field N was float64`:           migrating(listOf[text](), "op/s", times[first, float](1)),
		`state "op/s" has two migrations from {N:int32,Old:string}`:                               migrating(migrating(listOf[text](), "op/s", times[first, text](1)), "op/s", times[reordered, text](1)),
		`the migration of state "op/s": cannot store chan int`:                                    migrating(listOf[text](), "op/s", func(chan int) (text, error) { return text{}, nil }),
	} {
		_, err := d.try(r)
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, []int{probe + 1}, d.run(listOf[first](), tick{"a", probe}))
}

func TestAMigrationOfNoStateKeepsEvenANewJobFromStarting(t *testing.T) {
	_, err := deploy(t).try(migrating(listOf[text](), "op/t", times[first, text](1)))
	require.ErrorContains(t, err, `state "op/t": a migration names it`)
}
