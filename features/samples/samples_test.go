package samples_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
)

var at = time.UnixMilli(1_800_000_000_123).UTC()

// A fixed store gives the same values for every key of its one view.
type fixed struct {
	view   features.ViewInfo
	result features.Result
	// gate, if set, holds up the catalogue, and so the writer, until it is closed.
	gate chan struct{}
}

func newFixed(keyType string, values ...any) *fixed {
	f := &fixed{view: features.ViewInfo{Name: "user", Job: "shop", Key: []features.Column{{Name: "id", Type: keyType}}}}
	row := features.Row{Time: at, Values: values}
	for i, value := range values {
		name := fmt.Sprint("f", i)
		f.view.Features = append(f.view.Features, features.FeatureInfo{
			Name: name, Type: fmt.Sprint(reflect.TypeOf(value)), Version: 2, Window: time.Hour, Hop: time.Minute, Since: at.Add(-time.Hour),
		})
		f.result.Features, row.Statuses = append(f.result.Features, name), append(row.Statuses, features.Status(1+i%4))
	}
	for range 1000 {
		f.result.Rows = append(f.result.Rows, row)
	}
	return f
}

func (f *fixed) Catalogue(context.Context) ([]features.ViewInfo, error) {
	if f.gate != nil {
		<-f.gate
	}
	return []features.ViewInfo{f.view}, nil
}

func (f *fixed) Lookup(_ context.Context, request features.Request) (results []features.Result, _ error) {
	for _, query := range request.Queries {
		results = append(results, features.Result{Features: f.result.Features, Rows: f.result.Rows[:len(query.Keys)]})
	}
	return results, nil
}

func open(t testing.TB, store features.Store, dir string, options samples.Options) *samples.Log {
	log, err := samples.Open(store, dir, options)
	require.NoError(t, err)
	t.Cleanup(log.Close)
	return log
}

func ids(from, to int) (query features.Query) {
	for query.View = "user"; from < to; from++ {
		query.Keys = append(query.Keys, features.Key{from})
	}
	return query
}

func lookup(t testing.TB, store features.Store, queries ...features.Query) {
	results, err := store.Lookup(t.Context(), features.Request{Queries: queries})
	require.NoError(t, err)
	require.Len(t, results, len(queries))
}

func read(t *testing.T, dir string) (all []samples.Sample) {
	for s, err := range samples.Read(dir) {
		require.NoError(t, err)
		all = append(all, s)
	}
	return all
}

func filesIn(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	require.NoError(t, err)
	return paths
}

func idOf(s samples.Sample) int64 { return s.Key[0].Value.(int64) }

func TestKeysAndValuesComeBackExactly(t *testing.T) {
	values := []any{
		nil, int64(1<<53 + 1), int64(math.MinInt64), uint64(math.MaxUint64), 0.1, 3.0, 1e300, 5e-324, math.Copysign(0, -1), math.NaN(), math.Inf(-1),
		"NaN", "a\"\n\u2028é", "\xff\x00", true, []int64{}, []uint64{1 << 63}, []float64{math.Inf(1), 2.5}, []string{"\xfe", ""}, []bool{false},
	}
	for _, c := range []struct {
		keyType     string
		asked, kept any
	}{{"int64", "9007199254740993", int64(1<<53 + 1)}, {"uint64", uint64(math.MaxUint64), uint64(math.MaxUint64)}, {"string", 17, "17"}, {"string", "\xff", "\xff"}} {
		store, dir, before := newFixed(c.keyType, values...), filepath.Join(t.TempDir(), "new"), time.Now().Truncate(time.Millisecond)
		log := open(t, store, dir, samples.Options{Rate: 1})
		lookup(t, log, features.Query{View: "user", Keys: []features.Key{{nil}, {c.asked}}})
		log.Close()

		got := read(t, dir)
		require.Len(t, got, 1, "a null key is not sampled")
		require.WithinRange(t, got[0].Served, before, time.Now())
		want := samples.Sample{Job: "shop", View: "user", Key: []samples.Column{{Name: "id", Value: c.kept}}, Time: at, Served: got[0].Served}
		for i, value := range values {
			want.Features = append(want.Features, samples.Feature{FeatureInfo: store.view.Features[i], Status: store.result.Rows[0].Statuses[i], Value: value})
			require.IsType(t, value, got[0].Features[i].Value)
		}
		require.Equal(t, fmt.Sprintf("%#v", want), fmt.Sprintf("%#v", got[0]))

		text, err := os.ReadFile(filesIn(t, dir)[0])
		require.NoError(t, err)
		require.True(t, json.Valid(text), "%s", text)
		for path, mode := range map[string]os.FileMode{dir: 0o700, filesIn(t, dir)[0]: 0o600} {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, mode, info.Mode().Perm())
		}
	}
}

