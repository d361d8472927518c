package schemas_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

var (
	arrowInt8, arrowInt64, arrowUint64 = arrow.PrimitiveTypes.Int8, arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Uint64
	arrowFloat, arrowText              = arrow.PrimitiveTypes.Float64, arrow.BinaryTypes.String
)

func arrowColumn(t *testing.T, typ arrow.DataType, values string) arrow.Array {
	t.Helper()
	column, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader("["+values+"]"))
	require.NoError(t, err)
	return column
}

// decodeColumn returns each row's value or error.
func decodeColumn[V any](column arrow.Array, options schemas.ReadOptions) ([]any, error) {
	type record struct{ V V }
	schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: column.DataType()}}, nil)
	decoder, err := schemas.NewArrowDecoder[record](schema, options)
	if err != nil {
		return nil, err
	}
	records, results := make([]record, column.Len()), make([]any, column.Len())
	batch := array.NewRecordBatch(schema, []arrow.Array{column}, int64(column.Len()))
	faults, err := schemas.DecodeArrow(decoder, batch, records, func(r *record) *record { return r })
	for row := range records {
		if results[row] = records[row].V; faults[row] != nil {
			results[row] = faults[row]
		}
	}
	return results, err
}

// A fault is part of the error that a row is expected to have.
type fault string

func columnGives[V any](t *testing.T, typ arrow.DataType, values string, want ...any) {
	t.Helper()
	// The first value is sliced off, so that offsets count.
	column := arrowColumn(t, typ, "null,"+values)
	got, err := decodeColumn[V](array.NewSlice(column, 1, int64(column.Len())), schemas.ReadOptions{})
	require.NoError(t, err)
	require.Len(t, got, len(want))
	for row := range want {
		if cause, ok := want[row].(fault); ok {
			err, _ := got[row].(error)
			require.ErrorContains(t, err, string(cause), "row %d is %v", row, got[row])
		} else {
			require.Equal(t, want[row], got[row], "row %d", row)
		}
	}
}

func TestArrowNumbers(t *testing.T) {
	const overflow, fraction = fault("out of range"), fault("not a whole number")
	columnGives[int8](t, arrowInt64, "-128,128,null", int8(-128), overflow, fault(`required field "v" is null`))
	columnGives[int32](t, arrowInt64, "-2147483648,2147483648", int32(math.MinInt32), overflow)
	columnGives[uint64](t, arrowInt8, "-1,127", overflow, uint64(127))
	columnGives[uint16](t, arrowUint64, "65535,65536", uint16(65535), overflow)
	columnGives[int64](t, arrowUint64, "9007199254740993,9223372036854775808", int64(1<<53+1), overflow)
	columnGives[int64](t, arrowFloat, `17850.0,1.5,1e19,"NaN"`, int64(17850), fraction, overflow, fault("null"))
	columnGives[schemas.Optional[int16]](t, arrowFloat, `"NaN",-3`, schemas.Optional[int16]{}, schemas.Some[int16](-3))
	columnGives[float64](t, arrowFloat, `2.5,"-Inf"`, 2.5, fault(`"-Inf"`))
	columnGives[float32](t, arrowFloat, "1.1,1e300", float32(1.1), fault(`field "v"`))
	columnGives[float64](t, arrow.FixedWidthTypes.Float16, "0.5", 0.5)
	columnGives[bool](t, arrowInt8, "1,0,2", true, false, fault("not true or false"))
	columnGives[bool](t, arrow.FixedWidthTypes.Boolean, "true,false", true, false)
	columnGives[string](t, arrowFloat, "17850.0,0.1,4611686018427387904", "17850", "0.1", "4611686018427387904")
	columnGives[string](t, arrowInt64, "-7", "-7")
	columnGives[time.Duration](t, arrow.FixedWidthTypes.Duration_s, "2,99999999999", 2*time.Second, overflow)
	for _, decimal := range []arrow.DataType{
		&arrow.Decimal32Type{Precision: 9, Scale: 2}, &arrow.Decimal64Type{Precision: 9, Scale: 2},
		&arrow.Decimal128Type{Precision: 38, Scale: 20}, &arrow.Decimal256Type{Precision: 50, Scale: 2},
	} {
		columnGives[float64](t, decimal, `"2.55","-0.05","0"`, 2.55, -0.05, 0.0)
		columnGives[int](t, decimal, `"17850","1.5"`, 17850, fraction)
		columnGives[string](t, decimal, `"17850","0"`, "17850", "0")
	}
}

