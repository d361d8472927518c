package streaming_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/internal/testsource"
	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/streamingtest"
)

func TestListsAndMapsEqualModels(t *testing.T) {
	type profile struct {
		Tags  []string
		Score *float64
		at    time.Time
	}
	h, in, keyed := manualTicks(t)
	r, lists, tables := rand.New(rand.NewPCG(1, 0)), map[string][]int{}, map[string]map[int]profile{"a": {}, "b": {}}
	streaming.Process(keyed, "op", func(op *streaming.Op[string, int]) func(tick) error {
		list, table := streaming.List[int](op, "list"), streaming.MapOf[int, profile](op, "map")
		return func(record tick) error {
			key, entry := op.Key(), r.IntN(900)
			switch n := r.IntN(1000); {
			case n < 300:
				list.Add(entry, n)
				lists[key] = append(lists[key], entry, n)
			case n < 700:
				value := profile{[]string{fmt.Sprint(n)}, new(float64(n)), record.time()}
				table.Put(entry, value)
				tables[key][entry] = value
			case n < 850:
				table.Delete(entry)
				delete(tables[key], entry)
			case n < 990:
				got, ok := table.Get(entry)
				want, exists := tables[key][entry]
				assert.Equal(t, []any{want, exists}, []any{got, ok})
			case n < 998:
				assert.Equal(t, lists[key], list.Get())
				assert.Equal(t, tables[key], maps.Collect(table.All()))
			case n == 998:
				for entry := range table.All() {
					if entry > 50 {
						table.Delete(entry)
						delete(tables[key], entry)
					}
				}
			default:
				list.Clear()
				table.Clear()
				lists[key], tables[key] = nil, map[int]profile{}
			}
			return nil
		}
	})
	for round := range 8 {
		h.Config.Memory = 8 << 10 << (2 * round)
		h.Restart(1)
		in.Send(slices.Concat(ticks("a", 0, 1500), ticks("b", 0, 500))...)
	}
}

func TestFoldingState(t *testing.T) {
	h, in, keyed := manualTicks(t)
	out := streamingtest.Collect(h, streaming.Process(keyed, "op", func(op *streaming.Op[string, string]) func(tick) error {
		mean := streaming.Aggregating(op, "mean", agg.Mean(func(t tick) int { return t.Second }))
		text := streaming.Reducing(op, "text", func(a, b string) string { return a + b })
		return func(t tick) error {
			if t.Second == 0 {
				mean.Clear()
			} else {
				mean.Add(t)
			}
			text.Add(fmt.Sprint(t.Second))
			value, ok := mean.Get()
			all, _ := text.Get()
			op.Emit(fmt.Sprintln(value, ok, all))
			return nil
		}
	}))
	in.Send(tick{"a", 1}, tick{"b", 9})
	h.Restart(1)
	in.Send(tick{"a", 2}, tick{"a", 0})
	require.Equal(t, []string{"1 true 1\n", "9 true 9\n", "1.5 true 12\n", "0 false 120\n"}, out.Take())
}

// remember writes the ticks of key "write" to each kind of state, and reports what each holds for the others.
func remember(s streaming.DataStream[tick], ttl streaming.TTL) streaming.DataStream[string] {
	return streaming.Process(streaming.KeyBy(s, func(tick) int { return 0 }), "op", func(op *streaming.Op[int, string]) func(tick) error {
		value, list, table := streaming.Value[int](op, "value", ttl), streaming.List[int](op, "list", ttl), streaming.MapOf[int, bool](op, "map", ttl)
		return func(t tick) error {
			if t.Key == "write" {
				value.Set(t.Second)
				list.Add(t.Second)
				table.Put(t.Second, true)
			} else {
				op.Emit(fmt.Sprint(value.Get(), list.Get(), slices.Sorted(maps.Keys(maps.Collect(table.All())))))
			}
			return nil
		}
	})
}

