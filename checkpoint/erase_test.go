package checkpoint

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/schemas"
)

func TestSieveCatchesAValueWhateverItsType(t *testing.T) {
	tombstones := Tombstones{}.With("user", []string{"42"}).Union(Tombstones{}.With("user", []string{"-7", "42000"}))
	require.Equal(t, 3, tombstones.Union(tombstones).With("user", []string{"42"}).Count())
	require.Nil(t, tombstones.Sieve(schemas.KeyParts{{Name: "item", Type: "int64"}}))
	for kind, want := range map[string][]int{"int64": {-7, 42, 42000}, "uint64": {42, 42000}, "string": {-7, 42, 42000}} {
		parts := schemas.KeyParts{{Name: "shop", Type: "string"}, {Name: "user", Type: kind}}
		sieve := tombstones.Sieve(parts)
		var caught []int
		for user := -10; user < 200_000; user++ { // Some share a hint with a tombstone.
			if key, _, err := parts.Append(nil, []any{"42", fmt.Sprint(user)}); err == nil && sieve.Catches(append(key, "suffix"...)) {
				caught = append(caught, user)
			}
		}
		require.Equal(t, want, caught, kind)
		for _, user := range []int{42, 43} {
			key, _, _ := parts.Append(nil, []any{"shop", user})
			require.Zero(t, testing.AllocsPerRun(10, func() { sieve.Catches(key) }))
			require.False(t, sieve.Catches(key[:3]))
		}
	}
}

func BenchmarkSieve(b *testing.B) {
	parts := schemas.KeyParts{{Name: "user", Type: "int64"}}
	sieve := Tombstones{}.With("user", []string{"42"}).Sieve(parts)
	key, _, _ := parts.Append(nil, []any{1234567})
	for b.Loop() {
		sieve.Catches(key)
	}
}
