package table

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/schemas"
)

// A Need is a column that a spine must have.
type Need struct {
	// Names are tried in order, and matched as loosely as the fields of events.
	Names []string
	// Type is "int64", "uint64", "string" or "time".
	Type string
}

const intKey, uintKey, stringKey, timeKey = "int64", "uint64", "string", "time"

// Keys are the needed columns of a run of rows.
type Keys struct {
	Rows    int
	Columns []KeyColumn // one for each Need
}

// A KeyColumn has a value and a flag for each row.
type KeyColumn struct {
	// Ints holds int64, the bits of uint64, or times in epoch milliseconds, rounded down.
	Ints    []int64
	Strings []string
	// Valid is false for a null key. A time is never null.
	Valid []bool
}

var errNoTime = errors.New("there is no time: give the row one, or remove it")

func newKeys(need []Need, room int) *Keys {
	keys := &Keys{Columns: make([]KeyColumn, len(need))}
	for i, n := range need {
		k := &keys.Columns[i]
		if k.Valid = make([]bool, 0, room); n.Type == stringKey {
			k.Strings = make([]string, 0, room)
		} else {
			k.Ints = make([]int64, 0, room)
		}
	}
	return keys
}

func (k *KeyColumn) addInt(n int64) { k.Ints, k.Valid = append(k.Ints, n), append(k.Valid, true) }

func (k *KeyColumn) addString(s string) {
	k.Strings, k.Valid = append(k.Strings, s), append(k.Valid, true)
}

func (k *KeyColumn) addNull(typ string) error {
	switch k.Valid = append(k.Valid, false); typ {
	case timeKey:
		return errNoTime
	case stringKey:
		k.Strings = append(k.Strings, "")
	default:
		k.Ints = append(k.Ints, 0)
	}
	return nil
}

// addText reads a key as the fields of events read text, and keeps no reference to it.
// For a time, it returns the time with all its digits.
func (k *KeyColumn) addText(typ, text string, marks schemas.DecimalMarks, times *schemas.TimeParser) (t time.Time, err error) {
	if typ == stringKey {
		k.addString(strings.Clone(text))
		return t, nil
	}
	var n int64
	switch text = strings.TrimSpace(text); {
	case text == "":
		return t, k.addNull(typ)
	case typ == timeKey:
		t, err = times.Parse(text)
		k.addInt(t.UnixMilli())
		return t, err
	case typ == intKey:
		n, err = marks.ParseInt(text)
	default:
		var bits uint64
		bits, err = marks.ParseUint(text)
		n = int64(bits)
	}
	if k.addInt(n); err != nil {
		return t, badKey(err, typ)
	}
	return t, nil
}

// badKey adds a remedy to a cause. That of a time has its own.
func badKey(cause error, typ string) error {
	if typ == timeKey {
		return cause
	}
	return fmt.Errorf("%w, and the key is of type %s: correct it, or leave it empty for a row without features", cause, typ)
}
