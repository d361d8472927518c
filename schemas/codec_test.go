package schemas

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"math/big"
	"math/rand"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/quick"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func binCodec[T any](t testing.TB) *Codec[T] {
	t.Helper()
	c, err := NewCodec[T]()
	require.NoError(t, err)
	return c
}

// binConvert stores v and reads it back as a To.
func binConvert[To, From any](t *testing.T, v From) (got To, err error) {
	t.Helper()
	data := binCodec[From](t).Append([]byte("head"), &v)
	require.Equal(t, "head", string(data[:4]))
	rest, err := binCodec[To](t).Decode(append(data[4:], "tail"...), &got)
	if err == nil {
		require.Equal(t, "tail", string(rest))
	}
	return got, err
}

func binRoundTrip[T any](t *testing.T, v T) T {
	t.Helper()
	got, err := binConvert[T](t, v)
	require.NoError(t, err)
	return got
}

func binRequireKept[T any](t *testing.T, v T) {
	t.Helper()
	require.Equal(t, v, binRoundTrip(t, v))
}

func binRequireGolden[T any](t *testing.T, v T, shape, encoded string) {
	t.Helper()
	c := binCodec[T](t)
	require.Equal(t, shape, c.Type())
	require.Equal(t, encoded, hex.EncodeToString(c.Append(nil, &v)), shape)
	binRequireKept(t, v)
}

type binTree struct {
	Kids []binTree
	next *binTree
}

type binList struct{ next *binList }

func TestCodecGolden(t *testing.T) {
	type state struct {
		shops []string
		count int32
		_     func()
	}
	type nest []nest
	binRequireGolden(t, state{shops: []string{"ab"}, count: 3}, "{count:int32,shops:[]string}", "0602026162")
	binRequireGolden(t, true, "bool", "01")
	binRequireGolden(t, int8(-128), "int8", "ff01")
	binRequireGolden(t, uint32(math.MaxUint32), "uint32", "feffffff1f")
	binRequireGolden(t, int64(math.MinInt64), "int64", "ffffffffffffffffff01")
	binRequireGolden(t, uint64(300), "uint64", "ac02")
	binRequireGolden(t, 0.0, "float64", "00")
	binRequireGolden(t, float32(1.5), "float32", "023ff8")
	binRequireGolden(t, 0.1, "float64", "083fb999999999999a")
	binRequireGolden(t, complex64(2+1i), "complex64", "0140023ff0")
	binRequireGolden(t, []byte(nil), "bytes", "00")
	binRequireGolden(t, []byte{}, "bytes", "01")
	binRequireGolden(t, [2]byte{1, 255}, "[2]byte", "01ff")
	binRequireGolden(t, [2]int{1, -1}, "[2]int64", "0201")
	binRequireGolden(t, []int(nil), "[]int64", "00")
	binRequireGolden(t, []int{}, "[]int64", "01")
	binRequireGolden(t, struct{}{}, "{}", "")
	binRequireGolden(t, make([]struct{}, 2), "[]{}", "030000")
	binRequireGolden(t, map[string]bool(nil), "map[string]bool", "00")
	binRequireGolden(t, map[string]struct{}{"a": {}}, "map[string]{}", "020161")
	binRequireGolden(t, map[struct{}]struct{}{{}: {}}, "map[{}]{}", "0200")
	binRequireGolden(t, new(7), "?int64", "010e")
	binRequireGolden(t, Some(7), "?int64", "010e")
	binRequireGolden(t, Optional[int]{}, "?int64", "00")
	binRequireGolden(t, time.Unix(1, 2).In(time.FixedZone("", -60)), "time", "020477")
	binRequireGolden(t, netip.MustParseAddr("1.2.3.4"), "binary", "0501020304")
	binRequireGolden(t, nest{nil, {}}, "[]^1", "030001")
	binRequireGolden(t, binTree{Kids: []binTree{{}}, next: &binTree{}}, "{Kids:[]^2,next:?^2}", "020000010000")
}

type binEverything struct {
	Bool       bool
	I8         int8
	I16        int16
	I32        int32
	Int        int
	U8         uint8
	U16        uint16
	U32        uint32
	U64        uint64
	Uintptr    uintptr
	F32        float32
	F64        float64
	C64        complex64
	C128       complex128
	Duration   time.Duration
	Text       string
	Bytes      []byte
	ID         [5]byte
	Grid       [2][3]*int16
	Nested     struct{ Words []string }
	Twice      **string
	Units      []struct{}
	Lists      [][]float32
	ByText     map[string][]int8
	ByCompound map[struct{ A, B int8 }]map[bool]*string
}

