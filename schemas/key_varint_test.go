package schemas

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKeyVarintEqualsTheStandardOne(t *testing.T) {
	for shift := range 64 {
		for _, n := range []int64{1<<shift - 1, 1 << shift, -1 << shift, -1<<shift - 1, 0x5a3c96e1d2b4870f >> shift} {
			require.Equal(t, binary.AppendVarint([]byte{7}, n), keyAppendVarint(append(make([]byte, 0, 16), 7), n), n)
		}
	}
}
