package schemas_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func TestFindColumns(t *testing.T) {
	options := schemas.ReadOptions{Rename: map[string]string{"a": "b", "b": "a", "event time": "ts"}}
	indexes, err := options.Find([]string{"ts", "A", "b", "User ID", "EventTime"}, "a", "b", "user_id", "ts", "ts")
	require.NoError(t, err)
	require.Equal(t, []int{2, 1, 3, 4, 4}, indexes)
	_, err = options.Find([]string{"a"}, "a")
	require.ErrorContains(t, err, `lacks "a"; its columns are "a"; it has no "b" to rename to "a"`)
}

func TestCellsAsNumbers(t *testing.T) {
	var marks schemas.DecimalMarks
	id, err := marks.ParseInt(" 9007199254740993.0")
	require.NoError(t, err)
	require.Equal(t, int64(9007199254740993), id)
	_, err = marks.ParseFloat("1,234")
	require.ErrorContains(t, err, `"1,234": ambiguous`)

	_, err = marks.ParseUint("-1")
	require.ErrorContains(t, err, "out of range")

	marks.Observe("2,55")
	x, err := marks.ParseFloat("1,234")
	require.NoError(t, err)
	require.Equal(t, 1.234, x)
	id, err = marks.ParseInt("1.234")
	require.NoError(t, err)
	require.Equal(t, int64(1234), id)
}