func TestTTL(t *testing.T) {
	const life = 10 * time.Second
	for name, c := range map[string]struct {
		ttl  streaming.TTL
		want []string // at seconds 10, 11, 15 and 30
	}{
		"event time":      {streaming.TTL{After: life}, []string{"5 [1 5] [1 5]", "5 [5] [5]", "0 [] []", "0 [] []"}},
		"processing time": {streaming.TTL{After: life, Domain: streaming.ProcessingTime}, []string{"5 [1 5] [1 5]", "5 [5] [5]", "0 [] []", "0 [] []"}},
		"refreshed":       {streaming.TTL{After: life, RefreshOnRead: true}, []string{"5 [1 5] [1 5]", "5 [1 5] [1 5]", "5 [1 5] [1 5]", "0 [] []"}},
	} {
		t.Run(name, func(t *testing.T) {
			h, in, _ := manualTicks(t)
			out := streamingtest.Collect(h, remember(in.Stream(), c.ttl))
			for _, record := range []tick{{"write", 1}, {"write", 5}, {"read", 10}, {"read", 11}, {"read", 15}, {"read", 30}} {
				in.Send(record)
				h.Restart(1)
			}
			require.Equal(t, c.want, out.Take())
		})
	}
}

func TestExpiredStateLeavesTheDisk(t *testing.T) {
	data, input := t.TempDir(), []tick(nil)
	size := func() (bytes int64) {
		newest, err := engine.Checkpoints(vfs.Default, data).Newest()
		require.NoError(t, err)
		for _, file := range newest.Files {
			info, err := os.Stat(filepath.Join(data, "checkpoints", "files", file.Hash))
			require.NoError(t, err)
			bytes += info.Size()
		}
		return bytes
	}
	define := func(in streaming.DataStream[tick]) {
		streaming.Process(streaming.KeyBy(in, tick.key), "op", func(op *streaming.Op[string, int]) func(tick) error {
			ttl := streaming.TTL{After: time.Hour}
			value, list, table := streaming.Value[uint64](op, "value", ttl), streaming.List[uint64](op, "list", ttl), streaming.MapOf[int, uint64](op, "map", ttl)
			return func(tick) error {
				value.Set(rand.Uint64())
				list.Add(rand.Uint64())
				table.Put(0, rand.Uint64())
				return nil
			}
		})
	}
	for n := range 20_000 {
		input = append(input, tick{fmt.Sprint(n), 0})
	}
	log, job := testsource.NewLog[tick](1), streaming.NewJob("test")
	log.Append(0, input...)
	define(streaming.From(job, "in", log, tick.time, 0))
	start(t, job, streaming.Config{Data: data, CheckpointInterval: 20 * time.Millisecond, RetainedCheckpoints: 10_000})
	awaitRecords(t, job, 20_000)
	full := size()
	require.Eventually(t, func() bool {
		log.Append(0, tick{fmt.Sprint("later ", rand.IntN(10)), 7200}) // Pebble compacts as new files gather.
		return size() < full/10
	}, time.Minute, 10*time.Millisecond)
}

func TestALongListIsNotRewritten(t *testing.T) {
	data, input := t.TempDir(), ticks("a", 0, 100_001)
	var sizes []int64
	for _, length := range []int{100_000, 100_001} {
		job := streaming.NewJob("test")
		streaming.Process(streaming.KeyBy(from(job, input[:length]...), tick.key), "op", func(op *streaming.Op[string, int]) func(tick) error {
			list, table := streaming.List[int](op, "list"), streaming.MapOf[int, int](op, "map")
			return func(t tick) error {
				list.Add(t.Second)
				table.Put(t.Second, 1)
				return nil
			}
		})
		run(t, job, streaming.Config{Data: data})
		files, err := os.ReadDir(filepath.Join(data, "checkpoints", "files"))
		require.NoError(t, err)
		sizes = append(sizes, 0)
		for _, file := range files {
			info, err := file.Info()
			require.NoError(t, err)
			sizes[len(sizes)-1] += info.Size()
		}
	}
	require.Less(t, sizes[1]-sizes[0], sizes[0]/20)
}