func binRandom(t testing.TB, seed int64) binEverything {
	v, ok := quick.Value(reflect.TypeFor[binEverything](), rand.New(rand.NewSource(seed)))
	require.True(t, ok)
	return v.Interface().(binEverything)
}

func TestCodecRoundTripsRandomValues(t *testing.T) {
	c := binCodec[binEverything](t)
	var got binEverything
	for seed := range int64(200) {
		want, previous := binRandom(t, seed), got
		data := c.Append(nil, &want)
		rest, err := c.Decode(data, &got)
		require.NoError(t, err, "seed %d", seed)
		require.Empty(t, rest)
		clear(data)
		require.Equal(t, want, got, "seed %d", seed)
		if seed > 0 {
			require.Equal(t, binRandom(t, seed-1), previous, "decoding reused the old value's memory")
		}
	}
}

func TestCodecIsSafeForConcurrentUse(t *testing.T) {
	c := binCodec[binEverything](t)
	want, got, errs := binRandom(t, 1), make([]binEverything, 4), make([]error, 4)
	var group sync.WaitGroup
	for i := range got {
		group.Go(func() { _, errs[i] = c.Decode(c.Append(nil, &want), &got[i]) })
	}
	group.Wait()
	require.NoError(t, errors.Join(errs...))
	require.Equal(t, slices.Repeat([]binEverything{want}, 4), got)
}

func TestCodecKeepsFloatBits(t *testing.T) {
	c := binCodec[float64](t)
	for _, v := range []float64{math.Copysign(0, -1), math.NaN(), math.Inf(-1), math.SmallestNonzeroFloat64, math.MaxFloat64, 19.99} {
		var got float64
		for _, tail := range []string{"", "more than eight bytes"} {
			_, err := c.Decode(append(c.Append(nil, &v), tail...), &got)
			require.NoError(t, err)
			require.Equal(t, math.Float64bits(v), math.Float64bits(got))
		}
	}
	require.True(t, math.IsNaN(float64(binRoundTrip(t, float32(math.NaN())))))
	binRequireKept(t, float32(math.Inf(1)))
}

func TestCodecKeepsTimes(t *testing.T) {
	binRequireKept(t, time.Time{})
	for _, want := range []time.Time{
		time.Now(),
		time.Date(9999, 12, 31, 23, 59, 59, 999_999_999, time.UTC),
		time.Date(1500, 1, 1, 0, 0, 0, 1, time.FixedZone("LMT", -75)),
		time.Date(2024, 2, 29, 12, 0, 0, 0, time.FixedZone("IST", 19800)),
	} {
		require.Equal(t, want.Format(time.RFC3339Nano), binRoundTrip(t, want).Format(time.RFC3339Nano))
		require.True(t, want.Equal(binRoundTrip(t, want)))
	}
	type day time.Time
	require.Equal(t, "time", binCodec[day](t).Type())
}

// binBlob keeps the slice that it is given, and assumes that it is intact.
type binBlob struct {
	data  []byte
	cause error
}

func (b binBlob) MarshalBinary() ([]byte, error) { return append([]byte{1}, b.data...), b.cause }

func (b *binBlob) UnmarshalBinary(data []byte) error {
	if data[0] != 1 {
		return errors.New("unknown version")
	}
	b.data = data[1:]
	return nil
}

func TestCodecUsesMarshalers(t *testing.T) {
	type state struct {
		blob binBlob
		link *url.URL
	}
	c := binCodec[state](t)
	want, got := state{binBlob{data: []byte("abc")}, &url.URL{Scheme: "s3", Host: "bucket"}}, state{}
	data := c.Append(nil, &want)
	_, err := c.Decode(data, &got)
	require.NoError(t, err)
	clear(data)
	require.Equal(t, want, got)

	_, err = c.Decode([]byte{2, 2, 0}, &got)
	require.ErrorContains(t, err, "state.blob: unknown version")
	_, err = c.Decode([]byte{1, 0}, &got)
	require.ErrorContains(t, err, "state.blob: UnmarshalBinary panicked")
	want.blob.cause = errors.New("not ready")
	require.PanicsWithError(t, "store schemas.state.blob: not ready", func() { c.Append(nil, &want) })
}