func TestArrowText(t *testing.T) {
	dictionary := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrowText}
	narrow := &arrow.DictionaryType{IndexType: arrowInt8, ValueType: arrowText}
	for _, typ := range []arrow.DataType{arrowText, arrow.BinaryTypes.LargeString, arrow.BinaryTypes.StringView, dictionary, narrow} {
		columnGives[schemas.Optional[string]](t, typ, `" é","",null," é"`, schemas.Some(" é"), schemas.Some(""), schemas.Optional[string]{}, schemas.Some(" é"))
		columnGives[*int](t, typ, `" 17850.0","","x"`, new(17850), (*int)(nil), fault("not a number"))
		columnGives[netip.Addr](t, typ, `"::1"`, netip.IPv6Loopback())
	}
	for _, typ := range []arrow.DataType{arrow.BinaryTypes.Binary, arrow.BinaryTypes.LargeBinary, arrow.BinaryTypes.BinaryView, &arrow.FixedSizeBinaryType{ByteWidth: 1}} {
		columnGives[string](t, typ, `"YQ==","/w=="`, "a", fault("not UTF-8"))
		columnGives[[]byte](t, typ, `"/w==",null`, []byte{0xff}, []byte(nil))
		columnGives[[2]byte](t, typ, `"/w=="`, fault("1 bytes do not fit"))
	}
	const id = "01000000-0000-0000-0000-0000000000ff"
	columnGives[string](t, extensions.NewUUIDType(), `"`+id+`"`, id)
	columnGives[[16]byte](t, extensions.NewUUIDType(), `"`+id+`"`, [16]byte{0: 1, 15: 0xff})
	columnGives[string](t, arrow.RunEndEncodedOf(arrow.PrimitiveTypes.Int32, arrowText), `"a","a",null,"b"`, "a", "a", fault("null"), "b")
	columnGives[*int](t, arrow.Null, "null", (*int)(nil))
	columnGives[int](t, arrow.Null, "null", fault("null"))
}

func TestArrowTimes(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, unit := range arrow.TimeUnitValues {
		values := fmt.Sprint(at.UnixNano()/int64(unit.Multiplier()), ",-1")
		columnGives[time.Time](t, &arrow.TimestampType{Unit: unit, TimeZone: "Asia/Tokyo"}, values, at, time.Unix(0, -int64(unit.Multiplier())).UTC())
	}
	columnGives[time.Time](t, arrow.FixedWidthTypes.Timestamp_us, "9223372036854775807", fault("years 1 to 9999"))
	columnGives[time.Time](t, arrowInt64, "1767323045,1767323045000,5,-1767323045", at, at, fault("1974"), fault("1974"))
	columnGives[time.Time](t, arrowFloat, "1767323045.5", at.Add(time.Second/2))
	columnGives[time.Time](t, arrowText, `"2026-01-02 03:04:05","01/02/2026"`, at, fault("ambiguous"))
	columnGives[string](t, arrow.FixedWidthTypes.Date32, `"2026-01-02"`, "2026-01-02")
	columnGives[string](t, arrow.FixedWidthTypes.Timestamp_s, "1767323045", "2026-01-02T03:04:05Z")

	east := schemas.ReadOptions{TimeZone: time.FixedZone("", 3600), TimeFormat: "%Y%m%d"}
	midnight := time.Date(2026, 1, 1, 23, 0, 0, 0, time.UTC)
	for column, want := range map[arrow.Array]time.Time{
		arrowColumn(t, arrow.FixedWidthTypes.Timestamp_s, "1767323045"):        at,
		arrowColumn(t, &arrow.TimestampType{Unit: arrow.Second}, "1767323045"): at.Add(-time.Hour),
		arrowColumn(t, arrow.FixedWidthTypes.Date32, `"2026-01-02"`):           midnight,
		arrowColumn(t, arrow.FixedWidthTypes.Date64, `"2026-01-02"`):           midnight,
		arrowColumn(t, arrowInt64, "20260102"):                                 midnight,
	} {
		got, err := decodeColumn[time.Time](column, east)
		require.NoError(t, err)
		require.Equal(t, []any{want}, got, column.DataType())
	}
}

