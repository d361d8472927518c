// These tests restart jobs whose types have changed. Each type of record or of a window's
// partial result compiles much of the engine again, so they use few, in a package of their own.
package upgradetest

import (
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/join"
	"github.com/featurepipe/featurepipe/streaming/window"
)

type tick struct {
	Key    string
	Second int
}

func (t tick) key() string     { return t.Key }
func (t tick) time() time.Time { return time.Unix(1577836800+int64(t.Second), 0) }

// ticks returns one for each second in [from, to).
func ticks(key string, from, to int) (all []tick) {
	for n := from; n < to; n++ {
		all = append(all, tick{key, n})
	}
	return all
}

// A deployment runs one release of a job after another, each at another parallelism.
type deployment struct {
	*testing.T
	config streaming.Config
	ticks  []tick
}

func deploy(t *testing.T) *deployment {
	return &deployment{T: t, config: streaming.Config{Data: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}}
}

// A release defines a job whose output is numbers.
type release func(streaming.DataStream[tick]) streaming.DataStream[int]

func (d *deployment) job(r release, more []tick) (*streaming.Job, *[]int) {
	var mu sync.Mutex
	job, out := streaming.NewJob("test"), new([]int)
	r(streaming.From(job, "ticks", streaming.Slice(slices.Concat(d.ticks, more)...), tick.time, time.Hour)).To("out", streaming.SinkFunc(func(n int) error {
		mu.Lock()
		defer mu.Unlock()
		*out = append(*out, n)
		return nil
	}))
	return job, out
}

func (d *deployment) try(r release, more ...tick) ([]int, error) {
	job, out := d.job(r, more)
	d.config.Parallelism = d.config.Parallelism%3 + 1
	err := job.Run(d.Context(), d.config)
	if err == nil {
		d.ticks = append(d.ticks, more...)
	}
	return *out, err
}

func (d *deployment) run(r release, more ...tick) []int {
	d.Helper()
	out, err := d.try(r, more...)
	require.NoError(d, err)
	return out
}

// plan returns the lines of a plan, but for what is kept.
func (d *deployment) plan(r release) string {
	job, _ := d.job(r, nil)
	changes, err := job.Plan(d.Context(), d.config)
	require.NoError(d, err)
	var lines []string
	for _, c := range changes {
		if c.Action != "kept" {
			lines = append(lines, strings.TrimSuffix(c.Name+" "+string(c.Action)+": "+c.Reason, ": "))
		}
	}
	return strings.Join(lines, "\n")
}

// A number is a version of a type that holds one.
type number[V any] interface {
	of(int) V
	get() int
}

type (
	first struct {
		N   int32
		Old string
	}
	reordered struct {
		Old string
		N   int32
	}
	grown struct {
		Note  []string
		Count float64 `featurepipe:"was=N"`
	}
	text   struct{ N string }
	narrow struct {
		N   int8
		Old string
	}
)

func (first) of(n int) first         { return first{int32(n), "old"} }
func (reordered) of(n int) reordered { return reordered{"old", int32(n)} }
func (grown) of(n int) grown         { return grown{Count: float64(n)} }
func (text) of(n int) text           { return text{strings.Repeat("x", n)} }
func (narrow) of(n int) narrow       { return narrow{N: int8(n)} }
func (v first) get() int             { return int(v.N) }
func (v reordered) get() int         { return int(v.N) }
func (v grown) get() int             { return int(v.Count) }
func (v text) get() int              { return len(v.N) }
func (v narrow) get() int            { return int(v.N) }

func total[V number[V]](values []V) (sum int) {
	for _, v := range values {
		sum += v.get()
	}
	return sum
}

// keyed makes a release of state that takes each tick and returns a total, which it
// emits for the ticks of the probe second.
func keyed(declare func(*streaming.Op[string, int]) func(tick) int) release {
	return func(s streaming.DataStream[tick]) streaming.DataStream[int] {
		return streaming.Process(streaming.KeyBy(s, tick.key), "op", func(op *streaming.Op[string, int]) func(tick) error {
			add := declare(op)
			return func(t tick) error {
				if sum := add(t); t.Second == probe {
					op.Emit(sum)
				}
				return nil
			}
		})
	}
}

// The ticks before the probe fill several pages of a collection.
const probe = 300

func listOf[V number[V]]() release {
	return keyed(func(op *streaming.Op[string, int]) func(tick) int {
		var zero V
		s := streaming.List[V](op, "s")
		return func(tick) int { s.Add(zero.of(1)); return total(s.Get()) }
	})
}