func TestCodecKeepsFieldsBesideAnEmbeddedType(t *testing.T) {
	binRequireKept(t, struct {
		time.Time
		Count int
	}{time.Unix(5, 0).UTC(), 3})
	binRequireKept(t, struct {
		Optional[int]
		Count int
	}{Some(5), 3})
	binRequireKept(t, new(big.Int).Lsh(big.NewInt(-3), 200))
}

func TestCodecReadsCompatibleTypes(t *testing.T) {
	type before struct {
		Count int16
		Price *float32
	}
	type after struct {
		Price Optional[float64]
		Count int64
	}
	got, err := binConvert[after](t, before{-7, new(float32(2.5))})
	require.NoError(t, err)
	require.Equal(t, after{Some(2.5), -7}, got)

	_, err = binConvert[before](t, after{Count: 1 << 15})
	require.ErrorContains(t, err, "32768 does not fit in schemas.before.Count, of type int16")
	_, err = binConvert[before](t, after{Price: Some(1e300)})
	require.ErrorContains(t, err, "1e+300 does not fit")
	_, err = binConvert[uint32](t, -1)
	require.ErrorContains(t, err, "-1 does not fit")
}

func TestCodecNamesWhatItCannotStore(t *testing.T) {
	type inner struct{ Done chan int }
	type outer struct{ Jobs map[string][]*inner }
	_, err := NewCodec[outer]()
	require.ErrorContains(t, err, "outer.Jobs[][].Done: its type is chan int")
	_, err = NewCodec[struct{ Score func() }]()
	require.ErrorContains(t, err, ".Score: its type is func()")
	_, err = NewCodec[map[any]int]()
	require.ErrorContains(t, err, "[key]: its type is interface {}")
	_, err = NewCodec[binSelfCoder]()
	require.ErrorContains(t, err, "cannot store")
	_, err = NewCodec[unsafe.Pointer]()
	require.ErrorContains(t, err, "cannot store")
}

type binMixed struct {
	All  binEverything
	At   time.Time
	Blob binBlob
	Some Optional[string]
	Tree binTree
}

func TestCodecRefusesEveryTruncation(t *testing.T) {
	c := binCodec[binMixed](t)
	v := binMixed{binRandom(t, 3), time.Now(), binBlob{}, Some("x"), binTree{Kids: make([]binTree, 3)}}
	v.All.ByCompound = nil
	data := c.Append(nil, &v)
	for n := range data {
		_, err := c.Decode(data[:n], &v)
		require.Error(t, err, "%d of %d bytes", n, len(data))
		require.Zero(t, v)
	}
}