func TestArrowNesting(t *testing.T) {
	type item struct {
		ItemID int8
		Note   *string
	}
	object := arrow.StructOf(arrow.Field{Name: "Item ID", Type: arrowInt64, Nullable: true}, arrow.Field{Name: "more", Type: arrowInt64, Nullable: true})
	for _, list := range []arrow.DataType{arrow.ListOf(arrowInt64), arrow.LargeListOf(arrowInt64), arrow.ListViewOf(arrowInt64), arrow.FixedSizeListOf(2, arrowInt64)} {
		columnGives[[]int](t, list, "[1,2],null,[1,null]", []int{1, 2}, []int(nil), fault(`"v[]" is null`))
		columnGives[any](t, list, "[1,null],null", []any{int64(1), nil}, nil)
	}
	columnGives[item](t, object, `{"Item ID":1},{"Item ID":300},null`, item{ItemID: 1}, fault(`in "v", field "item_id": "300"`), fault("null"))
	columnGives[map[string]int](t, object, `{"more":1}`, map[string]int{"more": 1})
	columnGives[map[string]float64](t, arrow.MapOf(arrowInt8, arrowInt8), `[{"key":1,"value":2}]`, map[string]float64{"1": 2})
	columnGives[[]int](t, arrowText, `"[1,2]"`, []int{1, 2})
}

func columnIsRefused[V any](t *testing.T, typ arrow.DataType) {
	t.Helper()
	_, err := decodeColumn[V](arrowColumn(t, typ, ""), schemas.ReadOptions{})
	require.ErrorContains(t, err, `column "v": its type, `+typ.String())
}

func TestArrowTypesThatNeverFit(t *testing.T) {
	columnIsRefused[int](t, arrow.FixedWidthTypes.Timestamp_ms)
	columnIsRefused[time.Time](t, arrow.FixedWidthTypes.Boolean)
	columnIsRefused[string](t, arrow.ListOf(arrowText))
	columnIsRefused[[]int](t, arrowInt64)
	columnIsRefused[struct{ A int }](t, arrow.StructOf(arrow.Field{Name: "b", Type: arrowInt64}))
}

// A pointer field is always read row by row, so it is the oracle for copies of whole columns.
func copyAgrees[V any](t *testing.T, typ arrow.DataType, values ...string) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 20 {
		cells := make([]string, 400)
		for i := range cells {
			if cells[i] = values[random.IntN(len(values))]; random.IntN(40) < round%10 {
				cells[i] = "null"
			}
		}
		column := array.NewSlice(arrowColumn(t, typ, strings.Join(cells, ",")), int64(round), int64(400-round))
		copied, err := decodeColumn[schemas.Optional[V]](column, schemas.ReadOptions{})
		require.NoError(t, err)
		read, err := decodeColumn[*V](column, schemas.ReadOptions{})
		require.NoError(t, err)
		for row, value := range read {
			var want schemas.Optional[V]
			if value := value.(*V); value != nil {
				want = schemas.Some(*value)
			}
			require.Equal(t, want, copied[row], "%s, round %d, row %d", typ, round, row)
		}
	}
}

func TestArrowCopiesAgreeWithRows(t *testing.T) {
	copyAgrees[int64](t, arrowInt8, "-1", "5")
	copyAgrees[float64](t, arrow.PrimitiveTypes.Float32, "1.1", "-2")
	copyAgrees[time.Time](t, arrowInt64, "1767323045001", "1767323046999")
	copyAgrees[time.Time](t, arrowInt64, "1767323045001", "1767323046")
	copyAgrees[time.Time](t, arrow.FixedWidthTypes.Timestamp_us, "-1", "1767323046000001")
	copyAgrees[string](t, &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrowText}, `"a"`, `""`, `"b"`)
}