func TestEveryRowHasTheSameChance(t *testing.T) {
	dir := t.TempDir()
	log := open(t, newFixed("int64", true), dir, samples.Options{Rate: 0.1})
	for range 20_000 {
		lookup(t, log, ids(0, 1), ids(1, 1), ids(1, 4))
	}
	log.Close()
	var counts [4]int
	for _, s := range read(t, dir) {
		counts[idOf(s)]++
	}
	for _, count := range counts {
		require.InDelta(t, 2000, count, 340) // eight standard deviations
	}
}

func TestLookupsGoOnWhenSamplesCannotBeWritten(t *testing.T) {
	var warnings bytes.Buffer
	options := samples.Options{Rate: 1, Logger: slog.New(slog.NewTextHandler(&warnings, nil))}
	store, dir := newFixed("int64", true), t.TempDir()
	store.gate = make(chan struct{})
	log := open(t, store, dir, options)
	for range 20 {
		lookup(t, log, ids(0, 1000))
	}
	close(store.gate)
	log.Close()
	require.Positive(t, log.Dropped())
	require.Len(t, read(t, dir), 20_000-int(log.Dropped()))
	require.Contains(t, warnings.String(), fmt.Sprintf("total=%d cause=\"they come faster", log.Dropped()))

	log = open(t, store, dir, options)
	require.NoError(t, os.RemoveAll(dir))
	lookup(t, log, ids(0, 7))
	log.Close()
	require.EqualValues(t, 7, log.Dropped())
	require.Contains(t, warnings.String(), "no such file or directory")
}

func TestTheOldestFilesMakeRoom(t *testing.T) {
	const limit = 64 << 10
	dir := t.TempDir()
	other := filepath.Join(dir, "notes.txt")
	require.NoError(t, os.WriteFile(other, nil, 0o600))
	log := open(t, newFixed("int64", true), dir, samples.Options{Rate: 1, Limit: limit})
	lookup(t, log, ids(0, 1000))
	log.Close()

	var size int64
	for _, path := range filesIn(t, dir) {
		info, err := os.Stat(path)
		require.NoError(t, err)
		size += info.Size()
	}
	require.InDelta(t, limit*15/16, size, limit/16)
	kept := read(t, dir)
	for i, s := range kept {
		require.EqualValues(t, 1000-len(kept)+i, idOf(s))
	}
	require.FileExists(t, other)
}

func TestOnlyALastLineMayBeCutOff(t *testing.T) {
	dir := t.TempDir()
	log := open(t, newFixed("int64", int64(5)), dir, samples.Options{Rate: 1})
	lookup(t, log, ids(0, 2))
	log.Close()
	path := filesIn(t, dir)[0]
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	for size := range whole {
		require.NoError(t, os.WriteFile(path, whole[:size], 0o600))
		require.Len(t, read(t, dir), bytes.Count(whole[:size], []byte("\n")))
	}

	for message, text := range map[string]string{
		":1: it is damaged":      strings.Replace(string(whole), `"value":5`, `"value":6`, 1),
		":2: it has format 12":   strings.Replace(string(whole), "\n"+`{"format":1`, "\n"+`{"format":12`, 1),
		":3: it is not a sample": string(whole) + "{}\n",
	} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		for _, err = range samples.Read(dir) {
			continue
		}
		require.ErrorContains(t, err, path+message)
		_, err = samples.Erase(t.Context(), dir, func(samples.Sample) bool { return true })
		require.ErrorContains(t, err, path+message)
	}
}

func TestErasingBesideWritersLosesNothingElse(t *testing.T) {
	const writers, each = 3, 300
	dir, odd := t.TempDir(), func(s samples.Sample) bool { return idOf(s)%2 == 1 }
	cutOff := filepath.Join(dir, "samples-0.jsonl")
	require.NoError(t, os.WriteFile(cutOff, []byte(`{"format":1,"job":"shop","view":"user","key":{"id":1},`), 0o600))
	var writing sync.WaitGroup
	for w := range writers {
		// Small files take many writes.
		log := open(t, newFixed("int64", true), dir, samples.Options{Rate: 1, Limit: 512 << 10})
		lookup(t, log, ids(w*each, (w+1)*each))
		writing.Go(log.Close)
	}
	erased := 0
	for deadline := time.Now().Add(time.Minute); erased < writers*each/2 && time.Now().Before(deadline); {
		more, err := samples.Erase(t.Context(), dir, odd)
		require.NoError(t, err)
		erased += more
	}
	writing.Wait()

	var want, got []int64
	for id := range int64(writers * each / 2) {
		want = append(want, 2*id)
	}
	for _, s := range read(t, dir) {
		got = append(got, idOf(s))
	}
	require.ElementsMatch(t, want, got)
	rest, err := os.ReadFile(cutOff)
	require.NoError(t, err)
	require.Empty(t, rest)
}

func BenchmarkLookup(b *testing.B) {
	store := newFixed("int64", int64(1), 2.5)
	request := features.Request{Queries: []features.Query{ids(0, 1)}}
	for name, store := range map[string]features.Store{"plain": store, "sampled": open(b, store, b.TempDir(), samples.Options{})} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = store.Lookup(b.Context(), request)
			}
		})
	}
}
