package archive

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

type click struct {
	User int64
	Page string
}

func logged[T any](value T, offset int64) *connector.Logged[T] {
	return &connector.Logged[T]{Value: value, Arrival: 1, Origin: connector.Origin{Split: "clicks/0", Position: connector.Position{Offset: offset}}}
}

func TestAFileOfSeveralRowGroups(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "a.parquet"))
	require.NoError(t, err)
	e, err := encoding[click]().NewEncoder(out)
	require.NoError(t, err)
	for i := range int64(3) {
		require.NoError(t, e.Encode(logged(click{User: i}, i)))
		require.Positive(t, e.Held())
		require.NoError(t, e.Flush())
		require.Zero(t, e.Held())
	}
	require.NoError(t, e.Close())
	require.NoError(t, out.Close())

	file, err := columnar.Open(t.Context(), out.Name())
	require.NoError(t, err)
	defer file.Close()
	var users []int64
	for batch, err := file.Next(); err != io.EOF; batch, err = file.Next() {
		require.NoError(t, err)
		users = append(users, batch.Column(0).(*array.Int64).Int64Values()...)
	}
	require.Equal(t, []int64{0, 1, 2}, users)
}

func TestAFieldWithTheNameOfAColumnIsRefused(t *testing.T) {
	e, err := encoding[place]().NewEncoder(io.Discard)
	require.NoError(t, err)
	require.NoError(t, e.Encode(logged(place{}, 0)))
	require.ErrorContains(t, e.Close(), "a field named _topic")
}

func BenchmarkEncode(b *testing.B) {
	e, err := encoding[click]().NewEncoder(io.Discard)
	require.NoError(b, err)
	for record := logged(click{Page: "home"}, 0); b.Loop(); record.Offset++ {
		if err = e.Encode(record); err == nil && e.Held() > 16<<20 {
			err = e.Flush()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