func TestOneDeadlinePerKey(t *testing.T) {
	h, in, keyed := manualTicks(t)
	var action func(*streaming.Timer, time.Time)
	out := streamingtest.Collect(h, streaming.Process(keyed, "op", func(op *streaming.Op[string, tick]) func(tick) error {
		timer := op.Timer("due", streaming.EventTime, func() error {
			op.Emit(tick{op.Key(), secondOf(op.Time())})
			return nil
		})
		return func(t tick) error {
			action(timer, t.time())
			return nil
		}
	}))
	action = (*streaming.Timer).Set
	in.Send(tick{"later", 1}, tick{"later", 7}, tick{"earlier", 9}, tick{"earlier", 2}, tick{"kept", 5}, tick{"cleared", 3}, tick{"cleared", 4})
	action = (*streaming.Timer).Extend
	in.Send(tick{"kept", 1})
	action = func(timer *streaming.Timer, _ time.Time) { timer.Clear() }
	in.Send(tick{"cleared", 0})
	h.Restart(1)
	h.Drain()
	require.Equal(t, []tick{{"earlier", 2}, {"kept", 5}, {"later", 7}}, out.Take())
}

func TestTaskListsAreDealtOut(t *testing.T) {
	h, in, _ := manualTicks(t)
	out := streamingtest.Collect(h, streaming.Transform(in.Stream().Rebalance(), "op", func(op *streaming.Context[int]) func(tick) error {
		held := streaming.TaskList[int](op, "held")
		var restored []int
		op.OnOpen(func(context.Context) error {
			restored = slices.Clone(*held)
			return nil
		})
		return func(t tick) error {
			for _, second := range restored {
				op.Emit(second)
			}
			if restored = nil; t.Key == "hold" {
				*held = append(*held, t.Second)
			}
			return nil
		}
	}))
	in.Send(ticks("hold", 0, 5)...)
	for _, parallelism := range []int{3, 3, 2, 7, 1} {
		h.Restart(parallelism)
		in.Send(ticks("report", 0, parallelism)...)
		require.ElementsMatch(t, []int{0, 1, 2, 3, 4}, out.Take())
	}
}

func TestBroadcastStateReachesEveryTask(t *testing.T) {
	h, in, keyed := manualTicks(t)
	rules := streamingtest.NewInput(h, tick.time, 0)
	setup := func(op streaming.Operator, emit func(tick)) (func(tick) error, func(tick) error) {
		limits := streaming.BroadcastState[map[string]int](op, "limits")
		return func(t tick) error {
				if t.Second > (*limits)["all"] {
					emit(t)
				}
				return nil
			}, func(rule tick) error {
				*limits = map[string]int{rule.Key: rule.Second}
				return nil
			}
	}
	out := streamingtest.Collect(h, streaming.ProcessBroadcast(keyed, rules.Stream(), "keyed", func(op *streaming.Op[string, tick]) (func(tick) error, func(tick) error) {
		return setup(op, op.Emit)
	}).Union(streaming.TransformBroadcast(in.Stream(), rules.Stream(), "plain", func(op *streaming.Context[tick]) (func(tick) error, func(tick) error) {
		return setup(op, op.Emit)
	})))
	h.Restart(2)
	rules.Send(tick{"all", 5})
	h.Restart(5)
	in.Send(tick{"a", 5}, tick{"b", 6}, tick{"c", 1}, tick{"d", 2}, tick{"e", 3}, tick{"f", 4})
	require.Equal(t, []tick{{"b", 6}, {"b", 6}}, out.Take())
}

func TestALoopDoesNotSeeWhatItAddsToAList(t *testing.T) {
	h, in, keyed := manualTicks(t)
	out := streamingtest.Collect(h, streaming.Process(keyed, "op", func(op *streaming.Op[string, []int]) func(tick) error {
		list := streaming.List[int](op, "list")
		return func(tick) error {
			list.Add(1, 2)
			for n := range list.All() {
				list.Add(n)
			}
			op.Emit(list.Get())
			return nil
		}
	}))
	in.Send(tick{})
	require.Equal(t, [][]int{{1, 2, 1, 2}}, out.Take())
}
