package features

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const fuzzedLayout = `{"name":"user","key":[{"type":"int64"}],"next_id":5,"series":[
{"id":0,"spec":{"kind":"count"},"hop":1000,"longest":60000},
{"id":1,"spec":{"kind":"sum","value":"float64"}},
{"id":2,"spec":{"kind":"last_n","value":"string","n":2},"hop":1000,"longest":60000,"stragglers":4},
{"id":3,"spec":{"kind":"last","value":"int64"},"hop":1000,"longest":60000}],
"columns":[{"name":"a","series":0,"window":60000},{"name":"b","series":1},{"name":"c","series":2,"window":60000},{"name":"d","series":3,"window":60000}]}`

var fuzzedRow = appendStored(appendStored(appendStored([]byte{2}, 0, 0, []byte{2}), 0, 0, []byte{4}), 2, 0, []byte{1, 2, 0, 1, 'x'})

// lookUp readies the lookup of one key, as a store that has only the layout does.
func lookUp(text []byte) (*lookup, error) {
	saved, err := readSavedView([][]byte{text})
	if err != nil {
		return nil, err
	}
	attachCode(saved.Layout, nil)
	saved.Layout.info(saved.Clock)
	return newLookup(saved.Layout, Query{Keys: []Key{{1}}}, time.Time{}, 0)
}

func savedWith(layout string) []byte { return []byte(`{"layout":` + layout + `}`) }

// A lookup turns a panic into an error, which hides it from the fuzzer.
func requireNoPanic(t *testing.T, err error) {
	if err != nil {
		require.NotContains(t, err.Error(), "panic")
	}
}

func FuzzLayout(f *testing.F) {
	for _, layout := range []string{
		fuzzedLayout, `null`, `{"series":[null]}`, `{"next_id":-1}`, `{"next_id":99999999999}`, `{"columns":[{"series":1}]}`,
		`{"series":[{"id":7,"spec":{"kind":"count"}}],"columns":[{}]}`,
		`{"next_id":1,"series":[{"stragglers":-1,"spec":{"kind":"count"}}],"columns":[{}]}`,
	} {
		f.Add(savedWith(layout))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if q, err := lookUp(text); err == nil {
			requireNoPanic(t, q.answer(0, fuzzedRow, noClock))
		}
	})
}

func FuzzStoredRow(f *testing.F) {
	f.Add(fuzzedRow)
	f.Add(appendStored([]byte{2}, 2, 0, []byte{0xff, 0xff, 0xff, 0xff, 0x7f}))
	f.Fuzz(func(t *testing.T, stored []byte) {
		q, err := lookUp(savedWith(fuzzedLayout))
		require.NoError(t, err)
		requireNoPanic(t, q.answer(0, stored, noClock))
		if _, log, err := splitRow(stored); err == nil {
			if once, err := newCompactor(q.layout).compact(nil, log, 0); err == nil {
				twice, err := newCompactor(q.layout).compact(nil, once, 0)
				require.NoError(t, err)
				require.Equal(t, once, twice)
			}
		}
	})
}

func FuzzRedisValues(f *testing.F) {
	served := head{Generation: "g", Clock: noClock}
	f.Add(headCodec.Append(nil, &served), fuzzedRow)
	f.Add(seal([]byte(`{"job":"shop"}`), 0), seal([]byte{2}, 0))
	view := &publishedView{head: served, layout: new(layout)}
	require.NoError(f, json.Unmarshal([]byte(fuzzedLayout), view.layout))
	attachCode(view.layout, nil)
	f.Fuzz(func(t *testing.T, headValue, rowValue []byte) {
		sealed := func(value []byte) string { return string(seal(append([]byte{}, value...), 0)) }
		for _, values := range [][]any{
			{string(headValue), string(rowValue)}, {sealed(headValue), string(rowValue)}, {sealed(headValue), sealed(rowValue)},
		} {
			q, err := newLookup(view.layout, Query{Keys: []Key{{1}}}, time.Time{}, 0)
			require.NoError(t, err)
			_, err = view.answer(q, []string{"head", "row"}, values)
			requireNoPanic(t, err)
		}
	})
}