// holders has a release for each way of keeping a V, by the name of its state and a label.
// Each tick adds a V of 1.
func holders[V number[V]]() map[[2]string]release {
	var zero V
	one, plus := zero.of(1), func(a, b V) V { return zero.of(a.get() + b.get()) }
	sum := agg.Aggregate[V, V, int]{
		Add:    func(acc *V, v V, _ int64) { *acc = plus(*acc, v) },
		Merge:  func(into, from *V) { *into = plus(*into, *from) },
		Result: func(acc *V) (int, bool) { return (*acc).get(), true },
	}
	ones := func(s streaming.DataStream[tick]) streaming.Keyed[string, V] {
		return streaming.KeyBy(streaming.Map(s, func(tick) V { return one }), func(V) string { return "a" })
	}
	windows := func(shape func(streaming.Keyed[string, V]) window.Windowed[string, V]) release {
		return func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return streaming.Map(window.Aggregate(shape(ones(s)), "op", sum), func(r window.Result[string, int]) int { return r.Value })
		}
	}
	probes := func(s streaming.DataStream[tick]) streaming.Keyed[string, tick] {
		return streaming.KeyBy(s.Filter(func(t tick) bool { return t.Second == probe }), tick.key)
	}
	return map[[2]string]release{
		{"op/s", "value"}: keyed(func(op *streaming.Op[string, int]) func(tick) int {
			s := streaming.Value[V](op, "s", streaming.TTL{After: time.Hour})
			return func(tick) int { s.Set(plus(s.Get(), one)); return s.Get().get() }
		}),
		{"op/s", "list"}: listOf[V](),
		{"op/s", "map"}: keyed(func(op *streaming.Op[string, int]) func(tick) int {
			s := streaming.MapOf[string, V](op, "s")
			return func(t tick) (sum int) {
				s.Put(strconv.Itoa(t.Second), one)
				for _, v := range s.All() {
					sum += v.get()
				}
				return sum
			}
		}),
		{"op/s", "aggregating"}: keyed(func(op *streaming.Op[string, int]) func(tick) int {
			s := streaming.Aggregating(op, "s", sum)
			return func(tick) int { s.Add(one); n, _ := s.Get(); return n }
		}),
		{"op/s", "reducing"}: keyed(func(op *streaming.Op[string, int]) func(tick) int {
			s := streaming.Reducing(op, "s", plus)
			return func(tick) int { s.Add(one); v, _ := s.Get(); return v.get() }
		}),
		{"op/s", "task list"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return streaming.Transform(s.Rebalance(), "op", func(c *streaming.Context[int]) func(tick) error {
				list := streaming.TaskList[V](c, "s")
				return func(tick) error { *list = append(*list, one); c.Emit(total(*list)); return nil }
			})
		},
		{"op/s", "broadcast"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return streaming.ProcessBroadcast(probes(s), s, "op", func(op *streaming.Op[string, int]) (func(tick) error, func(tick) error) {
				v := streaming.BroadcastState[V](op, "s")
				return func(tick) error { return nil }, func(tick) error { *v = plus(*v, one); op.Emit((*v).get()); return nil }
			})
		},
		{"op/windows", "slices and blocks"}: windows(func(k streaming.Keyed[string, V]) window.Windowed[string, V] {
			return window.Sliding(k, 400*time.Second, time.Second)
		}),
		{"op/windows", "sessions"}: windows(func(k streaming.Keyed[string, V]) window.Windowed[string, V] { return window.Sessions(k, time.Minute) }),
		{"op/windows", "count"}:    windows(func(k streaming.Keyed[string, V]) window.Windowed[string, V] { return window.Count(k, 200, 50) }),
		{"op/windows", "records"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return window.Process(window.Tumbling(ones(s), time.Hour), "op", func(r window.Result[string, []V], emit func(int)) error {
				emit(total(r.Value))
				return nil
			})
		},
		{"op/records", "in time order"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return streaming.Process(ones(s).InTimeOrder("op"), "read", func(op *streaming.Op[string, int]) func(V) error {
				return func(v V) error { op.Emit(v.get()); return nil }
			})
		},
		{"op/left", "interval join"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return join.Pairs(join.Interval(ones(s), probes(s), 0, time.Hour), "op", func(v V, _ tick) int { return v.get() })
		},
		{"op/versions", "table"}: func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			rows := streaming.Map(s.Filter(func(t tick) bool { return t.Second < probe }), func(tick) V { return one })
			table := streaming.AsTable(rows, func(V) string { return "a" }, nil)
			return join.AsOf(probes(s), table, "op", func(_ tick, row schemas.Optional[V]) int { return row.Value.get() })
		},
	}
}

func migrating[Old, New any](r release, name string, convert func(Old) (New, error)) release {
	return func(s streaming.DataStream[tick]) streaming.DataStream[int] {
		streaming.Migrate(s.Job(), name, convert)
		return r(s)
	}
}

func TestEveryStateFollowsItsType(t *testing.T) {
	for key, original := range holders[first]() {
		t.Run(key[1], func(t *testing.T) {
			name, changed, migrated := key[0], holders[grown]()[key], migrating(original, key[0], times[grown, first](1))
			finish := func(d *deployment, last release) []int {
				d.run(last, ticks("a", 290, probe)...)
				d.config.Drain = true
				return slices.Sorted(slices.Values(d.run(last, tick{"a", probe})))
			}
			unchanged, d := deploy(t), deploy(t)
			unchanged.run(original, ticks("a", 0, 280)...)
			unchanged.run(original, ticks("a", 280, 290)...)
			want := finish(unchanged, original)
			require.NotEmpty(t, want)
			require.Positive(t, slices.Max(want))

			d.run(original, ticks("a", 0, 280)...)
			require.Equal(t, name+" migrated: field N renamed to Count, field Count widened from int32 to float64, field Note added, field Old removed", d.plan(changed))
			d.run(changed, ticks("a", 280, 290)...)
			const narrowed = "field N was float64, and cannot become int32; streaming.Migrate can convert it"
			require.Equal(t, name+" refused: "+narrowed, d.plan(original))
			_, err := d.try(original)
			require.ErrorContains(t, err, `has changed nothing: state "`+name+`": `+narrowed)
			d.config.Parallelism-- // The refused run dealt no list out.
			require.Equal(t, want, finish(d, migrated))
			require.Empty(t, d.plan(migrated))
		})
	}
}

