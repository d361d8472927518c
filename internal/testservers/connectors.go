package testservers

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// ReadAll reads a bounded source, one split after another. It returns the values,
// and the errors of the records that had none.
func ReadAll[T any](t testing.TB, source connector.Source[T]) (values []T, bad []error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reader, err := source.Open(ctx, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, reader.Close()) }()
	splits, err := reader.Discover(ctx)
	require.NoError(t, err)
	var chunk connector.Chunk[T]
	for _, split := range splits {
		for {
			chunk.Records = chunk.Records[:0]
			err := split.Next(ctx, &chunk)
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			for _, record := range chunk.Records {
				if record.Bad != nil {
					bad = append(bad, record.Bad.Err)
				} else {
					values = append(values, record.Value)
				}
			}
		}
	}
	return values, bad
}

// WriteAll writes values to a sink as one checkpoint of a new job, and commits them.
func WriteAll[T any](t testing.TB, sink interface {
	connector.Sink[T]
	connector.Committer
}, values ...T,
) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	writer, err := sink.Open(ctx, connector.Task{Job: "test", Operator: "out", Lineage: rand.Text(), Count: 1})
	require.NoError(t, err)
	defer func() { require.NoError(t, writer.Close()) }()
	for _, value := range values {
		require.NoError(t, writer.Write(value, time.Now().UnixMilli()))
	}
	token, err := writer.Prepare()
	require.NoError(t, err)
	require.NoError(t, sink.Commit(ctx, token))
}