func FuzzCodecDecode(f *testing.F) {
	c := binCodec[binMixed](f)
	random := rand.New(rand.NewSource(1))
	for seed := range int64(100) {
		data := c.Append(nil, &binMixed{All: binRandom(f, seed)})
		data[random.Intn(len(data))] = byte(random.Int())
		f.Add(data)
	}
	f.Add(c.Append(nil, &binMixed{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var v binMixed
		if _, err := c.Decode(data, &v); err == nil {
			rest, err := c.Decode(c.Append(nil, &v), &v)
			require.NoError(t, err)
			require.Empty(t, rest)
		}
	})
}

// binAllocated returns the bytes that f allocates.
func binAllocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func binRequireCheapRefusal[T any](t *testing.T, data []byte) {
	t.Helper()
	c := binCodec[T](t)
	var err error
	require.Less(t, binAllocated(func() { _, err = c.Decode(data, new(T)) }), 4<<20, c.Type())
	require.Error(t, err, c.Type())
}

func TestCodecDoesNotTrustLengths(t *testing.T) {
	for _, length := range []uint64{1 << 30, 1 << 63, math.MaxUint64} {
		data := append(binary.AppendUvarint(nil, length), make([]byte, 100)...)
		binRequireCheapRefusal[string](t, data)
		binRequireCheapRefusal[[]byte](t, data)
		binRequireCheapRefusal[[][4]int](t, data)
		binRequireCheapRefusal[[]struct{}](t, data)
		binRequireCheapRefusal[map[int]int](t, data)
	}
	binRequireCheapRefusal[*[1 << 24]int](t, []byte{1})
	// Each level's length is plausible alone, but together they ask for gigabytes.
	binRequireCheapRefusal[binTree](t, bytes.Repeat(binary.AppendUvarint(nil, 10_000), 20_000))
	binRequireCheapRefusal[int](t, append(bytes.Repeat([]byte{0xff}, 9), 2))
	binRequireCheapRefusal[bool](t, []byte{2})
	binRequireCheapRefusal[float64](t, bytes.Repeat([]byte{9}, 10))
	binRequireCheapRefusal[time.Time](t, []byte{0, 1, 0})
}

func TestCodecBoundsDepth(t *testing.T) {
	c := binCodec[binList](t)
	chain := func(links int) []byte { return append(bytes.Repeat([]byte{1}, links), 0) }
	var v binList
	_, err := c.Decode(chain(binMaxDepth), &v)
	require.NoError(t, err)
	require.True(t, bytes.Equal(chain(binMaxDepth), c.Append(nil, &v)))
	_, err = c.Decode(chain(binMaxDepth+1), &v)
	require.ErrorIs(t, err, errBinTooDeep)

	v.next = &v
	require.PanicsWithError(t, "store schemas.binList: "+errBinTooDeep.Error(), func() { c.Append(nil, &v) })
	require.Panics(t, func() { c.HeapSize(&v) })
}

func TestCodecFlat(t *testing.T) {
	require.True(t, binCodec[binTile](t).Flat())
	require.True(t, binCodec[[3]Optional[time.Time]](t).Flat())
	require.False(t, binCodec[[3]Optional[string]](t).Flat())
	require.False(t, binCodec[*int](t).Flat())
	require.False(t, binCodec[binBlob](t).Flat())
}

func TestCodecHeapSizeIsNearTheTruth(t *testing.T) {
	type state struct {
		counts map[int64]int64
		names  map[int]string
		rows   [][]int32
		blob   binBlob
		detail [1]Optional[*[5000]int]
	}
	c := binCodec[state](t)
	counts, names := map[int64]int64{}, map[int]string{}
	for i := range 5000 {
		counts[int64(i)], names[i] = 1, string(make([]byte, 96))
	}
	for i, v := range []state{
		{counts: counts},
		{names: names},
		{rows: slices.Repeat([][]int32{make([]int32, 500)}, 100)},
		{blob: binBlob{data: make([]byte, 100_000)}},
		{detail: [1]Optional[*[5000]int]{Some(new([5000]int))}},
	} {
		data := c.Append(nil, &v)
		var err error
		allocated := binAllocated(func() { _, err = c.Decode(data, &v) })
		require.NoError(t, err)
		require.InEpsilon(t, allocated, c.HeapSize(&v), 0.35, "value %d", i)
	}
	require.Zero(t, c.HeapSize(&state{}))
}

type binTile struct {
	Start, Count int64
	Sum, Carry   float64
	Max          Optional[float64]
	Seen         time.Time
}

var binSampleTile = binTile{1_700_000_000_000, 12, 249.5, 0, Some(19.99), time.Unix(1_700_000_000, 0).In(time.FixedZone("", 19800))}

func TestCodecDoesNotAllocate(t *testing.T) {
	c, counts, buffer := binCodec[binTile](t), binCodec[map[int]int](t), make([]byte, 0, 100)
	m := map[int]int{1: 2}
	require.Zero(t, testing.AllocsPerRun(100, func() {
		local, got := binSampleTile, binTile{}
		if _, err := c.Decode(c.Append(buffer, &local), &got); err != nil || got.Count != 12 || counts.HeapSize(&m) == 0 {
			t.Fail()
		}
	}))
}

func binBenchmark[T any](b *testing.B, name string, v T) {
	c := binCodec[T](b)
	data := c.Append(make([]byte, 0, 1024), &v)
	b.Run(name+"/append", func(b *testing.B) {
		for b.Loop() {
			c.Append(data[:0], &v)
		}
	})
	b.Run(name+"/decode", func(b *testing.B) {
		for b.Loop() {
			if _, err := c.Decode(data, &v); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkCodec(b *testing.B) {
	type sum struct {
		Start, Count int64
		Sum, Carry   float64
	}
	binBenchmark(b, "int64", int64(12))
	binBenchmark(b, "4 fields", sum{472_222, 12, 249.5, 0})
	binBenchmark(b, "6 fields with time", binSampleTile)
	binBenchmark(b, "20 of 4 fields", slices.Repeat([]sum{{472_222, 12, 249.5, 0}}, 20))
}
