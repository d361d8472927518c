package schemas

import (
	"math"
	"time"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// The usual columns are copied by the loops here, which make no call for a row and give what
// arrowField.read would. There is no loop for an array with a value that read might refuse.
// A null's slot may hold anything, which at worst looks like such a value.
//
// The functions that return a loop are not inlined, or the compiler would leave calls in its copy of the loop.

// An arrowCopy stores the rows from first on, null or not, in records that begin at the field.
type arrowCopy func(records arrowRecords, first int)

// copies reports whether the field can do without being read row by row.
func (f *arrowField) copies() bool {
	return f.copy != nil && f.hops == nil && f.extra == nil && f.alsoNull == nil && (!f.required || f.valid == nil)
}

// copyRows gives records the field's values, from row first on.
func (f *arrowField) copyRows(records arrowRecords, first int) {
	records.first = unsafe.Add(records.first, f.offset)
	f.copy(records, first)
	flag := f.recordField.valid
	if flag != 0 {
		for row := range records.count {
			*(*bool)(unsafe.Add(records.at(row), flag)) = true
		}
	}
	for row := 0; f.valid != nil && row < records.count; row++ {
		if bit := f.first + first + row; bit%8 == 0 && f.valid[bit/8] == 0xff {
			row += 7
		} else if bitutil.BitIsNotSet(f.valid, bit) {
			f.unset(records.at(row))
		}
	}
}

// unset makes a copied value null.
func (f *arrowField) unset(value unsafe.Pointer) {
	switch f.kind {
	case recordString:
		*(*string)(value) = ""
	case recordTime:
		*(*time.Time)(value) = time.Time{}
	default:
		*(*uint64)(value) = 0
	}
	if flag := f.recordField.valid; flag != 0 {
		*(*bool)(unsafe.Add(value, flag)) = false
	}
}

//go:noinline
func copyNumbers[To int64 | float64, From arrow.IntType | arrow.UintType | float32 | float64](values []From) arrowCopy {
	return func(records arrowRecords, first int) {
		for row, v := range values[first:][:records.count] {
			*(*To)(records.at(row)) = To(v)
		}
	}
}

func copyFinite[V float32 | float64](values []V) arrowCopy {
	for _, v := range values {
		if x := float64(v); x > math.MaxFloat64 || x < -math.MaxFloat64 {
			return nil
		}
	}
	return copyNumbers[float64](values)
}

func copyTimes[V arrow.IntType](values []V, unit time.Duration) arrowCopy {
	least, greatest := bounds(values)
	first, _ := splitUnits(int64(least), unit)
	last, _ := splitUnits(int64(greatest), unit)
	if !isCalendarSecond(first) || !isCalendarSecond(last) {
		return nil
	}
	return copyUnits(values, unit)
}

// copyEpochs needs the least and the greatest number to be in the same unit.
func copyEpochs[V arrow.IntType | arrow.UintType](values []V) arrowCopy {
	least, greatest := bounds(values)
	for unit := time.Nanosecond; unit <= time.Second; unit *= 1000 {
		if isEpochIn(uint64(least), unit) && isEpochIn(uint64(greatest), unit) {
			return copyUnits(values, unit)
		}
	}
	return nil
}

func isEpochIn(n uint64, unit time.Duration) bool {
	t, err := epochTime(n, 0)
	return err == nil && uint64(t.UnixNano()/int64(unit)) == n
}

func bounds[V arrow.IntType | arrow.UintType](values []V) (least, greatest V) {
	if len(values) == 0 {
		return 0, 0
	}
	least, greatest = values[0], values[0]
	for _, v := range values {
		least, greatest = min(least, v), max(greatest, v)
	}
	return least, greatest
}

//go:noinline
func copyUnits[V arrow.IntType | arrow.UintType](values []V, unit time.Duration) arrowCopy {
	return func(records arrowRecords, first int) {
		for row, v := range values[first:][:records.count] {
			*(*time.Time)(records.at(row)) = time.Unix(splitUnits(int64(v), unit)).UTC()
		}
	}
}

// copyStrings converts all of a dictionary into shared, and points the rows at that.
//
//go:noinline
func copyStrings(dictionary *array.Dictionary, shared []string, store arrowStore) arrowCopy {
	indexes, ok := dictionary.Indices().(*array.Int32)
	for i := 0; ok && i < len(shared); i++ {
		ok = store(i, unsafe.Pointer(&shared[i])) == nil
	}
	if !ok {
		return nil
	}
	return func(records arrowRecords, first int) {
		for row, index := range indexes.Values()[first:][:records.count] {
			if uint(index) < uint(len(shared)) {
				*(*string)(records.at(row)) = shared[index]
			} else if dictionary.IsValid(first + row) {
				panic("an index is outside its dictionary")
			}
		}
	}
}