func TestReorderedFieldsAreKept(t *testing.T) {
	d := deploy(t)
	d.run(listOf[first](), tick{"a", 0})
	require.Empty(t, d.plan(listOf[reordered]()))
	require.Equal(t, []int{2}, d.run(listOf[reordered](), tick{"a", probe}))
}

func TestChangesThatNoTypeCanFollowAreRefused(t *testing.T) {
	declare := func(state func(op *streaming.Op[string, int])) release {
		return keyed(func(op *streaming.Op[string, int]) func(tick) int {
			state(op)
			return func(tick) int { return 0 }
		})
	}
	seconds := func(t tick) int { return t.Second }
	list := declare(func(op *streaming.Op[string, int]) { streaming.List[int](op, "s") })
	least := declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.Min(seconds)) })
	greatest := declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.Max(seconds)) })
	for want, releases := range map[string][2]release{
		"op/s refused: its key was (string), and is now (int64)": {list, func(s streaming.DataStream[tick]) streaming.DataStream[int] {
			return streaming.Process(streaming.KeyBy(s, seconds), "op", func(op *streaming.Op[int, int]) func(tick) error {
				streaming.List[int](op, "s")
				return nil
			})
		}},
		"op/s refused: it was a list, and is now a value": {list, declare(func(op *streaming.Op[string, int]) { streaming.Value[int](op, "s") })},
		"op/s refused: the job no longer declares it":     {list, declare(func(*streaming.Op[string, int]) {})},
		"op/s refused: it was a map by (int64), and is now a map by (string)": {
			declare(func(op *streaming.Op[string, int]) { streaming.MapOf[int, int](op, "s") }),
			declare(func(op *streaming.Op[string, int]) { streaming.MapOf[string, int](op, "s") }),
		},
		"op/s refused: it was a task's list, and is now broadcast state": {
			declare(func(op *streaming.Op[string, int]) { streaming.TaskList[int](op, "s") }),
			declare(func(op *streaming.Op[string, int]) { streaming.BroadcastState[[]int](op, "s") }),
		},
		"op/s refused: it held min, and now holds max": {least, greatest},
		"op/s refused: it held sum, and now holds count": {
			declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.Sum(seconds)) }),
			declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.Count[tick]()) }),
		},
		"op/s refused: it held last_n(3), and now holds last_n(2)": {
			declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.LastN(3, seconds)) }),
			declare(func(op *streaming.Op[string, int]) { streaming.Aggregating(op, "s", agg.LastN(2, seconds)) }),
		},
		"op/s refused: field N was int32, and cannot become string": {listOf[first](), listOf[text]()},
		"op/s refused: field N was int32, and cannot become int8":   {listOf[first](), listOf[narrow]()},
		"op/windows refused: it was an aggregate of windows of 1h0m0s, and is now an aggregate of windows of 1m0s": {
			tumbling(time.Hour, agg.Min(seconds)), tumbling(time.Minute, agg.Min(seconds)),
		},
	} {
		d := deploy(t)
		d.run(releases[0], tick{"a", 0})
		plan := d.plan(releases[1])
		require.True(t, strings.HasPrefix(plan, want) && !strings.Contains(plan, "\n"), "want %s, got %s", want, plan)
		_, err := d.try(releases[1])
		require.ErrorContains(t, err, "has changed nothing")
		require.Empty(t, d.plan(releases[0]))
	}
}

func tumbling(size time.Duration, aggregate agg.Aggregate[tick, schemas.Optional[int], int]) release {
	return func(s streaming.DataStream[tick]) streaming.DataStream[int] {
		results := window.Aggregate(window.Tumbling(streaming.KeyBy(s, tick.key), size), "op", aggregate)
		return streaming.Map(results, func(r window.Result[string, int]) int { return r.Value })
	}
}

func TestRemovedStateGoesWithAllItsParts(t *testing.T) {
	d, windows := deploy(t), holders[first]()[[2]string{"op/windows", "slices and blocks"}]
	none := keyed(func(*streaming.Op[string, int]) func(tick) int { return func(tick) int { return 0 } })
	d.run(windows, ticks("a", 0, 200)...)
	d.config.DropUnclaimedState = true
	require.Equal(t, "op/windows removed", d.plan(none))
	d.run(none, tick{"a", 200})
	require.Empty(t, d.plan(none))
	require.Equal(t, "op/windows added", d.plan(windows))
	d.config.Drain = true
	require.Empty(t, d.run(windows))
}
