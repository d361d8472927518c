package testservers

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// FakeRegistry returns a fake schema registry, even when [Real].
func FakeRegistry(t testing.TB, options ...srfake.Option) *srfake.Registry {
	registry := srfake.New(options...)
	t.Cleanup(registry.Close)
	return registry
}

// Register adds a schema, and returns the bytes with which its messages begin.
func Register(t testing.TB, registry *srfake.Registry, subject string, schema sr.Schema) string {
	t.Helper()
	id, _, err := registry.RegisterSchema(subject, schema)
	require.NoError(t, err)
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)))
}
